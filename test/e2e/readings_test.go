package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

func TestANamespaceIsNotInsideAnother(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	lifeNamespaces.create(t, home.Client, "dev")
	lifeNamespaces.create(t, home.Client, "prod")
	accessGrant(t, home, "alice", accessEntry)
	home.Create(t, accessRBAC+"/namespaces/dev/rolebindings", accessRoleBinding("RoleBinding", "owner", "cluster-admin", "alice"))
	alice := home.As("alice")
	alice.Get(t, "/api/v1/namespaces/dev").Expect(t, http.StatusOK)
	for _, path := range []string{"", "/prod", "/prod/status", "/prod/finalize", "?fieldSelector=metadata.name%3Ddev", "?watch=true&timeoutSeconds=1"} {
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
			apiRefused(t, alice.Do(t, method, "/api/v1/namespaces/dev/namespaces"+path, lifeNamespaces.manifest("prod")), http.StatusNotFound, "are not in namespaces")
		}
	}
	apiRefused(t, alice.Get(t, "/api/v1/watch/namespaces/dev/namespaces/prod"), http.StatusNotFound, "are not in namespaces")
}

func TestAPathWithTwoReadingsTellsAStrangerNothing(t *testing.T) {
	t.Parallel()
	m := newWidgetMarket(t)
	for _, plural := range []string{"watch", "namespaces"} {
		m.Create(t, marketCRDs, marketKind{plural: plural, kind: "Odd" + plural, scope: "Cluster"}.crd())
	}
	for _, caller := range []*testserver.Client{m.As("alice"), m.WithToken("")} {
		for _, prefix := range []string{"/clusters/%s", "/services/apiexport/%s/widgets/clusters/*", "/services/initializingworkspaces/%s:some/clusters/root"} {
			for _, path := range []string{"/api/v1/namespaces/default/status?watch=true&", "/apis/market.dev/v1/namespaces/a/status?watch=true&", "/apis/market.dev/v1/watch/a?"} {
				ask := func(workspace string) string {
					answer := caller.At(fmt.Sprintf(prefix, workspace)).Get(t, path+"timeout=x")
					return strings.ReplaceAll(fmt.Sprint(answer.Code, answer.Header.Values("Warning"), string(answer.Body)), workspace, "NAME")
				}
				apiEqual(t, "the answer to "+prefix+path, ask(m.Path), ask("root:missing"))
			}
		}
	}
}

func TestAListOfThePastNeedsConsentThenAndNow(t *testing.T) {
	t.Parallel()
	r, view := newClaimRanch(t, claimShared, "resource: configmaps")
	r.consumer.Create(t, accessMaps, accessMap("shared"+claimLabel))
	private := r.consumer.CreateConfigMap(t, "private")
	narrow := apiVersionOf(t, r.consumer.Get(t, accessMaps))
	claimReplace(t, r.consumer, accessBindings)
	none := apiVersionOf(t, r.consumer.Get(t, accessMaps))
	accessDelete(t, r.consumer.Client, private)
	r.consumer.CreateConfigMap(t, "later")
	claimReplace(t, r.consumer, accessBindings, claimAnswer("resource: configmaps", claimAll))
	wide := apiVersionOf(t, r.consumer.Get(t, accessMaps))

	expect := func(revision, want string) {
		t.Helper()
		for _, at := range []*testserver.Client{view, r.view("*")} {
			apiEqual(t, "the list at "+at.URL(), apiNames(t, at.Get(t, accessMaps+"?resourceVersionMatch=Exact&resourceVersion="+revision)), want)
		}
	}
	expect(narrow, "shared")
	expect(none, "")
	expect(wide, "later shared")
	claimReplace(t, r.consumer, accessBindings)
	claimReplace(t, r.consumer, accessBindings, claimAnswer("resource: configmaps", claimShared))
	expect(wide, "shared")
}
