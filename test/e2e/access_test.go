package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	accessRBAC     = "/apis/rbac.authorization.k8s.io/v1"
	accessGrants   = accessRBAC + "/clusterrolebindings"
	accessRoles    = accessRBAC + "/clusterroles"
	accessSchemas  = "/apis/apis.kcp.io/v1alpha1/apiresourceschemas"
	accessExports  = "/apis/apis.kcp.io/v1alpha2/apiexports"
	accessBindings = "/apis/apis.kcp.io/v1alpha2/apibindings"
	accessTypes    = "/apis/tenancy.kcp.io/v1alpha1/workspacetypes"
	accessSelf     = "/apis/core.kcp.io/v1alpha1/logicalclusters/cluster"
	accessSecrets  = "/api/v1/namespaces/default/secrets"
	accessMaps     = testserver.ConfigMapsPath

	// accessEntry is the rule that lets a caller into a workspace.
	accessEntry = "{verbs: [access], nonResourceURLs: [/]}"
	// accessClosed is in the refusal of a workspace or view that is missing or forbidden.
	accessClosed = "has no access to it"
)

// accessObject writes a manifest. More metadata may follow the name, after a comma.
func accessObject(apiVersion, kind, name, rest string) testserver.YAML {
	return testserver.YAML(fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: %s}\n%s", apiVersion, kind, name, rest))
}

func accessRule(verbs, group, resources string, names ...string) string {
	return fmt.Sprintf("{verbs: [%s], apiGroups: [%q], resources: [%s], resourceNames: [%s]}", verbs, group, resources, strings.Join(names, ","))
}

func accessRole(kind, name string, rules ...string) testserver.YAML {
	return accessObject("rbac.authorization.k8s.io/v1", kind, name, "rules: ["+strings.Join(rules, ",")+"]")
}

// accessRoleBinding binds a ClusterRole, or "Role/<name>", to a user, or "Group/<name>" or "ServiceAccount/<name>".
func accessRoleBinding(kind, name, role, subject string) testserver.YAML {
	reference := func(text, usualKind string) string {
		kind, name, ok := strings.Cut(text, "/")
		if !ok {
			kind, name = usualKind, text
		}
		if kind == "ServiceAccount" {
			kind += ", namespace: default"
		}
		return fmt.Sprintf("{kind: %s, name: %q}", kind, name)
	}
	return accessObject("rbac.authorization.k8s.io/v1", kind, name,
		"roleRef: "+reference(role, "ClusterRole")+"\nsubjects: ["+reference(subject, "User")+"]")
}

// accessBindRole gives a subject a ClusterRole, and returns the path of the binding.
func accessBindRole(t *testing.T, in *testserver.Workspace, subject, role string) string {
	t.Helper()
	name := testserver.UniqueName("grant")
	in.Create(t, accessGrants, accessRoleBinding("ClusterRoleBinding", name, role, subject))
	return accessGrants + "/" + name
}

// accessGrant gives a subject some rules, and returns the path of the binding.
func accessGrant(t *testing.T, in *testserver.Workspace, subject string, rules ...string) string {
	t.Helper()
	role := testserver.UniqueName("role")
	in.Create(t, accessRoles, accessRole("ClusterRole", role, rules...))
	return accessBindRole(t, in, subject, role)
}

func accessDelete(t *testing.T, c *testserver.Client, path string) {
	t.Helper()
	c.Do(t, http.MethodDelete, path, nil).Expect(t, http.StatusOK)
}

func accessPatch(t *testing.T, c *testserver.Client, path, patch string) *testserver.Response {
	t.Helper()
	return c.Do(t, http.MethodPatch, path, apiObject(t, "%s", patch).Object)
}

func accessAs(c *testserver.Client, user string, groups ...string) *testserver.Client {
	return c.WithHeader("Impersonate-User", user).WithHeader("Impersonate-Group", groups...)
}

func accessWorkspace(name, spec string) testserver.YAML {
	return accessObject("tenancy.kcp.io/v1alpha1", "Workspace", name, "spec: {"+spec+"}")
}

func accessMap(name string) testserver.YAML { return accessObject("v1", "ConfigMap", name, "") }

// accessExport is the export of cowboys, with more in its spec.
func accessExport(more string) testserver.YAML { return ranchExport + testserver.YAML("\n  "+more) }

// accessBinding binds an export, with answers to its claims.
func accessBinding(provider, export string, answers ...string) testserver.YAML {
	return accessObject("apis.kcp.io/v1alpha2", "APIBinding", export,
		fmt.Sprintf("spec: {reference: {export: {path: %q, name: %s}}, permissionClaims: [%s]}", provider, export, strings.Join(answers, ",")))
}

// accessProvider makes a workspace that exports cowboys, with more in the export's spec.
func accessProvider(t *testing.T, server *testserver.Server, more string) *testserver.Workspace {
	t.Helper()
	provider := server.NewTenant(t)
	provider.Create(t, accessSchemas, ranchSchema)
	provider.Create(t, accessExports, accessExport(more))
	return provider
}

// accessConsumer makes a workspace that binds a provider's cowboys.
func accessConsumer(t *testing.T, provider *testserver.Workspace, answers ...string) *testserver.Workspace {
	t.Helper()
	consumer := provider.NewTenant(t)
	consumer.Create(t, accessBindings, accessBinding(provider.Path, "wildwest", answers...))
	return consumer
}

// accessExpired waits for a watch to end, which it must do with a 410 and nothing before it.
func accessExpired(t *testing.T, what string, w *testserver.Watch) {
	t.Helper()
	events := w.Rest(t)
	if len(events) != 1 || events[0].Type != watch.Error || events[0].Object.Object["code"] != int64(http.StatusGone) {
		t.Errorf("%s: want the watch to end with one 410, but it sent %+v", what, events)
	}
}

// accessWatch watches a collection from now on.
func accessWatch(t *testing.T, c *testserver.Client, collection string) *testserver.Watch {
	t.Helper()
	return c.Watch(t, collection+"?watch=true&resourceVersion="+apiVersionOf(t, c.Get(t, collection)))
}

// accessCondition waits until a condition has a status, or a status and a reason as in "False/NamingConflicts".
func accessCondition(t *testing.T, c *testserver.Client, path, condition, want string) {
	t.Helper()
	testserver.Eventually(t, condition+" is "+want, func() error {
		conditions, _, err := unstructured.NestedSlice(c.Get(t, path).Expect(t, http.StatusOK).Object(t).Object, "status", "conditions")
		for _, listed := range conditions {
			if fields := listed.(map[string]any); fields["type"] == condition && strings.HasPrefix(fmt.Sprint(fields["status"], "/", fields["reason"]), want) {
				return err
			}
		}
		return fmt.Errorf("the conditions are %v", conditions)
	})
}

// accessSameRefusal checks that two answers are one 403, but for the names that were asked for.
func accessSameRefusal(t *testing.T, ask func(name string) *testserver.Response, forbidden, missing string) {
	t.Helper()
	answer := func(name string) string {
		got := ask(name).Expect(t, http.StatusForbidden)
		return strings.ReplaceAll(fmt.Sprint(got.Header.Values("Warning"), string(got.Body)), name, "NAME")
	}
	apiEqual(t, "the refusal of "+missing, answer(missing), answer(forbidden))
}
