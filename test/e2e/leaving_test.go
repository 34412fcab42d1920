package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	leavingHeld    = "billy, finalizers: [wildwest.dev/first, wildwest.dev/second]"
	leavingRelease = "metadata: {finalizers: null}"
	leavingBinding = accessBindings + "/wildwest"
	leavingCowboys = "/apis/wildwest.dev/v1/namespaces/town/cowboys"
	leavingBilly   = leavingCowboys + "/billy"
)

// leavingAwaitMark waits until clean-up has marked an object.
func leavingAwaitMark(t *testing.T, c *testserver.Client, path string) {
	t.Helper()
	testserver.Eventually(t, path+" is marked", func() error {
		if answer := c.Get(t, path); answer.Field(t, "metadata", "deletionTimestamp") == "" {
			return fmt.Errorf("%v", answer)
		}
		return nil
	})
}

func TestNoProviderKeepsFinalizersOnWhatIsLeaving(t *testing.T) {
	t.Parallel()
	levers := map[string]func(t *testing.T, r ranch, grant string){
		"denying webhook": func(t *testing.T, r ranch, _ string) {
			webhookRegister(t, r.provider, webhookValidating, "keeper", webhookCowboys, webhookReviewer(t).byURL("/deny/keeper"))
		},
		"dead webhook": func(t *testing.T, r ranch, _ string) {
			webhookRegister(t, r.provider, webhookMutating, "keeper", webhookCowboys, "clientConfig: {service: {namespace: default, name: none}}")
		},
		"maximum": func(t *testing.T, r ranch, grant string) { accessDelete(t, r.provider.Client, grant) },
		"schema": func(t *testing.T, r ranch, _ string) {
			r.provider.Create(t, accessSchemas, testserver.YAML(strings.NewReplacer("today.", "later.",
				"      type: object\n", "      type: object\n      x-kubernetes-validations: [{rule: 'self.kind != oldSelf.kind'}]\n").Replace(string(ranchSchema))))
			accessPatch(t, r.provider.Client, accessExports+"/wildwest",
				"spec: {resources: [{name: cowboys, group: wildwest.dev, schema: later.cowboys.wildwest.dev}]}").Expect(t, http.StatusOK)
			testserver.Eventually(t, "the schema is bound", func() error {
				if answer := r.consumer.Get(t, leavingBinding); !strings.Contains(string(answer.Body), "later.cowboys") {
					return fmt.Errorf("%v", answer)
				}
				return nil
			})
		},
	}
	for name, lever := range levers {
		for _, container := range []string{"binding", "namespace", "workspace"} {
			t.Run(name+"/"+container, func(t *testing.T) {
				t.Parallel()
				r, grant := maximalProvider(t, "'*'")
				alice := r.consumer.As("alice")
				admissionNamespace(t, r.consumer, "town", "")
				alice.Create(t, leavingCowboys, ranchCowboy(leavingHeld, "intent: stay"))
				lever(t, r, grant)
				refusal := accessPatch(t, alice, leavingBilly, leavingRelease).Expect(t, http.StatusForbidden, http.StatusUnprocessableEntity, http.StatusInternalServerError).Code

				at, path := r.consumer.Client, leavingBinding
				switch container {
				case "namespace":
					path = "/api/v1/namespaces/town"
				case "workspace":
					at, path = r.consumer.Root().Client, testserver.WorkspacesPath+"/"+strings.TrimPrefix(r.consumer.Path, "root:")
				}
				accessDelete(t, at, path)
				leavingAwaitMark(t, alice, leavingBilly)
				for _, more := range []string{leavingRelease + "\nspec: {intent: other}", "metadata: {finalizers: null, labels: {a: b}}", "spec: {intent: other}"} {
					accessPatch(t, alice, leavingBilly, more).Expect(t, refusal)
				}
				billy := alice.Get(t, leavingCowboys).Items(t)[0]
				billy.SetFinalizers([]string{"wildwest.dev/second"})
				admissionField(t, alice.Do(t, http.MethodPut, leavingBilly, &billy).Expect(t, http.StatusOK), "stay", "spec", "intent")
				at.Get(t, path).Expect(t, http.StatusOK)
				accessPatch(t, alice, leavingBilly, leavingRelease).Expect(t, http.StatusOK)
				at.Await(t, path, http.StatusNotFound)
			})
		}
	}
}

func TestADeadConversionWebhookHoldsNoConsumer(t *testing.T) {
	t.Parallel()
	provider, consumer, backend := shared.Server(t).NewTenant(t), shared.Server(t).NewTenant(t), conversionBackend(t, "provider")
	provider.Create(t, accessSchemas, testserver.YAML("apiVersion: apis.kcp.io/v1alpha1\nkind: APIResourceSchema\nmetadata: {name: today.horseshoes.smithy.dev}"+
		conversionSpec(conversionSchema, backend.byURL("/convert"))))
	provider.Create(t, accessExports, marketObject("apis.kcp.io/v1alpha2", "APIExport", "smithy", "resources: [{name: horseshoes, group: smithy.dev, schema: today.horseshoes.smithy.dev}]"))
	consumer.Create(t, accessBindings, accessBinding(provider.Path, "smithy"))
	consumer.Create(t, conversionV1, conversionShoe("v1", "lucky, finalizers: [smithy.dev/a, smithy.dev/b]", "iron"))
	accessDelete(t, consumer.Client, accessBindings+"/smithy")
	const lucky = conversionV2 + "/lucky"
	leavingAwaitMark(t, consumer.Client, lucky)
	admissionField(t, consumer.Get(t, lucky), "iron", "spec", "v2")

	backend.Close()
	if stored := consumer.Get(t, conversionV2); len(stored.Items(t)) != 1 || !strings.Contains(stored.Header.Get("Warning"), "unconverted") {
		t.Errorf("with the warning %q, %v", stored.Header.Get("Warning"), stored)
	}
	accessPatch(t, consumer.Client, lucky, "spec: {v2: gold}").Expect(t, http.StatusInternalServerError)
	accessPatch(t, consumer.Client, lucky, "metadata: {finalizers: [smithy.dev/b]}").Expect(t, http.StatusOK)
	admissionField(t, consumer.Get(t, conversionV1+"/lucky"), "iron", "spec", "v1")
	accessPatch(t, consumer.Client, lucky, leavingRelease).Expect(t, http.StatusOK)
	consumer.Await(t, accessBindings+"/smithy", http.StatusNotFound)
}

func TestRulesThatAProviderPlantedHoldNoConsumer(t *testing.T) {
	t.Parallel()
	const claim = "{group: admissionregistration.k8s.io, resource: %s, verbs: ['*']%s}"
	var claims, answers []string
	for _, resource := range []string{"validatingwebhookconfigurations", "mutatingadmissionpolicies", "mutatingadmissionpolicybindings"} {
		claims, answers = append(claims, fmt.Sprintf(claim, resource, "")), append(answers, fmt.Sprintf(claim, resource, ", state: Accepted, selector: {matchAll: true}"))
	}
	answering := func(answers ...string) string {
		return "spec: {permissionClaims: [" + strings.Join(answers, ",") + "]}"
	}
	provider, backend := accessProvider(t, shared.Server(t), "permissionClaims: ["+strings.Join(claims, ",")+"]"), webhookReviewer(t)
	consumer := accessConsumer(t, provider, answers...)
	consumer.Create(t, ranchCowboys, ranchCowboy(leavingHeld, ""))
	view := &testserver.Workspace{Client: ranch{provider, consumer}.view(consumer.ID)}
	webhookRegister(t, view, webhookValidating, "planted", admissionEverything, backend.byURL("/deny/planted"))
	mutationPolicy(t, view, "planted", admissionRule("apis.kcp.io", "v1alpha2", "apibindings"), rewriteTo("/spec/permissionClaims", "oldObject.spec.permissionClaims"), "")
	admissionRefused(t, webhookPost(t, consumer, "a"), http.StatusForbidden, "planted refuses")

	accessPatch(t, consumer.Client, leavingBinding, answering(answers[:2]...)+"\nmetadata: {labels: {a: b}}").Expect(t, http.StatusOK)
	view.Get(t, admissionPath("MutatingAdmissionPolicyBinding")).Expect(t, http.StatusForbidden)

	// Not even the consumer's own rule stops a withdrawal, but it stops all else.
	own := webhookRegister(t, consumer, webhookValidating, "own", admissionRule("*", "*", "*"), backend.byURL("/deny/own"))
	for _, more := range []string{answering(answers[0], answers[2]), answering(answers[0]) + "\nmetadata: {labels: {a: c}}"} {
		admissionRefused(t, accessPatch(t, consumer.Client, leavingBinding, more), http.StatusForbidden, "own refuses")
	}
	accessPatch(t, consumer.Client, leavingBinding, answering(answers[0], strings.Replace(answers[1], "Accepted", "Rejected", 1))).Expect(t, http.StatusOK)
	view.Get(t, admissionPath("MutatingAdmissionPolicy")).Expect(t, http.StatusForbidden)
	accessPatch(t, consumer.Client, "/apis/apis.kcp.io/v1alpha1/apibindings/wildwest", answering()).Expect(t, http.StatusOK)
	view.Get(t, admissionPath(webhookValidating)).Expect(t, http.StatusForbidden)

	accessDelete(t, consumer.Client, leavingBinding)
	admissionRefused(t, accessPatch(t, consumer.Client, ranchCowboys+"/billy", leavingRelease), http.StatusForbidden, "own refuses")
	accessDelete(t, consumer.Client, own)
	accessPatch(t, consumer.Client, ranchCowboys+"/billy", leavingRelease).Expect(t, http.StatusOK)
	consumer.Await(t, leavingBinding, http.StatusNotFound)
}

func TestAProviderAddsNoFinalizerToWhatIsLeaving(t *testing.T) {
	t.Parallel()
	r := newRanch(t)
	// A terminator keeps the workspace's content unmarked, so that nothing else refuses the finalizer.
	r.provider.Create(t, accessTypes, accessObject("tenancy.kcp.io/v1alpha1", "WorkspaceType", "slow", "spec: {terminator: true, extend: {with: [{path: root, name: universal}]}}"))
	id := r.provider.Create(t, testserver.WorkspacesPath, accessWorkspace("slow", "type: {name: slow}")).Field(t, "spec", "cluster")
	r.provider.At("/clusters/"+id).Create(t, accessBindings, accessBinding(r.provider.Path, "wildwest"))
	r.view(id).Create(t, ranchCowboys, ranchCowboy("billy", ""))
	accessDelete(t, r.provider.Client, testserver.WorkspacesPath+"/slow")
	admissionRefused(t, accessPatch(t, r.view(id), ranchCowboys+"/billy", "metadata: {finalizers: [wildwest.dev/late]}"), http.StatusForbidden, "no finalizer can be added")
	accessPatch(t, r.view(id), ranchCowboys+"/billy", "spec: {intent: pack}").Expect(t, http.StatusOK)
}
