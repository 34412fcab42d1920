// Package status words warren's refusals and writes them as API statuses.
//
// What warren does not offer is never a bare 404: the message starts with
// "operation not supported", names the part that is wrong and says what is
// offered instead. The codes stay those that clients branch on.
//
// It is not for use outside warren.
package status

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
)

const unsupported = "operation not supported: "

// New builds a failure with its own message.
func New(code int32, reason metav1.StatusReason, format string, args ...any) *apierrors.StatusError {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: code, Reason: reason, Message: fmt.Sprintf(format, args...),
	}}
}

// Unsupported is the 404 for a path, group, version, resource or subresource that is not offered.
func Unsupported(format string, args ...any) error {
	return New(http.StatusNotFound, metav1.StatusReasonNotFound, unsupported+format, args...)
}

// Forbidden is a 403 that is not about one object.
func Forbidden(format string, args ...any) error {
	return New(http.StatusForbidden, metav1.StatusReasonForbidden, format, args...)
}

type methodError struct {
	*apierrors.StatusError
	allowed []string
}

// MethodNotAllowed is the 405 for a method that is not offered on target.
// [Write] sends the allowed methods in the Allow header too.
func MethodNotAllowed(method, target string, allowed ...string) error {
	return methodError{allowed: allowed, StatusError: New(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed,
		unsupported+"method %s is not offered on %s; offered: %s", Quote(method), target, List(allowed))}
}

// Quote makes text from a request safe and short enough for a message.
func Quote(text string) string {
	const limit = 300
	if len(text) > limit {
		text = text[:limit] + "..."
	}
	return strconv.QuoteToASCII(text)
}

// List joins what is offered, within a length that suits a message.
func List(names []string) string {
	const limit = 40
	switch {
	case len(names) == 0:
		return "nothing"
	case len(names) > limit:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:limit], ", "), len(names)-limit)
	}
	return strings.Join(names, ", ")
}

// Write sends an error as a JSON Status. Outside resource requests the message
// goes into a warning too, because kubectl drops the body of a failed
// discovery or OpenAPI request but prints its warnings.
func Write(w http.ResponseWriter, r *http.Request, err error) {
	if event := audit.AuditContextFrom(r.Context()); event.Enabled() {
		event.SetEventResponseStatus(responsewriters.ErrorToAPIStatus(err))
	}
	if info, ok := request.RequestInfoFrom(r.Context()); !ok || !info.IsResourceRequest {
		if header, err := utilnet.NewWarningHeader(299, "-", responsewriters.ErrorToAPIStatus(err).Message); err == nil {
			w.Header().Add("Warning", header)
		}
	}
	WriteQuietly(w, err)
}

// WriteQuietly is [Write] without the warning, for a refusal that clients recover from.
func WriteQuietly(w http.ResponseWriter, err error) {
	status := responsewriters.ErrorToAPIStatus(err)
	var method methodError
	if errors.As(err, &method) {
		w.Header().Set("Allow", strings.Join(method.allowed, ", "))
	}
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	responsewriters.WriteRawJSON(int(status.Code), status, w)
}

// Is reports whether an error is an API status. The stock handlers answer any other with a 500, and log it.
func Is(err error) bool {
	_, ok := err.(apierrors.APIStatus) // they do not unwrap it either
	return ok
}
