package handler

import "net/http"

// withGrownStack makes a new goroutine's stack grow at once, while there is little
// to move. Growing step by step, deep in the handlers, took a fifth of a get.
func withGrownStack(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		useStack(len(r.Method))
		next.ServeHTTP(w, r)
	})
}

// useStack takes an argument and has a result so that the compiler keeps its array.
//
//go:noinline
func useStack(i int) byte {
	var room [12 << 10]byte
	return room[i%len(room)]
}
