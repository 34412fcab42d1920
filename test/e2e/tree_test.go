package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

const (
	treeAPI        = "/apis/tenancy.warren.dev/v1alpha1"
	treeQuotas     = treeAPI + "/workspacequotas"
	treeUsages     = treeAPI + "/workspaceusages"
	treeDeleted    = treeAPI + "/deletedworkspaces"
	treeMoves      = treeAPI + "/workspacemoves"
	treeAccessible = treeAPI + "/accessibleworkspaces"
	treeAvailable  = treeAPI + "/availableexports"
	treeInherited  = treeAPI + "/inheritedbindings"

	treeSuspended = "tenancy.warren.dev/suspended"
	treeForce     = "tenancy.warren.dev/force-delete"
	treeInherit   = "tenancy.warren.dev/inherit"
)

// treeRetention shows as 2d2h for half an hour, however slowly a test runs.
const treeRetention = 50*time.Hour + 30*time.Minute

// treeServer inherits access and keeps what is deleted. Its users are alice, bob and, in the group audit, carol.
func treeServer(t *testing.T, more ...testserver.Option) *testserver.Server {
	t.Helper()
	return testserver.Start(t, append([]testserver.Option{
		testserver.WithUser("alice"), testserver.WithUser("bob"), testserver.WithUser("carol", "audit"),
		testserver.WithOptions(func(o *server.Options) { o.EnableInheritedAccess, o.DeletedWorkspaceRetention = true, treeRetention }),
	}, more...)...)
}

// treeAs is a workspace as another user reaches it.
func treeAs(w *testserver.Workspace, user string) *testserver.Workspace {
	return &testserver.Workspace{Client: w.As(user), Path: w.Path, ID: w.ID}
}

// treeTeam makes a child that alice administers, and returns it as she reaches it.
func treeTeam(t *testing.T, parent *testserver.Workspace, name string) *testserver.Workspace {
	t.Helper()
	team := parent.NewWorkspace(t, name)
	accessBindRole(t, team, "alice", "cluster-admin")
	return treeAs(team, "alice")
}

func treeChild(name string) string { return testserver.WorkspacesPath + "/" + name }

func treeQuota(name, spec string) testserver.YAML {
	return marketObject("tenancy.warren.dev/v1alpha1", "WorkspaceQuota", name, spec)
}

func treeUsed(t *testing.T, parent *testserver.Workspace, child, amount string) int64 {
	t.Helper()
	used := resource.MustParse(parent.Get(t, treeUsages+"/"+child).Expect(t, http.StatusOK).Field(t, "status", "used", amount))
	return used.Value()
}

func treeMove(t *testing.T, from *testserver.Workspace, name, to string) *testserver.Response {
	t.Helper()
	return from.Do(t, http.MethodPost, treeMoves, fmt.Sprintf(`{"spec":{"workspaceName":%q,"to":%q}}`, name, to))
}

func treeUndelete(t *testing.T, parent *testserver.Workspace, id string) *testserver.Response {
	t.Helper()
	return parent.Do(t, http.MethodPost, treeDeleted+"/"+id+"/undelete", `{}`)
}

// treeGrantBelow gives a subject a role in a workspace and in all below it, and returns the path of the binding.
func treeGrantBelow(t *testing.T, in *testserver.Workspace, subject, role string) string {
	t.Helper()
	binding := accessBindRole(t, in, subject, role)
	kcpAnnotate(t, in.Client, binding, treeInherit, `"true"`).Expect(t, http.StatusOK)
	return binding
}

// treePolicy makes a policy that descendants inherit, and returns the answer to marking its binding.
func treePolicy(t *testing.T, in *testserver.Workspace, name, rule, policy, binding string) *testserver.Response {
	t.Helper()
	admissionPolicy(t, in, name, rule, policy, "validationActions: [Deny], "+binding)
	return kcpAnnotate(t, in.Client, admissionPath("ValidatingAdmissionPolicyBinding")+"/"+name, treeInherit, `"true"`).Expect(t, http.StatusOK)
}

func treeHeld(name string) testserver.YAML {
	return accessMap(name + ", finalizers: [example.com/never]")
}

// treeField lists one field of each item.
func treeField(t *testing.T, list *testserver.Response, fields ...string) string {
	t.Helper()
	var values []string
	for _, item := range list.Expect(t, http.StatusOK).Items(t) {
		value, _, _ := unstructured.NestedString(item.Object, fields...)
		values = append(values, value)
	}
	return strings.Join(values, " ")
}
