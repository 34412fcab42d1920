package handler

import (
	"net/http"

	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy/stack"
)

func withGrownStack(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		stack.Grow()
		next.ServeHTTP(w, r)
	})
}

// withDeepStack is for the goroutine that runs the stock handler.
func withDeepStack(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if info, _ := request.RequestInfoFrom(r.Context()); !isLongRunning(r, info) { // or it has no new goroutine, and would keep the room
			stack.GrowDeep()
		}
		next.ServeHTTP(w, r)
	})
}
