package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

func TestATypeThatACallerMayNotUseShapesNoAnswer(t *testing.T) {
	t.Parallel()
	org := shared.Server(t).NewTenant(t)
	home := org.NewWorkspace(t, "home")
	accessBindRole(t, home, "alice", "cluster-admin")
	alice := home.As("alice")
	typesDefine(t, org.Client, "hidden", "limitAllowedChildren: {none: true}, additionalWorkspaceLabels: {secret: label}")
	typesDefine(t, org.Client, "universal", "")

	t.Run("named without a path", func(t *testing.T) {
		accessSameRefusal(t, func(name string) *testserver.Response { return typesMake(t, alice, "child", name) }, "hidden", "absent")
		apiHolds(t, reuseTry(t, alice, "type: {name: universal}"), "spec.type.path", "root")
	})
	t.Run("extended by the type of a workspace that exists", func(t *testing.T) {
		for _, name := range []string{"hidden", "absent"} {
			foreign := fmt.Sprintf("{path: %q, name: %s}", org.Path, name)
			typesDefine(t, alice, "of-"+name, "")
			typesDefine(t, alice, "below-"+name, "limitAllowedParents: {types: ["+foreign+"]}")
			typesMake(t, alice, name, "of-"+name).Expect(t, http.StatusCreated)
			accessPatch(t, alice, accessTypes+"/of-"+name, "spec: {extend: {with: ["+foreign+"]}}").Expect(t, http.StatusOK)
			reuseTry(t, typesChild(alice, name), "").Expect(t, http.StatusCreated)
		}
		accessSameRefusal(t, func(name string) *testserver.Response {
			return reuseTry(t, typesChild(alice, name), "type: {name: below-"+name+"}")
		}, "hidden", "absent")
	})
	t.Run("extended by someone who may", func(t *testing.T) {
		typesDefine(t, home.Client, "governed", "")
		typesMake(t, alice, "governed", "governed").Expect(t, http.StatusCreated)
		accessPatch(t, home.Client, accessTypes+"/governed", fmt.Sprintf("spec: {extend: {with: [{path: %q, name: hidden}]}}", org.Path)).Expect(t, http.StatusOK)
		refusal := reuseTry(t, typesChild(alice, "governed"), "")
		if apiRefused(t, refusal, http.StatusForbidden, "only children"); strings.Contains(string(refusal.Body), "hidden") {
			t.Errorf("the refusal tells of the type: %v", refusal)
		}
	})
}

func TestNamingAnIdentityShowsNothingOfItsExport(t *testing.T) {
	t.Parallel()
	server := shared.Server(t)
	owner, claimer := accessProvider(t, server, ""), server.NewTenant(t)
	accessBindRole(t, claimer, "alice", "cluster-admin")
	alice := claimer.As("alice")
	claim := fmt.Sprintf("group: wildwest.dev, resource: cowboys, identityHash: %q", owner.Get(t, accessExports+"/wildwest").Field(t, "status", "identityHash"))
	export := func(name string) *testserver.Client {
		alice.Create(t, accessExports, accessObject("apis.kcp.io/v1alpha2", "APIExport", name, "spec: {permissionClaims: [{"+claim+", verbs: [list]}]}"))
		return alice.At("/services/apiexport/" + claimer.ID + "/" + name + "/clusters/*")
	}
	stranger := export("stranger")
	accessPatch(t, alice, accessExports+"/stranger", "metadata: {annotations: null}").Expect(t, http.StatusOK)
	for _, path := range []string{ranchCowboys, "/apis/wildwest.dev/v1"} {
		stranger.Get(t, path).Expect(t, http.StatusNotFound)
	}
	accessConsumer(t, owner).Create(t, accessBindings, accessBinding(claimer.Path, "stranger", claimAnswer(claim, claimAll)))
	stranger.Get(t, ranchCowboys).Expect(t, http.StatusOK)

	accessGrant(t, owner, "alice", accessRule("bind", "apis.kcp.io", "apiexports"))
	export("partner").Get(t, ranchCowboys).Expect(t, http.StatusOK)

	// Neither an admin's label nor a rule that meets it proves the claim, but whoever may bind can.
	unproven := func() string {
		return claimer.Get(t, accessExports+"/stranger").Object(t).GetAnnotations()["apis.warren.dev/unproven-claims"]
	}
	if accessPatch(t, claimer.Client, accessExports+"/stranger", "metadata: {labels: {a: b}}").Expect(t, http.StatusOK); unproven() == "" {
		t.Error("an admin's label has proven the claim")
	}
	if accessPatch(t, alice, accessExports+"/stranger", "metadata: {annotations: null}").Expect(t, http.StatusOK); unproven() != "" {
		t.Error("a writer who may bind cannot prove the claim")
	}
	mutationPolicy(t, claimer, "rule", rewriteAnything, rewriteTo("/spec/permissionClaims/0/resource", "'saloons'"), "")
	apiRefused(t, accessPatch(t, claimer.Client, accessExports+"/stranger", "metadata: {labels: {a: c}}"), http.StatusForbidden, "a claim on another export's resource")
}

func TestAWorkspacesSizeDoesNotTellWhereItsReferencesLead(t *testing.T) {
	t.Parallel()
	running := testserver.Start(t, testserver.WithOptions(func(o *server.Options) { o.MaxStoredBytesPerWorkspace = 100_000 }))
	other := running.NewTenant(t)
	other.NewWorkspace(t, "there")
	refusal := func(name string) string {
		home := running.NewTenant(t)
		home.Create(t, accessTypes, accessObject("tenancy.kcp.io/v1alpha1", "WorkspaceType", "probe", "spec: {limitAllowedParents: {types: [{path: '"+other.Path+":"+name+"', name: any}]}}"))
		return home.Do(t, http.MethodPost, accessMaps, admissionConfigMap("name: big", "a: "+strings.Repeat("x", 100_000))).Expect(t, http.StatusForbidden).Status(t).Message
	}
	if existing, missing := refusal("there"), refusal("never"); existing != missing {
		t.Errorf("the refusals differ:\n%s\n%s", existing, missing)
	}
}
