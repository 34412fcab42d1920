package handler

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// stalledClient accepts a write at the very moment that it is given up on.
type stalledClient struct {
	http.ResponseWriter
	givenUp chan struct{}
	dropped atomic.Bool
}

func (c *stalledClient) Write(data []byte) (int, error) {
	<-c.givenUp
	return len(data), nil
}

func (c *stalledClient) Flush() { <-c.givenUp }

func (c *stalledClient) SetWriteDeadline(time.Time) error {
	close(c.givenUp)
	time.Sleep(time.Second)
	c.dropped.Store(true)
	return nil
}

func TestAStalledWatchIsDroppedBeforeItsHandlerGoesOn(t *testing.T) {
	for name, send := range map[string]func(http.ResponseWriter){
		"write": func(w http.ResponseWriter) { _, _ = w.Write([]byte("event")) },
		"flush": func(w http.ResponseWriter) { w.(http.Flusher).Flush() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := &stalledClient{ResponseWriter: httptest.NewRecorder(), givenUp: make(chan struct{})}
				send(droppingStalls(client))
				if !client.dropped.Load() {
					t.Error("the handler could return while its response was still in use")
				}
				time.Sleep(time.Minute)
			})
		})
	}
}
