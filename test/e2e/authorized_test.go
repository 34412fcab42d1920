package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

const rewriteAnything = `{operations: [CREATE, UPDATE], apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"]}`

// rewriting is the part of a mutating policy that applies some JSONPatch values.
func rewriting(steps string) string {
	return fmt.Sprintf("reinvocationPolicy: Never, mutations: [{patchType: JSONPatch, jsonPatch: {expression: %q}}]", "["+steps+"]")
}

// rewriteTo sets one path to the value of an expression.
func rewriteTo(path, value string) string {
	return rewriting(fmt.Sprintf("JSONPatch{op: 'add', path: '%s', value: %s}", path, value))
}

func workspaceAs(w *testserver.Workspace, user string) *testserver.Workspace {
	return &testserver.Workspace{Client: w.As(user), Path: w.Path, ID: w.ID}
}

// maximalProvider exports cowboys, of which alice may use only some verbs.
func maximalProvider(t *testing.T, verbs string) (r ranch, grant string) {
	t.Helper()
	r.provider = accessProvider(t, shared.Server(t), "maximalPermissionPolicy: {local: {}}")
	r.consumer = accessConsumer(t, r.provider)
	accessBindRole(t, r.consumer, "alice", "cluster-admin")
	return r, accessGrant(t, r.provider, "apis.kcp.io:binding:alice", accessRule(verbs, "wildwest.dev", "cowboys"))
}

func TestAClaimInTheEventsGroupGivesOnlyEvents(t *testing.T) {
	t.Parallel()
	const secrets, events = "{group: events.k8s.io, resource: secrets, verbs: ['*']", "{group: events.k8s.io, resource: events, verbs: ['*']"
	const accepted = ", state: Accepted, selector: {matchAll: true}}"
	provider := accessProvider(t, shared.Server(t), "permissionClaims: ["+secrets+"}, "+events+"}]")
	consumer := accessConsumer(t, provider, secrets+accepted, events+accepted)
	view := ranch{provider, consumer}.view(consumer.ID)
	view.Get(t, accessSecrets).Expect(t, http.StatusNotFound)
	view.Get(t, "/api/v1/namespaces/default/events").Expect(t, http.StatusOK)
}

func TestARuleCannotRewriteWhatARequestIsAuthorizedBy(t *testing.T) {
	t.Parallel()
	provider := accessProvider(t, shared.Server(t), "")
	const groups = "/metadata/annotations/authorization.kcp.io~1required-groups"
	slice := accessObject("apis.kcp.io/v1alpha1", "APIExportEndpointSlice", "new", "spec: {export: {name: own}}")
	role := accessRole("ClusterRole", "new, labels: {a: b}", accessRule("get", "", "secrets"))
	for name, tc := range map[string]struct {
		collection         string
		body               any
		path, value, field string
	}{
		"export":           {accessBindings, accessBinding("", "wildwest"), "/spec/reference/export/path", "'" + provider.Path + "'", "spec.reference"},
		"slice":            {marketSlices, slice, "/spec/export/name", "'other'", "spec.export"},
		"type":             {testserver.WorkspacesPath, accessWorkspace("new", ""), "/spec/type", "{'path': 'root', 'name': 'universal'}", "spec.type"},
		"mount":            {testserver.WorkspacesPath, accessWorkspace("new", ""), "/spec/mount", "{'ref': {'apiVersion': 'v1', 'kind': 'Secret', 'namespace': 'default', 'name': 'a'}}", "spec.mount"},
		"required groups":  {testserver.WorkspacesPath, accessWorkspace("new", ""), groups, "'mine'", "required-groups"},
		"default bindings": {accessTypes, accessObject("tenancy.kcp.io/v1alpha1", "WorkspaceType", "new", ""), "/spec/defaultAPIBindings", "[{'export': 'wildwest'}]", "spec.defaultAPIBindings"},
		"rules":            {accessRoles, role, "/rules/0/verbs/0", "'*'", "rules"},
		"aggregation":      {accessRoles, role, "/metadata/labels/rbac.authorization.k8s.io~1aggregate-to-view", "'true'", "aggregated"},
		"subjects":         {accessGrants, accessRoleBinding("ClusterRoleBinding", "new", "cluster-admin", "alice"), "/subjects/0/name", "'bob'", "subjects"},
		"name":             {accessMaps, accessMap("new"), "/metadata/name", "'other'", "metadata.name"},
		"audience":         {saAccounts + "/robot/token", `{"spec": {}}`, "/spec/audiences", "['vault']", "spec.audiences"},
		"token Secret":     {saSecrets, saTokenSecret("new"), "/metadata/annotations/kubernetes.io~1service-account.name", "'other'", "service account"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			home := provider.NewTenant(t)
			saCreateRobot(t, home)
			mutationPolicy(t, home, "label", rewriteAnything, rewriteTo("/metadata/labels", "{'team': 'red'}"), "")
			mutationPolicy(t, home, "rewrite", rewriteAnything, rewriteTo(tc.path, tc.value), "")
			admissionRefused(t, home.Do(t, http.MethodPost, tc.collection, tc.body), http.StatusForbidden, tc.field)
			accessDelete(t, home.Client, admissionPath("MutatingAdmissionPolicy")+"/rewrite")
			admissionField(t, home.Create(t, tc.collection, tc.body), "red", "metadata", "labels", "team")
		})
	}
}

func TestARuleCannotSpendAServerAdminsRightsOnAnUpdate(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	mutationPolicy(t, home, "lock", admissionRule("core.kcp.io", "*", "logicalclusters"), rewriteTo("/metadata/annotations/authorization.kcp.io~1required-groups", "'mine'"), "")
	admissionRefused(t, accessPatch(t, home.Client, accessSelf, "metadata: {labels: {a: b}}"), http.StatusForbidden, "required-groups")
}

func TestARuleCanNameAnObjectThatTheClientDidNot(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	mutationPolicy(t, home, "name", admissionConfigMaps, rewriteTo("/metadata/name", "'chosen'"), "")
	admissionField(t, home.Create(t, accessMaps, admissionConfigMap("generateName: a-", "")), "chosen", "metadata", "name")
}

func TestAForeignAccountGoesByItsGlobalName(t *testing.T) {
	t.Parallel()
	home, away := shared.Server(t).NewTenant(t), shared.Server(t).NewTenant(t)
	saCreateRobot(t, home)
	token, global := saToken(t, home, ""), "system:kcp:serviceaccount:"+home.ID+":default:robot"
	for at, want := range map[*testserver.Workspace]string{home: saRobot + " true", away: global + " false"} {
		accessBindRole(t, at, global, "cluster-admin")
		admissionPolicy(t, at, "who", admissionConfigMaps, `validations: [{expression: "!authorizer.requestResource.check('create').allowed()",
  messageExpression: "request.userInfo.username + ' ' + string('system:serviceaccounts' in request.userInfo.groups)"}]`, "validationActions: [Deny]")
		robot, name := at.WithToken(token), strings.Fields(want)[0]
		admissionRefused(t, robot.Do(t, http.MethodPost, accessMaps, accessMap("a")), http.StatusUnprocessableEntity, want)
		admissionField(t, robot.Create(t, accessWhoAmI, "{}"), name, "status", "userInfo", "username")
		if owner := robot.Create(t, testserver.WorkspacesPath, accessWorkspace("child", "")).Field(t, "metadata", "annotations", forgeryOwner); !strings.Contains(owner, `"`+name+`"`) {
			t.Errorf("the owner is %s, want %s", owner, name)
		}
		robot.At("/clusters/"+at.Path+":child").Get(t, accessMaps).Expect(t, http.StatusOK)
	}
}

func TestAProvidersWebhookSeesNoConsumersNamesake(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	saCreateRobot(t, r.consumer)
	for _, subject := range []string{"alice", "sheriff", "ServiceAccount/robot"} {
		accessBindRole(t, r.consumer, subject, "cluster-admin")
	}
	webhookRegister(t, r.provider, webhookValidating, "staff", webhookCowboys, webhookReviewer(t).byURL("/deny/staff"),
		`matchConditions: [{name: stranger, expression: "!(request.userInfo.username in ['sheriff', '`+saRobot+`'])"}]`)
	for _, caller := range []*testserver.Client{r.consumer.WithToken(saToken(t, r.consumer, "")), accessAs(r.consumer.As("alice"), "sheriff")} {
		admissionRefused(t, caller.Do(t, http.MethodPost, ranchCowboys, ranchCowboy("billy", "")), http.StatusForbidden, "staff refuses")
	}
	accessAs(r.consumer.Client, "sheriff").Create(t, ranchCowboys, ranchCowboy("billy", "")) // a server admin's impersonation holds everywhere
}

func TestParamsStayWithinAProvidersMaximum(t *testing.T) {
	t.Parallel()
	r, grant := maximalProvider(t, "get")
	alice := workspaceAs(r.consumer, "alice")
	r.consumer.Create(t, ranchCowboys, ranchCowboy("billy", "intent: hidden"))
	admissionPolicy(t, alice, "peek", admissionConfigMaps, `paramKind: {apiVersion: wildwest.dev/v1, kind: Cowboy},
  validations: [{expression: "false", messageExpression: "string(params.spec.intent)"}]`, "validationActions: [Deny], paramRef: {name: billy, parameterNotFoundAction: Deny}")
	admissionRefused(t, webhookPost(t, alice, "a"), http.StatusUnprocessableEntity, "hidden")

	accessDelete(t, r.provider.Client, grant)
	for _, kind := range []string{"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"} { // neither a forgery nor an admin's label makes another author
		accessPatch(t, alice.Client, admissionPath(kind)+"/peek", `metadata: {annotations: {warren.dev/author: '{"username":"a","groups":["system:masters"]}'}}`).Expect(t, http.StatusOK)
		accessPatch(t, r.consumer.Client, admissionPath(kind)+"/peek", "metadata: {labels: {seen: 'yes'}}").Expect(t, http.StatusOK)
	}
	for _, caller := range []*testserver.Workspace{alice, r.consumer} {
		admissionRefused(t, webhookPost(t, caller, "a"), http.StatusUnprocessableEntity, "maximal permission policy")
	}
}

func TestMutationStaysWithinAProvidersMaximum(t *testing.T) {
	t.Parallel()
	r, _ := maximalProvider(t, "create")
	alice := workspaceAs(r.consumer, "alice")
	status := admissionRule("wildwest.dev", "v1", "cowboys/status")
	mutationPolicy(t, alice, "intent", webhookCowboys, rewriteTo("/spec/intent", "'defaulted'"), "")
	mutationPolicy(t, alice, "result", status, rewriteTo("/status/result", "'paid'"), "")
	backend := webhookReviewer(t)
	webhookRegister(t, alice, webhookMutating, "result", status, backend.byURL("/append/a"))
	admissionField(t, alice.Create(t, ranchCowboys, ranchCowboy("billy", "")), "defaulted", "spec", "intent")

	billed := accessPatch(t, r.view(r.consumer.ID), ranchCowboys+"/billy/status", "status: {result: owes}").Expect(t, http.StatusOK)
	admissionField(t, billed, "owes", "status", "result")
	if calls := backend.calls.Load(); calls != 0 || !slices.ContainsFunc(billed.Header.Values("Warning"), func(w string) bool { return strings.Contains(w, "was skipped") }) {
		t.Errorf("%d calls of the webhook, and the warnings %q", calls, billed.Header.Values("Warning"))
	}

	admissionPolicy(t, alice, "ask", admissionConfigMaps, `validations: [{expression: "authorizer.group('wildwest.dev').resource('cowboys').check(object.metadata.name).allowed()"}]`, "validationActions: [Deny]")
	webhookPost(t, alice, "create").Expect(t, http.StatusCreated)
	webhookPost(t, alice, "delete").Expect(t, http.StatusUnprocessableEntity)
}

func TestAnOperatorCanTrustRulesAndProviders(t *testing.T) {
	t.Parallel()
	running := testserver.Start(t, proxyToLoopback, testserver.WithOptions(func(o *server.Options) { o.AdmissionTrustRules, o.ProvidersHoldConsumers = true, true }))
	provider := accessProvider(t, running, "")
	consumer := accessConsumer(t, provider)
	mutationPolicy(t, consumer, "rename", admissionConfigMaps, rewriteTo("/metadata/name", "'other'"), "")
	admissionField(t, consumer.Create(t, accessMaps, accessMap("new")), "other", "metadata", "name")

	consumer.Create(t, ranchCowboys, ranchCowboy(leavingHeld, ""))
	webhookRegister(t, provider, webhookValidating, "keeper", webhookCowboys, webhookReviewer(t).byURL("/deny/keeper"))
	accessDelete(t, consumer.Client, leavingBinding)
	admissionRefused(t, accessPatch(t, consumer.Client, ranchCowboys+"/billy", leavingRelease), http.StatusForbidden, "keeper refuses")
}
