package registry

import (
	"bytes"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/warren-gateway/warren/tenancy/status"
)

// heldAnswer keeps back an answer whose code is at least from, and passes on any other.
// That is the only seam that built-in and custom resources, and their dry runs, have in common.
type heldAnswer struct {
	http.ResponseWriter
	from int
	code int // zero until the handler sets one
	body bytes.Buffer
}

func (h *heldAnswer) held() bool { return h.code >= h.from }

func (h *heldAnswer) WriteHeader(code int) {
	if h.code = code; !h.held() {
		h.ResponseWriter.WriteHeader(code)
	}
}

func (h *heldAnswer) Write(part []byte) (int, error) {
	if h.held() {
		return h.body.Write(part)
	}
	return h.ResponseWriter.Write(part)
}

// sendFailure sends what was held, if anything, once reword has seen it.
func (h *heldAnswer) sendFailure(reword func(*metav1.Status)) {
	if !h.held() {
		return
	}
	var failure metav1.Status
	if runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), h.body.Bytes(), &failure) == nil {
		message := failure.Message
		if reword(&failure); failure.Message != message {
			status.WriteQuietly(h.ResponseWriter, &apierrors.StatusError{ErrStatus: failure})
			return
		}
	}
	h.ResponseWriter.WriteHeader(h.code)
	_, _ = h.body.WriteTo(h.ResponseWriter) // it fails only if the client has left
}
