package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	accessRBACGroup    = "rbac.authorization.k8s.io"
	accessDefaultRoles = accessRBAC + "/namespaces/default/roles"
	accessDefaultBinds = accessRBAC + "/namespaces/default/rolebindings"
)

func TestRBACHoldsToNamespacesNamesAndSubresources(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	alice := home.As("alice")
	plans, other := home.CreateConfigMap(t, "plans"), home.CreateConfigMap(t, "other")
	home.Create(t, accessDefaultRoles, accessRole("Role", "reader", accessRule("get, list", "", "configmaps", "plans")))
	home.Create(t, accessDefaultBinds, accessRoleBinding("RoleBinding", "reader", "Role/reader", "alice"))
	apiRefused(t, alice.Get(t, plans), http.StatusForbidden, accessClosed)
	// Entry is not a right that a namespace can give.
	home.Create(t, accessDefaultBinds, accessRoleBinding("RoleBinding", "entry", "system:kcp:workspace:access", "alice"))
	apiRefused(t, alice.Get(t, plans), http.StatusForbidden, accessClosed)

	accessGrant(t, home, "Group/system:authenticated", accessEntry)
	accessGrant(t, home, "Group/alice", accessRule(`"*"`, "*", `"*"`)) // a group is not the user of that name
	accessGrant(t, home, "alice", accessRule("get", "", `"*/status"`), accessRule("list", "apis.kcp.io", "apibindings"), accessRule("list", "apis.kcp.dev", "apiexports"))
	home.Create(t, accessDefaultBinds, accessRoleBinding("RoleBinding", "leases", "edit", "bob"))
	for _, tc := range []struct {
		user, path string
		want       int
	}{
		{"alice", plans, http.StatusOK},
		{"alice", other, http.StatusForbidden},
		{"alice", accessMaps, http.StatusForbidden},
		{"alice", accessMaps + "?fieldSelector=metadata.name%3Dplans", http.StatusOK},
		{"alice", accessMaps + "?fieldSelector=metadata.name!%3Dplans", http.StatusForbidden},
		{"alice", accessMaps + "?watch=true&fieldSelector=metadata.name%3Dplans", http.StatusForbidden},
		{"alice", "/api/v1/configmaps?fieldSelector=metadata.name%3Dplans", http.StatusForbidden},
		{"alice", "/api/v1/namespaces/kube-system/configmaps/plans", http.StatusForbidden},
		{"alice", "/api/v1/namespaces/default/status", http.StatusOK},
		{"alice", "/api/v1/namespaces/default", http.StatusForbidden},
		{"alice", "/apis/apis.kcp.dev/v1alpha1/apibindings", http.StatusOK},
		{"alice", "/apis/apis.kcp.dev/v1alpha1/apiexports", http.StatusForbidden},
		{"bob", accessSecrets, http.StatusOK},
		{"bob", "/api/v1/secrets", http.StatusForbidden},
		{"bob", accessDefaultRoles, http.StatusForbidden},
	} {
		if got := home.As(tc.user).Get(t, tc.path); got.Code != tc.want {
			t.Errorf("%s: want %d, but %v", tc.user, tc.want, got)
		}
	}

	// An apply that creates needs the verb create as well.
	accessGrant(t, home, "alice", accessRule("patch", "", "configmaps"))
	alice.Do(t, http.MethodPatch, other+"?fieldManager=test", accessMap("other")).Expect(t, http.StatusOK)
	alice.Do(t, http.MethodPatch, accessMaps+"/new?fieldManager=test", accessMap("new")).Expect(t, http.StatusForbidden)
}

func TestRBACAggregatesWithinOneWorkspace(t *testing.T) {
	t.Parallel()
	home, away := shared.Server(t).NewTenant(t), shared.Server(t).NewTenant(t)
	aggregating := func(name, of string) testserver.YAML {
		return accessObject(accessRBACGroup+"/v1", "ClusterRole", name, "aggregationRule: {clusterRoleSelectors: [{matchLabels: {part: "+of+"}}]}")
	}
	// The two select each other.
	home.Create(t, accessRoles, aggregating("outer, labels: {part: inner}", "outer"))
	home.Create(t, accessRoles, aggregating("inner, labels: {part: outer}", "inner"))
	for _, in := range []*testserver.Workspace{home, away} {
		accessGrant(t, in, "Group/system:authenticated", accessEntry)
		accessBindRole(t, in, "alice", "outer")
		accessBindRole(t, in, "bob", "view")
	}
	home.Create(t, accessRoles, accessRole("ClusterRole", `part, labels: {part: inner, `+accessRBACGroup+`/aggregate-to-view: "true"}`, accessRule("list", "", "secrets")))
	for _, user := range []string{"alice", "bob"} {
		home.As(user).Get(t, accessSecrets).Expect(t, http.StatusOK)
		away.As(user).Get(t, accessSecrets).Expect(t, http.StatusForbidden)
	}
	shows := func(want bool) {
		testserver.Eventually(t, "the role shows what it gathers", func() error {
			if got := home.Get(t, accessRoles+"/outer"); strings.Contains(fmt.Sprint(got.Object(t).Object["rules"]), "secrets") != want {
				return fmt.Errorf("%v", got)
			}
			return nil
		})
	}
	shows(true)
	accessDelete(t, home.Client, accessRoles+"/part")
	home.As("alice").Get(t, accessSecrets).Expect(t, http.StatusForbidden)
	shows(false)
}

func TestBootstrapRolesAreHeldOnceAndCannotBeHollowedOut(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	apiEqual(t, "the stored ClusterRoles", apiNames(t, home.Get(t, accessRoles)), "")
	home.Create(t, accessRoles, accessRole("ClusterRole", "cluster-admin"))
	accessGrant(t, home, "Group/system:authenticated", accessEntry)
	paths := []string{accessMaps, accessSecrets, accessDefaultRoles, accessRoles}
	for i, role := range []string{"view", "edit", "admin", "cluster-admin"} {
		grant := accessBindRole(t, home, "alice", role)
		for j, path := range paths {
			if got := home.As("alice").Get(t, path); (got.Code == http.StatusOK) != (j <= i) {
				t.Errorf("with the role %s, %v", role, got)
			}
		}
		accessDelete(t, home.Client, grant)
	}
}

func TestNobodyGrantsWhatTheyDoNotHold(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	alice := home.As("alice")
	maps, secrets := accessRule("get", "", "configmaps"), accessRule("get", "", "secrets")
	accessGrant(t, home, "alice", accessEntry, accessRule("create, update, patch", accessRBACGroup, `"*"`))
	home.Create(t, accessRoles, accessRole("ClusterRole", "maps", maps))
	home.Create(t, accessDefaultBinds, accessRoleBinding("RoleBinding", "maps", "maps", "alice"))
	home.Create(t, accessRoles, accessRole("ClusterRole", "secrets", secrets))
	bobs := accessBindRole(t, home, "bob", "secrets")

	alice.Create(t, accessDefaultRoles, accessRole("Role", "held", maps))
	alice.Create(t, accessDefaultBinds, accessRoleBinding("RoleBinding", "held", "Role/held", "bob"))
	gathering := accessObject(accessRBACGroup+"/v1", "ClusterRole", "more", "aggregationRule: {clusterRoleSelectors: [{}]}")
	for _, refused := range []*testserver.Response{
		alice.Do(t, http.MethodPost, accessDefaultRoles, accessRole("Role", "more", secrets)),
		alice.Do(t, http.MethodPost, accessDefaultRoles+"?dryRun=All", accessRole("Role", "more", secrets)),
		alice.Do(t, http.MethodPut, accessDefaultRoles+"/more", accessRole("Role", "more", secrets)),
		alice.Do(t, http.MethodPatch, accessDefaultRoles+"/more?fieldManager=test", accessRole("Role", "more", secrets)),
		accessPatch(t, alice, accessDefaultRoles+"/held", "rules: ["+secrets+"]"),
		alice.Do(t, http.MethodPost, accessRoles, accessRole("ClusterRole", "more", maps)), // held in one namespace only
		alice.Do(t, http.MethodPost, accessRoles, gathering),
		accessPatch(t, alice, accessRoles+"/secrets", `metadata: {labels: {`+accessRBACGroup+`/aggregate-to-view: "true"}}`),
		alice.Do(t, http.MethodPost, accessDefaultBinds, accessRoleBinding("RoleBinding", "more", "secrets", "alice")),
		alice.Do(t, http.MethodPost, accessGrants, accessRoleBinding("ClusterRoleBinding", "more", "cluster-admin", "alice")),
		accessPatch(t, alice, bobs, "subjects: [{kind: User, name: alice}]"),
	} {
		apiRefused(t, refused, http.StatusForbidden, "not currently held")
	}
	alice.Do(t, http.MethodPost, accessGrants, accessRoleBinding("ClusterRoleBinding", "early", "to-come", "alice")).Expect(t, http.StatusNotFound)
	accessPatch(t, alice, accessDefaultBinds+"/held", "roleRef: {kind: ClusterRole, name: secrets}").Expect(t, http.StatusUnprocessableEntity)
	accessPatch(t, alice, bobs, "metadata: {annotations: {grants: nothing}}").Expect(t, http.StatusOK)

	accessGrant(t, home, "alice", accessRule("bind", accessRBACGroup, "clusterroles", "secrets"), accessRule("escalate", accessRBACGroup, "roles"))
	alice.Create(t, accessDefaultRoles, accessRole("Role", "more", secrets))
	alice.Create(t, accessGrants, accessRoleBinding("ClusterRoleBinding", "more", "secrets", "bob"))
	alice.Do(t, http.MethodPost, accessGrants, accessRoleBinding("ClusterRoleBinding", "most", "admin", "alice")).Expect(t, http.StatusForbidden)
	alice.Do(t, http.MethodPost, accessRoles, gathering).Expect(t, http.StatusForbidden)
}

func TestReviewsAnswerAsTheGateDoes(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	accessGrant(t, home, "alice", accessEntry)
	accessGrant(t, home, "bob", accessRule("get", "", "configmaps")) // but he cannot enter
	accessGrant(t, home, "Group/staff", accessEntry, accessRule("get", "", "configmaps"))
	home.Create(t, accessDefaultRoles, accessRole("Role", "reader", accessRule("get", "", "configmaps")))
	home.Create(t, accessDefaultBinds, accessRoleBinding("RoleBinding", "alice", "Role/reader", "alice"))
	home.Create(t, accessDefaultBinds, accessRoleBinding("RoleBinding", "robot", "Role/reader", "ServiceAccount/robot"))

	const reviews, robot = "/apis/authorization.k8s.io/v1", `user: "system:serviceaccount:default:robot"`
	review := func(path, spec string) *testserver.Response {
		return home.Do(t, http.MethodPost, reviews+path, testserver.YAML("spec: {"+spec+"}"))
	}
	for subject, want := range map[string]string{
		"user: alice": "true", "user: bob": "false", "groups: [staff]": "true", robot: "true",
		robot + ", extra: {authentication.kcp.io/cluster-name: [elsewhere]}": "false",
	} {
		spec := subject + ", resourceAttributes: {verb: get, resource: configmaps, namespace: default}"
		apiHolds(t, review("/subjectaccessreviews", spec), "status.allowed", want)
		apiHolds(t, review("/namespaces/default/localsubjectaccessreviews", spec), "status.allowed", want)
	}
	apiHolds(t, review("/subjectaccessreviews", "user: alice, resourceAttributes: {verb: get, resource: configmaps}"), "status.allowed", "false")
	apiHolds(t, review("/subjectaccessreviews", "user: alice, nonResourceAttributes: {verb: access, path: /}"), "status.allowed", "true")
	for _, invalid := range []*testserver.Response{
		review("/subjectaccessreviews", "user: alice"),
		review("/subjectaccessreviews", "resourceAttributes: {verb: get}"),
		review("/namespaces/default/localsubjectaccessreviews", "user: alice, resourceAttributes: {verb: get, namespace: other}"),
	} {
		invalid.Expect(t, http.StatusUnprocessableEntity)
	}

	kubectl := home.As("alice").Kubectl()
	apiEqual(t, "can-i get configmaps", strings.TrimSpace(kubectl.Run(t, "auth", "can-i", "get", "configmaps")), "yes")
	if answer, _, ok := kubectl.Try(t, "auth", "can-i", "get", "secrets"); ok || strings.TrimSpace(answer) != "no" {
		t.Errorf("can-i get secrets = %q, want no", answer)
	}
	for namespace, want := range map[string]bool{"default": true, "kube-system": false} {
		if listed := kubectl.Run(t, "auth", "can-i", "--list", "-n", namespace); strings.Contains(listed, "configmaps") != want || !strings.Contains(listed, "access") {
			t.Errorf("can-i --list -n %s:\n%s", namespace, listed)
		}
	}
	apiEqual(t, "whoami", kubectl.Run(t, "auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"), "alice")
}

func TestARevokedGrantStopsRequestsAndEndsWatches(t *testing.T) {
	t.Parallel()
	provider := accessProvider(t, shared.Server(t), "")
	home := accessConsumer(t, provider)
	reads := accessRule("list, watch", "", "configmaps")
	accessGrant(t, home, "Group/system:authenticated", reads)
	accessGrant(t, provider, "alice", accessEntry)
	accessGrant(t, home, "carol", accessEntry)
	accessGrant(t, home, "bob", accessEntry)
	view := ranch{provider: provider}.view("*").As("alice")
	cases := []struct {
		name, collection string
		caller           *testserver.Client
		in               *testserver.Workspace
		grant            string
		watch            *testserver.Watch
	}{
		{name: "entry", collection: accessMaps, caller: home.As("alice"), in: home, grant: accessGrant(t, home, "alice", accessEntry)},
		{name: "a verb", collection: accessSecrets, caller: home.As("bob"), in: home, grant: accessGrant(t, home, "bob", accessRule("list, watch", "", "secrets"))},
		{name: "impersonation", collection: accessMaps, caller: accessAs(home.As("bob"), "carol"), in: home, grant: accessGrant(t, home, "bob", accessRule("impersonate", "", "users"))},
		{name: "an export's content", collection: ranchCowboys, caller: view, in: provider, grant: accessGrant(t, provider, "alice", accessRule("list, watch", "apis.kcp.io", "apiexports/content"))},
	}
	kept := accessWatch(t, home.As("bob"), accessMaps)
	for i, tc := range cases {
		cases[i].watch = accessWatch(t, tc.caller, tc.collection)
		accessDelete(t, tc.in.Client, tc.grant)
		tc.caller.Get(t, tc.collection).Expect(t, http.StatusForbidden)
	}
	// Nothing that is written afterwards is sent. No Secret is written, so that watch must end while idle.
	home.CreateConfigMap(t, "later")
	home.Create(t, ranchCowboys, ranchCowboy("later", ""))
	for _, tc := range cases {
		accessExpired(t, "revoking "+tc.name, tc.watch)
	}
	apiEvents(t, kept, "ADDED later")
}
