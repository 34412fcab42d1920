// Package serving owns the server's port: it serves a handler over TLS, with
// HTTP/1.1 and HTTP/2, and stops in bounded time whatever clients do.
package serving

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"
)

// grace is how long requests get to finish at a stop. It leaves time to close
// storage within the ten seconds that container runtimes allow by default.
const grace = 5 * time.Second

// HTTPS is a running HTTPS server.
type HTTPS struct {
	server  *http.Server
	handler http.Handler

	// running is read-locked by every request, and locked for good by Stop.
	running sync.RWMutex
	// aborted ends when the grace is over, and with it every request's context.
	aborted context.Context
	abort   context.CancelFunc

	done chan struct{}
	err  error
}

type connectionKey struct{}

// Start serves handler on listener, which it takes over.
func Start(listener net.Listener, tlsConfig *tls.Config, handler http.Handler) *HTTPS {
	h := &HTTPS{handler: handler, done: make(chan struct{})}
	h.aborted, h.abort = context.WithCancel(context.Background())
	// There is no read or write timeout, because watches last for hours.
	h.server = &http.Server{
		Handler:           http.HandlerFunc(h.serve),
		TLSConfig:         tlsConfig,
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       2 * time.Minute, // longer than Go clients', so that they hang up first
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: 1000, // a controller keeps all its watches on one connection
			SendPingTimeout:      time.Minute,
		},
		ErrorLog:    log.New(errorLog{}, "", 0),
		BaseContext: func(net.Listener) context.Context { return h.aborted },
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connectionKey{}, c.(*tls.Conn).NetConn())
		},
	}
	go func() {
		defer close(h.done)
		if err := h.server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
			h.err = fmt.Errorf("cannot serve on %s: %w", listener.Addr(), err)
		}
	}()
	return h
}

func (h *HTTPS) serve(w http.ResponseWriter, r *http.Request) {
	if !h.running.TryRLock() {
		panic(http.ErrAbortHandler) // Stop has closed the connection already
	}
	defer h.running.RUnlock()

	// net/http forgets a connection that a handler takes over, and would not close it.
	if r.Header.Get("Upgrade") != "" {
		connection := r.Context().Value(connectionKey{}).(net.Conn)
		defer context.AfterFunc(h.aborted, func() { _ = connection.Close() })()
	}
	h.handler.ServeHTTP(w, r)
}

// Done is closed once no more connections are accepted, after a failure or Stop.
func (h *HTTPS) Done() <-chan struct{} { return h.done }

// Stop lets requests finish, cuts off those that take too long, and returns
// when no handler runs any more. It reports the failure that closed Done, if
// there was one. It must be called once.
func (h *HTTPS) Stop() error {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	// A client that outstays the grace is not the server's failure.
	_ = h.server.Shutdown(ctx)
	h.abort()
	_ = h.server.Close()
	h.running.Lock()
	<-h.done
	return h.err
}

// errorLog keeps failed handshakes out of the log, since every port probe is one.
type errorLog struct{}

func (errorLog) Write(message []byte) (int, error) {
	if line := strings.TrimSpace(string(message)); strings.HasPrefix(line, "http: TLS handshake error") {
		klog.V(2).Info(line)
	} else {
		klog.Error(line)
	}
	return len(message), nil
}
