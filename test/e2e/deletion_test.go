package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/warren-gateway/warren/test/testserver"
)

// deletionOf returns the Workspace of a workspace, as the admin sees it.
func deletionOf(server *testserver.Server, workspace *testserver.Workspace) lifeObject {
	i := strings.LastIndex(workspace.Path, ":")
	return lifeObject{at: server.At("/clusters/" + workspace.Path[:i]), path: testserver.WorkspacesPath + "/" + workspace.Path[i+1:]}
}

func deletionAwaitStatus(t *testing.T, container lifeObject, names ...string) {
	t.Helper()
	for _, name := range names {
		container.await(t, "names "+name, func(current *unstructured.Unstructured) bool {
			return strings.Contains(fmt.Sprint(current.Object["status"]), name)
		})
	}
}

func TestDeletionRefusesWaitsAndStartsAfresh(t *testing.T) {
	t.Parallel()
	server := shared.Server(t)
	provider := lifeProvider(t, server.Client)
	for _, tc := range []struct {
		container      lifeKind
		name           string
		content        lifeKind
		inside, reason string
	}{
		{lifeNamespaces, "short", lifeSecrets.in("short"), "", "is being terminated"},
		{lifeCRDs, lifeWidgetCRD, lifeWidgets, "", "is being deleted"},
		{lifeBindings(provider), "databases", lifeDatabases, "", "is being deleted"},
		{lifeWorkspaces, "child", lifeSecrets, ":child", "is being deleted"},
	} {
		t.Run(tc.container.kind, func(t *testing.T) {
			t.Parallel()
			home := server.NewTenant(t)
			container, inside := tc.container.create(t, home.Client, tc.name, lifeHeld), home.At("/clusters/"+home.Path+tc.inside)
			held, plain := tc.content.create(t, inside, "held", "finalizers: [example.com/content]"), tc.content.create(t, inside, "plain")
			outside := lifeConfigMaps.create(t, home.Client, "outside")

			home.Do(t, http.MethodDelete, container.path+"?dryRun=All", nil).Expect(t, http.StatusOK)
			tc.content.create(t, inside, "after-dry-run")

			container.delete(t)
			tc.content.refuse(t, inside, tc.reason)
			inside.Do(t, http.MethodPatch, tc.content.path+"/applied?fieldManager=test", tc.content.manifest("applied")).Expect(t, http.StatusForbidden)
			plain.awaitGone(t)
			held.awaitMarked(t)
			deletionAwaitStatus(t, container, strings.ToLower(tc.content.kind)+"s", "example.com/content")

			// Neither deleting again nor stripping the container's finalizers cuts the wait short.
			container.release(t)
			container.delete(t)
			held.patch(t, "labels: {still: editable}")
			container.awaitMarked(t)

			held.release(t)
			container.awaitGone(t)
			outside.awaitOwners(t, 0)
			tc.container.create(t, home.Client, tc.name)
			if items := inside.Get(t, tc.content.path).Items(t); len(items) > 0 {
				t.Errorf("the new %s holds %v", tc.container.kind, items)
			}
		})
	}
}

func TestDeletionWaitsForTheContainersOwnFinalizers(t *testing.T) {
	t.Parallel()
	server := shared.Server(t)
	home := server.NewTenant(t).Client
	for kind, emptied := range map[lifeKind]string{
		lifeNamespaces: "NoneRemain", lifeWorkspaces: "True type:WorkspaceContentDeleted", lifeCRDs: "InstanceDeletionCompleted",
		lifeBindings(lifeProvider(t, server.Client)): "True type:BindingResourceDeleteSuccess",
	} {
		name := "held"
		if kind == lifeCRDs {
			name = lifeWidgetCRD
		}
		container := kind.create(t, home, name, lifeHeld)
		container.delete(t)
		deletionAwaitStatus(t, container, emptied)
		container.release(t)
		container.awaitGone(t)
	}

	namespace := lifeNamespaces.with("spec: {finalizers: [example.com/spec]}").create(t, home, "finalized")
	namespace.delete(t)
	deletionAwaitStatus(t, namespace, "NoneRemain")
	home.Do(t, http.MethodPut, namespace.path+"/finalize", lifeNamespaces.manifest(namespace.name)).Expect(t, http.StatusOK)
	namespace.awaitGone(t)
}

func TestDeletionOfAWorkspaceIsRecursiveAndResumes(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	top := server.NewTenant(t)
	middle := top.NewWorkspace(t, "middle")
	bottom := middle.NewWorkspace(t, "bottom")
	held := lifeSecrets.create(t, bottom.Client, "held", lifeHeld)
	self := lifeObject{at: middle.Client, path: lifeSelf}
	self.patch(t, "finalizers: [example.com/self]")

	deletionOf(server, top).delete(t)
	server.Restart(t)
	held.awaitMarked(t)
	lifeWorkspaces.refuse(t, bottom.Client, "is being deleted")
	deletionAwaitStatus(t, deletionOf(server, top), "workspaces.tenancy.kcp.io")
	deletionAwaitStatus(t, deletionOf(server, bottom), lifeFinalizer)
	watch := bottom.Watch(t, lifeConfigMaps.path+"?watch=true")

	held.release(t)
	deletionAwaitStatus(t, deletionOf(server, middle), "example.com/self")
	self.release(t)
	deletionOf(server, top).awaitGone(t)
	watch.Rest(t)
	for _, gone := range []*testserver.Workspace{top, middle, bottom} {
		gone.Get(t, lifeConfigMaps.path).Expect(t, http.StatusForbidden)
		gone.At("/clusters/"+gone.ID).Get(t, lifeConfigMaps.path).Expect(t, http.StatusForbidden)
	}
}

// A provider that is deleted together with its consumer must be able to keep its controller running.
func TestDeletionLeavesAProviderWhatItNeedsUntilTheEnd(t *testing.T) {
	t.Parallel()
	server := shared.Server(t)
	provider := lifeProvider(t, server.Client)
	consumer := provider.NewWorkspace(t, "consumer")
	lifeBindings(provider).create(t, consumer.Client, "databases")
	held := lifeDatabases.create(t, consumer.Client, "held", lifeHeld).via(lifeView(provider, consumer))
	needed := []string{lifeExport, "/apis/apis.kcp.io/v1alpha1/apiexportendpointslices/databases"}
	for _, kind := range []lifeKind{
		lifeRoles,
		{"v1", "ServiceAccount", "/api/v1/namespaces/default/serviceaccounts", ""},
		{"v1", "Service", "/api/v1/namespaces/default/services", "spec: {ports: [{port: 443}]}"},
		{"discovery.k8s.io/v1", "EndpointSlice", "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", "addressType: IPv4"},
		{"coordination.k8s.io/v1", "Lease", "/apis/coordination.k8s.io/v1/namespaces/default/leases", ""},
		{"tenancy.kcp.io/v1alpha1", "WorkspaceType", "/apis/tenancy.kcp.io/v1alpha1/workspacetypes", ""},
	} {
		needed = append(needed, kind.create(t, provider.Client, "needed").path)
	}

	deletionOf(server, provider).delete(t)
	held.awaitMarked(t)
	deletionAwaitStatus(t, deletionOf(server, provider), "workspaces.tenancy.kcp.io")
	for _, path := range needed {
		provider.Get(t, path).Expect(t, http.StatusOK)
	}
	held.release(t)
	deletionOf(server, provider).awaitGone(t)
}

func TestDeletionLeavesOwnersAndProvidersTheirAccess(t *testing.T) {
	t.Parallel()
	server := shared.Server(t)
	grant := func(workspace *testserver.Workspace, user string) {
		lifeKind{"rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
			"roleRef: {kind: ClusterRole, name: cluster-admin}\nsubjects: [{kind: User, name: " + user + "}]"}.create(t, workspace.Client, user)
	}
	provider, parent := lifeProvider(t, server.Client), server.NewTenant(t)
	grant(provider, "bob")
	grant(parent, "alice")
	home := (&testserver.Workspace{Client: parent.As("alice"), Path: parent.Path}).NewWorkspace(t, "home")
	lifeBindings(provider).create(t, server.At(home.URL()), "databases")
	ofProvider := lifeDatabases.create(t, home.Client, "held", lifeHeld).via(lifeView(provider, home).As("bob"))
	ofOwner := lifeSecrets.create(t, home.Client, "held", lifeHeld)
	// These are reached last, when all that is left is what gives access.
	lastOfOwner, self := lifeNamespaces.create(t, home.Client, "held", lifeHeld), lifeObject{at: home.Client, path: lifeSelf}
	self.patch(t, lifeHeld)

	deletionOf(server, parent).delete(t)
	for _, held := range []lifeObject{ofProvider, ofOwner, lastOfOwner} {
		held.awaitMarked(t)
		held.release(t)
		held.awaitGone(t)
	}
	deletionAwaitStatus(t, deletionOf(server, home).via(parent.As("alice")), "logicalclusters")
	self.release(t)
	deletionOf(server, parent).awaitGone(t)
}

func TestDeletionNeedsNoProvider(t *testing.T) {
	t.Parallel()
	server := shared.Server(t)
	provider := lifeProvider(t, server.Client)
	type leftover struct{ container, held lifeObject }
	var leftovers []leftover
	for i := range 3 {
		home := server.NewTenant(t)
		containers := []lifeObject{lifeBindings(provider).create(t, home.Client, "databases"), lifeNamespaces.create(t, home.Client, "short"), deletionOf(server, home)}
		leftovers = append(leftovers, leftover{containers[i], lifeDatabases.in("short").create(t, home.Client, "held", lifeHeld)})
	}
	deletionOf(server, provider).delete(t)
	deletionOf(server, provider).awaitGone(t)

	for _, left := range leftovers {
		left.container.delete(t)
		left.held.awaitMarked(t)
		left.held.release(t)
		left.container.awaitGone(t)
	}
}

func TestDeletionSparesRootAndTheDefaultNamespace(t *testing.T) {
	t.Parallel()
	server := shared.Server(t)
	for _, workspace := range []*testserver.Workspace{server.Root(), server.NewTenant(t)} {
		for path, code := range map[string]int{
			lifeSelf: http.StatusMethodNotAllowed, "/apis/core.kcp.io/v1alpha1/logicalclusters": http.StatusMethodNotAllowed,
			"/api/v1/namespaces/default": http.StatusForbidden, "/api/v1/namespaces/kube-system": http.StatusForbidden,
			"/api/v1/namespaces/default?propagationPolicy=Foreground": http.StatusForbidden, "/api/v1/namespaces": http.StatusMethodNotAllowed,
		} {
			workspace.Do(t, http.MethodDelete, path, nil).Expect(t, code)
		}
	}
	server.Root().Do(t, http.MethodDelete, testserver.WorkspacesPath+"/root", nil).Expect(t, http.StatusNotFound)
}
