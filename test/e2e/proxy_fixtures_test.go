package e2e

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

// proxyToLoopback lets a server reach the backends that tests start.
var proxyToLoopback = testserver.WithOptions(func(options *server.Options) { options.EgressAllow = []string{"127.0.0.0/8"} })

// The service web, in the two URL forms.
const (
	proxyURL      = proxyServicesPath + "/web:80/proxy"
	proxyOlderURL = "/api/v1/proxy/namespaces/default/services/web:80"
)

// proxySeen is what proxyEcho answers.
type proxySeen struct {
	Method, Target, Body string
	Header               http.Header
}

// proxyEcho describes the request that it got, with 404 if the path ends in .missing.
func proxyEcho(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("X-Method-Seen", r.Method)
	if strings.HasSuffix(r.URL.Path, ".missing") {
		w.WriteHeader(http.StatusNotFound)
	}
	_ = json.NewEncoder(w).Encode(proxySeen{Method: r.Method, Target: r.RequestURI, Body: string(body), Header: r.Header})
}

func proxySaw(t *testing.T, answer *testserver.Response) proxySeen {
	t.Helper()
	var seen proxySeen
	answer.Expect(t, http.StatusOK).Into(t, &seen)
	return seen
}

// proxyBackend starts a backend, and makes it the service web of a workspace.
func proxyBackend(t *testing.T, home *testserver.Workspace, handler http.HandlerFunc) *httptest.Server {
	t.Helper()
	backend := httptest.NewServer(handler)
	t.Cleanup(backend.Close)
	proxyService(t, home, "web", backend, true)
	return backend
}

func proxyPort(backend *httptest.Server) int { return backend.Listener.Addr().(*net.TCPAddr).Port }

// proxyService makes a Service whose port 80, named main, leads to a backend.
func proxyService(t *testing.T, home *testserver.Workspace, name string, backend *httptest.Server, ready bool) {
	t.Helper()
	home.Create(t, proxyServicesPath, testserver.YAML(fmt.Sprintf("metadata: {name: %s}\nspec: {ports: [{name: main, port: 80}]}", name)))
	home.Create(t, proxySlicesPath, testserver.YAML(fmt.Sprintf(`
metadata: {name: %[1]s-1, labels: {kubernetes.io/service-name: %[1]s}}
addressType: IPv4
ports: [{name: main, port: %d}]
endpoints: [{addresses: [127.0.0.1], conditions: {ready: %t}}]`, name, proxyPort(backend), ready)))
}

// proxyGrant gives an RBAC subject the rules, both in YAML.
func proxyGrant(t *testing.T, home *testserver.Workspace, subject string, rules ...string) {
	t.Helper()
	const rbac = "/apis/rbac.authorization.k8s.io/v1"
	name := testserver.UniqueName("grant")
	home.Create(t, rbac+"/clusterroles", testserver.YAML(fmt.Sprintf("metadata: {name: %s}\nrules: [%s]", name, strings.Join(rules, ", "))))
	home.Create(t, rbac+"/clusterrolebindings", testserver.YAML(fmt.Sprintf(
		"metadata: {name: %[1]s}\nroleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]s}\nsubjects: [%s]", name, subject)))
}

func proxyUser(name string) string { return "{kind: User, name: " + name + "}" }

const proxyEnterRule = "{nonResourceURLs: [/], verbs: [access]}"

func proxyExpectRefusal(t *testing.T, answer *testserver.Response, code int, words string) {
	t.Helper()
	if !strings.Contains(answer.Expect(t, code).Status(t).Message, words) {
		t.Errorf("want a message with %q, but %v", words, answer)
	}
}

// proxyDial writes the head of an HTTP/1.1 request, and leaves the rest to the test.
func proxyDial(t *testing.T, caller *testserver.Client, method, path string, headers ...string) (net.Conn, *bufio.Reader) {
	t.Helper()
	config := caller.RESTConfig()
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		t.Fatal(err)
	}
	at, _ := url.Parse(config.Host)
	conn, err := (&tls.Dialer{Config: tlsConfig}).DialContext(t.Context(), "tcp", at.Host)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(testserver.Timeout))
	headers = append(headers, "Host: "+at.Host, "Authorization: Bearer "+config.BearerToken)
	proxySend(t, conn, fmt.Sprintf("%s %s%s HTTP/1.1\r\n%s\r\n\r\n", method, at.Path, path, strings.Join(headers, "\r\n")))
	return conn, bufio.NewReader(conn)
}

func proxySend(t *testing.T, to io.Writer, text string) {
	t.Helper()
	if _, err := io.WriteString(to, text); err != nil {
		t.Fatal(err)
	}
}

func proxyReceive(t *testing.T, from io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(from, got); err != nil || string(got) != want {
		t.Fatalf("read %q (%v), want %q", got, err, want)
	}
}

// proxyUpgradedEcho accepts any upgrade, and then sends back what it gets.
func proxyUpgradedEcho(w http.ResponseWriter, r *http.Request) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
	_, _ = io.Copy(conn, buffered)
}

// proxyExpectUpgrades talks to a proxyUpgradedEcho at a path.
func proxyExpectUpgrades(t *testing.T, caller *testserver.Client, path string) {
	t.Helper()
	for _, protocol := range []struct{ method, name string }{{http.MethodGet, "websocket"}, {http.MethodPost, "SPDY/3.1"}} {
		conn, reader := proxyDial(t, caller, protocol.method, path, "Connection: Upgrade", "Upgrade: "+protocol.name)
		answer, err := http.ReadResponse(reader, nil) //nolint:bodyclose // the connection is closed instead
		if err != nil || answer.StatusCode != http.StatusSwitchingProtocols || answer.Header.Get("Upgrade") != protocol.name {
			t.Fatalf("upgrading to %s: %+v, %v", protocol.name, answer, err)
		}
		for _, message := range []string{"one", "\x00two"} {
			proxySend(t, conn, message)
			proxyReceive(t, reader, message)
		}
		_ = conn.Close()
	}
}
