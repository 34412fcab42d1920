package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/warren-gateway/warren/test/testserver"
)

// overQuantity is just over the limit, so that a server without the limit answers too.
const overQuantity = "1e-1001"

// numbered joins count items, each made from its index.
func numbered(count int, format string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = strings.ReplaceAll(format, "#", fmt.Sprint(i))
	}
	return strings.Join(items, ",")
}

// webhookPatching answers every review with one patch.
func webhookPatching(t *testing.T, patch string) *webhookBackend {
	return webhookServe(t, func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			t.Error(err)
			return
		}
		review.Request, review.Response = nil, &admissionv1.AdmissionResponse{
			UID: review.Request.UID, Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch), Patch: []byte("[" + patch + "]"),
		}
		_ = json.NewEncoder(w).Encode(review)
	})
}

func TestWhatARuleMakesIsBounded(t *testing.T) {
	t.Parallel()
	const quotas = "/api/v1/namespaces/default/resourcequotas"
	quota := accessObject("v1", "ResourceQuota", "a, annotations: {big: '"+overQuantity+"'}", "spec: {hard: {secrets: '1'}}")
	policy := func(spec string) func(*testing.T, *testserver.Workspace) {
		return func(t *testing.T, at *testserver.Workspace) { mutationPolicy(t, at, "rule", rewriteAnything, spec, "") }
	}
	webhook := func(patch string) func(*testing.T, *testserver.Workspace) {
		return func(t *testing.T, at *testserver.Workspace) {
			webhookRegister(t, at, webhookMutating, "rule", rewriteAnything, webhookPatching(t, patch).byURL("/"))
		}
	}
	const doubled = ".map(a, [a, a])"
	for name, tc := range map[string]struct {
		register func(*testing.T, *testserver.Workspace)
		refusal  string
	}{
		"webhook's moves":    {webhook(numbered(1100, `{"op": "move", "from": "/a", "path": "/b/a"}`)), "levels deep"},
		"webhook's steps":    {webhook(numbered(10_001, `{"op": "add", "path": "/metadata/labels", "value": {}}`)), "10000 operations"},
		"webhook's quantity": {webhook(`{"op": "copy", "from": "/metadata/annotations/big", "path": "/spec/hard/secrets"}`), "a quantity may have"},
		"webhook's kind":     {webhook(`{"op": "add", "path": "/kind", "value": "ResourceQuotaList"}`), "cannot change the kind"},
		"policy's moves":     {policy(rewriting(numbered(1100, "JSONPatch{op: 'move', from: '/a', path: '/b/a'}"))), "levels deep"},
		"policy's quantity":  {policy(rewriteTo("/spec/hard/secrets", "'"+overQuantity+"'")), "a quantity may have"},
		"applied quantity":   {policy(mutationApplying("Never", "Object{spec: Object.spec{hard: {'secrets': '"+overQuantity+"'}}}")), "a quantity may have"},
		"shared parts": {
			policy(mutationApplying("Never", "Object{spec: Object.spec{a: [dyn('"+strings.Repeat("x", 4096)+"')]"+strings.Repeat(doubled, 10)+"}}")), "result of a mutation is refused",
		},
		"row of copies": {
			policy("reinvocationPolicy: Never, mutations: [{patchType: JSONPatch, jsonPatch: {expression: \"[JSONPatch{op: 'add', path: '/metadata/annotations/a', value: '" + strings.Repeat("x", 90_000) + "'}]\"}}," +
				numbered(40, `{patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'copy', from: '/metadata/annotations/a', path: '/metadata/annotations/a#'}]"}}`) + "]"), "mutated object is refused",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			home := shared.Server(t).NewTenant(t)
			tc.register(t, home)
			if answer := home.Do(t, http.MethodPost, quotas, quota); answer.Code < http.StatusBadRequest || !strings.Contains(string(answer.Body), tc.refusal) {
				t.Errorf("want a refusal that says %q, but %v", tc.refusal, answer)
			}
		})
	}

	home := shared.Server(t).NewTenant(t)
	policy(rewriteTo("/spec/hard/services", "'2'"))(t, home)
	webhook(`{"op": "add", "path": "/spec/hard/secrets", "value": "3"}`)(t, home)
	mutated := home.Create(t, quotas, quota)
	admissionField(t, mutated, "2", "spec", "hard", "services")
	admissionField(t, mutated, "3", "spec", "hard", "secrets")
}

func TestQuantitiesInExpressionsAreBounded(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	admissionPolicy(t, home, "size", admissionConfigMaps, `validations: [{expression: "quantity(object.data.size).isLessThan(quantity('1Gi'))"}]`, "validationActions: [Deny]")
	home.Create(t, accessMaps, admissionConfigMap("name: a", "size: 1Mi"))
	admissionRefused(t, home.Do(t, http.MethodPost, accessMaps, admissionConfigMap("name: b", "size: '"+overQuantity+"'")), http.StatusUnprocessableEntity, "a quantity may have")

	webhookRegister(t, home, webhookValidating, "size", admissionRule("", "v1", "secrets"), webhookReviewer(t).byURL("/deny/size"),
		`matchConditions: [{name: a, expression: "isQuantity(object.metadata.name)"}]`)
	admissionRefused(t, home.Do(t, http.MethodPost, accessSecrets, marketSecret("'1e-3'", "")), http.StatusForbidden, "size refuses")
	home.Create(t, accessSecrets, marketSecret("'"+overQuantity+"'", ""))

	home.Create(t, marketCRDs, testserver.YAML(strings.Replace(string(marketWidget.crd()), "maxLength: 40", "maxLength: 40, x-kubernetes-validations: [{rule: isQuantity(self)}]", 1)))
	home.Create(t, marketWidgets, marketWidget.object("a", "'1e-3'"))
	admissionRefused(t, home.Do(t, http.MethodPost, marketWidgets, marketWidget.object("b", "'"+overQuantity+"'")), http.StatusUnprocessableEntity, "isQuantity")
}

func TestTheNumberAndSizeOfRulesAreBounded(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	const kind, invalid = "ValidatingAdmissionPolicyBinding", http.StatusUnprocessableEntity
	selector := "{matchLabels: {" + numbered(257, "k#: v") + "}}"
	admissionRefused(t, admissionPost(t, home.Client, "ValidatingAdmissionPolicy", "a",
		"spec: {matchConstraints: {resourceRules: ["+admissionConfigMaps+"]}, validations: ["+numbered(1001, "{expression: 'true'}")+"]}"), invalid, "1001 expressions")
	admissionRefused(t, admissionPost(t, home.Client, kind, "a", "spec: {policyName: a, validationActions: [Deny], matchResources: {objectSelector: "+selector+"}}"), invalid, "256 terms")
	for selectors, refusal := range map[string]string{selector: "256 terms", numbered(257, "{}"): "at most 256"} {
		admissionRefused(t, home.Do(t, http.MethodPost, accessRoles, aggregatingRole("a", selectors)), invalid, refusal)
	}

	hooks := numbered(101, "{name: h#.example.com, sideEffects: None, admissionReviewVersions: [v1], failurePolicy: Ignore, rules: ["+admissionConfigMaps+"], clientConfig: {service: {namespace: a, name: b}}}")
	admissionPost(t, home.Client, webhookValidating, "many", "webhooks: ["+hooks+"]").Expect(t, http.StatusCreated)
	admissionRefused(t, webhookPost(t, home, "a"), http.StatusForbidden, "101 webhooks")
	home.Create(t, accessSecrets, marketSecret("unmatched", ""))

	large := `spec: {policyName: a, validationActions: [Deny], matchResources: {resourceRules: [` + admissionRule("", "v1", strings.Repeat("x", 1<<20)) + `]}}`
	for i := range 15 {
		admissionPost(t, home.Client, kind, fmt.Sprint("large", i), large).Expect(t, http.StatusCreated)
	}
	admissionRefused(t, admissionPost(t, home.Client, kind, "last", large), invalid, "bytes together")
}

func TestTheParamsOfOneWriteAreBounded(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	home.Create(t, accessMaps, admissionConfigMap("name: large", "a: "+strings.Repeat("x", 1_000_000)))
	const binding = "validationActions: [Deny], paramRef: {name: large, parameterNotFoundAction: Deny}"
	admissionPolicy(t, home, "read", admissionConfigMaps, "paramKind: {apiVersion: v1, kind: ConfigMap}, validations: [{expression: 'true'}]", binding)
	home.CreateConfigMap(t, "few")
	for i := range 70 {
		admissionPost(t, home.Client, "ValidatingAdmissionPolicyBinding", fmt.Sprint("read", i), "spec: {policyName: read, "+binding+"}").Expect(t, http.StatusCreated)
	}
	admissionRefused(t, webhookPost(t, home, "many"), http.StatusUnprocessableEntity, "bytes of params")
}

func aggregatingRole(name, selectors string) testserver.YAML {
	return accessObject("rbac.authorization.k8s.io/v1", "ClusterRole", name, "aggregationRule: {clusterRoleSelectors: ["+selectors+"]}")
}

func TestAnAggregatedRoleTooLargeToShowStillGrants(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	for _, resource := range []string{"configmaps", "secrets"} {
		home.Create(t, accessRoles, accessRole("ClusterRole", resource+", labels: {part: 'yes'}", accessEntry, accessRule("list", "", resource+","+strings.Repeat("x", 900_000))))
	}
	var role rbacv1.ClusterRole
	if home.Create(t, accessRoles, aggregatingRole("all", "{matchLabels: {part: 'yes'}}")).Into(t, &role); len(role.Rules) > 0 || !strings.Contains(role.Annotations["warren.dev/aggregation"], "not shown") {
		t.Errorf("it has %d rules and the annotations %v", len(role.Rules), role.Annotations)
	}
	accessBindRole(t, home, "alice", "all")
	home.As("alice").Get(t, accessMaps).Expect(t, http.StatusOK)
	home.As("alice").Get(t, accessSecrets).Expect(t, http.StatusOK)
}

func TestRulesCountOnceAndAreComparedWithinABound(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	home.Create(t, accessRoles, accessRole("ClusterRole", "part, labels: {part: 'yes'}", accessEntry,
		accessRule("create", rbacv1.GroupName, "clusterroles"), accessRule("'*'", "", "'*'"), accessRule("get", "marked", numbered(2000, "r#"))))
	home.Create(t, accessRoles, aggregatingRole("all", "{matchLabels: {part: 'yes'}}"))
	for _, role := range []string{"part", "part", "all"} {
		accessBindRole(t, home, "alice", role)
	}
	alice := home.As("alice")
	review := alice.Create(t, "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", `{"spec": {"namespace": "default"}}`)
	apiEqual(t, "how often the rule is listed", strings.Count(string(review.Body), `"marked"`), 1)
	alice.Create(t, accessRoles, accessRole("ClusterRole", "small", accessRule(numbered(10, "v#"), "", numbered(100, "r#"))))
	admissionRefused(t, alice.Do(t, http.MethodPost, accessRoles, accessRole("ClusterRole", "large", accessRule(numbered(100, "v#"), "", numbered(900, "r#")))),
		http.StatusForbidden, "too many to check")
}
