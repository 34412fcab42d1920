package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	autoscalingv1 "k8s.io/api/autoscaling/v1"

	"github.com/warren-gateway/warren/test/testserver"
)

// mutationPolicy creates a MutatingAdmissionPolicy and its binding from the fields of their specs.
func mutationPolicy(t *testing.T, at *testserver.Workspace, name, rule, policy, binding string) {
	t.Helper()
	admissionPost(t, at.Client, "MutatingAdmissionPolicy", name,
		"spec: {matchConstraints: {resourceRules: ["+rule+"]}, "+policy+"}").Expect(t, http.StatusCreated)
	admissionPost(t, at.Client, "MutatingAdmissionPolicyBinding", name, "spec: {policyName: "+name+", "+binding+"}").Expect(t, http.StatusCreated)
}

func mutationApplying(reinvocation, expression string) string {
	return fmt.Sprintf("reinvocationPolicy: %s, mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: %q}}]", reinvocation, expression)
}

func TestMutatingPolicyMergesIntoEveryKind(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	home := r.consumer
	home.Create(t, ranchCRDs, ranchHorses("legs"))
	home.Create(t, testserver.ConfigMapsPath, admissionConfigMap("name: settings", "brand: circle"))
	mutationPolicy(t, home, "brand", `{operations: [CREATE], apiGroups: ["*"], apiVersions: ["*"], resources: ["*"]}`,
		"paramKind: {apiVersion: v1, kind: ConfigMap}, variables: [{name: brand, expression: params.data.brand}], "+mutationApplying("Never",
			"Object{metadata: Object.metadata{finalizers: ['a.b/added'], annotations: {'brand': string(variables.brand), 'kcp.io/cluster': 'forged'}}}"),
		"paramRef: {namespace: default, name: settings, parameterNotFoundAction: Deny}")

	for path, kind := range map[string]string{
		testserver.ConfigMapsPath:                "apiVersion: v1, kind: ConfigMap",
		ranchCowboys:                             "apiVersion: wildwest.dev/v1, kind: Cowboy",
		"/apis/stable.dev/v2/horses":             "apiVersion: stable.dev/v2, kind: Horse",
		"/apis/apis.kcp.dev/v1alpha1/apiexports": "apiVersion: apis.kcp.dev/v1alpha1, kind: APIExport",
	} {
		created := home.Create(t, path, testserver.YAML("{"+kind+", metadata: {name: new, finalizers: [a.b/given]}}"))
		admissionField(t, created, "circle", "metadata", "annotations", "brand")
		admissionField(t, created, home.ID, "metadata", "annotations", "kcp.io/cluster")
		if got := created.Object(t).GetFinalizers(); !slices.Contains(got, "a.b/given") || !slices.Contains(got, "a.b/added") {
			t.Errorf("the finalizers at %s are %q", path, got)
		}
	}
	admissionField(t, r.view(home.ID).Create(t, ranchCowboys, ranchCowboy("viewed", "")), "circle", "metadata", "annotations", "brand")
	admissionField(t, webhookPost(t, r.provider, "plain").Expect(t, http.StatusCreated), "", "metadata", "annotations", "brand")

	mutationPolicy(t, home, "legs", admissionRule("stable.dev", "v1", "horses/scale"), mutationApplying("Never", "Object{spec: Object.spec{replicas: 4}}"), "")
	home.Create(t, "/apis/stable.dev/v1/horses", testserver.YAML("{apiVersion: stable.dev/v1, kind: Horse, metadata: {name: silver}, spec: {legs: 3}}"))
	var scale autoscalingv1.Scale
	home.Do(t, http.MethodPatch, "/apis/stable.dev/v1/horses/silver/scale", `{"spec": {"replicas": 5}}`).Expect(t, http.StatusOK).Into(t, &scale)
	if scale.Spec.Replicas != 4 {
		t.Errorf("scaled to %d, want 4", scale.Spec.Replicas)
	}
}

func TestMutatingPolicyRunsAgainAfterAWebhook(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	mutationPolicy(t, home, "copy", admissionConfigMaps, `reinvocationPolicy: IfNeeded, mutations: [{patchType: JSONPatch, jsonPatch: {
  expression: "[JSONPatch{op: 'add', path: '/data', value: {'trail': object.metadata.annotations.?trail.orValue('none')}}]"}}]`, "")
	admissionField(t, webhookPost(t, home, "alone").Expect(t, http.StatusCreated), "none", "data", "trail")
	webhookRegister(t, home, webhookMutating, "later", admissionConfigMaps, webhookReviewer(t).byURL("/append/w"))
	admissionField(t, webhookPost(t, home, "both").Expect(t, http.StatusCreated), "w", "data", "trail")
}

func TestBrokenMutatingPolicyCanBeIgnoredAndRemoved(t *testing.T) {
	t.Parallel()
	home, name := shared.Server(t).NewTenant(t), testserver.UniqueName("broken")
	doomed := home.CreateConfigMap(t, "doomed")
	mutationPolicy(t, home, name, admissionEverything,
		"matchConditions: [{name: a, expression: object.metadata.name != 'excused'}], "+mutationApplying("Never", "Object{nonsense: object.no.such}"), "")
	admissionRefused(t, webhookPost(t, home, "plans"), http.StatusForbidden, name)
	home.CreateConfigMap(t, "excused")
	home.Do(t, http.MethodDelete, doomed, nil).Expect(t, http.StatusOK)
	path := admissionPath("MutatingAdmissionPolicy") + "/" + name
	home.Do(t, http.MethodPatch, path, `{"spec": {"failurePolicy": "Ignore"}}`).Expect(t, http.StatusOK)
	home.CreateConfigMap(t, "plans")
	home.Do(t, http.MethodDelete, path, nil).Expect(t, http.StatusOK)
	webhookLeavesNoSeries(t, name)
}

func TestMutatingPoliciesAreValidated(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	admissionInvalid(t, home, "MutatingAdmissionPolicy", "spec: {}", "spec.reinvocationPolicy", "spec.matchConstraints", "spec.mutations")
	admissionInvalid(t, home, "MutatingAdmissionPolicy", `spec: {reinvocationPolicy: Never,
  matchConstraints: {resourceRules: [{operations: [DELETE], apiGroups: [""], apiVersions: [v1], resources: [secrets]}]},
  mutations: [{patchType: JSONPatch}, {patchType: JSONPatch, jsonPatch: {expression: "Object{}"}}, {patchType: ApplyConfiguration, applyConfiguration: {expression: "1"}}]}`,
		"spec.matchConstraints.resourceRules[0].operations[0]", "spec.mutations[0].patchType",
		"spec.mutations[1].jsonPatch.expression", "spec.mutations[2].applyConfiguration.expression")
	admissionInvalid(t, home, "MutatingAdmissionPolicyBinding", "spec: {paramRef: {name: a}}", "spec.policyName", "spec.paramRef.parameterNotFoundAction")
}
