package proxy

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"
)

// A plain get has no filter that answers for it at its deadline.
func TestABackendThatOutlastsTheRequestIsATimeout(t *testing.T) {
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer silent.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	answer := httptest.NewRecorder()
	Route{
		Transport: silent.Client().Transport, Backend: &url.URL{Scheme: "http", Host: silent.Listener.Addr().String()}, Explain: func(err error) error { return err },
	}.ServeHTTP(answer, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	if answer.Code != http.StatusGatewayTimeout {
		t.Errorf("got %d %s, want 504", answer.Code, answer.Body)
	}
}
