package e2e

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

const prefixHost = "https://warren.test"

func prefixExternal(path string) testserver.Option {
	return testserver.WithOptions(func(o *server.Options) { o.ExternalURL = prefixHost + path })
}

// prefixRedirecting makes the service web, which sends every caller to its /login.
func prefixRedirecting(t *testing.T, home *testserver.Workspace) {
	t.Helper()
	proxyBackend(t, home, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Target-Seen", r.RequestURI)
		w.Header().Set("X-Prefix-Seen", strings.Join(r.Header.Values("X-Forwarded-Prefix"), ","))
		http.Redirect(w, r, "/login", http.StatusFound)
	})
}

// prefixExpectRedirect checks that the caller, and the backend, are told of the workspace at a path.
func prefixExpectRedirect(t *testing.T, caller *testserver.Client, workspacePath string) {
	t.Helper()
	const target = "/a%2Fb/clusters/root/?x=%20"
	got := caller.Get(t, proxyURL+target).Expect(t, http.StatusFound).Header
	for name, want := range map[string]string{"Location": workspacePath + proxyURL + "/login", "X-Prefix-Seen": workspacePath + proxyURL, "X-Target-Seen": target} {
		if got.Get(name) != want {
			t.Errorf("at %s, %s is %q, want %q", caller.URL(), name, got.Get(name), want)
		}
	}
}

func TestAnExternalPathIsPublishedAndAcceptedStrippedOrNot(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t, proxyToLoopback)
	// All of this is older than each external URL, so its URLs have to follow.
	home := s.Root().NewWorkspace(t, "home")
	home.NewWorkspace(t, "child")
	home.Create(t, "/apis/apis.kcp.io/v1alpha1/apiresourceschemas", ranchSchema)
	home.Create(t, "/apis/apis.kcp.io/v1alpha2/apiexports", ranchExport)
	home.Create(t, "/apis/tenancy.kcp.io/v1alpha1/workspacetypes",
		testserver.YAML("apiVersion: tenancy.kcp.io/v1alpha1\nkind: WorkspaceType\nmetadata: {name: farm}\nspec: {initializer: true, terminator: true}"))
	plans := home.CreateConfigMap(t, "plans")
	prefixRedirecting(t, home)
	saCreateRobot(t, home)
	robot := saToken(t, home, "")

	for _, path := range []string{"/k8s-proxy", "/two%20words/k8s", "/clusters", "/clusters/prod", "/clusters/root",
		"/services", "/services/warren", "/services/apiexport", "/api", "/api/v1", "/apis", "/openapi", "/version", "/metrics", "/debug"} {
		s.Restart(t, prefixExternal(path+"/"))
		home.Client = s.At("/clusters/root:home") // on the connection that the next restart closes
		t.Run(path, func(t *testing.T) {
			published := prefixAwaitURLs(t, home, prefixHost+path)
			for _, front := range []testserver.Front{{}, {Keep: true}, {Announce: true}, {Keep: true, Announce: true}} {
				front.Prefix = path
				top := s.Behind(t, front)
				for _, place := range published {
					top.Get(t, place+"/apis").Expect(t, http.StatusOK)
				}
				for _, own := range []string{"/readyz", "/version", "/metrics", "/debug/pprof/", "/clusters/root/api", "/clusters/root/readyz", "/clusters/root/openapi/v3"} {
					top.Get(t, own).Expect(t, http.StatusOK)
				}
				top.Get(t, "/clusters/Malformed/api").Expect(t, http.StatusBadRequest)
				if got := top.Get(t, "/clusters/root:home"+plans).Field(t, "data", "workspace"); got != home.Path {
					t.Errorf("behind %+v, the ConfigMap is of %q", front, got)
				}
				prefixExpectRedirect(t, top.At(path+"/clusters/root:home"), path+"/clusters/root:home")
				if path == "/clusters/root" && front.Keep {
					continue // that is root's own URL, not the service account's
				}
				top.WithToken(robot).Get(t, "/api/v1").Expect(t, http.StatusOK)
				proxyExpectRefusal(t, top.WithToken(robot).Get(t, "/api/v1/services"), http.StatusForbidden, "robot")
			}
		})
	}
}

// prefixAwaitURLs waits until every URL that a workspace publishes starts with
// external, and returns the workspaces and views that they lead to.
func prefixAwaitURLs(t *testing.T, home *testserver.Workspace, external string) (places []string) {
	t.Helper()
	for object, paths := range map[string][]string{
		testserver.WorkspacesPath + "/child":                          {"/clusters/root:home:child"},
		"/apis/core.kcp.io/v1alpha1/logicalclusters/cluster":          {"/clusters/root:home"},
		"/apis/apis.kcp.io/v1alpha1/apiexportendpointslices/wildwest": {"/services/apiexport/" + home.ID + "/wildwest"},
		"/apis/tenancy.kcp.io/v1alpha1/workspacetypes/farm": {
			"/services/initializingworkspaces/" + home.ID + ":farm", "/services/terminatingworkspaces/" + home.ID + ":farm",
		},
	} {
		for _, path := range paths {
			testserver.Eventually(t, "it publishes "+external+path, func() error {
				if answer := home.Get(t, object); !strings.Contains(string(answer.Body), `"`+external+path+`"`) {
					return errors.New(answer.String())
				}
				return nil
			})
			if strings.HasPrefix(path, "/services/") {
				path += "/clusters/*"
			}
			places = append(places, path)
		}
	}
	return places
}

func TestRedirectsHonourAPlainForwardedPrefix(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t, proxyToLoopback, prefixExternal("/k8s"))
	prefixRedirecting(t, s.Root())
	for _, tc := range []struct {
		name, carried string
		header        []string
		want          string
	}{
		{"in place of the external path", "", []string{"/other/"}, "/other"},
		{"before a path that is left on", "/k8s", []string{"/outer"}, "/outer/k8s"},
		{"the top of a host", "", []string{"/"}, ""},
		{"several proxies", "", []string{"/a, /b", "/c"}, "/a/b/c"},
		{"text that needs escaping", "", []string{"/a b"}, "/a%20b"},
		{"another host", "", []string{"//elsewhere.test"}, "/k8s"},
		{"another host, to a browser", "", []string{`/\elsewhere.test`}, "/k8s"},
		{"a URL", "", []string{"https://elsewhere.test/x"}, "/k8s"},
		{"dots", "", []string{"/a/%2e%2e/b"}, "/k8s"},
		{"a query", "", []string{"/a?b"}, "/k8s"},
		{"nothing", "", []string{""}, "/k8s"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			prefixExpectRedirect(t, s.At(tc.carried+"/clusters/root").WithHeader("X-Forwarded-Prefix", tc.header...), tc.want+"/clusters/root")
		})
	}
	// Only whole segments are the external path, and the header takes no part in routing.
	s.Get(t, "/k8sx/clusters/root/api").Expect(t, http.StatusNotFound)
	s.WithHeader("X-Forwarded-Prefix", "/other").Get(t, "/other/clusters/root/api").Expect(t, http.StatusNotFound)
}

// The second warren is told the mount's path as a prefix, and puts its own workspace's after it.
func TestARedirectFromAMountedWarrenHasOnlyTheCallersPrefix(t *testing.T) {
	t.Parallel()
	gateway := testserver.Start(t, proxyToLoopback, prefixExternal("/k8s"), testserver.WithUser("alice"))
	target := testserver.Start(t, proxyToLoopback, prefixExternal("/inner")).NewTenant(t)
	prefixRedirecting(t, target)
	proxyGrant(t, target, proxyUser("alice"), proxyEnterRule, `{apiGroups: [""], resources: [services/proxy], verbs: [get]}`)
	for _, inner := range []string{"", "/inner"} {
		home := gateway.NewTenant(t)
		proxyGrant(t, home, proxyUser("alice"), "{apiGroups: [tenancy.kcp.io], resources: [workspaces], verbs: [access]}")
		mountAt(t, home, target.At(inner+"/clusters/"+target.Path).RESTConfig())
		mounted := gateway.At("/clusters/" + home.Path + ":prod").As("alice")
		want := "/k8s/clusters/" + home.Path + ":prod" + proxyURL + "/login"
		if got := mounted.Get(t, proxyURL+"/").Expect(t, http.StatusFound).Header.Get("Location"); got != want {
			t.Errorf("with %q in the kubeconfig's URL, the redirect leads to %s, want %s", inner, got, want)
		}
	}
}
