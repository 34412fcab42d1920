package openapi_test

import (
	"strings"
	"testing"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/kube-openapi/pkg/util/proto/validation"
	"sigs.k8s.io/yaml"

	"github.com/warren-gateway/warren/openapi"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
)

func kcpKinds() []*apiset.Resource {
	return []*apiset.Resource{
		builtin(tenancyv1alpha1.SchemeGroupVersion.WithResource("workspaces"), tenancyv1alpha1.Workspace{}),
		builtin(tenancyv1alpha1.SchemeGroupVersion.WithResource("workspacetypes"), tenancyv1alpha1.WorkspaceType{}),
		builtin(apisv1alpha1.SchemeGroupVersion.WithResource("apiresourceschemas"), kcpapi.APIResourceSchema{}),
		builtin(apisv1alpha1.SchemeGroupVersion.WithResource("apiexports"), apisv1alpha1.APIExport{}),
		builtin(apisv1alpha2.SchemeGroupVersion.WithResource("apiexports"), apisv1alpha2.APIExport{}),
		builtin(apisv1alpha2.SchemeGroupVersion.WithResource("apibindings"), apisv1alpha2.APIBinding{}),
	}
}

func typeConverter(t *testing.T) managedfields.TypeConverter {
	t.Helper()
	models, err := openapi.Models(apiset.New(kcpKinds()...))
	if err != nil {
		t.Fatal(err)
	}
	converter, err := managedfields.NewTypeConverter(models, false)
	if err != nil {
		t.Fatal(err)
	}
	return converter
}

func parse(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(text), &object.Object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestApplyAndKubectlUnderstandKCPsKinds(t *testing.T) {
	t.Parallel()
	converter, clientModels := typeConverter(t), newSite(kcpKinds()...).clientModels(t)
	for model, text := range map[string]string{
		tenancyv1alpha1.Workspace{}.OpenAPIModelName(): `{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: a}}`,
		tenancyv1alpha1.WorkspaceType{}.OpenAPIModelName(): `{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType,
			spec: {initializerPermissions: [{verbs: [get]}]}}`,
		kcpapi.APIResourceSchema{}.OpenAPIModelName(): `{apiVersion: apis.kcp.io/v1alpha1, kind: APIResourceSchema, spec: {
			group: a.dev, scope: Cluster, names: {plural: as, kind: A},
			versions: [{name: v1, storage: true, subresources: {status: {}}, schema: {type: object, required: [spec]}}]}}`,
		apisv1alpha1.APIExport{}.OpenAPIModelName(): `{apiVersion: apis.kcp.io/v1alpha1, kind: APIExport,
			spec: {identity: {secretRef: {name: a}}, permissionClaims: [{resource: secrets, all: true}]}}`,
		apisv1alpha2.APIBinding{}.OpenAPIModelName(): `{apiVersion: apis.kcp.io/v1alpha2, kind: APIBinding, spec: {reference: {export: {name: a}},
			permissionClaims: [{resource: secrets, verbs: [get], state: Accepted, selector: {matchLabels: {a: b}}}]}}`,
	} {
		object := parse(t, strings.ReplaceAll(text, "\t", " "))
		for _, valid := range []bool{true, false} {
			if !valid {
				object.Object["typo"] = true
			}
			if _, err := converter.ObjectToTyped(object); (err == nil) != valid {
				t.Errorf("apply of %v: %v", object.Object, err)
			}
			if errs := validation.ValidateModel(object.Object, clientModels.LookupModel(model), model); (len(errs) == 0) != valid {
				t.Errorf("kubectl's validation of %v: %v", object.Object, errs)
			}
		}
	}
}

func TestApplyTakesAnEmptyGroupAndNoneForTheSameClaim(t *testing.T) {
	t.Parallel()
	converter := typeConverter(t)
	for _, kind := range []string{"v1alpha1, kind: APIExport", "v1alpha2, kind: APIExport", "v1alpha2, kind: APIBinding"} {
		stored, err := converter.ObjectToTyped(parse(t, `{apiVersion: apis.kcp.io/`+kind+`, spec: {permissionClaims: [{resource: secrets}]}}`))
		if err != nil {
			t.Fatal(err)
		}
		applied, err := converter.ObjectToTyped(parse(t, `{apiVersion: apis.kcp.io/`+kind+`, spec: {permissionClaims: [{resource: secrets, group: "", identityHash: ""}]}}`))
		if err != nil {
			t.Fatal(err)
		}
		if difference, err := stored.Compare(applied); err != nil || !difference.Removed.Empty() {
			t.Errorf("%s: the claims differ: %v, %v", kind, difference, err)
		}
	}
}

func TestModelsNamesAKindThatHasNoDefinition(t *testing.T) {
	t.Parallel()
	_, err := openapi.Models(apiset.New(builtin(corev1.SchemeGroupVersion.WithResource("pods"), corev1.Pod{})))
	if err == nil || !strings.Contains(err.Error(), "io.k8s.api.core.v1.Pod") {
		t.Errorf("Models = %v, want an error that names Pod", err)
	}
}
