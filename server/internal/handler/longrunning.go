package handler

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/felixge/httpsnoop"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
)

// stallTimeout is how long a watch's client may take to accept one write.
const stallTimeout = 30 * time.Second

// droppingStalls ends a response whose client has stopped reading.
func droppingStalls(w http.ResponseWriter) http.ResponseWriter {
	fired := make(chan struct{})
	// A timer is cheaper than a deadline for each write, which HTTP/2 passes to another goroutine.
	stalled := time.AfterFunc(stallTimeout, func() {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now()) // fails only if the connection is gone
		fired <- struct{}{}
	})
	// A timer that has fired is waited for: HTTP/2 panics if w is used once its handler has returned.
	stop := func() {
		if !stalled.Stop() {
			<-fired
		}
	}
	stop()
	return httpsnoop.Wrap(w, httpsnoop.Hooks{
		Write: func(write httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(data []byte) (int, error) {
				stalled.Reset(stallTimeout)
				defer stop()
				return write(data)
			}
		},
		Flush: func(flush httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() {
				stalled.Reset(stallTimeout)
				defer stop()
				flush()
			}
		},
	})
}

func isLongRunning(r *http.Request, info *request.RequestInfo) bool {
	return info.IsResourceRequest && info.Verb == "watch" || isStream(r, info) || r.URL.Path == snapshotPath || r.URL.Path == compactPath
}

// withEnding ends long-running requests when the server drains.
func (h *Handler) withEnding(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if info, _ := request.RequestInfoFrom(r.Context()); isLongRunning(r, info) {
			ctx, cancel := context.WithCancelCause(r.Context())
			defer cancel(nil)
			defer context.AfterFunc(h.draining, func() { cancel(http.ErrServerClosed) })()
			if r.Method == http.MethodHead && info.Verb == "watch" {
				w = afterHeaders(w, func() { cancel(nil) }) // they are all there is to send
			}
			if info.Verb == "watch" {
				w = droppingStalls(w)
			}
			r = r.WithContext(ctx)
		}
		next.ServeHTTP(w, r)
	})
}

func afterHeaders(w http.ResponseWriter, then func()) http.ResponseWriter {
	return httpsnoop.Wrap(w, httpsnoop.Hooks{WriteHeader: func(write httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
		return func(code int) {
			write(code)
			then()
		}
	}})
}

// isStream reports whether a request is for a subresource that can stay open,
// here or on a mounted cluster. It goes by the request alone: were mounts
// treated differently, a stranger could find them by how ?timeout= is answered.
func isStream(r *http.Request, info *request.RequestInfo) bool {
	switch {
	case tenancy.IsProxy(info):
		return true
	case info.APIGroup == "" && (info.Resource == "pods" || info.Resource == "nodes"):
		return slices.Contains([]string{"attach", "exec", "log", "portforward", "proxy"}, info.Subresource)
	}
	// warren's own subresources never stream, and a header must not free them of the timeout. Any other may be a provider's action.
	switch info.APIGroup {
	case "":
		return r.Header.Get("Upgrade") != "" && !slices.Contains([]string{"", "finalize", "scale", "status", "token"}, info.Subresource)
	case treeapi.GroupVersion.Group:
		return false
	}
	return !slices.Contains([]string{"", "scale", "status"}, info.Subresource)
}
