package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/test/testserver"
)

// reuseLibrary is a workspace with the type "base" and the export "wildwest", whose path can change hands.
type reuseLibrary struct {
	*testserver.Workspace
	parent *testserver.Workspace
}

func newReuseLibrary(t *testing.T, parent *testserver.Workspace, typeSpec string) reuseLibrary {
	t.Helper()
	library := reuseLibrary{parent.NewWorkspace(t, "library"), parent}
	typesDefine(t, library.Client, "base", typeSpec)
	library.Create(t, accessSchemas, ranchSchema)
	library.Create(t, accessExports, ranchExport)
	return library
}

func (l reuseLibrary) replace(t *testing.T, typeSpec string) reuseLibrary {
	t.Helper()
	accessDelete(t, l.parent.Client, testserver.WorkspacesPath+"/library")
	l.parent.Await(t, testserver.WorkspacesPath+"/library", http.StatusNotFound)
	return newReuseLibrary(t, l.parent, typeSpec)
}

func reuseBase(path string) string { return fmt.Sprintf("{path: %q, name: base}", path) }

func reuseSlice(name, path string) testserver.YAML {
	return marketObject("apis.kcp.io/v1alpha1", "APIExportEndpointSlice", name, fmt.Sprintf("export: {path: %q, name: wildwest}", path))
}

// reuseReferences gives a workspace one reference of each sort to a library.
func reuseReferences(t *testing.T, home *testserver.Workspace, library reuseLibrary) {
	t.Helper()
	base := reuseBase(library.Path)
	for name, spec := range map[string]string{
		"extends":  "extend: {with: [" + base + "]}",
		"children": "limitAllowedChildren: {types: [" + base + "]}",
		"parents":  "limitAllowedParents: {types: [" + base + "]}",
		"default":  "defaultChildWorkspaceType: " + base,
		"binds":    fmt.Sprintf("defaultAPIBindings: [{path: %q, export: wildwest}]", library.Path),
	} {
		typesDefine(t, home.Client, name, spec)
	}
	for _, name := range []string{"children", "default"} {
		typesMake(t, home.Client, name, name).Expect(t, http.StatusCreated)
	}
	home.Create(t, testserver.WorkspacesPath, accessWorkspace("typed", "type: "+base))
	home.Create(t, marketSlices, reuseSlice("slice", library.Path))
	reuseCheckLive(t, home, library)
}

func reuseTry(t *testing.T, parent *testserver.Client, spec string) *testserver.Response {
	t.Helper()
	return parent.Do(t, http.MethodPost, testserver.WorkspacesPath+"?dryRun=All", accessWorkspace("try", spec))
}

func reuseCheckLive(t *testing.T, home *testserver.Workspace, library reuseLibrary) {
	t.Helper()
	reuseTry(t, home.Client, "type: {name: extends}").Expect(t, http.StatusCreated)
	reuseTry(t, typesChild(home.Client, "children"), "type: "+reuseBase(library.Path)).Expect(t, http.StatusCreated)
	apiHolds(t, reuseTry(t, typesChild(home.Client, "default"), ""), "spec.type", reuseBase(library.Path))
	reuseTry(t, typesChild(home.Client, "typed"), "type: {name: parents}").Expect(t, http.StatusCreated)
	apiHolds(t, typesMake(t, home.Client, testserver.UniqueName("binds"), "binds"), "status.phase", "Ready")
	wantText(t, string(home.Get(t, marketSlices+"/slice").Body), library.ID+"/wildwest")
}

const reuseTakersType = "initializer: true, limitAllowedChildren: {none: true}"

func reuseCheckDead(t *testing.T, home *testserver.Workspace, taker reuseLibrary) {
	t.Helper()
	base := "type: " + reuseBase(taker.Path)
	apiRefused(t, reuseTry(t, home.Client, "type: {name: extends}"), http.StatusForbidden, "does not exist")
	apiRefused(t, reuseTry(t, typesChild(home.Client, "children"), base), http.StatusForbidden, "only children")
	apiRefused(t, reuseTry(t, typesChild(home.Client, "default"), ""), http.StatusForbidden, "does not exist")
	apiRefused(t, reuseTry(t, typesChild(home.Client, "typed"), "type: {name: parents}"), http.StatusForbidden, "only parents")
	reuseTry(t, typesChild(home.Client, "typed"), "").Expect(t, http.StatusCreated) // the taker's limit is not this workspace's
	apiHolds(t, typesMake(t, home.Client, testserver.UniqueName("binds"), "binds"), "status.phase", "Initializing")
	marketExpectList(t, ranch{provider: taker.Workspace}.view("*"), accessBindings)
	accessCondition(t, home.Client, marketSlices+"/slice", "APIExportValid", "False")
	marketExpectCondition(t, accessPatch(t, home.Client, marketSlices+"/slice", "metadata: {labels: {a: b}}"), "APIExportValid", "False/APIExportNotFound")
	reuseTry(t, typesChild(home.Client, "default"), base).Expect(t, http.StatusCreated) // naming it is a new reference
}

func TestWhoeverTakesAPathTakesNoReferenceToIt(t *testing.T) {
	t.Parallel()
	org := shared.Server(t).NewTenant(t)
	home, library := org.NewWorkspace(t, "home"), newReuseLibrary(t, org, "")
	reuseReferences(t, home, library)
	taker := library.replace(t, reuseTakersType)
	reuseCheckDead(t, home, taker)

	for _, name := range []string{"extends", "children", "parents", "default", "binds"} {
		accessPatch(t, home.Client, accessTypes+"/"+name, "spec: {additionalWorkspaceLabels: {unrelated: edit}}").Expect(t, http.StatusOK)
	}
	reuseCheckDead(t, home, taker)
	forged := accessWorkspace("forged, annotations: {tenancy.warren.dev/type-cluster: "+taker.ID+"}", "")
	typesChild(home.Client, "default").Do(t, http.MethodPost, testserver.WorkspacesPath, forged).Expect(t, http.StatusForbidden)

	for _, with := range []string{"", reuseBase(taker.Path)} {
		accessPatch(t, home.Client, accessTypes+"/extends", "spec: {extend: {with: ["+with+"]}}").Expect(t, http.StatusOK)
	}
	apiHolds(t, typesMake(t, home.Client, "repointed", "extends"), "status.initializers", `["`+taker.ID+`:base"]`)
}

func TestReferencesStoredWithoutPinsArePinnedAtStart(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	org := server.NewTenant(t)
	home, library := org.NewWorkspace(t, "home"), newReuseLibrary(t, org, "")
	reuseReferences(t, home, library)
	served := string(home.Get(t, accessTypes+"/extends").Body)
	server.Database(t, func(database backend.Backend) {
		for _, entry := range testserver.Entries(t, database, "/warren/builtin/internal.warren.dev/") {
			leftoverWrite(t, database, entry.Key, nil)
		}
	})
	server.Restart(t)
	apiEqual(t, "the type", string(home.Get(t, accessTypes+"/extends").Body), served)
	reuseCheckLive(t, home, library)
	taker := library.replace(t, reuseTakersType)
	server.Restart(t)
	reuseCheckDead(t, home, taker)
}

func TestAFreePathIsFilledOnlyByWhoeverNamedIt(t *testing.T) {
	t.Parallel()
	org := shared.Server(t).NewTenant(t)
	accessGrant(t, org, "Group/system:authenticated", accessEntry, accessMakesChildren)
	alices := &testserver.Workspace{Client: org.As("alice"), Path: org.Path}
	bobs := &testserver.Workspace{Client: org.As("bob"), Path: org.Path}
	home, path := alices.NewWorkspace(t, "home"), org.Path+":library"
	typesDefine(t, home.Client, "early", "extend: {with: ["+reuseBase(path)+"]}")
	admin := org.At(home.URL())
	admin.Create(t, accessBindings, accessBinding(path, "wildwest"))
	admin.Create(t, marketSlices, reuseSlice("early", path))

	squatter := newReuseLibrary(t, bobs, "")
	accessGrant(t, squatter.Workspace, "alice", accessRule("use", "tenancy.kcp.io", "workspacetypes"))
	reuseTry(t, home.Client, "type: {name: early}").Expect(t, http.StatusForbidden)

	squatter.parent = org
	admins := squatter.replace(t, "")
	accessCondition(t, admin, accessBindings+"/wildwest", "Ready", "True")
	apiHolds(t, admin.Get(t, accessBindings+"/wildwest"), "status.apiExportClusterName", `"`+admins.ID+`"`)
	accessCondition(t, admin, marketSlices+"/early", "APIExportValid", "True")
	wantText(t, string(admin.Get(t, marketSlices+"/early").Body), admins.ID)

	accessDelete(t, org.Client, testserver.WorkspacesPath+"/library")
	org.Await(t, testserver.WorkspacesPath+"/library", http.StatusNotFound)
	newReuseLibrary(t, alices, "")
	reuseTry(t, home.Client, "type: {name: early}").Expect(t, http.StatusCreated)
}

func TestAPathThatChangesHandsDuringAdmissionIsJudgedAgain(t *testing.T) {
	t.Parallel()
	org := shared.Server(t).NewTenant(t)
	home, library := org.NewWorkspace(t, "home"), newReuseLibrary(t, org, "")
	accessBindRole(t, home, "alice", "cluster-admin")
	accessGrant(t, library.Workspace, "alice", accessRule("bind", "apis.kcp.io", "apiexports"))
	arrived, replaced := make(chan struct{}), make(chan struct{})
	release := sync.OnceFunc(func() { close(replaced) })
	defer release()
	hook := webhookServe(t, func(w http.ResponseWriter, r *http.Request) {
		review, _ := io.ReadAll(r.Body)
		close(arrived)
		<-replaced
		uid, _, _ := strings.Cut(strings.SplitN(string(review), `"uid":"`, 2)[1], `"`)
		_, _ = fmt.Fprintf(w, `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": {"uid": %q, "allowed": true}}`, uid)
	})
	webhookRegister(t, home, webhookValidating, "slow", admissionRule("apis.kcp.io", "v1alpha2", "apibindings"), hook.byURL("/"), "timeoutSeconds: 30")

	answered := make(chan *testserver.Response, 1)
	go func() {
		defer close(answered)
		answered <- home.As("alice").Do(t, http.MethodPost, accessBindings, accessBinding(library.Path, "wildwest"))
	}()
	select {
	case <-arrived:
	case early := <-answered:
		t.Fatalf("the webhook was not called: %v", early)
	}
	library.replace(t, "")
	release()
	apiRefused(t, <-answered, http.StatusForbidden, "verb bind")
}

func TestALaterExportWithTheSameIdentityReplacesNothing(t *testing.T) {
	t.Parallel()
	server, key := shared.Server(t), testserver.UniqueName("key")
	provide := func(provider *testserver.Workspace, intent string) {
		provider.Create(t, accessSchemas, testserver.YAML(strings.Replace(string(ranchSchema), "description: What he is up to.", "default: "+intent, 1)))
		provider.Create(t, accessExports, accessExport(exportGivenIdentity))
	}
	first, twin, claimer := server.NewTenant(t), server.NewTenant(t), server.NewTenant(t)
	provide(twin, "twin") // it is older, but gets the identity later
	first.Create(t, marketSecrets, marketSecret("identity", key))
	provide(first, "first")
	twin.Create(t, marketSecrets, marketSecret("identity", key))
	accessCondition(t, twin.Client, accessExports+"/wildwest", "IdentityValid", "True")
	claim := "group: wildwest.dev, resource: cowboys, identityHash: " + fmt.Sprintf("%q", exportIdentityOf(key))
	claimer.Create(t, accessExports, accessObject("apis.kcp.io/v1alpha2", "APIExport", "sheriff", "spec: {permissionClaims: [{"+claim+`, verbs: ["*"]}]}`))
	accessBindRole(t, claimer, "alice", "cluster-admin")
	view := func(workspace string) *testserver.Client {
		return server.At("/services/apiexport/" + claimer.ID + "/sheriff/clusters/" + workspace).As("alice")
	}
	for name, provider := range map[string]*testserver.Workspace{"first": first, "twin": twin} {
		consumer := accessConsumer(t, provider)
		consumer.Create(t, accessBindings, accessBinding(claimer.Path, "sheriff", claimAnswer(claim, claimAll)))
		apiHolds(t, view(consumer.ID).Create(t, ranchCowboys, ranchCowboy(name, "")), "spec.intent", name)
	}

	first.NewWorkspace(t, "unrelated")
	accessBindRole(t, first, "bob", "view")
	wantText(t, string(view("*").Get(t, "/openapi/v3/apis/wildwest.dev/v1").Body), `"first"`)
	accessPatch(t, twin.Client, accessExports+"/wildwest", "spec: {maximalPermissionPolicy: {local: {}}}").Expect(t, http.StatusOK)
	apiEqual(t, "the cowboys outside the twin's maximum", apiNames(t, view("*").Get(t, ranchCowboys)), "first")
	accessPatch(t, first.Client, accessExports+"/wildwest", "spec: {maximalPermissionPolicy: {local: {}}}").Expect(t, http.StatusOK)
	accessPatch(t, twin.Client, accessExports+"/wildwest",
		`{metadata: {annotations: {apis.warren.dev/identity-since: "2000-01-01T00:00:00Z"}}, spec: {maximalPermissionPolicy: null}}`).Expect(t, http.StatusOK)
	accessBindRole(t, first, "bob", "view")
	apiRefused(t, view("*").Get(t, ranchCowboys), http.StatusForbidden, "maximal permission policy")
}
