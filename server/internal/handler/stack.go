package handler

import (
	"net/http"

	"k8s.io/apiserver/pkg/endpoints/request"
	serverfilters "k8s.io/apiserver/pkg/server/filters"

	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/stack"
)

func withGrownStack(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && r.URL.RawQuery == "" { // a plain get stays on this goroutine
			stack.GrowDeep()
		} else {
			stack.Grow()
		}
		next.ServeHTTP(w, r)
	})
}

// withTimeout answers for a handler that is still busy at the request's deadline, and so runs that in another goroutine.
// A plain get can do without: all that it may wait for gives up by that deadline.
func withTimeout(next http.Handler) http.Handler {
	timed := serverfilters.WithTimeoutForNonLongRunningRequests(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		stack.GrowDeep()
		next.ServeHTTP(w, r)
	}), func(*http.Request, *request.RequestInfo) bool { return false })
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if info, _ := request.RequestInfoFrom(r.Context()); isLongRunning(r, info) || objectstore.IsPlainGet(r, info) {
			next.ServeHTTP(w, r)
		} else {
			timed.ServeHTTP(w, r)
		}
	})
}
