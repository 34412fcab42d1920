// Package proxy carries requests to servers that tenants name, and serves the
// proxy subresource of Services.
//
// It carries bytes: the method, raw path, raw query and body arrive as they were
// sent, and the answer comes back as it was given. The exceptions keep the backend
// from the caller's credentials: they are removed, a redirect stays below the
// backend's own URL, and a page does not run as warren's origin.
package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/server/internal/proxy/egress"
	"github.com/warren-gateway/warren/tenancy/status"
)

// NewTransport returns a transport for a [Route]. It speaks only HTTP/1.1,
// because HTTP/2 has no upgrades, and takes no proxy from the environment,
// which would dial where the guard cannot see.
func NewTransport(dialer *egress.Dialer, tlsConfig *tls.Config) *http.Transport {
	return &http.Transport{
		DialContext:            dialer.DialContext,
		TLSClientConfig:        tlsConfig,
		TLSHandshakeTimeout:    10 * time.Second,
		DisableCompression:     true,
		MaxIdleConns:           256,
		MaxIdleConnsPerHost:    16,
		IdleConnTimeout:        90 * time.Second,
		MaxResponseHeaderBytes: 1 << 20,
	}
}

// Route is the way of one request to its backend.
type Route struct {
	Transport http.RoundTripper
	// Backend has a scheme and host, and may have a path with no slash at its end.
	Backend *url.URL
	// Base is the path at which the caller sees Backend, and Rest what followed
	// it in the request. Both are escaped.
	Base, Rest string
	Allow      config.Proxy
	// Header is added once the caller's credentials are gone.
	Header http.Header
	// Check, if set, may turn an answer into a failure.
	Check func(*http.Response) error
	// Explain words a failure as an API status.
	Explain func(error) error
}

func (route Route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	defer ignoreHangUp(r.Context())
	var duplex, openEnded bool
	(&httputil.ReverseProxy{
		Transport:     finalAnswers{route.Transport},
		Rewrite:       route.rewrite,
		FlushInterval: -1,
		ErrorLog:      klog.NewStandardLogger("INFO"),
		ModifyResponse: func(answer *http.Response) error {
			if err := route.screen(answer, r.Host); err != nil {
				return err
			}
			// Otherwise HTTP/1.1 discards the rest of an upload when the answer begins.
			duplex = r.ProtoMajor == 1 && r.ContentLength != 0 && http.NewResponseController(w).EnableFullDuplex() == nil
			openEnded = answer.ContentLength < 0
			yieldHeaders(w.Header(), answer.Header)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			status.Write(w, r, cmp.Or(whyEnded(r.Context()), route.Explain(err)))
		},
	}).ServeHTTP(w, r)
	// A backend may finish its stream properly as warren hangs up, though it had more to send.
	if openEnded && whyEnded(r.Context()) != nil {
		panic(http.ErrAbortHandler)
	}
	if duplex {
		_ = r.Body.Close() // net/http cannot reuse the connection if this is left to it
	}
}

// screen makes an answer fit to pass on, or fails.
func (route Route) screen(answer *http.Response, publicHost string) error {
	if route.Check != nil {
		if err := route.Check(answer); err != nil {
			return err
		}
	}
	// ReverseProxy refuses this too, but leaves the backend's connection open.
	if answer.StatusCode == http.StatusSwitchingProtocols && !strings.EqualFold(answer.Header.Get("Upgrade"), answer.Request.Header.Get("Upgrade")) {
		return errors.New("it switched to a protocol that was not asked for")
	}
	disarm(answer, route.Allow)
	return route.keepRedirectInside(answer, publicHost)
}

// finalAnswers drops 1xx answers. ReverseProxy would pass their headers on unseen, and then forget warren's own.
type finalAnswers struct{ next http.RoundTripper }

func (f finalAnswers) RoundTrip(request *http.Request) (*http.Response, error) {
	httptrace.ContextClientTrace(request.Context()).Got1xxResponse = nil // ReverseProxy makes a trace for each request
	return f.next.RoundTrip(request)
}

// whyEnded returns a status if it was the server that ended a request.
func whyEnded(ctx context.Context) error {
	cause := context.Cause(ctx)
	if errors.Is(cause, http.ErrServerClosed) {
		return apierrors.NewServiceUnavailable("the server is shutting down")
	}
	if errors.Is(cause, context.DeadlineExceeded) {
		return apierrors.NewTimeoutError("no answer came in the request's time", 0)
	}
	if refusal, ok := errors.AsType[*apierrors.StatusError](cause); ok {
		return refusal
	}
	return nil
}

// ignoreHangUp keeps a caller who leaves a stream out of the error log. In any
// other case the abort goes on, so that a cut answer does not look whole.
func ignoreHangUp(ctx context.Context) {
	if errors.Is(context.Cause(ctx), context.Canceled) {
		if cause := recover(); cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // net/http panics with this very value
			panic(cause)
		}
	}
}

func (route Route) rewrite(request *httputil.ProxyRequest) {
	out := request.Out
	out.URL, out.Host = route.target(request.In.URL), ""
	removeCredentials(out.Header, route.Allow)
	out.Header.Del("Expect") // the server answers that itself when the body is read
	request.SetXForwarded()
	out.Header.Set("X-Forwarded-Prefix", route.Base)
	out.Header.Set("X-Forwarded-Uri", route.Base+route.Rest)
	for name, values := range route.Header {
		out.Header[name] = append(out.Header[name], values...)
	}
}

// target is the backend's URL for a request, which net/http will not escape anew.
func (route Route) target(in *url.URL) *url.URL {
	// HTTP/2 can carry a space, which would split a request line.
	escapeSpaces := func(text string) string { return strings.ReplaceAll(text, " ", "%20") }
	path := escapeSpaces(cmp.Or(route.Backend.EscapedPath()+route.Rest, "/"))
	target := &url.URL{Scheme: route.Backend.Scheme, Host: route.Backend.Host, RawQuery: escapeSpaces(in.RawQuery), ForceQuery: in.ForceQuery}
	if strings.HasPrefix(path, "//") { // as Opaque it would be taken for a host
		target.RawPath = path
		target.Path, _ = url.PathUnescape(path) // the server has refused malformed escapes
	} else {
		target.Opaque = path
	}
	return target
}
