package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	forgeryGroups = "authorization.kcp.io/required-groups"
	forgeryOwner  = "experimental.tenancy.kcp.io/owner"
	// forgeryMetadata follows a name in a manifest. Every forged value holds the word "forged".
	forgeryMetadata = `, annotations: {kcp.io/cluster: forged, kcp.io/path: "root:forged"}`
)

// forgeryTenant returns a workspace as alice, who may do anything in it but is no server admin.
func forgeryTenant(t *testing.T) *testserver.Workspace {
	t.Helper()
	home := *shared.Server(t).NewTenant(t)
	home.Create(t, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", testserver.YAML(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: alice}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: User, name: alice}]`))
	home.Client = home.As("alice")
	return &home
}

// forgeryFails checks that a write was refused, or went through without the forged values.
func forgeryFails(t *testing.T, answer *testserver.Response, codes ...int) {
	t.Helper()
	if answer.Expect(t, codes...); answer.Code < http.StatusBadRequest && strings.Contains(string(answer.Body), "forged") {
		t.Errorf("a forged value shows in %s", answer.Body)
	}
}

func TestATenantCannotForgeWhatTheServerWrites(t *testing.T) {
	t.Parallel()
	home := forgeryTenant(t)
	home.Create(t, marketSchemas, marketWidget.schema(string(spellingOlder)))
	type attempt struct {
		collection, name string
		manifest         testserver.YAML
	}
	attempts := []attempt{
		{testserver.WorkspacesPath, "child", workspaceManifest(`child, labels: {tenancy.kcp.io/phase: forged}, annotations: {kcp.io/cluster: forged,
  kcp.io/path: "root:forged", `+forgeryGroups+`: forged, `+forgeryOwner+`: '{"username":"forged"}'}`, `cluster: forged, URL: "https://forged.example"`) + "status: {phase: forged}"},
		{"/apis/tenancy.kcp.io/v1alpha1/workspacetypes", "mine", marketObject("tenancy.kcp.io/v1alpha1", "WorkspaceType", "mine"+forgeryMetadata, "") +
			`status: {virtualWorkspaces: [{url: "https://forged.example"}]}`},
		{marketSlices, "mine", marketObject(string(spellingOlder), "APIExportEndpointSlice", "mine, annotations: {kcp.io/cluster: forged}", "export: {name: spelt-0}") +
			`status: {endpoints: [{url: "https://forged.example"}]}`},
	}
	var exports []attempt
	for i, s := range spellings {
		name := fmt.Sprint("spelt-", i)
		exports = append(exports, attempt{s.path("apiexports", ""), name, s.export(name+forgeryMetadata) + "status: {identityHash: forged}"})
		attempts = append(attempts, attempt{s.path("apibindings", ""), name, s.binding(market{home, name}, name+forgeryMetadata) +
			"status: {apiExportClusterName: forged, boundResources: [{group: a.dev, resource: forged, schema: {name: a, UID: a, identityHash: forged}}]}"})
	}
	for _, a := range append(exports, attempts...) {
		path := a.collection + "/" + a.name
		forgeryFails(t, home.Do(t, http.MethodPost, a.collection+"?dryRun=All", a.manifest), http.StatusCreated)
		forgeryFails(t, home.Do(t, http.MethodPatch, path+"?fieldManager=a&dryRun=All", a.manifest), http.StatusCreated)
		forgeryFails(t, home.Do(t, http.MethodPost, a.collection, a.manifest), http.StatusCreated)
		forgeryFails(t, home.Do(t, http.MethodPatch, path+"?fieldManager=a&force=true&dryRun=All", a.manifest), http.StatusOK)
		forgeryFails(t, home.Do(t, http.MethodPatch, path+"?fieldManager=a&force=true", a.manifest), http.StatusOK)
		forgeryFails(t, home.Do(t, http.MethodPatch, path+"/status?fieldManager=a&force=true", a.manifest), http.StatusForbidden)
		forgeryFails(t, home.Get(t, path), http.StatusOK)
	}
	created := home.Get(t, testserver.WorkspacesPath+"/child")
	if owner := created.Field(t, "metadata", "annotations", forgeryOwner); !strings.Contains(owner, `"alice"`) {
		t.Errorf("the owner is %s", owner)
	}
	self := home.At(created.Field(t, "spec", "URL")).Get(t, marketSelf)
	forgeryFails(t, self, http.StatusOK)
	marketExpect(t, self, "alice", "spec", "createdBy", "username")
}

func TestAWorkspaceCannotBePointedAtAnothersData(t *testing.T) {
	t.Parallel()
	home, victim := forgeryTenant(t), shared.Server(t).NewTenant(t)
	plans := victim.CreateConfigMap(t, "plans")
	home.Create(t, testserver.WorkspacesPath, workspaceManifest("child", fmt.Sprintf("cluster: %q", victim.ID)))
	home.Do(t, http.MethodPatch, testserver.WorkspacesPath+"/child", `{"spec":{"cluster":"`+victim.ID+`"}}`).Expect(t, http.StatusOK)
	home.At("/clusters/"+home.Path+":child").Get(t, plans).Expect(t, http.StatusNotFound)
	home.Do(t, http.MethodDelete, testserver.WorkspacesPath+"/child", nil).Expect(t, http.StatusOK)
	home.Await(t, testserver.WorkspacesPath+"/child", http.StatusNotFound)
	victim.Get(t, plans).Expect(t, http.StatusOK)
}

func TestATenantCannotForgeMakeOrDeleteALogicalCluster(t *testing.T) {
	t.Parallel()
	home := forgeryTenant(t)
	admin := shared.Server(t).At(home.URL())
	const groups = "system:authenticated"
	marketExpect(t, admin.Do(t, http.MethodPatch, marketSelf, fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, forgeryGroups, groups)), groups, "metadata", "annotations", forgeryGroups)
	before := home.Get(t, marketSelf).Expect(t, http.StatusOK).Object(t)

	patches := []string{
		`{"metadata":{"annotations":null}}`, `{"metadata":{"labels":{"tenancy.kcp.io/phase":"forged"}}}`, `{"spec":null}`, `{"status":{"URL":"forged"}}`,
		`{"spec":{"directlyDeletable":true,"owner":{"cluster":"forged"},"createdBy":{"username":"forged"},"initializers":["root:forged"],"terminators":["root:forged"]}}`,
	}
	for _, key := range []string{"kcp.io/cluster", "kcp.io/path", "internal.tenancy.kcp.io/type", forgeryOwner, forgeryGroups} {
		patches = append(patches, fmt.Sprintf(`{"metadata":{"annotations":{%q:"root:forged"}}}`, key))
	}
	for _, patch := range patches {
		home.Do(t, http.MethodPatch, marketSelf, patch).Expect(t, http.StatusOK, http.StatusForbidden)
		home.Do(t, http.MethodPatch, marketSelf+"/status", patch).Expect(t, http.StatusOK, http.StatusForbidden)
		after := home.Get(t, marketSelf).Expect(t, http.StatusOK).Object(t)
		after.SetResourceVersion(before.GetResourceVersion())
		after.SetManagedFields(before.GetManagedFields())
		if fmt.Sprint(after) != fmt.Sprint(before) {
			t.Fatalf("%s changed\n%v to\n%v", patch, before, after)
		}
	}

	collection, second := strings.TrimSuffix(marketSelf, "/cluster"), marketObject("core.kcp.io/v1alpha1", "LogicalCluster", "second", "")
	for _, caller := range []*testserver.Client{home.Client, admin} {
		caller.Do(t, http.MethodPost, collection, second).Expect(t, http.StatusMethodNotAllowed)
		caller.Do(t, http.MethodPatch, collection+"/second?fieldManager=a", second).Expect(t, http.StatusForbidden)
		caller.Do(t, http.MethodPut, collection+"/second", second).Expect(t, http.StatusNotFound)
		caller.Do(t, http.MethodDelete, marketSelf, nil).Expect(t, http.StatusMethodNotAllowed)
		caller.Do(t, http.MethodDelete, collection, nil).Expect(t, http.StatusMethodNotAllowed)
	}
	marketExpectList(t, home.Client, collection, home.ID+"/cluster")
}

func TestNoCRDOrSchemaMayUseAGroupThatTheServerServes(t *testing.T) {
	t.Parallel()
	at := shared.Server(t).NewTenant(t)
	groups, err := at.Typed(t).Discovery().ServerGroups()
	if err != nil || len(groups.Groups) == 0 {
		t.Fatalf("discovery: %v, %v", groups, err)
	}
	for _, group := range groups.Groups {
		if group.Name == "" { // it is open to other names
			continue
		}
		for collection, manifest := range map[string]testserver.YAML{marketCRDs: marketWidget.crd(), marketSchemas: marketWidget.schema(string(spellingOlder))} {
			inGroup := strings.NewReplacer("group: market.dev", fmt.Sprintf("group: %q", group.Name), "market.dev", group.Name).Replace(string(manifest))
			marketRefused(t, at.Do(t, http.MethodPost, collection, testserver.YAML(inGroup)), http.StatusUnprocessableEntity, "serves this group")
		}
	}
}
