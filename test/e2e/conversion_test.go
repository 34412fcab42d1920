package e2e

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	conversionV1     = "/apis/smithy.dev/v1/namespaces/default/horseshoes"
	conversionV2     = "/apis/smithy.dev/v2/namespaces/default/horseshoes"
	conversionSchema = "{type: object, properties: {spec: {type: object, x-kubernetes-preserve-unknown-fields: true}}}"
)

// conversionBackend moves spec.v1 to spec.v2 and back, signs its work, and tries to forge the workspace.
func conversionBackend(t *testing.T, signature string) *webhookBackend {
	return webhookServe(t, func(w http.ResponseWriter, r *http.Request) {
		var review apiextensionsv1.ConversionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			t.Error(err)
			return
		}
		request := review.Request
		review.Request, review.Response = nil, &apiextensionsv1.ConversionResponse{UID: request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
		for _, raw := range request.Objects {
			object := &unstructured.Unstructured{}
			if err := object.UnmarshalJSON(raw.Raw); err != nil {
				t.Error(err)
			}
			metal, _, _ := unstructured.NestedString(object.Object, "spec", object.GroupVersionKind().Version)
			object.SetAPIVersion(request.DesiredAPIVersion)
			object.SetAnnotations(map[string]string{"kcp.io/cluster": "forged"})
			object.Object["spec"] = map[string]string{object.GroupVersionKind().Version: metal, "by": signature}
			review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Object: object})
		}
		_ = json.NewEncoder(w).Encode(review)
	})
}

// conversionSpec is the spec of a CRD or APIResourceSchema whose v1 is stored.
func conversionSpec(schema, client string) string {
	return `
spec:
  group: smithy.dev
  scope: Namespaced
  names: {kind: Horseshoe, listKind: HorseshoeList, plural: horseshoes, singular: horseshoe}
  versions: [{name: v1, served: true, storage: true, schema: ` + schema + `}, {name: v2, served: true, storage: false, schema: ` + schema + `}]
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], ` + client + `}}`
}

func conversionCRD(client string) testserver.YAML {
	return testserver.YAML("apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: horseshoes.smithy.dev}" +
		conversionSpec("{openAPIV3Schema: "+conversionSchema+"}", client))
}

func conversionShoe(version, name, metal string) testserver.YAML {
	return testserver.YAML("{apiVersion: smithy.dev/" + version + ", kind: Horseshoe, metadata: {name: " + name + "}, spec: {" + version + ": " + metal + "}}")
}

func TestConversionWebhookOfACRDIsItsWorkspacesOwn(t *testing.T) {
	t.Parallel()
	home, away, backend := shared.Server(t).NewTenant(t), shared.Server(t).NewTenant(t), conversionBackend(t, "smith")
	backend.publish(t, home)
	for _, at := range []*testserver.Workspace{home, away} {
		at.Create(t, ranchCRDs, conversionCRD(backend.byService("/convert")))
		at.Create(t, conversionV1, conversionShoe("v1", "old", "iron"))
	}
	admissionField(t, home.Get(t, conversionV2+"/old"), "iron", "spec", "v2")
	admissionField(t, home.Create(t, conversionV2, conversionShoe("v2", "new", "steel")), home.ID, "metadata", "annotations", "kcp.io/cluster")
	stored := home.Get(t, conversionV1+"/new")
	admissionField(t, stored, "steel", "spec", "v1")
	admissionField(t, stored, home.ID, "metadata", "annotations", "kcp.io/cluster")
	webhookLeavesNoSeries(t, "smithy.dev")

	admissionPolicy(t, home, "shoes", admissionConfigMaps,
		`paramKind: {apiVersion: smithy.dev/v2, kind: Horseshoe}, validations: [{expression: "false", messageExpression: "'made of ' + params.spec.v2"}]`,
		"validationActions: [Deny], paramRef: {name: old, parameterNotFoundAction: Deny}")
	admissionRefused(t, webhookPost(t, home, "plans"), http.StatusUnprocessableEntity, "made of iron")

	// The same CRD has no Service behind it there, which must not keep it from going.
	admissionRefused(t, away.Get(t, conversionV2+"/old"), http.StatusInternalServerError, "conversion webhook")
	if watched := away.Watch(t, conversionV2+"?watch=true").Next(t); watched.Type != "ERROR" {
		t.Errorf("a watch that cannot convert sent %v", watched)
	}
	away.Get(t, conversionV1+"/old").Expect(t, http.StatusOK)
	away.Do(t, http.MethodDelete, ranchCRDs+"/horseshoes.smithy.dev", nil).Expect(t, http.StatusOK)
	away.Await(t, ranchCRDs+"/horseshoes.smithy.dev", http.StatusNotFound)
}

func TestConversionWebhookOfAnExportServesConsumersAndViews(t *testing.T) {
	t.Parallel()
	provider, consumer := shared.Server(t).NewTenant(t), shared.Server(t).NewTenant(t)
	provider.Create(t, "/apis/apis.kcp.io/v1alpha1/apiresourceschemas",
		testserver.YAML("apiVersion: apis.kcp.io/v1alpha1\nkind: APIResourceSchema\nmetadata: {name: today.horseshoes.smithy.dev}"+
			conversionSpec(conversionSchema, conversionBackend(t, "provider").byURL("/convert"))))
	provider.Create(t, "/apis/apis.kcp.io/v1alpha2/apiexports", testserver.YAML(`{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: smithy},
  spec: {resources: [{name: horseshoes, group: smithy.dev, schema: today.horseshoes.smithy.dev, storage: {crd: {}}}]}}`))
	consumer.Create(t, "/apis/apis.kcp.io/v1alpha2/apibindings", testserver.YAML(`{apiVersion: apis.kcp.io/v1alpha2, kind: APIBinding, metadata: {name: smithy},
  spec: {reference: {export: {path: "`+provider.Path+`", name: smithy}}}}`))

	view := provider.At("/services/apiexport/" + provider.ID + "/smithy/clusters/*")
	watch := view.Watch(t, "/apis/smithy.dev/v2/horseshoes?watch=true")
	consumer.Create(t, conversionV1, conversionShoe("v1", "lucky", "iron"))
	seen := append(view.Get(t, "/apis/smithy.dev/v2/horseshoes").Items(t), *watch.Next(t).Object, *consumer.Get(t, conversionV2+"/lucky").Object(t))
	if len(seen) != 3 {
		t.Fatalf("a list, a watch and a get showed %v", seen)
	}
	for _, shoe := range seen {
		if spec, _, _ := unstructured.NestedStringMap(shoe.Object, "spec"); spec["v2"] != "iron" || spec["by"] != "provider" || shoe.GetAnnotations()["kcp.io/cluster"] != consumer.ID {
			t.Errorf("converted to %v", shoe)
		}
	}
}

func TestConversionWebhooksPassTheEgressGuard(t *testing.T) {
	t.Parallel()
	home, backend := testserver.Start(t).Root(), conversionBackend(t, "smith")
	home.Create(t, ranchCRDs, conversionCRD(backend.byURL("/convert")))
	answer := home.Do(t, http.MethodPost, conversionV2, conversionShoe("v2", "new", "steel"))
	if answer.Code != http.StatusInternalServerError || !strings.Contains(string(answer.Body), "--egress-allow") || backend.calls.Load() != 0 {
		t.Errorf("after %d calls, %v", backend.calls.Load(), answer)
	}
}
