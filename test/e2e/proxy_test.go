package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/test/testserver"
)

func TestServiceProxy(t *testing.T) {
	t.Parallel()
	gateway := testserver.Start(t, proxyToLoopback, testserver.WithUser("alice"), testserver.WithUser("bob"))
	for name, test := range map[string]func(*testing.T, *testserver.Workspace){
		"PatchThroughTheOlderFormReachesTheBackend": proxyPatchThroughOlderForm,
		"HeadKeepsTheBackends404":                   proxyHeadKeeps404,
		"EveryMethodPasses":                         proxyEveryMethodPasses,
		"TargetArrivesAsSent":                       proxyTargetArrivesAsSent,
		"AnswerComesBackUnchanged":                  proxyAnswerUnchanged,
		"CredentialsStayBehind":                     proxyCredentialsStayBehind,
		"RedirectsStayInside":                       proxyRedirectsStayInside,
		"BodiesStreamBothWaysWithoutLimit":          proxyBodiesStream,
		"UpgradesWork":                              proxyUpgradesWork,
		"SchemeAndPortChooseTheBackend":             proxySchemeAndPort,
		"FailuresNameTheService":                    proxyFailuresNameTheService,
		"BothFormsNeedTheMethodsVerb":               proxyNeedsVerb,
		"ShowsInDiscovery":                          proxyShowsInDiscovery,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, gateway.NewTenant(t))
		})
	}
}

// Kubernetes answered this with a 405 of its own.
func proxyPatchThroughOlderForm(t *testing.T, home *testserver.Workspace) {
	proxyBackend(t, home, proxyEcho)
	seen := proxySaw(t, home.Do(t, http.MethodPatch, proxyOlderURL+"/items/1", `{"done":true}`))
	if seen.Method != http.MethodPatch || seen.Target != "/items/1" || seen.Body != `{"done":true}` {
		t.Errorf("the backend saw %+v", seen)
	}
}

// Kibana asks like this whether its index exists, and Kubernetes answered 405.
func proxyHeadKeeps404(t *testing.T, home *testserver.Workspace) {
	proxyBackend(t, home, proxyEcho)
	for _, form := range []string{proxyURL, proxyOlderURL} {
		answer := home.Do(t, http.MethodHead, form+"/.kibana.missing", nil).Expect(t, http.StatusNotFound)
		if got := answer.Header.Get("X-Method-Seen"); got != http.MethodHead {
			t.Errorf("%v: the backend saw the method %q", answer, got)
		}
	}
}

func proxyEveryMethodPasses(t *testing.T, home *testserver.Workspace) {
	proxyBackend(t, home, proxyEcho)
	for _, form := range []string{proxyURL, proxyOlderURL} {
		for _, method := range []string{"GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "PROPFIND", "M-SEARCH", "brew"} {
			if seen := proxySaw(t, home.Do(t, method, form, "not JSON")); seen.Method != method || seen.Target != "/" || seen.Body != "not JSON" {
				t.Errorf("%s %s arrived as %+v", method, form, seen)
			}
		}
	}
}

func proxyTargetArrivesAsSent(t *testing.T, home *testserver.Workspace) {
	proxyBackend(t, home, proxyEcho)
	for _, form := range []string{proxyURL, proxyOlderURL} {
		for _, target := range []string{
			"/", "/dir/", "/a%2Fb/%7e%41", "/a//b", "//a", "/a/../../b/.", "/{a}%2F|b", "/clusters/root/proxy/x", "/caf%C3%A9",
			"/find?b=2&a=1&a=%20&watch=true&timeout=soon", "/find?a=1;b=%zz&&c",
		} {
			if seen := proxySaw(t, home.Get(t, form+target)); seen.Target != target {
				t.Errorf("%s%s arrived as %s", form, target, seen.Target)
			}
		}
	}
}

func proxyAnswerUnchanged(t *testing.T, home *testserver.Workspace) {
	const page = `<html><a href="/about">about</a></html>`
	sent := http.Header{"Vary": {"Accept", "Origin"}, "Cache-Control": {"max-age=60"}, "Content-Type": {"text/html"}, "Content-Encoding": {"gzip"}}
	proxyBackend(t, home, func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Content-Type"] = nil
		for name, values := range sent {
			if r.URL.Path == "/headers" {
				w.Header()[name] = values
			}
		}
		w.WriteHeader(http.StatusTeapot)
		_, _ = io.WriteString(w, page)
	})
	with, without := home.Get(t, proxyURL+"/headers").Expect(t, http.StatusTeapot), home.Get(t, proxyURL+"/bare")
	if string(with.Body) != page {
		t.Errorf("the page came back as %s", with.Body)
	}
	for name, values := range sent {
		if !slices.Equal(with.Header[name], values) {
			t.Errorf("%s = %q, want %q", name, with.Header[name], values)
		}
		if without.Header[name] != nil {
			t.Errorf("%s = %q, which the backend did not send", name, without.Header[name])
		}
	}
}

func proxyCredentialsStayBehind(t *testing.T, home *testserver.Workspace) {
	proxyBackend(t, home, proxyEcho)
	caller := home.WithHeader("X-Own", "kept").WithHeader("Sec-WebSocket-Protocol", "base64url.bearer.authorization.k8s.io.private,chat")
	for _, name := range []string{
		"Cookie", "Proxy-Authorization", "X-Remote-User", "X-Remote-Extra-Scopes", "X_Remote_Group", "X-Forwarded-User", "X-Forwarded-For",
		"X-Forwarded-Authorization", "X-Amzn-Oidc-Accesstoken", "X-Goog-Iap-Jwt-Assertion", "Cf-Access-Jwt-Assertion",
	} {
		caller = caller.WithHeader(name, "private")
	}
	seen := proxySaw(t, caller.Get(t, proxyURL)).Header
	if all := fmt.Sprint(seen); strings.Contains(all, "private") || strings.Contains(all, home.RESTConfig().BearerToken) {
		t.Errorf("the backend got %s", all)
	}
	for name, want := range map[string]string{"X-Own": "kept", "Sec-WebSocket-Protocol": "chat", "X-Forwarded-Prefix": "/clusters/" + home.Path + proxyURL} {
		if got := seen.Get(name); got != want {
			t.Errorf("%s = %q, want %q", name, got, want)
		}
	}
}

func proxyRedirectsStayInside(t *testing.T, home *testserver.Workspace) {
	backend := proxyBackend(t, home, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", r.Header.Get("X-Send-To"))
		w.WriteHeader(http.StatusFound)
	})
	for _, form := range []string{proxyURL, proxyOlderURL} {
		base := "/clusters/" + home.Path + form
		for _, tc := range []struct{ from, to, want string }{
			{"/a/b", "/login?next=%2Fa#top", base + "/login?next=%2Fa#top"},
			{"/a/b", backend.URL + "/x%2Fy", base + "/x%2Fy"},
			{"/a/b", backend.URL, base + "/"},
			{"/a/b", home.At("/x").URL(), base + "/x"},
			{"/a/b", base + "/x", base + "/x"},
			{"/a/b", "../../../x", base + "/x"},
			{"/a/b", "c", "c"},
			{"", "c", base + "/c"},
			{"/../../../a", "c", base + "/c"},
		} {
			if got := home.WithHeader("X-Send-To", tc.to).Get(t, form+tc.from).Expect(t, http.StatusFound).Header.Get("Location"); got != tc.want {
				t.Errorf("a redirect from %q to %s became %s, want %s", tc.from, tc.to, got, tc.want)
			}
		}
	}
}

func proxyBodiesStream(t *testing.T, home *testserver.Workspace) {
	proxyBackend(t, home, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		_, _ = io.CopyN(w, r.Body, 4)
		_ = control.Flush()
		_, _ = io.Copy(w, r.Body)
	})
	// The API would give up on this request at once.
	path := proxyURL + "/?timeout=1ns"
	conn, reader := proxyDial(t, home.Client, http.MethodPost, path, "Content-Length: 8")
	proxySend(t, conn, "ping")
	answer, err := http.ReadResponse(reader, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer answer.Body.Close()
	proxyReceive(t, answer.Body, "ping")
	proxySend(t, conn, "pong")
	proxyReceive(t, answer.Body, "pong")

	large := strings.Repeat("12345678", 1<<20)
	if got := home.Do(t, http.MethodPut, path, large).Expect(t, http.StatusOK).Body; string(got) != large {
		t.Errorf("%d of %d bytes came back", len(got), len(large))
	}
}

func proxyUpgradesWork(t *testing.T, home *testserver.Workspace) {
	proxyBackend(t, home, proxyUpgradedEcho)
	proxyExpectUpgrades(t, home.Client, proxyURL+"/socket")
	proxyExpectUpgrades(t, home.Client, proxyOlderURL+"/socket")
}

func proxySchemeAndPort(t *testing.T, home *testserver.Workspace) {
	plain, secure := proxyBackend(t, home, proxyEcho), httptest.NewTLSServer(http.HandlerFunc(proxyEcho))
	t.Cleanup(secure.Close)
	proxyService(t, home, "secure", secure, true)
	proxyService(t, home, "https", plain, true)
	home.Create(t, proxyServicesPath, testserver.YAML("metadata: {name: outside}\nspec: {type: ExternalName, externalName: 127.0.0.1}"))
	for _, target := range []string{
		"web", "web:", "web:main", "web%3A80", "http:web:80", "https:secure", "https:secure:", "https:secure:main", "https:80",
		fmt.Sprint("outside:", proxyPort(plain)),
	} {
		proxySaw(t, home.Get(t, proxyServicesPath+"/"+target+"/proxy/"))
	}
	for _, target := range []string{"ftp:web:80", "http:web:80:1", ":80", "a%2Fb"} {
		proxyExpectRefusal(t, home.Get(t, proxyServicesPath+"/"+target+"/proxy/"), http.StatusBadRequest, "malformed")
	}
}

func proxyFailuresNameTheService(t *testing.T, home *testserver.Workspace) {
	backend := proxyBackend(t, home, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	proxyService(t, home, "unready", backend, false)
	for name, code := range map[string]int{"web": http.StatusBadGateway, "unready": http.StatusServiceUnavailable, "absent": http.StatusNotFound} {
		proxyExpectRefusal(t, home.Get(t, proxyServicesPath+"/"+name+"/proxy/"), code, name)
	}
	proxyExpectRefusal(t, home.Get(t, proxyServicesPath+"/web:81/proxy/"), http.StatusServiceUnavailable, `"web" has no TCP port "81"`)
	home.NewWorkspace(t, "child").Get(t, proxyURL).Expect(t, http.StatusNotFound)
	home.At("/clusters/*").Get(t, proxyURL).Expect(t, http.StatusMethodNotAllowed)
}

func proxyNeedsVerb(t *testing.T, home *testserver.Workspace) {
	proxyBackend(t, home, proxyEcho)
	grant := func(user, resource, verbs string) {
		proxyGrant(t, home, proxyUser(user), proxyEnterRule, fmt.Sprintf(`{apiGroups: [""], resources: [%s], verbs: [%s]}`, resource, verbs))
	}
	expect := func(user string, code int, methods ...string) {
		t.Helper()
		for _, method := range methods {
			home.As(user).Do(t, method, proxyURL+"/x", nil).Expect(t, code)
			home.As(user).Do(t, method, proxyOlderURL+"/x", nil).Expect(t, code)
		}
	}
	grant("alice", "services", `"*"`)
	expect("alice", http.StatusForbidden, "GET", "PROPFIND")
	grant("bob", "services/proxy", "get")
	expect("bob", http.StatusOK, "GET", "HEAD")
	expect("bob", http.StatusForbidden, "POST", "PUT", "PATCH", "DELETE", "get")
	grant("bob", "services/proxy", "create, update, patch, delete, options, propfind")
	expect("bob", http.StatusOK, "POST", "PUT", "PATCH", "DELETE")
	expect("bob", http.StatusForbidden, "OPTIONS", "PROPFIND")
	grant("bob", "services/proxy", `"*"`)
	expect("bob", http.StatusOK, "OPTIONS", "PROPFIND")

	asBob := home.WithHeader("Impersonate-User", "bob").WithHeader("Impersonate-Group", "bobs")
	if seen := fmt.Sprint(proxySaw(t, asBob.Get(t, proxyURL)).Header); strings.Contains(seen, "bob") {
		t.Errorf("the backend got %s", seen)
	}
}

func proxyShowsInDiscovery(t *testing.T, home *testserver.Workspace) {
	var core metav1.APIResourceList
	home.Get(t, "/api/v1").Into(t, &core)
	if !slices.ContainsFunc(core.APIResources, func(r metav1.APIResource) bool {
		return r.Name == "services/proxy" && slices.Contains(r.Verbs, "patch")
	}) {
		t.Errorf("services/proxy is not among %v", core.APIResources)
	}
}

func TestServiceProxyObeysTheEgressGuard(t *testing.T) {
	t.Parallel()
	home := testserver.Start(t).Root()
	proxyBackend(t, home, func(http.ResponseWriter, *http.Request) { t.Error("the backend was reached") })
	proxyExpectRefusal(t, home.Get(t, proxyURL), http.StatusForbidden, "--egress-allow")
}
