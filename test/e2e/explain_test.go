package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

func explainReview(t *testing.T, by *testserver.Client, user, resource string, groups ...string) string {
	t.Helper()
	plural, group, _ := strings.Cut(resource, ".")
	answer := by.Create(t, "/apis/authorization.k8s.io/v1/subjectaccessreviews", testserver.YAML(fmt.Sprintf(
		"spec: {user: %s, groups: [%s], resourceAttributes: {verb: list, group: %q, resource: %s}}", user, strings.Join(groups, ","), group, plural)))
	return answer.Field(t, "status", "reason")
}

func TestEveryDecisionNamesItsStep(t *testing.T) {
	t.Parallel()
	running, eventOf := auditedServer(t, testserver.WithUser("alice"), testserver.WithUser("bob"),
		testserver.WithOptions(func(o *server.Options) { o.EnableInheritedAccess = true }))
	org, provider := running.NewTenant(t), accessProvider(t, running, "maximalPermissionPolicy: {local: {}}")
	shop := org.NewWorkspace(t, "shop")
	shop.Create(t, accessBindings, accessBinding(provider.Path, "wildwest"))
	alice := shop.As("alice")
	// Each 403 has its message on record, and the reason there and in a review names the step.
	expect := func(answer *testserver.Response, code int, resource, reason string) {
		t.Helper()
		event := eventOf(answer.Expect(t, code))
		wantText(t, event.Annotations["authorization.k8s.io/reason"], reason)
		if code == http.StatusForbidden {
			apiEqual(t, "the message on record", event.ResponseStatus.Message, answer.Status(t).Message)
			apiEqual(t, "the decision on record", event.Annotations["authorization.k8s.io/decision"], "forbid")
		}
		if resource != "" {
			wantText(t, explainReview(t, shop.Client, "alice", resource), reason)
		}
	}
	const maps = "/api/v1/configmaps"
	stranger := alice.Get(t, maps)
	expect(stranger, http.StatusForbidden, "configmaps", "entry: RBAC: no binding gives the verb access")
	expect(alice.At("/clusters/root:absent").Get(t, maps), http.StatusForbidden, "", "leads nowhere")
	expect(alice.At("/clusters/*").Get(t, maps), http.StatusForbidden, "", "only a server admin")
	expect(alice.At("").Get(t, "/metrics"), http.StatusForbidden, "", "RBAC: no binding allows it")
	view := alice.At("/services/apiexport/" + provider.ID + "/wildwest/clusters/*")
	expect(view.Get(t, "/apis"), http.StatusForbidden, "", "in the owner's workspace, entry:")
	accessBindRole(t, provider, "alice", "cluster-admin")
	expect(view.Get(t, "/apis"), http.StatusOK, "", `of ClusterRole "cluster-admin" to User "alice"`)

	shop.Create(t, accessGrants, accessRoleBinding("ClusterRoleBinding", "enters", "system:kcp:workspace:access", "alice"))
	expect(alice.Get(t, "/api"), http.StatusOK, "", `entry: RBAC: allowed by ClusterRoleBinding "enters"`)
	expect(alice.Get(t, "/api/v1/secrets"), http.StatusForbidden, "secrets", "RBAC: no binding allows it")
	expect(accessAs(alice, "bob").Get(t, maps), http.StatusForbidden, "", "impersonation")
	if said, _, _ := alice.Kubectl().Try(t, "auth", "can-i", "list", "secrets"); said != "no\n" {
		t.Errorf("kubectl says %q, and scripts expect a bare no", said)
	}
	treeGrantBelow(t, org, "alice", "cluster-admin")
	expect(alice.Get(t, maps), http.StatusOK, "configmaps", "inherited from workspace "+org.Path)
	expect(alice.Get(t, ranchCowboys), http.StatusForbidden, "cowboys.wildwest.dev", "provider's maximum")

	// A reviewer is not shown what they could not read.
	accessBindRole(t, shop, "bob", "system:auth-delegator")
	accessBindRole(t, shop, "bob", "system:kcp:workspace:access")
	apiEqual(t, "the reason for a mere reviewer", explainReview(t, shop.As("bob"), "alice", "configmaps"), "RBAC: allowed by an inherited binding")
	kcpAnnotate(t, shop.Client, accessSelf, "authorization.kcp.io/required-groups", `"cleared;system:authenticated"`).Expect(t, http.StatusOK)
	apiEqual(t, "the reason for a mere reviewer", explainReview(t, shop.As("bob"), "alice", "configmaps"), "required groups: the user lacks the groups that the workspace requires")

	kcpAnnotate(t, shop.Client, accessSelf, "authorization.kcp.io/required-groups", `"cleared"`).Expect(t, http.StatusOK)
	kept := alice.Get(t, maps)
	expect(kept, http.StatusForbidden, "configmaps", `required groups: the user lacks the groups that the workspace requires, "cleared"`)
	apiEqual(t, "what the user is told", string(kept.Body), string(stranger.Body))
	kcpAnnotate(t, shop.Client, accessSelf, "authorization.kcp.io/required-groups", "null").Expect(t, http.StatusOK)
	kcpAnnotate(t, org.Client, treeChild("shop"), treeSuspended, `"unpaid"`).Expect(t, http.StatusOK)
	expect(alice.Get(t, maps), http.StatusForbidden, "configmaps", "suspension: workspace "+shop.Path)
}

func TestExplainAccessPrintsTheChain(t *testing.T) {
	t.Parallel()
	running := treeServer(t, issuerOnLoopback)
	org := running.NewTenant(t)
	newTestIssuer(t).trustIn(t, org)
	shop := issuerChild(t, org, org, "shop")
	accessBindRole(t, shop, "Group/staff", "system:kcp:workspace:access")
	shop.Create(t, accessRBAC+"/namespaces/default/rolebindings", accessRoleBinding("RoleBinding", "looks", "view", "alice"))
	explain := func(by *testserver.Client, code int, args ...string) string {
		t.Helper()
		return strings.Join(strings.Fields(runWarren(t, code, append([]string{"explain-access", "--kubeconfig", by.Kubeconfig(t)}, args...)...)), " ")
	}
	for _, user := range []string{"alice", issuedName(org, "alice")} {
		wantText(t, explain(shop.Client, 0, "--as", user, "--as-group", "staff", "get", "cm/plans", "-n", "default"),
			`entry passed RBAC: allowed by ClusterRoleBinding`, `permission passed RBAC: allowed by RoleBinding "looks/default" of ClusterRole "view" to User "alice"`)
	}
	wantText(t, explain(shop.Client, 1, "--as", "alice", "get", "ConfigMap", "-n", "default"), "entry refused", "permission passed", `refused at the step "entry"`)
	wantText(t, explain(shop.Client, 1, "--as", "alice", "--as-group", "staff", "get", "/metrics", "-o", "json"), `"allowed": false`, `"step": "permission"`)
	wantText(t, explain(shop.Client, 0, "delete", "workspaces.tenancy.kcp.io"), "allowed to a server admin")
	wantText(t, explain(shop.Client, 1, "get", "unicorns"), `cannot find "unicorns"`)
	wantText(t, explain(running.Root().As("bob"), 1, "--as", "alice", "get", "secrets"), "cannot create resource")
	for _, path := range []string{shop.Path, org.Path + ":absent"} {
		wantText(t, explain(running.Root().As("bob"), 1, "--workspace", path, "get", "cm"), "does not exist, or user")
	}
}
