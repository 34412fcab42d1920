package serving

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/warren-gateway/warren/config"
)

// start serves handler, and returns a function that sends it a GET over HTTP/1.1 or HTTP/2.
func start(t *testing.T, handler http.HandlerFunc) (*HTTPS, func(http2 bool, header http.Header) *http.Response) {
	t.Helper()
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	pair, pairErr := tls.X509KeyPair(certPEM, keyPEM)
	listener, listenErr := Listen(config.Serving{BindAddress: "127.0.0.1"})
	if err := errors.Join(err, pairErr, listenErr); err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certPEM)
	get := func(http2 bool, header http.Header) *http.Response {
		transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: http2}
		response, err := transport.RoundTrip(&http.Request{URL: LocalURL(listener), Header: header})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = response.Body.Close() })
		if (response.ProtoMajor == 2) != http2 {
			t.Fatalf("spoke %s, with http2=%v", response.Proto, http2)
		}
		return response
	}
	return Start(listener, &tls.Config{Certificates: []tls.Certificate{pair}}, handler), get
}

func TestStopLetsARequestFinish(t *testing.T) {
	t.Parallel()
	finish := make(chan struct{})
	https, get := start(t, func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-finish
		if r.Context().Err() == nil {
			_, _ = io.WriteString(w, "finished")
		}
	})
	response := get(false, http.Header{})
	go func() {
		<-https.Done()
		close(finish)
	}()
	if err := https.Stop(); err != nil {
		t.Fatal(err)
	}
	if body, err := io.ReadAll(response.Body); err != nil || string(body) != "finished" {
		t.Errorf("got %q, %v", body, err)
	}
}

func TestStopCutsOffClientsThatDoNotRead(t *testing.T) {
	t.Parallel()
	var running atomic.Int32
	https, get := start(t, func(w http.ResponseWriter, r *http.Request) {
		running.Add(1)
		defer running.Add(-1)
		var out io.Writer = w
		if r.Header.Get("Upgrade") != "" {
			w.WriteHeader(http.StatusSwitchingProtocols)
			var err error
			if out, _, err = http.NewResponseController(w).Hijack(); err != nil {
				t.Error(err)
				return
			}
		}
		for chunk := make([]byte, 1<<16); ; {
			if _, err := out.Write(chunk); err != nil {
				return
			}
		}
	})
	get(true, http.Header{})
	get(false, http.Header{})
	get(false, http.Header{"Connection": {"Upgrade"}, "Upgrade": {"stream"}})

	stopped := make(chan error, 1)
	go func() { stopped <- https.Stop() }()
	select {
	case err := <-stopped:
		if err != nil || running.Load() != 0 {
			t.Errorf("stopped with %v, and %d handlers running", err, running.Load())
		}
	case <-time.After(time.Minute):
		t.Fatal("Stop has not returned")
	}
}

type listenerAt struct {
	net.Listener
	address net.TCPAddr
}

func (l listenerAt) Addr() net.Addr { return &l.address }

func TestTheLocalURLIsAmongTheHosts(t *testing.T) {
	for bind, want := range map[string]string{
		"127.0.0.2": "https://127.0.0.2:6443",
		"::1":       "https://[::1]:6443",
		"0.0.0.0":   "https://127.0.0.1:6443",
		"::":        "https://127.0.0.1:6443",
	} {
		got := LocalURL(listenerAt{address: net.TCPAddr{IP: net.ParseIP(bind), Port: 6443}})
		if hosts := Hosts(config.Serving{BindAddress: bind}); got.String() != want || !slices.Contains(hosts, got.Hostname()) {
			t.Errorf("bound to %s: %s with hosts %v, want %s among them", bind, got, hosts, want)
		}
	}
}
