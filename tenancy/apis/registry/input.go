package registry

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/url"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
		decoded := *r
		if body.Confidential {
			decoded.Header = r.Header.Clone()
			decoded.Header.Del("Accept-Encoding") // a long failure would be compressed
		}
		held := &heldAnswer{ResponseWriter: w, from: http.StatusBadRequest}
		if content, err := body.Read(r); err != nil {
			status.Write(held, r, err)
		} else {
			decoded.Body = io.NopCloser(bytes.NewReader(content))
			next.ServeHTTP(held, &decoded)
		}
		held.sendFailure(func(failure *metav1.Status) {
			if clarify(failure); body.Confidential {
				redact(failure)
			}
		})
	}))
}
