package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

// kcp's annotations, labels and fields: each works, or its writer is warned.

func kcpAnnotate(t *testing.T, by *testserver.Client, path, key, value string) *testserver.Response {
	t.Helper()
	return by.Do(t, http.MethodPatch, path, fmt.Sprintf(`{"metadata":{"annotations":{%q:%s}}}`, key, value))
}

func kcpWarned(t *testing.T, answer *testserver.Response, words string) {
	t.Helper()
	if warnings := answer.Expect(t, http.StatusOK, http.StatusCreated).Header.Values("Warning"); !strings.Contains(strings.Join(warnings, "\n"), words) {
		t.Errorf("want a warning that says %q, got %q", words, warnings)
	}
}

// kcpTenantAdmin may do everything in a workspace, and is no server admin.
func kcpTenantAdmin(t *testing.T, in *testserver.Workspace) *testserver.Client {
	t.Helper()
	saCreateRobot(t, in)
	in.Create(t, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", testserver.YAML(
		"{metadata: {name: robot}, roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: ServiceAccount, namespace: default, name: robot}]}"))
	return in.WithToken(saToken(t, in, ""))
}

func TestAnInactiveWorkspaceServesOnlyItsLogicalCluster(t *testing.T) {
	t.Parallel()
	const key = "core.kcp.io/inactive"
	m := newWidgetMarket(t)
	home := m.consumer(t, "consumer")
	tenant := kcpTenantAdmin(t, home)
	kcpWarned(t, kcpAnnotate(t, tenant, marketSelf, key, `"true"`), "only a server admin")
	admissionPolicy(t, home, "veto", admissionRule("core.kcp.io", "*", "logicalclusters"), `validations: [{expression: "false"}]`, reachDeny)
	kcpAnnotate(t, home.Client, marketSelf, "note", `"other"`).Expect(t, http.StatusUnprocessableEntity)
	tenant.Get(t, marketWidgets).Expect(t, http.StatusOK)

	apiHolds(t, kcpAnnotate(t, home.Client, marketSelf, key, `"true"`), "status.phase", "Inactive")
	for _, client := range []*testserver.Client{tenant, home.Client, m.view(home.ID)} {
		client.Get(t, marketWidgets).Expect(t, http.StatusForbidden)
	}
	apiHolds(t, kcpAnnotate(t, home.Client, marketSelf, key, "null"), "status.phase", "Ready")
	tenant.Get(t, marketWidgets).Expect(t, http.StatusOK)
}

func TestTheLimitOnAllObjectsHoldsUnderConcurrentCreates(t *testing.T) {
	t.Parallel()
	const key = "core.kcp.io/max-total-objects"
	home := shared.Server(t).NewTenant(t)
	tenant := kcpTenantAdmin(t, home)
	apiRefused(t, kcpAnnotate(t, home.Client, marketSelf, key, `"many"`), http.StatusUnprocessableEntity, "whole number")
	create := func(name string) *testserver.Response {
		return tenant.Do(t, http.MethodPost, testserver.ConfigMapsPath, admissionConfigMap("name: "+name, ""))
	}
	kcpAnnotate(t, home.Client, marketSelf, key, `"1"`).Expect(t, http.StatusOK)
	_, count, _ := strings.Cut(create("first").Expect(t, http.StatusForbidden).Status(t).Message, "this workspace has ")
	var held int
	authnMust(fmt.Sscan(count, &held))
	kcpAnnotate(t, home.Client, marketSelf, key, fmt.Sprintf(`"%d"`, held+5)).Expect(t, http.StatusOK)
	kcpWarned(t, kcpAnnotate(t, tenant, marketSelf, key, "null"), "only a server admin")

	var created atomic.Int32
	var writers sync.WaitGroup
	for i := range 20 {
		writers.Go(func() {
			if create(fmt.Sprint("map", i)).Code == http.StatusCreated {
				created.Add(1)
			}
		})
	}
	writers.Wait()
	apiEqual(t, "the creates that passed", created.Load(), 5)
}

func TestAnUpgradeLocksNoWorkspace(t *testing.T) {
	t.Parallel()
	running := testserver.Start(t)
	home := running.NewTenant(t)
	unreadablePlant(t, running, map[string]func([]byte) []byte{unreadableKey("core.kcp.io", "logicalclusters", home, "cluster"): func(old []byte) []byte {
		return bytes.Replace(old, []byte(`"annotations":{`), []byte(`"annotations":{"core.kcp.io/inactive":"true","core.kcp.io/max-total-objects":"1",`), 1)
	}})
	upgraded := running.At("/clusters/" + home.ID)
	kcpWarned(t, kcpAnnotate(t, upgraded, marketSelf, "note", `"other"`), "remove it and set it again")
	upgraded.Create(t, testserver.ConfigMapsPath, admissionConfigMap("name: more", ""))
}

func TestWhatHasNoEffectIsWarnedOf(t *testing.T) {
	t.Parallel()
	const child = "/apis/tenancy.kcp.io/v1alpha1/workspaces/child"
	home := shared.Server(t).NewTenant(t)
	home.NewWorkspace(t, "child")
	kcpWarned(t, kcpAnnotate(t, home.Client, child, "authorization.kcp.io/required-groups", `"staff"`), "on the LogicalCluster")
	kcpWarned(t, kcpAnnotate(t, home.Client, child, "core.kcp.io/inactive", `"true"`), "read only on logicalclusters")
	kcpWarned(t, kcpAnnotate(t, home.Client, home.CreateConfigMap(t, "map"), "internal.kcp.io/replicate", `"yes"`), "no cache server")
	kcpWarned(t, home.Do(t, http.MethodPatch, child, `{"spec":{"location":{"selector":{"matchLabels":{"region":"moon"}}}}}`), "spec.location")
	if warnings := kcpAnnotate(t, home.Client, child, "note", `"plain"`).Header.Values("Warning"); strings.Contains(strings.Join(warnings, ""), "annotation") {
		t.Errorf("a write that changes none of them is warned: %q", warnings)
	}
}

func TestAClaimOnAnUnknownResourceShowsInTheBinding(t *testing.T) {
	t.Parallel()
	const claim = `resource: secrts, verbs: [get]`
	m := newWidgetMarket(t, "permissionClaims: [{"+claim+"}]")
	binding := m.NewWorkspace(t, "consumer").Create(t, marketBindings,
		marketObject("apis.kcp.io/v1alpha2", "APIBinding", "widgets", m.reference()+", permissionClaims: [{"+claim+", state: Accepted, selector: {matchAll: true}}]"))
	marketExpectCondition(t, binding, "PermissionClaimsApplied", "False/InternalError")
	marketExpectCondition(t, binding, "Ready", "True")
}

func TestATypeThatBindsRootsTenancyExportBecomesReady(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t).NewWorkspace(t, "department")
	home.Create(t, "/apis/tenancy.kcp.io/v1alpha1/workspacetypes",
		marketObject("tenancy.kcp.io/v1alpha1", "WorkspaceType", "team", "defaultAPIBindings: [{path: root, export: tenancy.kcp.io}]"))
	apiHolds(t, home.Create(t, "/apis/tenancy.kcp.io/v1alpha1/workspaces",
		marketObject("tenancy.kcp.io/v1alpha1", "Workspace", "a", fmt.Sprintf("type: {name: team, path: %q}", home.Path))), "status.phase", "Ready")
}

func TestAConsumerReadsOnlyTheSchemasThatItHasBound(t *testing.T) {
	t.Parallel()
	m := newWidgetMarket(t)
	newMarket(t, m.Workspace, "gadgets", marketKind{plural: "gadgets", kind: "Gadget", scope: "Cluster"})
	consumer, other := m.consumer(t, "consumer"), m.NewWorkspace(t, "other")
	schemas := func(by *testserver.Client) *testserver.Client {
		return by.At("/services/apiresourceschema/" + consumer.ID + "/clusters/*")
	}
	mine := schemas(kcpTenantAdmin(t, consumer))
	list := mine.Get(t, marketSchemas)
	apiEqual(t, "the schemas", apiNames(t, list), "v1.widgets.market.dev")
	mine.Get(t, marketSchemas+"/v1.gadgets.market.dev").Expect(t, http.StatusNotFound, http.StatusMethodNotAllowed)
	schemas(kcpTenantAdmin(t, other)).Get(t, marketSchemas).Expect(t, http.StatusForbidden)

	watch := mine.Watch(t, marketSchemas+"?watch=true&resourceVersion="+list.Field(t, "metadata", "resourceVersion"))
	consumer.Create(t, marketBindings, market{m.Workspace, "gadgets"}.binding("gadgets"))
	event := watch.Next(t)
	apiEqual(t, "the event", fmt.Sprint(event.Type, " ", event.Object.GetName()), "ADDED v1.gadgets.market.dev")
}

func TestTheMetadataOfCRDsObjectsIsListedAcrossWorkspaces(t *testing.T) {
	t.Parallel()
	const all = "/apis/market.dev/v1/sprockets"
	for _, scope := range []string{"Namespaced", "Cluster"} {
		kind, home := marketKind{plural: "sprockets", kind: scope + "Sprocket", scope: scope}, shared.Server(t).NewTenant(t)
		home.Create(t, marketCRDs, kind.crd())
		home.Create(t, map[string]string{"Namespaced": "/apis/market.dev/v1/namespaces/default/sprockets", "Cluster": all}[scope], kind.object("one", "blue"))
	}
	everywhere := shared.Server(t).At("/clusters/*")
	apiRefused(t, everywhere.Get(t, all), http.StatusNotAcceptable, "only as metadata")
	apiEqual(t, "the objects", len(everywhere.WithHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").Get(t, all).Items(t)), 2)
}
