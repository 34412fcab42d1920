package handler

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apiserver/pkg/endpoints/request"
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

// Before that it may have to wait: for its turn, for a webhook, or for a mount.
func TestAHeadOfAWatchEndsOnlyWithItsHeaders(t *testing.T) {
	var before, after error
	watch := (&Handler{draining: t.Context()}).withEnding(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		before = r.Context().Err()
		w.WriteHeader(http.StatusOK)
		after = r.Context().Err()
	}))
	ctx := request.WithRequestInfo(t.Context(), &request.RequestInfo{IsResourceRequest: true, Verb: "watch"})
	watch.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodHead, "/", nil))
	if before != nil || after == nil {
		t.Errorf("its context has %v before the headers, and %v after them", before, after)
	}
}
