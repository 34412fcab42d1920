package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	claimAll    = "matchAll: true"
	claimShared = "matchLabels: {share: it}"
	// claimLabel follows a name, and puts the object within claimShared.
	claimLabel = ", labels: {share: it}"
	claimVerbs = "get list watch create update patch delete deletecollection"
)

// claimAnswer accepts every verb of a claim, which is given as the fields that name its resource.
func claimAnswer(resource, selector string) string {
	return fmt.Sprintf(`{%s, verbs: ["*"], state: Accepted, selector: {%s}}`, resource, selector)
}

// newClaimRanch has an export that claims every verb on some resources, and a
// consumer that accepted them with one selector. alice is the provider's admin.
func newClaimRanch(t *testing.T, selector string, resources ...string) (r ranch, view *testserver.Client) {
	t.Helper()
	var claims, answers []string
	for _, resource := range resources {
		claims, answers = append(claims, "{"+resource+`, verbs: ["*"]}`), append(answers, claimAnswer(resource, selector))
	}
	r.provider = accessProvider(t, shared.Server(t), "permissionClaims: ["+strings.Join(claims, ",")+"]")
	r.consumer = accessConsumer(t, r.provider, answers...)
	accessBindRole(t, r.provider, "alice", "cluster-admin")
	return r, r.view(r.consumer.ID).As("alice")
}

func claimReplace(t *testing.T, in *testserver.Workspace, collection string, claims ...string) {
	t.Helper()
	accessPatch(t, in.Client, collection+"/wildwest", "spec: {permissionClaims: ["+strings.Join(claims, ",")+"]}").Expect(t, http.StatusOK)
}

func TestAClaimGivesTheVerbsThatBothSidesList(t *testing.T) {
	t.Parallel()
	r, view := newClaimRanch(t, claimAll, "resource: configmaps")
	plans := r.consumer.CreateConfigMap(t, "plans")
	const dry = "?dryRun=All"
	check := func(when, want string) {
		t.Helper()
		codes := map[string]int{
			"get":              view.Get(t, plans).Code,
			"list":             view.Get(t, accessMaps).Code,
			"watch":            view.Open(t, http.MethodGet, accessMaps+"?watch=true", nil).StatusCode,
			"create":           view.Do(t, http.MethodPost, accessMaps+dry, accessMap("new")).Code,
			"update":           view.Do(t, http.MethodPut, plans+dry, accessMap("plans")).Code,
			"patch":            accessPatch(t, view, plans+dry, "{}").Code,
			"delete":           view.Do(t, http.MethodDelete, plans+dry, nil).Code,
			"deletecollection": view.Do(t, http.MethodDelete, accessMaps+dry, nil).Code,
		}
		var allowed []string
		for verb := range strings.FieldsSeq(claimVerbs) {
			if codes[verb] < http.StatusMultipleChoices {
				allowed = append(allowed, verb)
			}
		}
		apiEqual(t, when+", the verbs", strings.Join(allowed, " "), want)
		everywhere := r.view("*").As("alice").Get(t, "/api/v1/configmaps")
		apiEqual(t, when+", that a wildcard list shows it", everywhere.Code == http.StatusOK && len(everywhere.Items(t)) > 0, strings.Contains(want, "list"))
	}
	answer := func(verbs, state string) {
		claimReplace(t, r.consumer, accessBindings, fmt.Sprintf("{resource: configmaps, verbs: [%s], state: %s, selector: {matchAll: true}}", verbs, state))
	}
	check("with * on both sides", claimVerbs)
	for verb := range strings.FieldsSeq(claimVerbs) {
		answer(verb, "Accepted")
		check("with only "+verb+" accepted", verb)
	}
	answer("patch", "Accepted")
	view.Do(t, http.MethodPatch, accessMaps+"/new?fieldManager=test", accessMap("new")).Expect(t, http.StatusForbidden)
	answer(`"*"`, "Rejected")
	check("once rejected", "")
	claimReplace(t, r.consumer, accessBindings)
	check("with no answer", "")
	answer("get, list", "Accepted")
	claimReplace(t, r.provider, accessExports, "{resource: configmaps, verbs: [list, delete]}")
	check("with other verbs on each side", "list")
	claimReplace(t, r.provider, accessExports)
	check("once the export drops the claim", "")
}

func TestAClaimsSelectorHoldsForEveryVerb(t *testing.T) {
	t.Parallel()
	r, view := newClaimRanch(t, claimShared+", matchExpressions: [{key: secret, operator: DoesNotExist}]", "resource: configmaps")
	private := r.consumer.CreateConfigMap(t, "private")
	r.consumer.Create(t, accessMaps, accessMap("secret, labels: {share: it, secret: very}"))
	r.consumer.Create(t, accessMaps, accessMap("shared"+claimLabel))
	before := r.consumer.Get(t, private)

	// The limits of a view bind a server admin too.
	for _, view := range []*testserver.Client{view, r.view(r.consumer.ID)} {
		for _, query := range []string{"", "?limit=1", "?labelSelector=absent!%3Dx"} {
			apiEqual(t, "the list"+query, apiNames(t, view.Get(t, accessMaps+query)), "shared")
			apiEqual(t, "the wildcard list"+query, apiNames(t, view.At(r.view("*").URL()).Get(t, accessMaps+query)), "shared")
		}
		apiEqual(t, "the list by name", apiNames(t, view.Get(t, accessMaps+"?fieldSelector=metadata.name%3Dprivate")), "")
		for _, dry := range []string{"", "&dryRun=All"} {
			query := "?fieldManager=test" + dry
			for _, refused := range []*testserver.Response{
				view.Get(t, private),
				view.Do(t, http.MethodPut, private+query, accessMap("private"+claimLabel)),
				accessPatch(t, view, private+query, "metadata: {labels: {share: it}}"),
				view.Do(t, http.MethodDelete, private+query, nil),
			} {
				refused.Expect(t, http.StatusNotFound)
			}
			for _, refused := range []*testserver.Response{
				view.Do(t, http.MethodPost, accessMaps+query, accessMap("new, labels: {share: not}")),
				view.Do(t, http.MethodPost, accessMaps+query, accessMap("new, labels: {secret: very}")),
				accessPatch(t, view, accessMaps+"/shared"+query, "metadata: {labels: {share: not}}"),
			} {
				apiRefused(t, refused, http.StatusForbidden, "outside the selector")
			}
		}
		view.Do(t, http.MethodPatch, private+"?fieldManager=test&force=true", accessMap("private"+claimLabel)).Expect(t, http.StatusForbidden)
	}

	apiHolds(t, view.Create(t, accessMaps, accessMap("made")), "metadata.labels", "{share: it}")
	apiHolds(t, view.Do(t, http.MethodPatch, accessMaps+"/applied?fieldManager=test", accessMap("applied")), "metadata.labels", "{share: it}")
	apiHolds(t, accessPatch(t, view, accessMaps+"/made", "metadata: {labels: null}"), "metadata.labels", "{share: it}")
	accessDelete(t, view, accessMaps)
	apiEqual(t, "what is left", apiNames(t, r.consumer.Get(t, accessMaps)), "private secret")
	apiEqual(t, "the hidden object's version", apiVersionOf(t, r.consumer.Get(t, private)), apiVersionOf(t, before))
	apiRefused(t, accessPatch(t, r.consumer.Client, accessBindings+"/wildwest", "spec: {permissionClaims: ["+claimAnswer("resource: configmaps", claimAll)+"]}"),
		http.StatusUnprocessableEntity, "selector", "immutable")
}

func TestAWatchOnAClaimFollowsLabelsAndConsent(t *testing.T) {
	t.Parallel()
	for _, workspace := range []string{"one consumer", "*"} {
		r, view := newClaimRanch(t, claimShared, "resource: configmaps")
		if workspace == "*" {
			view = r.view("*").As("alice")
		}
		refuser := accessConsumer(t, r.provider)
		plans := r.consumer.CreateConfigMap(t, "plans")
		watch := view.Watch(t, accessMaps+"?watch=true")
		refuser.Create(t, accessMaps, accessMap("refused"+claimLabel))
		for _, patch := range []string{"metadata: {labels: {share: it}}", "data: {a: b}", "{metadata: {labels: null}, data: {a: hidden}}", "data: {a: c}", "metadata: {labels: {share: it}}"} {
			accessPatch(t, r.consumer.Client, plans, patch).Expect(t, http.StatusOK)
		}
		if deleted := apiEvents(t, watch, "ADDED plans", "MODIFIED plans", "DELETED plans", "ADDED plans")[2]; strings.Contains(fmt.Sprint(deleted), "hidden") {
			t.Errorf("the DELETED event shows what was written as the object left the selector: %v", deleted)
		}

		claimReplace(t, r.consumer, accessBindings)
		if apiEvents(t, watch, "DELETED plans"); workspace != "*" {
			accessExpired(t, "withdrawing consent", watch)
		}
		claimReplace(t, r.consumer, accessBindings, claimAnswer("resource: configmaps", claimAll))
		if workspace == "*" {
			apiEvents(t, watch, "ADDED plans")
		}
		watch = accessWatch(t, view, accessMaps)
		claimReplace(t, r.provider, accessExports)
		accessExpired(t, workspace+": dropping the claim", watch)

		claimReplace(t, r.provider, accessExports, `{resource: configmaps, verbs: ["*"]}`)
		accessCondition(t, r.consumer.Client, accessBindings+"/wildwest", "PermissionClaimsValid", "True")
		r.view(r.consumer.ID).Await(t, plans, http.StatusOK)
		watch = accessWatch(t, view, accessMaps)
		accessDelete(t, r.consumer.Client, accessBindings+"/wildwest")
		if apiEvents(t, watch, "DELETED plans"); workspace != "*" {
			accessExpired(t, "unbinding", watch)
		}
	}
}

func TestAClaimOnAnotherExportsKindGoesByIdentity(t *testing.T) {
	t.Parallel()
	server := shared.Server(t)
	owner, namesake := accessProvider(t, server, ""), accessProvider(t, server, "")
	claim := `group: wildwest.dev, resource: cowboys, identityHash: "` + owner.Get(t, accessExports+"/wildwest").Field(t, "status", "identityHash") + `"`
	claimer := server.NewTenant(t)
	accessBindRole(t, claimer, "alice", "cluster-admin")
	export := func(claim string) testserver.YAML {
		return accessObject("apis.kcp.io/v1alpha2", "APIExport", "sheriff", "spec: {permissionClaims: [{"+claim+`, verbs: ["*"]}]}`)
	}
	apiRefused(t, claimer.Do(t, http.MethodPost, accessExports, export("group: wildwest.dev, resource: cowboys")), http.StatusUnprocessableEntity, "identityHash")
	claimer.Create(t, accessExports, export(claim))
	view := func(workspace string) *testserver.Client {
		return server.At("/services/apiexport/" + claimer.ID + "/sheriff/clusters/" + workspace).As("alice")
	}
	right, wrong, silent := accessConsumer(t, owner), accessConsumer(t, namesake), accessConsumer(t, owner)
	for name, consumer := range map[string]*testserver.Workspace{"right": right, "wrong": wrong, "silent": silent} {
		consumer.Create(t, ranchCowboys, ranchCowboy(name, ""))
		if consumer == silent {
			consumer.Create(t, accessBindings, accessBinding(claimer.Path, "sheriff"))
		} else {
			consumer.Create(t, accessBindings, accessBinding(claimer.Path, "sheriff", claimAnswer(claim, claimAll)))
		}
	}
	apiEqual(t, "the claimed cowboys", apiNames(t, view("*").Get(t, ranchCowboys)), "right")
	for _, consumer := range []*testserver.Workspace{wrong, silent} {
		view(consumer.ID).Get(t, ranchCowboys).Expect(t, http.StatusForbidden)
		view(consumer.ID).Do(t, http.MethodPost, ranchCowboys, ranchCowboy("new", "")).Expect(t, http.StatusForbidden)
	}
	accessPatch(t, view(right.ID), ranchCowboys+"/right/status", "status: {result: arrested}").Expect(t, http.StatusOK)
	apiHolds(t, right.Get(t, ranchCowboys+"/right"), "status.result", "arrested")

	// The owner's maximum binds those who claim its kinds.
	accessPatch(t, owner.Client, accessExports+"/wildwest", "spec: {maximalPermissionPolicy: {local: {}}}").Expect(t, http.StatusOK)
	for _, workspace := range []string{"*", right.ID} {
		apiRefused(t, view(workspace).Get(t, ranchCowboys), http.StatusForbidden, "maximal permission policy")
	}
	accessGrant(t, owner, "apis.kcp.io:binding:alice", accessRule("list", "wildwest.dev", "cowboys"))
	view(right.ID).Get(t, ranchCowboys).Expect(t, http.StatusOK)
	view(right.ID).Get(t, ranchCowboys+"/right").Expect(t, http.StatusForbidden)
}

func TestAClaimGivesNoSubresourceButStatusAndScale(t *testing.T) {
	t.Parallel()
	r, view := newClaimRanch(t, claimAll, "resource: serviceaccounts", "resource: namespaces", "resource: services", "resource: events")
	saCreateRobot(t, r.consumer)
	view.Get(t, "/api/v1/namespaces/default/status").Expect(t, http.StatusOK)
	view.Get(t, "/apis/events.k8s.io/v1/events").Expect(t, http.StatusOK)
	apiRefused(t, view.Do(t, http.MethodPost, saAccounts+"/robot/token", "{}"), http.StatusNotFound, "subresource")
	apiRefused(t, view.Do(t, http.MethodPut, "/api/v1/namespaces/default/finalize", "{}"), http.StatusNotFound, "subresource")
	apiRefused(t, view.Get(t, "/api/v1/namespaces/default/services/web/proxy"), http.StatusNotFound, "subresource")

	// Nor is there a way round through a token Secret.
	for _, resources := range [][]string{{"resource: secrets"}, {"resource: secrets", "resource: serviceaccounts"}} {
		r, view = newClaimRanch(t, claimAll, resources...)
		saCreateRobot(t, r.consumer)
		apiRefused(t, view.Do(t, http.MethodPost, accessSecrets, saTokenSecret("key")), http.StatusForbidden, "token Secret")
	}
}

func TestAWriteThroughAViewPassesTheChecksOfADirectOne(t *testing.T) {
	t.Parallel()
	r, view := newClaimRanch(t, claimAll, "resource: configmaps", "resource: namespaces", "group: apis.kcp.io, resource: apibindings",
		"group: "+accessRBACGroup+", resource: clusterrolebindings", "group: "+accessRBACGroup+", resource: clusterroles",
		"group: tenancy.kcp.io, resource: workspaces", "group: core.kcp.io, resource: logicalclusters")
	third := r.provider.NewTenant(t)
	third.Create(t, accessExports, accessObject("apis.kcp.io/v1alpha2", "APIExport", "closed", ""))
	third.Create(t, accessTypes, accessObject("tenancy.kcp.io/v1alpha1", "WorkspaceType", "closed", ""))
	post := func(path string, body any) *testserver.Response { return view.Do(t, http.MethodPost, path, body) }

	apiRefused(t, post(accessMaps, accessMap("Not_A_Name")), http.StatusUnprocessableEntity, "metadata.name")
	apiRefused(t, post(ranchCowboys, ranchCowboy("joe", "intent: 7")), http.StatusUnprocessableEntity, "spec.intent")
	apiRefused(t, post("/api/v1/namespaces/missing/configmaps", accessMap("lost")), http.StatusNotFound, "missing")
	apiRefused(t, view.Do(t, http.MethodDelete, "/api/v1/namespaces/default", nil), http.StatusForbidden, "may not be deleted")
	apiRefused(t, post(accessGrants, accessRoleBinding("ClusterRoleBinding", "mine", "cluster-admin", "alice")), http.StatusForbidden, "not currently held")
	apiRefused(t, post(accessRoles, accessRole("ClusterRole", "view", accessRule("get", "", "secrets"))), http.StatusForbidden, "not currently held")
	apiRefused(t, post(accessBindings, accessBinding(third.Path, "closed")), http.StatusForbidden, "verb bind")
	apiRefused(t, post(testserver.WorkspacesPath, accessWorkspace("child", `type: {name: closed, path: "`+third.Path+`"}`)), http.StatusForbidden, "verb use")
	apiRefused(t, accessPatch(t, view, accessBindings+"/wildwest/status", "status: {phase: Binding}"), http.StatusForbidden, "server alone")
	view.Do(t, http.MethodDelete, accessSelf, nil).Expect(t, http.StatusMethodNotAllowed)

	accessGrant(t, third, "alice", accessRule("bind", "apis.kcp.io", "apiexports"))
	view.Create(t, accessBindings, accessBinding(third.Path, "closed"))
	accessGrant(t, r.consumer, "alice", accessRule("bind", accessRBACGroup, "clusterroles", "view"))
	view.Create(t, accessGrants, accessRoleBinding("ClusterRoleBinding", "viewer", "view", "bob"))
}
