package registry

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/warren-gateway/warren/tenancy/status"
)

// Without a limit, a short JSON patch that copies an object into itself again
// and again exhausts memory. The library takes one only for the whole process.
func init() { jsonpatch.AccumulatedCopySizeLimit = MaxBodyBytes }

// WithInputChecks covers the bad input that a stock handler would misread, or
// report as the server's fault, or not survive.
func WithInputChecks(next http.Handler, body Body) http.Handler {
	return answeringYAML(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A parameter that cannot be parsed would be dropped, and a delete without its selector deletes everything.
		if _, err := url.ParseQuery(r.URL.RawQuery); err != nil {
			status.Write(w, r, apierrors.NewBadRequest(fmt.Sprintf("the query is malformed: %v", err)))
			return
		}
		if r.Method == http.MethodGet || r.Method == http.MethodHead {
			next.ServeHTTP(w, r)
			return
		}
		content, err := body.read(r)
		if err != nil {
			status.Write(w, r, err)
			return
		}
		decoded := *r
		decoded.Body = io.NopCloser(bytes.NewReader(content))
		defer refuseCompoundMergeKey(w, r)
		held := &heldFailure{ResponseWriter: w}
		next.ServeHTTP(held, &decoded)
		held.release()
	}))
}

// refuseCompoundMergeKey answers the panic of a strategic merge in which the
// key of a list's item is itself a list or an object. Other panics go on.
func refuseCompoundMergeKey(w http.ResponseWriter, r *http.Request) {
	reason := recover()
	if reason == nil {
		return
	}
	// The stock handler panics again, with the first panic and its stack as text.
	if text, _ := reason.(string); !strings.Contains(text, "comparing uncomparable") || !strings.Contains(text, "/strategicpatch/") {
		panic(reason)
	}
	status.Write(w, r, apierrors.NewBadRequest("the patch is malformed: the merge key of a list's item must be a string or a number"))
}

// heldFailure holds back the answers that may need rewording. That is the only
// seam that built-in and custom resources, and their dry runs, have in common.
type heldFailure struct {
	http.ResponseWriter
	code int // zero unless the answer is held
	body bytes.Buffer
}

func (h *heldFailure) WriteHeader(code int) {
	if code == http.StatusInternalServerError || code == http.StatusUnprocessableEntity {
		h.code = code
		return
	}
	h.ResponseWriter.WriteHeader(code)
}

func (h *heldFailure) Write(content []byte) (int, error) {
	if h.code != 0 {
		return h.body.Write(content)
	}
	return h.ResponseWriter.Write(content)
}

func (h *heldFailure) release() {
	if h.code == 0 {
		return
	}
	var failure metav1.Status
	if runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), h.body.Bytes(), &failure) == nil {
		if clearer := reword(failure); clearer != nil {
			status.WriteQuietly(h.ResponseWriter, clearer)
			return
		}
	}
	h.ResponseWriter.WriteHeader(h.code)
	_, _ = h.body.WriteTo(h.ResponseWriter) // it fails only if the client has left
}

// clientFaults match the untyped errors with which the libraries refuse a body.
// Whatever is not listed stays a 500.
var clientFaults = []struct {
	message *regexp.Regexp
	subject string
}{
	{regexp.MustCompile(`^resourceVersion should not be set`), "the object is not new"},
	{regexp.MustCompile(`^strconv\.ParseUint:`), "metadata.resourceVersion is malformed"},
	{regexp.MustCompile(`^failed to (create typed patch object|convert new object .* unable to convert unstructured)`), "the applied object does not fit its schema"},
	{regexp.MustCompile(`^failed to convert new object .* invalid group/version: autoscaling/v1$`), "the scale of a custom resource takes a merge patch, but no apply"},
	{
		regexp.MustCompile(`(?i)^(unknown patch type|the order in patch list|list element types|invalid json (document|patch)|expected (a|slice) |unable to find api field)|merg(e key|ing list)`),
		"the patch is malformed",
	},
}

// reword returns a better answer than failure, or nil if there is none.
func reword(failure metav1.Status) error {
	// The patch handler drops the reason why a JSON patch failed, and leaves the general message.
	if general := apierrors.NewGenericServerResponse(http.StatusUnprocessableEntity, "", schema.GroupResource{}, "", "", 0, false); failure.Message == general.Error() {
		general.ErrStatus.Message += ": the JSON patch has a test that fails, a path that does not exist, an unknown op, or copies of more than 3 MiB"
		return general
	}
	for _, fault := range clientFaults {
		if failure.Reason == metav1.StatusReasonUnknown && fault.message.MatchString(failure.Message) {
			return apierrors.NewBadRequest(fault.subject + ": " + failure.Message)
		}
	}
	return nil
}
