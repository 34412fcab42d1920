package e2e

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

// visitorPowers are headers by which a backend could act on its visitor, under the flag that allows them.
var visitorPowers = map[string][]string{
	"cookies":   {"Set-Cookie", "Set-Cookie2"},
	"redirects": {"Refresh", "Link", "Uri", "Www-Authenticate"},
	"origin": {
		"Access-Control-Allow-Origin", "Access-Control-Allow-Credentials", "Alt-Svc", "Audit-Id", "Clear-Site-Data", "Content-Security-Policy", "Nel",
		"Report-To", "Reporting-Endpoints", "Service-Worker-Allowed", "Strict-Transport-Security", "X-Accel-Redirect", "X-Content-Type-Options",
	},
}

// visitorBackend sets all those headers to "planted", wherever an answer has room
// for them. With X-Send-To it redirects, and otherwise it echoes the request.
func visitorBackend(w http.ResponseWriter, r *http.Request) {
	powers := slices.Concat(slices.Collect(maps.Values(visitorPowers))...)
	plant := func(prefix string) {
		for _, name := range powers {
			w.Header().Set(prefix+name, "planted")
		}
	}
	plant("")
	switch {
	case r.Header["X-Send-To"] != nil:
		w.Header()["Location"] = r.Header["X-Send-To"]
		w.WriteHeader(map[string]int{http.MethodGet: http.StatusTemporaryRedirect, http.MethodPost: http.StatusCreated}[r.Method])
	case r.Header.Get("Upgrade") != "":
		w.Header().Set("Connection", "Upgrade")
		w.Header().Set("Upgrade", r.Header.Get("Upgrade"))
		w.WriteHeader(http.StatusSwitchingProtocols)
	default:
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Trailer", "Set-Cookie, X-Checksum")
		proxyEcho(w, r)
		_ = http.NewResponseController(w).Flush()
		w.Header().Set("X-Checksum", "7")
		plant(http.TrailerPrefix)
	}
}

// visitBothWays runs a test as the visitor of a Service, and of a mount.
func visitBothWays(t *testing.T, gateway *testserver.Server, test func(*testing.T, *testserver.Client)) {
	t.Helper()
	home := gateway.NewTenant(t)
	proxyBackend(t, home, visitorBackend)
	_, target := mountMock(t, visitorBackend)
	for name, visitor := range map[string]*testserver.Client{"Service": home.At(home.URL() + proxyURL), "mount": mountAt(t, home, target)} {
		t.Run(name, func(t *testing.T) { test(t, visitor) })
	}
}

func TestABackendCannotActOnItsVisitor(t *testing.T) {
	t.Parallel()
	gateway := testserver.Start(t, proxyToLoopback)
	for name, test := range map[string]func(*testing.T, *testserver.Client){
		"RedirectsThatLeaveAreWithheld": visitorRedirectsWithheld,
		"ClientGoKeepsItsToken":         visitorKeepsToken,
		"AnswersAreDisarmed":            visitorAnswersDisarmed,
		"UpgradesAreDisarmed":           visitorUpgradesDisarmed,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			visitBothWays(t, gateway, test)
		})
	}
}

func visitorRedirectsWithheld(t *testing.T, visitor *testserver.Client) {
	for _, to := range [][]string{
		{"https://other.test/"}, {"//other.test"}, {`/\other.test`}, {"https:other.test"}, {"https://other.test/%zz"},
		{"/%2e%2e/%2e%2e/x"}, {"/x", "https://other.test/"}, {"", "https://other.test/"},
	} {
		sent := visitor.WithHeader("X-Send-To", to...)
		refusal, created := sent.Get(t, "/a"), sent.Create(t, "/a", nil)
		proxyExpectRefusal(t, refusal, http.StatusBadGateway, "--proxy-allow-external-redirects")
		if all := fmt.Sprint(refusal, refusal.Header, created.Header); strings.Contains(all, "Location") || strings.Contains(all, "other.test") {
			t.Errorf("a redirect to %q shows in %s", to, all)
		}
	}
}

func visitorKeepsToken(t *testing.T, visitor *testserver.Client) {
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("the client came with %q", r.Header.Get("Authorization"))
	}))
	t.Cleanup(collector.Close)
	var code int
	visitor.Typed(t).RESTClient().Get().AbsPath("/a").SetHeader("X-Send-To", collector.URL).Do(t.Context()).StatusCode(&code)
	if code != http.StatusBadGateway {
		t.Errorf("the client got %d, want 502", code)
	}
}

func visitorExpectDisarmed(t *testing.T, answer *http.Response, code int) {
	t.Helper()
	header := answer.Header
	if answer.StatusCode != code || strings.Contains(fmt.Sprint(header, answer.Trailer), "planted") || header.Get("Audit-Id") == "" ||
		header.Get("Content-Security-Policy") != "sandbox" || header.Get("X-Content-Type-Options") != "nosniff" {
		t.Errorf("want a %d with warren's headers, but got %s %v with the trailers %v", code, answer.Status, header, answer.Trailer)
	}
}

func visitorAnswersDisarmed(t *testing.T, visitor *testserver.Client) {
	// At a mount, only a stream has trailers.
	_, reader := proxyDial(t, visitor, http.MethodGet, "/api/v1/namespaces/default/pods/web/log", "Cookie: session=private")
	answer, err := http.ReadResponse(reader, nil) // which would be the 103, were it passed on
	if err != nil {
		t.Fatal(err)
	}
	defer answer.Body.Close()
	seen, err := io.ReadAll(answer.Body)
	if err != nil || strings.Contains(string(seen), "session") || answer.Trailer.Get("X-Checksum") != "7" {
		t.Errorf("the backend saw %s, and the trailers are %v: %v", seen, answer.Trailer, err)
	}
	visitorExpectDisarmed(t, answer, http.StatusOK)
}

func visitorUpgradesDisarmed(t *testing.T, visitor *testserver.Client) {
	// After an upgrade to HTTP/2, the visitor's next requests would go straight to the backend.
	for protocol, code := range map[string]int{"websocket": http.StatusSwitchingProtocols, "h2c": http.StatusOK} {
		_, reader := proxyDial(t, visitor, http.MethodGet, "/socket", "Connection: Upgrade", "Upgrade: "+protocol)
		answer, err := http.ReadResponse(reader, nil) //nolint:bodyclose // the connection is closed instead
		if err != nil {
			t.Fatal(err)
		}
		visitorExpectDisarmed(t, answer, code)
	}
}

func TestEachProxyFlagAllowsItsOwnPartAlone(t *testing.T) {
	t.Parallel()
	for allowed, set := range map[string]func(*server.Options){
		"cookies":   func(o *server.Options) { o.ProxyAllowCookies = true },
		"redirects": func(o *server.Options) { o.ProxyAllowExternalRedirects = true },
		"origin":    func(o *server.Options) { o.ProxyAllowSameOrigin = true },
	} {
		t.Run(allowed, func(t *testing.T) {
			t.Parallel()
			visitBothWays(t, testserver.Start(t, proxyToLoopback, testserver.WithOptions(set)), func(t *testing.T, visitor *testserver.Client) {
				answer := visitor.WithHeader("Cookie", "session=own").Get(t, "/page")
				for part, names := range visitorPowers {
					for _, name := range names {
						if got := answer.Header.Get(name); (got == "planted") != (part == allowed) {
							t.Errorf("%s is %q", name, got)
						}
					}
				}
				if got := proxySaw(t, answer).Header.Get("Cookie"); (got != "") != (allowed == "cookies") {
					t.Errorf("the backend got the cookie %q", got)
				}
				const outside = "https://login.test/x"
				if got := visitor.WithHeader("X-Send-To", outside).Get(t, "/a"); (got.Header.Get("Location") == outside) != (allowed == "redirects") {
					t.Errorf("a redirect gave %v %v", got, got.Header)
				}
			})
		})
	}
}

func TestAWebhooksRedirectCarriesNoCredential(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	seen := make(chan http.Header, 1)
	backend := webhookServe(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/first" {
			w.Header().Set("Set-Cookie", "session=private")
			http.Redirect(w, r, "/second", http.StatusTemporaryRedirect)
			return
		}
		seen <- r.Header
	})
	webhookRegister(t, home, webhookValidating, "moved", admissionConfigMaps, backend.byURL("/first"), "failurePolicy: Ignore")
	home.WithHeader("Cookie", "session=private").Create(t, testserver.ConfigMapsPath, `{"metadata": {"name": "plans"}}`)
	if len(seen) == 0 {
		t.Fatal("the redirect was not followed")
	}
	if all := fmt.Sprint(<-seen); strings.Contains(all, "private") || strings.Contains(all, home.RESTConfig().BearerToken) {
		t.Errorf("the second call had %s", all)
	}
}
