package api

import (
	"net/http"
	"time"

	"github.com/felixge/httpsnoop"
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
