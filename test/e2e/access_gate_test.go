package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	accessWhoAmI         = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
	accessRequiredGroups = "authorization.kcp.io/required-groups"
	accessHome           = "/clusters/root" + testserver.WorkspacesPath + "/~"
)

var accessMakesChildren = accessRule("create", "tenancy.kcp.io", "workspaces")

func TestEveryoneEntersRootButCannotListItsWorkspaces(t *testing.T) {
	t.Parallel()
	tenant := shared.Server(t).NewTenant(t)
	alice := tenant.Root().As("alice")
	alice.Get(t, "/apis").Expect(t, http.StatusOK)
	alice.Get(t, accessTypes+"/universal").Expect(t, http.StatusOK)
	alice.Get(t, testserver.WorkspacesPath).Expect(t, http.StatusForbidden)
	alice.Do(t, http.MethodPost, testserver.WorkspacesPath, accessWorkspace("mine", "")).Expect(t, http.StatusForbidden)
	accessSameRefusal(t, func(name string) *testserver.Response { return alice.Get(t, testserver.WorkspacesPath+"/"+name) },
		strings.TrimPrefix(tenant.Path, "root:"), "missing")
}

func TestTheCreatorOfAWorkspaceIsItsOnlyAdmin(t *testing.T) {
	t.Parallel()
	parent := shared.Server(t).NewTenant(t)
	saCreateRobot(t, parent)
	accessBindRole(t, parent, "bob", "cluster-admin")
	for name, subject := range map[string]string{"alice": "alice", "robot": "ServiceAccount/robot"} {
		accessGrant(t, parent, subject, accessEntry, accessMakesChildren)
		creator := parent.As(name)
		if name == "robot" {
			creator = parent.WithToken(saToken(t, parent, ""))
		}
		creator.Create(t, testserver.WorkspacesPath, accessWorkspace(name, ""))
		child := creator.At(parent.URL() + ":" + name)
		child.Create(t, accessGrants, accessRoleBinding("ClusterRoleBinding", "friend", "cluster-admin", "carol"))
		child.As("bob").Get(t, accessMaps).Expect(t, http.StatusForbidden)
		creator.Get(t, accessMaps).Expect(t, http.StatusForbidden)
		accessDelete(t, child, accessGrants+"/workspace-admin")
		child.Get(t, accessMaps).Expect(t, http.StatusForbidden)
	}
}

func TestAServiceAccountHasAnotherNameAbroad(t *testing.T) {
	t.Parallel()
	home, away := shared.Server(t).NewTenant(t), shared.Server(t).NewTenant(t)
	saCreateRobot(t, home)
	robot := away.WithToken(saToken(t, home, ""))
	robot.At(home.URL()).Get(t, "/apis").Expect(t, http.StatusOK)
	for subject, want := range map[string]int{
		"ServiceAccount/robot":                                    http.StatusForbidden,
		"system:serviceaccount:default:robot":                     http.StatusForbidden,
		"Group/system:serviceaccounts":                            http.StatusForbidden,
		"Group/system:cluster:" + away.ID:                         http.StatusForbidden,
		"Group/system:cluster:" + home.ID:                         http.StatusOK,
		"system:kcp:serviceaccount:" + home.ID + ":default:robot": http.StatusOK,
	} {
		grant := accessBindRole(t, away, subject, "cluster-admin")
		apiEqual(t, "with a grant to "+subject+", the answer", robot.Get(t, accessMaps).Code, want)
		accessDelete(t, away.Client, grant)
	}
}

func TestRequiredGroupsGuardAWorkspaceAndItsNewChildren(t *testing.T) {
	t.Parallel()
	parent := shared.Server(t).NewTenant(t)
	require := func(groups string) string { return `annotations: {` + accessRequiredGroups + `: "` + groups + `"}` }
	parent.Create(t, testserver.WorkspacesPath, accessWorkspace("vault, "+require("staff,cleared;auditors"), ""))
	vault := parent.At(parent.URL() + ":vault")
	vault.Create(t, accessGrants, accessRoleBinding("ClusterRoleBinding", "carol", "cluster-admin", "carol"))

	// A tenant can lift the requirement neither here nor in a child.
	carol := accessAs(vault, "carol", "auditors")
	accessPatch(t, carol, accessSelf, "metadata: {annotations: {"+accessRequiredGroups+": null}}").Expect(t, http.StatusOK)
	carol.Create(t, testserver.WorkspacesPath, accessWorkspace("inner, "+require("system:authenticated"), ""))
	accessPatch(t, carol, testserver.WorkspacesPath+"/inner", "metadata: {"+require("system:authenticated")+"}").Expect(t, http.StatusOK)
	for _, in := range []*testserver.Client{vault, vault.At(vault.URL() + ":inner")} {
		for groups, want := range map[string]int{"": http.StatusForbidden, "staff": http.StatusForbidden, "staff cleared": http.StatusOK, "auditors": http.StatusOK} {
			apiEqual(t, "in the groups "+groups+", the answer", accessAs(in, "carol", strings.Fields(groups)...).Get(t, accessMaps).Code, want)
		}
	}
	apiRefused(t, accessAs(vault, "dave", "auditors").Get(t, accessMaps), http.StatusForbidden, accessClosed)

	accessPatch(t, vault, accessSelf, "metadata: {"+require("staff")+"}").Expect(t, http.StatusOK)
	carol.Get(t, accessMaps).Expect(t, http.StatusForbidden)
	accessAs(vault, "carol", "staff").Get(t, accessMaps).Expect(t, http.StatusOK)
}

func TestAStrangerCannotTellMissingFromForbidden(t *testing.T) {
	t.Parallel()
	provider := accessProvider(t, shared.Server(t), "")
	own := provider.NewTenant(t)
	provider.Create(t, accessTypes, accessObject("tenancy.kcp.io/v1alpha1", "WorkspaceType", "farmstead", ""))
	accessBindRole(t, own, "alice", "cluster-admin")
	alice := own.As("alice")
	for _, rest := range []string{"/apis", "/openapi/v3", accessMaps, ranchCowboys, "/apis/nothing/v1/things"} {
		get := func(c *testserver.Client, url string) func(string) *testserver.Response {
			return func(name string) *testserver.Response {
				return c.At(strings.Replace(url, "?", name, 1)).Get(t, rest)
			}
		}
		accessSameRefusal(t, get(alice, "/clusters/?"), provider.Path, "root:missing")
		accessSameRefusal(t, get(alice, "/clusters/?"), provider.ID, "0123456789abcdef")
		accessSameRefusal(t, get(accessAs(alice, "bob"), "/clusters/?"), provider.Path, "root:missing")
		accessSameRefusal(t, get(alice, "/services/apiexport/?/wildwest/clusters/*"), provider.Path, "root:missing")
		accessSameRefusal(t, get(alice, "/services/apiexport/"+provider.ID+"/?/clusters/*"), "wildwest", "missing")
		accessSameRefusal(t, get(alice, "/services/initializingworkspaces/"+provider.ID+":?/clusters/*"), "farmstead", "missing")
	}
	for collection, refer := range map[string]func(path, name string) testserver.YAML{
		accessBindings: func(path, name string) testserver.YAML { return accessBinding(path, name) },
		"/apis/apis.kcp.io/v1alpha1/apiexportendpointslices": func(path, name string) testserver.YAML {
			return accessObject("apis.kcp.io/v1alpha1", "APIExportEndpointSlice", "slice", `spec: {export: {path: "`+path+`", name: `+name+`}}`)
		},
		accessTypes: func(path, name string) testserver.YAML {
			return accessObject("tenancy.kcp.io/v1alpha1", "WorkspaceType", "type", `spec: {defaultAPIBindings: [{path: "`+path+`", export: `+name+`}]}`)
		},
	} {
		post := func(path, name string) *testserver.Response {
			return alice.Do(t, http.MethodPost, collection, refer(path, name))
		}
		accessSameRefusal(t, func(path string) *testserver.Response { return post(path, "wildwest") }, provider.Path, "root:missing")
		accessSameRefusal(t, func(name string) *testserver.Response { return post(provider.Path, name) }, "wildwest", "missing")
		// The verb bind on that one export is all that it takes, and no access.
		grant := accessGrant(t, provider, "alice", accessRule("bind", "apis.kcp.io", "apiexports", "wildwest"))
		post(provider.Path, "wildwest").Expect(t, http.StatusCreated)
		accessDelete(t, provider.Client, grant)
	}
}

func TestAViewNeedsAccessAndEachVerbOnTheExportsContent(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	alice := r.view(r.consumer.ID).As("alice")
	accessGrant(t, r.provider, "alice", accessRule("get, list", "apis.kcp.io", "apiexports/content", "wildwest"))
	accessGrant(t, r.provider, "bob", accessEntry, accessRule(`"*"`, "apis.kcp.io", "apiexports"), accessRule(`"*"`, "apis.kcp.io", "apiexports/content", "other"))
	accessBindRole(t, r.consumer, "bob", "cluster-admin")
	apiRefused(t, alice.As("bob").Get(t, ranchCowboys), http.StatusForbidden, accessClosed)
	apiRefused(t, alice.Get(t, ranchCowboys), http.StatusForbidden, accessClosed)

	accessGrant(t, r.provider, "alice", accessEntry, accessRule("patch", "apis.kcp.io", "apiexports/content"))
	alice.Get(t, "/apis").Expect(t, http.StatusOK)
	alice.Get(t, ranchCowboys).Expect(t, http.StatusOK)
	apiRefused(t, alice.Get(t, ranchCowboys+"?watch=true"), http.StatusForbidden, "verb watch on apiexports/content")
	apiRefused(t, alice.Do(t, http.MethodPost, ranchCowboys, ranchCowboy("joe", "")), http.StatusForbidden, "verb create on apiexports/content")
	alice.Do(t, http.MethodPatch, ranchCowboys+"/joe?fieldManager=test", ranchCowboy("joe", "")).Expect(t, http.StatusForbidden)
	unbound := r.provider.NewWorkspace(t, "unbound")
	accessSameRefusal(t, func(name string) *testserver.Response { return r.view(name).As("alice").Get(t, ranchCowboys) }, unbound.Path, "root:missing")
}

func TestAMaximalPermissionPolicyCapsEvenAConsumersAdmin(t *testing.T) {
	t.Parallel()
	provider := accessProvider(t, shared.Server(t), "maximalPermissionPolicy: {local: {}}")
	consumer := accessConsumer(t, provider)
	accessBindRole(t, consumer, "alice", "cluster-admin")
	accessBindRole(t, provider, "alice", "cluster-admin") // without the prefix it does not count
	accessGrant(t, consumer, "bob", accessEntry)
	alice := consumer.As("alice")
	apiRefused(t, alice.Get(t, ranchCowboys), http.StatusForbidden, "maximal permission policy")
	consumer.Create(t, ranchCowboys, ranchCowboy("joe", "")) // a server admin is exempt

	accessGrant(t, provider, "Group/apis.kcp.io:binding:system:authenticated", accessRule("list", "wildwest.dev", "cowboys"))
	grant := accessGrant(t, provider, "apis.kcp.io:binding:alice", accessRule("watch, patch", "wildwest.dev", "cowboys"))
	watch := accessWatch(t, alice, ranchCowboys)
	consumer.As("bob").Get(t, ranchCowboys).Expect(t, http.StatusForbidden) // a maximum grants nothing
	accessPatch(t, alice, ranchCowboys+"/joe", "{}").Expect(t, http.StatusOK)
	accessPatch(t, alice, ranchCowboys+"/joe/status", "{}").Expect(t, http.StatusForbidden)
	alice.Do(t, http.MethodPatch, ranchCowboys+"/new?fieldManager=test", ranchCowboy("new", "")).Expect(t, http.StatusForbidden)
	accessPatch(t, accessAs(alice, "alice"), ranchCowboys+"/joe", "{}").Expect(t, http.StatusForbidden)
	apiHolds(t, alice.Do(t, http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
		testserver.YAML("spec: {resourceAttributes: {verb: delete, group: wildwest.dev, resource: cowboys}}")), "status.allowed", "false")

	accessDelete(t, provider.Client, grant)
	consumer.Create(t, ranchCowboys, ranchCowboy("later", ""))
	accessExpired(t, "lowering the maximum", watch)
}

func TestATenantsImpersonationHoldsInOneWorkspace(t *testing.T) {
	t.Parallel()
	provider := accessProvider(t, shared.Server(t), "")
	home := provider.NewTenant(t)
	provider.Create(t, accessTypes, accessObject("tenancy.kcp.io/v1alpha1", "WorkspaceType", "farm", ""))
	accessBindRole(t, home, "alice", "cluster-admin")
	for _, subject := range []string{"bob", "Group/staff", "ServiceAccount/robot"} {
		accessBindRole(t, home, subject, "cluster-admin")
		accessBindRole(t, provider, subject, "cluster-admin")
	}
	accessBindRole(t, provider, "Group/system:cluster:"+home.ID, "cluster-admin")
	alice := home.As("alice")
	const robot = "system:serviceaccount:default:robot"
	for _, pretender := range []*testserver.Client{accessAs(alice, "bob"), accessAs(alice, "carol", "staff"), accessAs(alice, robot)} {
		pretender.Get(t, accessSecrets).Expect(t, http.StatusOK)
		pretender.Do(t, http.MethodPost, accessBindings, accessBinding(provider.Path, "wildwest")).Expect(t, http.StatusForbidden)
		pretender.Do(t, http.MethodPost, testserver.WorkspacesPath, accessWorkspace("farm", `type: {name: farm, path: "`+provider.Path+`"}`)).Expect(t, http.StatusForbidden)
		for _, url := range []string{provider.URL() + accessSecrets, ranch{provider: provider}.view("*").URL() + "/apis", "/clusters/*/apis", "/metrics", accessHome} {
			pretender.At(url).Get(t, "").Expect(t, http.StatusForbidden)
		}
	}
	apiHolds(t, accessAs(alice, "bob").Do(t, http.MethodPost, accessWhoAmI, "{}"), "status.userInfo.username", "bob")
	apiRefused(t, accessAs(alice, "carol").Get(t, accessMaps), http.StatusForbidden, accessClosed)

	const extra = "Impersonate-Extra-authentication.kcp.io%2f"
	for _, pretender := range []*testserver.Client{
		accessAs(alice, "bob", "system:masters"),
		accessAs(alice, "bob", "staff", "system:kcp:admin"),
		accessAs(alice, "bob", "system:cluster:"+provider.ID),
		accessAs(alice, "system:kcp:serviceaccount:"+provider.ID+":default:robot"),
		accessAs(alice, robot).WithHeader(extra+"cluster-name", provider.ID),
		accessAs(alice, "bob").WithHeader(extra+"scopes", "cluster:"+provider.ID),
	} {
		apiRefused(t, pretender.Get(t, accessMaps), http.StatusForbidden, "cannot impersonate")
	}
	// A server admin's holds everywhere.
	accessAs(home.Client, "bob").Create(t, accessBindings, accessBinding(provider.Path, "wildwest"))
}

func TestAHomeWorkspaceIsMadeOnFirstUse(t *testing.T) {
	t.Parallel()
	server := shared.Server(t)
	plain := testserver.UniqueName("carol")
	owners := map[string]string{}
	for _, user := range []string{plain, strings.ToUpper(plain), plain + "@example.com", plain + ":child", plain + "/..", plain + strings.Repeat("x", 100), "山田" + plain} {
		caller := accessAs(server.Client, user)
		made := caller.Get(t, accessHome)
		apiHolds(t, made, "status.phase", "Ready")
		url := made.Field(t, "spec", "URL")
		if other, taken := owners[url]; taken || user == plain && url != server.URL()+"/clusters/user:"+plain {
			t.Errorf("the home of %q is %s, which is that of %q", user, url, other)
		}
		owners[url] = user
		home := caller.At(url)
		home.Create(t, accessMaps, accessMap("mine"))
		home.Create(t, testserver.WorkspacesPath, accessWorkspace("child", ""))
		caller.At(url+":child").Create(t, accessMaps, accessMap("mine"))
		apiHolds(t, caller.Get(t, accessHome), "spec.cluster", `"`+made.Field(t, "spec", "cluster")+`"`)
		home.Get(t, accessMaps+"/mine").Expect(t, http.StatusOK)
		accessAs(home, "bob").Get(t, accessMaps).Expect(t, http.StatusForbidden)
	}

	tenant := server.NewTenant(t)
	saCreateRobot(t, tenant)
	apiRefused(t, server.WithToken(saToken(t, tenant, "")).Get(t, accessHome), http.StatusForbidden, "has no home")
	server.WithToken("").Get(t, accessHome).Expect(t, http.StatusUnauthorized)
	tenant.Get(t, testserver.WorkspacesPath+"/~").Expect(t, http.StatusNotFound)
}

func TestAHomeWorkspaceFollowsItsTypeAndOutlivesARestart(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t, testserver.WithUser("alice"))
	accessPatch(t, server.Root().Client, accessTypes+"/home", "spec: {initializer: true}").Expect(t, http.StatusOK)
	made := server.As("alice").Get(t, accessHome)
	apiHolds(t, made, "status.phase", "Initializing")
	view := server.At("/services/initializingworkspaces/root:home/clusters/user:alice")
	accessPatch(t, view, accessSelf+"/status", "status: {initializers: []}").Expect(t, http.StatusOK)

	server.Restart(t)
	again := server.As("alice").Get(t, accessHome)
	apiHolds(t, again, "status.phase", "Ready")
	apiEqual(t, "the home's UID", again.Field(t, "metadata", "uid"), made.Field(t, "metadata", "uid"))
	server.As("alice").At("/clusters/user:alice").Create(t, accessMaps, accessMap("mine"))
}
