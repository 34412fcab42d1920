// Package secrecy says which requests carry tokens or Secrets' values, and takes
// those out of the errors in which the Kubernetes libraries quote their input.
// Errors end up in the logs of clients, which more people can read than Secrets.
package secrecy

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/structured-merge-diff/v6/typed"

	"github.com/warren-gateway/warren/tenancy/registry"
	"github.com/warren-gateway/warren/tenancy/status"
)

// Confidential reports whether the bodies of requests for a resource, or of their answers, hold secrets.
func Confidential(group, resource, subresource string) bool {
	return group == "" && (resource == "secrets" || resource == "serviceaccounts" && subresource == "token") ||
		group == authenticationv1.GroupName && resource == "tokenreviews"
}

// quotations match the places where a library repeats its input. Each keeps its first group.
var quotations = []*regexp.Regexp{
	regexp.MustCompile(`(Invalid value: )"(?:\{|map\[)(?:[^"\\]|\\.)*"`),    // the patch, or the whole patched object
	regexp.MustCompile(`(?s)(is unrecognized .*?)\((?:\{|[0-9a-f]{2}).*`),   // the start of the body, as text or hex
	regexp.MustCompile(`(?s)(is missing in )'.*`),                           // a body without a kind or version
	regexp.MustCompile(`(expected \w+, got ).*`),                            // a value of the wrong type, in an apply
	regexp.MustCompile("(?s)(unknown anchor |cannot decode !!\\w+ )['`].*"), // a value that YAML reads as syntax
	regexp.MustCompile(`(?s)(invalid map key: |unsupported map key |in map: ).*`),
}

func unquoted(message string) string {
	for _, quotation := range quotations {
		message = quotation.ReplaceAllString(message, "${1}[withheld]")
	}
	return message
}

// Guard makes the handlers of confidential resources reword their failed writes.
func Guard(handlers map[registry.Route]http.Handler) {
	for route, handler := range handlers {
		if Confidential(route.Group, route.Resource, route.Subresource) {
			handlers[route] = withDiscreetErrors(handler)
		}
	}
}

func withDiscreetErrors(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet || r.Method == http.MethodHead {
			next.ServeHTTP(w, r)
			return
		}
		r = r.Clone(r.Context())
		r.Header.Del("Accept-Encoding") // a long failure would be compressed
		if err := rehearseStrategicPatch(r); err != nil {
			status.Write(w, r, err)
			return
		}
		held := &heldFailure{ResponseWriter: w}
		next.ServeHTTP(held, r)
		held.release()
	})
}

// rehearseStrategicPatch tries a patch on an empty Secret, and returns a failure
// that quotes it, because the stock handler would log that one before answering.
func rehearseStrategicPatch(r *http.Request) error {
	if !strings.HasPrefix(r.Header.Get("Content-Type"), string(types.StrategicMergePatchType)) {
		return nil
	}
	patch, err := io.ReadAll(io.LimitReader(r.Body, registry.MaxBodyBytes+1))
	if err != nil {
		return apierrors.NewBadRequest("cannot read the patch: " + err.Error())
	}
	r.Body = io.NopCloser(bytes.NewReader(patch))
	const empty = `{"metadata":{"annotations":{}},"data":{},"stringData":{}}`
	if _, err := strategicpatch.StrategicMergePatch([]byte(empty), patch, corev1.Secret{}); err != nil && unquoted(err.Error()) != err.Error() {
		return apierrors.NewBadRequest(unquoted(err.Error()))
	}
	return nil
}

// heldFailure passes a success on, and keeps a failure back.
type heldFailure struct {
	http.ResponseWriter
	code int
	body bytes.Buffer
}

func (h *heldFailure) WriteHeader(code int) {
	if code < http.StatusBadRequest {
		h.ResponseWriter.WriteHeader(code)
		return
	}
	h.code = code
}

func (h *heldFailure) Write(part []byte) (int, error) {
	if h.code == 0 {
		return h.ResponseWriter.Write(part)
	}
	return h.body.Write(part)
}

func (h *heldFailure) release() {
	if h.code == 0 {
		return
	}
	var failure metav1.Status
	_, _, err := scheme.Codecs.UniversalDeserializer().Decode(h.body.Bytes(), nil, &failure)
	message := unquoted(failure.Message)
	if err != nil || message == failure.Message {
		h.ResponseWriter.WriteHeader(h.code)
		_, _ = h.body.WriteTo(h.ResponseWriter) // fails if the client has left
		return
	}
	failure.Message = message
	if details := failure.Details; details != nil {
		for i, cause := range details.Causes {
			details.Causes[i].Message = unquoted(cause.Message)
		}
	}
	status.WriteQuietly(h.ResponseWriter, &apierrors.StatusError{ErrStatus: failure})
}

// Types words server-side apply's errors about Secrets discreetly at their
// source, since the stock handler logs them before it answers.
type Types struct{ managedfields.TypeConverter }

// ObjectToTyped checks an object against its kind's structure.
func (t Types) ObjectToTyped(object runtime.Object, options ...typed.ValidationOptions) (*typed.TypedValue, error) {
	value, err := t.TypeConverter.ObjectToTyped(object, options...)
	if err != nil && object.GetObjectKind().GroupVersionKind().Kind == "Secret" {
		return nil, errors.New(unquoted(err.Error()))
	}
	return value, err
}
