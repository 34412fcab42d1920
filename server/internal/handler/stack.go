package handler

import (
	"net/http"

	"k8s.io/apiserver/pkg/endpoints/request"
)

// withGrownStack makes a new goroutine's stack grow at once, while there is little
// to move. Growing step by step, deep in the handlers, took a fifth of a get.
func withGrownStack(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		useStack[[12 << 10]byte](len(r.Method))
		next.ServeHTTP(w, r)
	})
}

// withDeepStack is [withGrownStack] for the goroutine that runs the stock handler, which needs more than 16 KiB.
func withDeepStack(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if info, _ := request.RequestInfoFrom(r.Context()); !isLongRunning(r, info) { // or it has no new goroutine, and would keep the room
			useStack[[17 << 10]byte](len(r.Method)) // a stack doubles, so this gives it 32 KiB
		}
		next.ServeHTTP(w, r)
	})
}

// useStack takes an argument and has a result so that the compiler keeps its array.
//
//go:noinline
func useStack[Room [12 << 10]byte | [17 << 10]byte](i int) byte {
	var room Room
	return room[i%len(room)]
}
