package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

const typesClusters = "/apis/core.kcp.io/v1alpha1/logicalclusters"

func typesDefine(t *testing.T, in *testserver.Client, name, spec string) *testserver.Response {
	t.Helper()
	return in.Create(t, accessTypes, accessObject("tenancy.kcp.io/v1alpha1", "WorkspaceType", name, "spec: {"+spec+"}"))
}

// typesMake asks for a child of a type, which is looked for from the parent upwards.
func typesMake(t *testing.T, parent *testserver.Client, name, typeName string) *testserver.Response {
	t.Helper()
	return parent.Do(t, http.MethodPost, testserver.WorkspacesPath, accessWorkspace(name, "type: {name: "+typeName+"}"))
}

func typesChild(parent *testserver.Client, name string) *testserver.Client {
	return parent.At(parent.URL() + ":" + name)
}

func typesView(owner *testserver.Workspace, service, typeName, workspace string) *testserver.Client {
	return owner.At(fmt.Sprintf("/services/%sworkspaces/%s:%s/clusters/%s", service, owner.ID, typeName, workspace))
}

func TestWorkspaceTypesLimitParentsAndChildren(t *testing.T) {
	t.Parallel()
	org := shared.Server(t).NewTenant(t)
	apiHolds(t, org.Root().Get(t, testserver.WorkspacesPath+"/"+strings.TrimPrefix(org.Path, "root:")), "spec.type", "{path: root, name: organization}")
	typesDefine(t, org.Client, "farm", "defaultChildWorkspaceType: {name: field}, limitAllowedChildren: {types: [{name: field}]}, additionalWorkspaceLabels: {land: farm, owner: nobody}, extend: {with: [{name: universal, path: root}]}")
	typesDefine(t, org.Client, "ranch", "extend: {with: [{name: farm}, {name: ranch}]}") // a circle does no harm
	typesDefine(t, org.Client, "field", "limitAllowedParents: {types: [{name: farm}]}, limitAllowedChildren: {none: true}")
	typesDefine(t, org.Client, "paddock", "extend: {with: [{name: field}]}")
	typesDefine(t, org.Client, "broken", "extend: {with: [{name: missing}]}")

	made := typesMake(t, org.Client, "ranch, labels: {owner: joe}", "ranch")
	apiHolds(t, made, "spec.type.path", org.Path)
	apiHolds(t, made, "metadata.labels", "{land: farm, owner: joe, tenancy.kcp.io/phase: Ready}")
	typesMake(t, org.Client, "farm", "farm").Expect(t, http.StatusCreated)
	ranch, farm := typesChild(org.Client, "ranch"), typesChild(org.Client, "farm")
	apiHolds(t, farm.Create(t, testserver.WorkspacesPath, accessWorkspace("north", "")), "spec.type", `{name: field, path: "`+org.Path+`"}`)
	typesMake(t, ranch, "paddock", "paddock").Expect(t, http.StatusCreated)
	typesMake(t, org.Client, "team", "team").Expect(t, http.StatusCreated)
	typesMake(t, typesChild(org.Client, "team"), "team", "team").Expect(t, http.StatusCreated)
	for _, tc := range []struct {
		parent          *testserver.Client
		typeName, cause string
	}{
		{org.Client, "field", "only parents"},
		{org.Client, "paddock", "only parents"},
		{org.Client, "organization", "only parents"},
		{org.Client, "home", "only parents"},
		{org.Client, "root", "only parents"},
		{org.Root().Client, "team", "only parents"},
		{ranch, "universal", "only children"},
		{typesChild(ranch, "paddock"), "universal", "only children"},
		{org.Client, "broken", "does not exist"},
		{org.Client, "missing", "does not exist"},
	} {
		apiRefused(t, typesMake(t, tc.parent, "refused", tc.typeName), http.StatusForbidden, tc.cause)
	}
	apiRefused(t, accessPatch(t, org.Client, testserver.WorkspacesPath+"/farm", "spec: {type: {name: ranch}}"), http.StatusUnprocessableEntity, "immutable")
}

func TestATypeNeedsUseOnAllThatItExtends(t *testing.T) {
	t.Parallel()
	vendor := accessProvider(t, shared.Server(t), "")
	typesDefine(t, vendor.Client, "premium", "defaultAPIBindings: [{export: wildwest}], defaultAPIBindingLifecycle: Maintain")
	parent := vendor.NewWorkspace(t, "customer")
	accessBindRole(t, parent, "alice", "cluster-admin")
	alice, extension := parent.As("alice"), `extend: {with: [{name: premium, path: "`+vendor.Path+`"}]}`
	typesDefine(t, alice, "mine", extension)
	typesMake(t, alice, "team", "universal").Expect(t, http.StatusCreated)
	apiRefused(t, typesMake(t, alice, "a", "premium"), http.StatusForbidden, "verb use")
	apiRefused(t, typesMake(t, alice, "a", "mine"), http.StatusForbidden, "verb use")

	// Extending a type after its workspace is made brings nothing either. Her own export shows when the change has been acted on.
	typesDefine(t, alice, "late", "")
	typesMake(t, alice, "late", "late").Expect(t, http.StatusCreated)
	alice.Create(t, accessExports, accessObject("apis.kcp.io/v1alpha2", "APIExport", "own", ""))
	typesDefine(t, alice, "marker", "defaultAPIBindings: [{export: own}], defaultAPIBindingLifecycle: Maintain")
	accessPatch(t, alice, accessTypes+"/late", `spec: {extend: {with: [{name: premium, path: "`+vendor.Path+`"}, {name: marker}]}}`).Expect(t, http.StatusOK)
	typesAwaitBindings(t, typesChild(alice, "late"), "own-.{5}")

	accessGrant(t, vendor, "alice", accessRule("use", "tenancy.kcp.io", "workspacetypes", "premium"))
	typesMake(t, alice, "a", "mine").Expect(t, http.StatusCreated)
	typesChild(alice, "a").Get(t, ranchCowboys).Expect(t, http.StatusOK)
}

// typesAwaitBindings waits until the names of a workspace's bindings match a pattern.
func typesAwaitBindings(t *testing.T, in *testserver.Client, pattern string) (names string) {
	t.Helper()
	testserver.Eventually(t, "the bindings are "+pattern, func() error {
		if names = apiNames(t, in.Get(t, accessBindings)); !regexp.MustCompile("^" + pattern + "$").MatchString(names) {
			return fmt.Errorf("they are %q", names)
		}
		return nil
	})
	return names
}

func TestATypeBringsItsDefaultBindings(t *testing.T) {
	t.Parallel()
	const maps = "{resource: configmaps, verbs: [list], defaultSelector: {" + claimShared + "}}"
	org := accessProvider(t, shared.Server(t), "permissionClaims: ["+maps+"]")
	const defaults = "extend: {with: [{name: universal, path: root}]}, defaultAPIBindings: [{export: wildwest}]"
	typesDefine(t, org.Client, "once", defaults)
	typesDefine(t, org.Client, "kept", defaults+", defaultAPIBindingLifecycle: Maintain")
	view := func(name string) *testserver.Client { return ranch{provider: org}.view(org.Path + ":" + name) }
	for _, name := range []string{"once", "kept"} {
		apiHolds(t, typesMake(t, org.Client, name, name), "status.phase", "Ready")
		child := typesChild(org.Client, name)
		child.Create(t, ranchCowboys, ranchCowboy("joe", ""))
		child.Create(t, accessMaps, accessMap("shared"+claimLabel))
		child.Create(t, accessMaps, accessMap("private"))
		apiEqual(t, "what the default selector shows", apiNames(t, view(name).Get(t, accessMaps)), "shared")
	}

	// Only a maintained binding accepts new claims, and comes back.
	claimReplace(t, org, accessExports, maps, "{resource: secrets, verbs: [list]}")
	view("kept").Await(t, accessSecrets, http.StatusOK)
	view("once").Get(t, accessSecrets).Expect(t, http.StatusForbidden)
	once, kept := typesChild(org.Client, "once"), typesChild(org.Client, "kept")
	for _, child := range []*testserver.Client{once, kept} {
		accessDelete(t, child, accessBindings+"/"+typesAwaitBindings(t, child, "wildwest-.{5}"))
		child.Await(t, ranchCowboys+"/joe", http.StatusNotFound)
	}
	testserver.Eventually(t, "the binding is back", func() error {
		if got := kept.Do(t, http.MethodPost, ranchCowboys, ranchCowboy("jane", "")); got.Code != http.StatusCreated {
			return fmt.Errorf("%v", got)
		}
		return nil
	})
	typesAwaitBindings(t, once, "")

	typesDefine(t, org.Client, "early", "extend: {with: [{name: universal, path: root}]}, defaultAPIBindings: [{export: later}]")
	apiHolds(t, typesMake(t, org.Client, "early", "early"), "status.initializers", `["system:apibindings"]`)
	const early = testserver.WorkspacesPath + "/early"
	accessCondition(t, org.Client, early, "APIBindingsInitialized", "False")
	org.Create(t, accessExports, accessObject("apis.kcp.io/v1alpha2", "APIExport", "later", ""))
	accessCondition(t, org.Client, early, "APIBindingsInitialized", "True")
	apiHolds(t, org.Get(t, early), "status.phase", "Ready")
	typesAwaitBindings(t, typesChild(org.Client, "early"), "later-.{5}")
}

func TestALifecycleControllerSeesWhatWaitsForItAndRemovesOnlyItself(t *testing.T) {
	t.Parallel()
	for _, stage := range []struct{ service, noun, verb, phase string }{
		{"initializing", "initializer", "initialize", "Initializing"},
		{"terminating", "terminator", "terminate", "Terminating"},
	} {
		org := shared.Server(t).NewTenant(t).NewWorkspace(t, "types")
		published := typesDefine(t, org.Client, "base", stage.noun+": true")
		typesDefine(t, org.Client, "farm", stage.noun+": true, extend: {with: [{name: base}]}")
		typesDefine(t, org.Client, "other", stage.noun+": true")
		accessGrant(t, org, "alice", accessRule(stage.verb, "tenancy.kcp.io", "workspacetypes", "base"))
		accessGrant(t, org, "bob", accessEntry, accessMakesChildren, accessRule("use", "tenancy.kcp.io", "workspacetypes"))
		all := typesView(org, stage.service, "base", "*").As("alice")
		if !strings.Contains(string(published.Body), `"`+strings.TrimSuffix(all.URL(), "/clusters/*")+`"`) {
			t.Errorf("the type does not publish %s: %v", all.URL(), published)
		}
		opposite := map[string]string{"initializing": "terminating", "terminating": "initializing"}[stage.service]
		for _, closed := range []*testserver.Client{all.As("bob"), typesView(org, stage.service, "farm", "*").As("alice"), typesView(org, opposite, "base", "*").As("alice")} {
			apiRefused(t, closed.Get(t, typesClusters), http.StatusForbidden, accessClosed)
		}

		watch := all.Watch(t, typesClusters+"?watch=true")
		other := typesMake(t, org.As("bob"), "other", "other").Field(t, "spec", "cluster")
		id := typesMake(t, org.As("bob"), "farm", "farm").Field(t, "spec", "cluster")
		const farm = testserver.WorkspacesPath + "/farm"
		one := typesView(org, stage.service, "base", id).As("alice")
		if stage.service == "terminating" {
			apiRefused(t, one.Get(t, accessSelf), http.StatusForbidden, "not waiting")
			accessDelete(t, org.Client, testserver.WorkspacesPath+"/other")
			accessDelete(t, org.Client, farm)
		}
		apiEqual(t, "the workspace that waits", apiEvents(t, watch, "ADDED cluster")[0].GetAnnotations()["kcp.io/cluster"], id)
		apiEqual(t, "the number that wait", len(all.Get(t, typesClusters).Items(t)), 1)
		apiHolds(t, org.Get(t, farm), "status.phase", stage.phase)
		accessSameRefusal(t, func(id string) *testserver.Response {
			return typesView(org, stage.service, "base", id).As("alice").Get(t, accessSelf)
		}, other, "0123456789abcdef")
		typesCheckDocuments(t, all, one)

		leave := func(c *testserver.Client, entries ...string) *testserver.Response {
			return accessPatch(t, c, accessSelf+"/status", fmt.Sprintf("status: {%ss: [%s]}", stage.noun, strings.Join(entries, ",")))
		}
		own, theirs := `"`+org.ID+`:base"`, `"`+org.ID+`:farm"`
		apiRefused(t, leave(one), http.StatusForbidden, org.ID+":farm")
		apiRefused(t, leave(one, own), http.StatusForbidden, org.ID+":farm")
		apiRefused(t, leave(one, theirs, `"root:new"`), http.StatusForbidden, "cannot be added")
		apiRefused(t, leave(typesChild(org.As("bob"), "farm"), theirs), http.StatusForbidden, "its own virtual workspace")
		accessPatch(t, one, accessSelf, "metadata: {finalizers: [example.com/hold]}").Expect(t, http.StatusForbidden)
		leave(one, theirs).Expect(t, http.StatusOK)
		for event := watch.Next(t); event.Type != "DELETED"; event = watch.Next(t) {
			apiEqual(t, "the event before DELETED", event.Type, "MODIFIED")
		}
		apiRefused(t, one.Get(t, accessMaps), http.StatusForbidden, "not waiting")
		apiHolds(t, org.Get(t, farm), "status."+stage.noun+"s", "["+theirs+"]")

		leave(typesView(org, stage.service, "farm", id)).Expect(t, http.StatusOK)
		if stage.service == "initializing" {
			apiHolds(t, org.Get(t, farm), "status.phase", "Ready")
			continue
		}
		org.Await(t, farm, http.StatusNotFound)
		// Nothing waits for a type that is gone.
		org.Get(t, testserver.WorkspacesPath+"/other").Expect(t, http.StatusOK)
		accessDelete(t, org.Client, accessTypes+"/other")
		org.Await(t, testserver.WorkspacesPath+"/other", http.StatusNotFound)
	}
}

// typesCheckDocuments checks that a lifecycle view describes itself, across workspaces and in one.
func typesCheckDocuments(t *testing.T, all, one *testserver.Client) {
	t.Helper()
	for _, view := range []*testserver.Client{all, one} {
		for _, path := range []string{"/apis/core.kcp.io/v1alpha1", "/openapi/v2", "/openapi/v3/apis/core.kcp.io/v1alpha1"} {
			if got := view.Get(t, path).Expect(t, http.StatusOK); !strings.Contains(string(got.Body), "logicalclusters") {
				t.Errorf("no logicalclusters in %v", got)
			}
		}
		if _, _, err := view.Typed(t).Discovery().ServerGroupsAndResources(); err != nil {
			t.Errorf("discovery at %s: %v", view.URL(), err)
		}
		apiRefused(t, view.Get(t, ranchCowboys), http.StatusNotFound, "wildwest.dev", "core.kcp.io")
	}
	apiRefused(t, all.Get(t, accessSecrets), http.StatusNotFound, "not served")
	apiRefused(t, all.Get(t, accessSelf), http.StatusMethodNotAllowed, "name one workspace")
}

func TestAnInitializerHasItsTypesRightsOrElseTheCreators(t *testing.T) {
	t.Parallel()
	org := shared.Server(t).NewTenant(t).NewWorkspace(t, "types")
	closed := accessProvider(t, shared.Server(t), "")
	maps := accessRule("create, list, watch", "", "configmaps")
	typesDefine(t, org.Client, "open", "initializer: true")
	typesDefine(t, org.Client, "narrow", "initializer: true, initializerPermissions: ["+maps+", "+accessRule("create", accessRBACGroup, "clusterroles")+"]")
	accessGrant(t, org, "alice", accessRule("initialize", "tenancy.kcp.io", "workspacetypes"))
	view := func(name string) *testserver.Client {
		return typesView(org, "initializing", name, typesMake(t, org.Client, name, name).Field(t, "spec", "cluster")).As("alice")
	}

	narrow := view("narrow")
	narrow.Create(t, accessMaps, accessMap("welcome"))
	typesChild(org.Client, "narrow").Get(t, accessMaps+"/welcome").Expect(t, http.StatusOK)
	narrow.Get(t, accessSecrets).Expect(t, http.StatusForbidden)
	narrow.Create(t, accessRoles, accessRole("ClusterRole", "maps", maps))
	apiRefused(t, narrow.Do(t, http.MethodPost, accessRoles, accessRole("ClusterRole", "more", accessRule("get", "", "secrets"))), http.StatusForbidden, "not currently held")
	watch := accessWatch(t, narrow, accessMaps)
	accessPatch(t, narrow, accessSelf+"/status", "status: {initializers: []}").Expect(t, http.StatusOK)
	accessExpired(t, "finishing the initialization", watch)

	// The creator is a server admin, which is lent inside the new workspace only.
	open := view("open")
	open.Create(t, accessGrants, accessRoleBinding("ClusterRoleBinding", "team", "cluster-admin", "bob"))
	apiRefused(t, open.Do(t, http.MethodPost, accessBindings, accessBinding(closed.Path, "wildwest")), http.StatusForbidden, "verb bind")
	typesChild(org.As("alice"), "open").Get(t, accessMaps).Expect(t, http.StatusForbidden)
}
