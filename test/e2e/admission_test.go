package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	admissionAPI        = "/apis/admissionregistration.k8s.io/v1/"
	admissionEverything = `{operations: ["*"], apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"]}`
)

var admissionConfigMaps = admissionRule("", "v1", "configmaps")

// admissionRule matches creates and updates.
func admissionRule(group, version, resource string) string {
	return fmt.Sprintf("{operations: [CREATE, UPDATE], apiGroups: [%q], apiVersions: [%q], resources: [%q]}", group, version, resource)
}

// admissionPath is the collection of a kind of admissionregistration.k8s.io.
func admissionPath(kind string) string {
	return admissionAPI + strings.Replace(strings.ToLower(kind)+"s", "policys", "policies", 1)
}

// admissionPost sends an object of admissionregistration.k8s.io, given all but its header as YAML.
func admissionPost(t testing.TB, at *testserver.Client, kind, name, content string) *testserver.Response {
	t.Helper()
	return at.Do(t, http.MethodPost, admissionPath(kind),
		testserver.YAML(fmt.Sprintf("apiVersion: admissionregistration.k8s.io/v1\nkind: %s\nmetadata: {name: %s}\n%s", kind, name, content)))
}

// admissionPolicy creates a ValidatingAdmissionPolicy and its binding from the fields of their specs.
func admissionPolicy(t testing.TB, at *testserver.Workspace, name, rule, policy, binding string) {
	t.Helper()
	admissionPost(t, at.Client, "ValidatingAdmissionPolicy", name,
		"spec: {matchConstraints: {resourceRules: ["+rule+"]}, "+policy+"}").Expect(t, http.StatusCreated)
	admissionPost(t, at.Client, "ValidatingAdmissionPolicyBinding", name, "spec: {policyName: "+name+", "+binding+"}").Expect(t, http.StatusCreated)
}

func admissionConfigMap(metadata, data string) testserver.YAML {
	return testserver.YAML("{apiVersion: v1, kind: ConfigMap, metadata: {" + metadata + "}, data: {" + data + "}}")
}

func admissionNamespace(t *testing.T, at *testserver.Workspace, name, labels string) {
	t.Helper()
	at.Create(t, "/api/v1/namespaces", testserver.YAML("{apiVersion: v1, kind: Namespace, metadata: {name: "+name+", labels: {"+labels+"}}}"))
}

func admissionRefused(t *testing.T, answer *testserver.Response, code int, reason string) {
	t.Helper()
	if answer.Code != code || !strings.Contains(answer.Status(t).Message, reason) {
		t.Errorf("want %d that says %q, but %v", code, reason, answer)
	}
}

func admissionField(t *testing.T, answer *testserver.Response, want string, path ...string) {
	t.Helper()
	if got := answer.Field(t, path...); got != want {
		t.Errorf("%s = %q, want %q: %v", strings.Join(path, "."), got, want, answer)
	}
}

// admissionInvalid expects the refusal of an object to name exactly these fields.
func admissionInvalid(t *testing.T, at *testserver.Workspace, kind, content string, fields ...string) {
	t.Helper()
	answer := admissionPost(t, at.Client, kind, "invalid", content).Expect(t, http.StatusUnprocessableEntity)
	var got []string
	for _, cause := range answer.Status(t).Details.Causes {
		got = append(got, cause.Field)
	}
	if !slices.Equal(got, fields) {
		t.Errorf("%s with %s\nis refused for %q\nwant %q", kind, content, got, fields)
	}
}

func TestPolicyIsInForceAtOnceAndOnlyAtHome(t *testing.T) {
	t.Parallel()
	strict := shared.Server(t).NewTenant(t)
	child := strict.NewWorkspace(t, "child")
	admissionPolicy(t, strict, "names", admissionConfigMaps, `
  variables: [{name: name, expression: object.metadata.name}],
  matchConditions: [{name: ordinary, expression: "object.metadata.name != 'bad-but-excused'"}],
  validations: [{expression: "true"}, {expression: "!variables.name.startsWith('bad')", reason: Forbidden,
    messageExpression: "variables.name + ' in ' + namespaceObject.metadata.name + ' of ' + object.metadata.annotations['kcp.io/cluster']"}]`,
		"validationActions: [Deny]")

	bad := admissionConfigMap("name: bad, annotations: {kcp.io/cluster: forged}", "")
	for _, query := range []string{"", "?dryRun=All"} {
		admissionRefused(t, strict.Do(t, http.MethodPost, testserver.ConfigMapsPath+query, bad), http.StatusForbidden, "bad in default of "+strict.ID)
	}
	admissionRefused(t, strict.Do(t, http.MethodPatch, testserver.ConfigMapsPath+"/bad?fieldManager=test", bad), http.StatusForbidden, "bad in default")
	admissionRefused(t, strict.Do(t, http.MethodPost, "/api/v1/namespaces/nowhere/configmaps", bad), http.StatusNotFound, "nowhere")
	strict.CreateConfigMap(t, "bad-but-excused")
	child.CreateConfigMap(t, "bad")

	binding := admissionPath("ValidatingAdmissionPolicyBinding") + "/names"
	strict.Do(t, http.MethodPatch, binding, `{"spec": {"validationActions": ["Warn"]}}`).Expect(t, http.StatusOK)
	if warning := strict.Create(t, testserver.ConfigMapsPath, bad).Header.Get("Warning"); !strings.Contains(warning, "bad in default") {
		t.Errorf("the warning is %q", warning)
	}
	strict.Do(t, http.MethodPatch, binding, `{"spec": {"validationActions": ["Deny"]}}`).Expect(t, http.StatusOK)
	strict.Do(t, http.MethodPatch, admissionPath("ValidatingAdmissionPolicy")+"/names",
		`{"spec": {"validations": [{"expression": "variables.name != 'worse'", "message": "too far"}]}}`).Expect(t, http.StatusOK)
	strict.CreateConfigMap(t, "bad-again")
	admissionRefused(t, strict.Do(t, http.MethodPost, testserver.ConfigMapsPath, admissionConfigMap("name: worse", "")), http.StatusUnprocessableEntity, "too far")
}

func TestEqualPoliciesReadTheirOwnParamsAndNamespaces(t *testing.T) {
	t.Parallel()
	for colour, other := range map[string]string{"red": "blue", "blue": "red"} {
		home := shared.Server(t).NewTenant(t)
		admissionNamespace(t, home, "red", "colour: red")
		admissionNamespace(t, home, "blue", "colour: blue")
		admissionPolicy(t, home, "colours", admissionConfigMaps, `paramKind: {apiVersion: v1, kind: ConfigMap},
  validations: [{expression: "object.metadata.name == params.data.colour", messageExpression: "params.kind + ' says ' + params.data.colour"}]`,
			`validationActions: [Deny], paramRef: {name: settings, namespace: default, parameterNotFoundAction: Deny},
  matchResources: {namespaceSelector: {matchLabels: {colour: red}}}`)
		post := func(namespace, name string) *testserver.Response {
			return home.Do(t, http.MethodPost, "/api/v1/namespaces/"+namespace+"/configmaps", admissionConfigMap("name: "+name, ""))
		}
		admissionRefused(t, post("red", colour), http.StatusUnprocessableEntity, "no params found")
		home.Create(t, testserver.ConfigMapsPath, admissionConfigMap("name: settings", "colour: "+colour))
		post("red", colour).Expect(t, http.StatusCreated)
		admissionRefused(t, post("red", other), http.StatusUnprocessableEntity, "ConfigMap says "+colour)
		post("blue", other).Expect(t, http.StatusCreated)
	}
}

func TestPolicyTakesParamsOfCustomAndBoundKinds(t *testing.T) {
	t.Parallel()
	home := newRanch(t).consumer
	post := func(name string) *testserver.Response {
		return home.Do(t, http.MethodPost, testserver.ConfigMapsPath, admissionConfigMap("name: "+name, ""))
	}
	admissionPolicy(t, home, "cowboys", admissionConfigMaps,
		`paramKind: {apiVersion: wildwest.dev/v1, kind: Cowboy}, validations: [{expression: "object.metadata.name != params.spec.intent", message: taken}]`,
		"validationActions: [Deny], paramRef: {selector: {matchLabels: {sheriff: 'yes'}}, parameterNotFoundAction: Allow}")
	home.Create(t, ranchCowboys, ranchCowboy("wyatt, labels: {sheriff: 'yes'}", "intent: law"))
	home.Create(t, ranchCowboys, ranchCowboy("billy", "intent: loot"))
	admissionRefused(t, post("law"), http.StatusUnprocessableEntity, "taken")
	post("loot").Expect(t, http.StatusCreated)

	admissionPolicy(t, home, "horses", admissionConfigMaps,
		`paramKind: {apiVersion: stable.dev/v1, kind: Horse}, validations: [{expression: "size(object.metadata.name) <= params.spec.legs", message: long}]`,
		"validationActions: [Deny], paramRef: {name: silver, parameterNotFoundAction: Deny}")
	admissionRefused(t, post("oats"), http.StatusUnprocessableEntity, "does not serve its paramKind, Horse of stable.dev/v1")
	home.Create(t, ranchCRDs, ranchHorses("legs"))
	home.Create(t, "/apis/stable.dev/v1/horses", testserver.YAML("{apiVersion: stable.dev/v1, kind: Horse, metadata: {name: silver}, spec: {legs: 4}}"))
	post("oats").Expect(t, http.StatusCreated)
	admissionRefused(t, post("apples"), http.StatusUnprocessableEntity, "long")
}

func TestPolicyMeetsEveryWayIn(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	refuse := "validations: [{expression: 'false', messageExpression: \"'closed to ' + request.requestResource.group\"}]"
	admissionPolicy(t, r.consumer, "view", admissionRule("wildwest.dev", "v1", "cowboys"), refuse, "validationActions: [Deny]")
	admissionRefused(t, r.view(r.consumer.ID).Do(t, http.MethodPost, ranchCowboys, ranchCowboy("billy", "")), http.StatusUnprocessableEntity, "closed")

	admissionPolicy(t, r.provider, "exact", admissionRule("apis.kcp.io", "*", "apiexports"), refuse, "validationActions: [Deny]")
	r.provider.Do(t, http.MethodPatch, admissionPath("ValidatingAdmissionPolicy")+"/exact", `{"spec": {"matchConstraints": {"matchPolicy": "Exact"}}}`).Expect(t, http.StatusOK)
	admissionPolicy(t, r.consumer, "equivalent", admissionRule("apis.kcp.io", "v1alpha2", "apiexports"), refuse, "validationActions: [Deny]")
	for _, at := range []*testserver.Workspace{r.provider, r.consumer} {
		answer := at.Do(t, http.MethodPost, "/apis/apis.kcp.dev/v1alpha1/apiexports", testserver.YAML("{apiVersion: apis.kcp.dev/v1alpha1, kind: APIExport, metadata: {name: old}}"))
		admissionRefused(t, answer, http.StatusUnprocessableEntity, "closed to apis.kcp.io")
	}
}

func TestPolicyCannotBlockItsOwnRemovalOrItsWorkspaces(t *testing.T) {
	t.Parallel()
	parent := shared.Server(t).NewTenant(t)
	freed, abandoned := parent.NewWorkspace(t, "freed"), parent.NewWorkspace(t, "abandoned")
	for _, at := range []*testserver.Workspace{freed, abandoned} {
		path := at.CreateConfigMap(t, "plans")
		admissionPolicy(t, at, "broken", admissionEverything, "validations: [{expression: object.no.such == 1}]", "validationActions: [Deny]")
		admissionRefused(t, at.Do(t, http.MethodDelete, path, nil), http.StatusUnprocessableEntity, "broken")
	}
	freed.Do(t, http.MethodDelete, admissionPath("ValidatingAdmissionPolicy")+"/broken", nil).Expect(t, http.StatusOK)
	freed.CreateConfigMap(t, "more")
	parent.Do(t, http.MethodDelete, testserver.WorkspacesPath+"/abandoned", nil).Expect(t, http.StatusOK, http.StatusAccepted)
	parent.Await(t, testserver.WorkspacesPath+"/abandoned", http.StatusNotFound)
}

func TestPoliciesAreDefaultedAndValidated(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	const policy, binding = "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"
	match := "matchConstraints: {resourceRules: [" + admissionConfigMaps + "]}, "
	created := admissionPost(t, home.Client, policy, "plain", "spec: {"+match+"validations: [{expression: 'true'}]}").Expect(t, http.StatusCreated)
	admissionField(t, created, "Fail", "spec", "failurePolicy")
	admissionField(t, created, "Equivalent", "spec", "matchConstraints", "matchPolicy")
	var table metav1.Table
	home.WithHeader("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").Get(t, admissionPath(policy)).Into(t, &table)
	if got := fmt.Sprint(table.Rows[0].Cells[:3]); got != "[plain 1 <unset>]" {
		t.Errorf("the row is %s", got)
	}

	admissionInvalid(t, home, policy, "spec: {}", "spec.matchConstraints", "spec.validations")
	admissionInvalid(t, home, policy, `spec: {`+match+`failurePolicy: Never, paramKind: {apiVersion: a/b/c},
  matchConditions: [{name: a, expression: "variables.b"}], variables: [{name: a-b, expression: "variables.b"}, {name: b, expression: "true"}],
  validations: [{expression: "1 +", message: "a\nb", reason: Gone}, {expression: "'text'", messageExpression: "authorizer.path('/').check('get').reason()"}],
  auditAnnotations: [{key: a/b, valueExpression: "1"}]}`,
		"spec.failurePolicy", "spec.paramKind.apiVersion", "spec.paramKind.kind", "spec.matchConditions[0].expression",
		"spec.variables[0].name", "spec.variables[0].expression",
		"spec.validations[0].expression", "spec.validations[0].message", "spec.validations[0].reason",
		"spec.validations[1].expression", "spec.validations[1].messageExpression", "spec.auditAnnotations[0].key", "spec.auditAnnotations[0].valueExpression")
	admissionInvalid(t, home, policy, "spec: {"+match+"validations: [{expression: params.a == 1}]}", "spec.validations[0].expression")

	admissionInvalid(t, home, binding, "spec: {paramRef: {}}", "spec.policyName", "spec.paramRef", "spec.paramRef.parameterNotFoundAction", "spec.validationActions")
	admissionInvalid(t, home, binding, `spec: {policyName: a, validationActions: [Deny, Warn, Deny], paramRef: {name: a, selector: {}, namespace: a/b, parameterNotFoundAction: Allow}}`,
		"spec.paramRef.selector", "spec.paramRef.namespace", "spec.validationActions[2]", "spec.validationActions")
	const rule = "spec.matchResources.resourceRules[0]."
	admissionInvalid(t, home, binding, `spec: {policyName: a, validationActions: [Deny], matchResources: {objectSelector: {matchExpressions: [{key: a, operator: In}]},
  resourceRules: [{operations: [GET], apiGroups: ["*", a], resources: ["*", a, "b/*", b/status, c/status], scope: All, resourceNames: [a, a]}]}}`,
		"spec.matchResources.objectSelector.matchExpressions[0].values", rule+"operations[0]", rule+"apiGroups", rule+"apiVersions",
		rule+"resources[1]", rule+"resources[3]", rule+"scope", rule+"resourceNames[1]")
}

func TestPoliciesAnswerToTheWorkspacesRBAC(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	const rbac = "/apis/rbac.authorization.k8s.io/v1/"
	home.Create(t, rbac+"clusterroles", testserver.YAML(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: author}, rules: [
  {nonResourceURLs: [/], verbs: [access]}, {apiGroups: [admissionregistration.k8s.io], resources: ["*"], verbs: ["*"]},
  {apiGroups: [""], resources: [configmaps], verbs: [get, create]}]}`))
	home.Create(t, rbac+"clusterrolebindings", testserver.YAML(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: author},
  roleRef: {kind: ClusterRole, name: author}, subjects: [{kind: User, name: alice}, {kind: ServiceAccount, namespace: default, name: robot}]}`))
	alice := home.As("alice")

	policy := func(at *testserver.Client, kind string) *testserver.Response {
		return admissionPost(t, at, "ValidatingAdmissionPolicy", strings.ToLower(kind),
			"spec: {paramKind: {apiVersion: v1, kind: "+kind+"}, matchConstraints: {resourceRules: ["+admissionConfigMaps+"]}, validations: [{expression: 'true'}]}")
	}
	bind := func(policy, params string) *testserver.Response {
		return admissionPost(t, alice, "ValidatingAdmissionPolicyBinding", policy,
			"spec: {policyName: "+policy+", validationActions: [Deny], paramRef: {parameterNotFoundAction: Allow, "+params+"}}")
	}
	policy(alice, "ConfigMap").Expect(t, http.StatusCreated)
	admissionRefused(t, policy(alice, "Secret"), http.StatusForbidden, "params")
	admissionRefused(t, policy(alice, "Unknown"), http.StatusForbidden, "params")
	policy(home.Client, "Secret").Expect(t, http.StatusCreated)
	admissionRefused(t, bind("secret", "name: a"), http.StatusForbidden, "params")
	admissionRefused(t, bind("missing", "name: a"), http.StatusForbidden, "params")
	admissionRefused(t, bind("configmap", "selector: {}"), http.StatusForbidden, "params")
	bind("configmap", "name: a").Expect(t, http.StatusCreated)

	admissionPolicy(t, home, "asks", admissionConfigMaps, `validations: [
  {expression: "authorizer.serviceAccount('default', 'robot').group('').resource('configmaps').check('get').allowed()", message: robot},
  {expression: "authorizer.group('').resource(object.metadata.name).check('get').allowed()", message: caller}]`, "validationActions: [Deny]")
	alice.Create(t, testserver.ConfigMapsPath, admissionConfigMap("name: configmaps", ""))
	admissionRefused(t, alice.Do(t, http.MethodPost, testserver.ConfigMapsPath, admissionConfigMap("name: secrets", "")), http.StatusUnprocessableEntity, "caller")
}
