package testserver

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Client is a caller at a URL. It never changes: At, As and the With methods
// return copies.
//
// The path of a request is appended to the URL and sent as written, with its
// query. A body may be nil, [YAML], a string or []byte to send as it is, or
// anything else to send as JSON. Unless [Client.WithHeader] says otherwise, it
// is labelled as JSON, or for PATCH as a merge patch.
type Client struct {
	origin *url.URL
	prefix string
	token  string
	header http.Header
	tls    rest.TLSClientConfig
	http   *http.Client
}

// YAML is a body that is labelled as YAML, or for PATCH as server-side apply.
type YAML string

// FromRESTConfig returns a client for the URL, bearer token and TLS settings of config.
func FromRESTConfig(t testing.TB, config *rest.Config) *Client {
	t.Helper()
	client, err := newClient(config)
	must(t, err)
	return client
}

func newClient(config *rest.Config) (*Client, error) {
	host, err := url.Parse(config.Host)
	if err != nil {
		return nil, err
	}
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	return &Client{
		origin: &url.URL{Scheme: host.Scheme, Host: host.Host},
		prefix: host.EscapedPath(),
		token:  config.BearerToken,
		header: http.Header{},
		tls:    config.TLSClientConfig,
		http: &http.Client{
			Transport: &http.Transport{
				TLSClientConfig:       tlsConfig,
				ForceAttemptHTTP2:     true,
				DisableCompression:    true,
				ResponseHeaderTimeout: Timeout,
			},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, nil
}

// URL returns the client's URL, as for kubectl's --server.
func (c *Client) URL() string { return c.origin.String() + c.prefix }

// At returns the same caller at another URL of the server, given as a path from
// the top, such as /services/apiexport/root/widgets/clusters/*, or in full.
func (c *Client) At(path string) *Client {
	moved := *c
	moved.prefix = strings.TrimPrefix(path, c.origin.String())
	return &moved
}

// As returns a client for a user added by [WithUser].
func (c *Client) As(user string) *Client { return c.WithToken(Token(user)) }

// WithToken returns a client with another bearer token, or none if it is empty.
func (c *Client) WithToken(token string) *Client {
	other := *c
	other.token = token
	return &other
}

// WithHeader returns a client whose raw requests carry a header.
func (c *Client) WithHeader(name string, values ...string) *Client {
	other := *c
	other.header = c.header.Clone()
	other.header[http.CanonicalHeaderKey(name)] = values
	return &other
}

// RESTConfig returns a configuration for client-go, with no rate limit.
func (c *Client) RESTConfig() *rest.Config {
	return &rest.Config{Host: c.URL(), BearerToken: c.token, TLSClientConfig: c.tls, QPS: -1}
}

// Typed returns client-go's typed clients, which include discovery.
func (c *Client) Typed(t testing.TB) *kubernetes.Clientset {
	t.Helper()
	typed, err := kubernetes.NewForConfig(c.RESTConfig())
	must(t, err)
	return typed
}

// Dynamic returns client-go's dynamic client.
func (c *Client) Dynamic(t testing.TB) *dynamic.DynamicClient {
	t.Helper()
	client, err := dynamic.NewForConfig(c.RESTConfig())
	must(t, err)
	return client
}

// Get sends a GET, whatever comes of it.
func (c *Client) Get(t testing.TB, path string) *Response {
	t.Helper()
	return c.Do(t, http.MethodGet, path, nil)
}

// Create sends a POST that must be answered with 201.
func (c *Client) Create(t testing.TB, path string, body any) *Response {
	t.Helper()
	return c.Do(t, http.MethodPost, path, body).Expect(t, http.StatusCreated)
}

// Await repeats a GET until it is answered with code.
func (c *Client) Await(t testing.TB, path string, code int) *Response {
	t.Helper()
	var last *Response
	Eventually(t, fmt.Sprintf("the answer is %d", code), func() error {
		if last = c.Get(t, path); last.Code != code {
			return fmt.Errorf("%v", last)
		}
		return nil
	})
	return last
}

// Do sends a request and reads the whole answer. It follows no redirect.
func (c *Client) Do(t testing.TB, method, path string, body any) *Response {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	answer := c.send(ctx, t, method, path, body)
	defer answer.Body.Close()
	response := &Response{Code: answer.StatusCode, Header: answer.Header, request: method + " " + c.prefix + path}
	var err error
	if response.Body, err = io.ReadAll(answer.Body); err != nil {
		t.Fatalf("%s: reading the answer: %v", response.request, err)
	}
	return response
}

// Open sends a request and leaves the answer's body unread. It is closed when the test ends.
func (c *Client) Open(t testing.TB, method, path string, body any) *http.Response {
	t.Helper()
	answer := c.send(t.Context(), t, method, path, body)
	t.Cleanup(func() { _ = answer.Body.Close() })
	return answer
}

func (c *Client) send(ctx context.Context, t testing.TB, method, path string, body any) *http.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(ctx, method, c.origin.String(), bytes.NewReader(encode(t, body)))
	must(t, err)
	// Opaque is sent unparsed and unescaped, unless it looks like the start of a host.
	request.URL.Opaque, request.URL.RawQuery, _ = strings.Cut(c.prefix+path, "?")
	if strings.HasPrefix(request.URL.Opaque, "//") {
		request.URL.Opaque, request.URL.Path = "", request.URL.Opaque
	}
	if body != nil {
		request.Header.Set("Content-Type", contentType(method, body))
	}
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	maps.Copy(request.Header, c.header)

	answer, err := c.http.Do(request)
	must(t, err)
	return answer
}

func encode(t testing.TB, body any) []byte {
	t.Helper()
	switch body := body.(type) {
	case nil:
		return nil
	case []byte:
		return body
	case string:
		return []byte(body)
	case YAML:
		return []byte(body)
	}
	encoded, err := json.Marshal(body)
	must(t, err)
	return encoded
}

func contentType(method string, body any) string {
	_, isYAML := body.(YAML)
	switch {
	case method == http.MethodPatch && isYAML:
		return "application/apply-patch+yaml"
	case method == http.MethodPatch:
		return "application/merge-patch+json"
	case isYAML:
		return "application/yaml"
	default:
		return "application/json"
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
