package testserver

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
)

// Front is a reverse proxy that offers a server below a path prefix. Like a host
// that it shares with other things, it answers 426 outside that prefix.
type Front struct {
	// Prefix is escaped, and has no slash at its end.
	Prefix string
	// Keep leaves the prefix on the requests that are passed on.
	Keep bool
	// Announce sends the prefix as X-Forwarded-Prefix.
	Announce bool
}

// Behind starts front on loopback until the test ends, and returns the same
// caller at the same place as seen through it.
func (c *Client) Behind(t testing.TB, front Front) *Client {
	t.Helper()
	proxy := &httputil.ReverseProxy{Transport: c.http.Transport, FlushInterval: -1, Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL = &url.URL{Scheme: c.origin.Scheme, Host: c.origin.Host, Opaque: r.In.URL.EscapedPath(), RawQuery: r.In.URL.RawQuery}
		if !front.Keep {
			r.Out.URL.Opaque = strings.TrimPrefix(r.Out.URL.Opaque, front.Prefix)
		}
		if front.Announce {
			r.Out.Header.Set("X-Forwarded-Prefix", front.Prefix)
		}
	}}
	host := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.EscapedPath(), front.Prefix+"/") {
			http.Error(w, r.URL.Path+" is outside "+front.Prefix, http.StatusUpgradeRequired)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	host.EnableHTTP2 = true
	host.StartTLS()
	behind := FromRESTConfig(t, &rest.Config{
		Host:            host.URL + front.Prefix + c.prefix,
		BearerToken:     c.token,
		TLSClientConfig: rest.TLSClientConfig{CAData: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: host.Certificate().Raw})},
	})
	t.Cleanup(host.Close)
	return behind
}
