package openapi_test

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	openapiv3 "github.com/google/gnostic-models/openapiv3"
	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kube-openapi/pkg/spec3"
	kubectlmodels "k8s.io/kube-openapi/pkg/util/proto"
	"k8s.io/kube-openapi/pkg/util/proto/validation"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

const cowboysV3 = "/openapi/v3/apis/wildwest.dev/v1"

// clientModels reads the v2 document as kubectl does before it validates.
func (s site) clientModels(t *testing.T) kubectlmodels.Models {
	t.Helper()
	document, err := s.client(t).OpenAPISchema()
	if err != nil {
		t.Fatal(err)
	}
	models, err := kubectlmodels.NewOpenAPIData(document)
	if err != nil {
		t.Fatal(err)
	}
	return models
}

// offered is the "method path" of every operation in a JSON document.
func (s site) offered(t *testing.T, path string) []string {
	t.Helper()
	type document struct {
		Paths map[string]map[string]struct{}
	}
	var operations []string
	for path, methods := range decode[document](t, s.get(t, path)).Paths {
		for method := range methods {
			operations = append(operations, method+" "+strings.TrimPrefix(path, "/apis/wildwest.dev/v1"))
		}
	}
	slices.Sort(operations)
	return operations
}

func TestOperationsFollowVerbs(t *testing.T) {
	t.Parallel()
	const all, one = "/namespaces/{namespace}/cowboys", "/namespaces/{namespace}/cowboys/{name}"
	shared := newSite()
	for verbs, want := range map[string][]string{
		"list watch":              {"get /cowboys", "get " + all},
		"watch":                   {"get /cowboys", "get " + all},
		"get create":              {"get " + one, "get " + one + "/scale", "get " + one + "/status", "post " + all},
		"delete deletecollection": {"delete " + all, "delete " + one},
		"update patch":            {"patch " + one, "patch " + one + "/scale", "patch " + one + "/status", "put " + one, "put " + one + "/scale", "put " + one + "/status"},
	} {
		s := shared.with(cowboys(t).Limited(strings.Fields(verbs)...))
		for _, path := range []string{"/openapi/v2", cowboysV3} {
			if got := s.offered(t, path); !slices.Equal(got, want) {
				t.Errorf("with verbs %s, %s offers %q, want %q", verbs, path, got, want)
			}
		}
	}
}

func TestOnlyBuiltinKindsOfferStrategicMergeAndProtobuf(t *testing.T) {
	t.Parallel()
	s := newSite(configMaps(), cowboys(t).Resource)
	for path, want := range map[string]bool{"/openapi/v3/api/v1": true, cowboysV3: false} {
		for _, mediaType := range []string{"application/strategic-merge-patch+json", "application/vnd.kubernetes.protobuf"} {
			if got := strings.Contains(s.get(t, path).Body.String(), mediaType); got != want {
				t.Errorf("%s offers %s: %v, want %v", path, mediaType, got, want)
			}
		}
	}
}

func TestEncodingsAgreeAndReferencesResolve(t *testing.T) {
	t.Parallel()
	s := newSite(configMaps(), cowboys(t).Resource, custom(t, "wildwest.dev", "Horse", `{"type":"object","x-kubernetes-embedded-resource":true,"x-kubernetes-preserve-unknown-fields":true}`).Resource)
	var v3 openapiv3.Document
	if err := proto.Unmarshal(s.get(t, cowboysV3, "Accept", v3Protobuf).Body.Bytes(), &v3); err != nil {
		t.Fatal(err)
	}
	var v3Names []string
	for _, schema := range v3.GetComponents().GetSchemas().GetAdditionalProperties() {
		v3Names = append(v3Names, schema.GetName())
	}
	for path, names := range map[string]struct{ json, protobuf []string }{
		"/openapi/v2": {slices.Sorted(maps.Keys(decode[spec.Swagger](t, s.get(t, "/openapi/v2")).Definitions)), s.clientModels(t).ListModels()},
		cowboysV3:     {slices.Sorted(maps.Keys(decode[spec3.OpenAPI](t, s.get(t, cowboysV3)).Components.Schemas)), v3Names},
	} {
		if slices.Sort(names.protobuf); !slices.Equal(names.json, names.protobuf) {
			t.Errorf("%s defines %q in JSON and %q in protobuf", path, names.json, names.protobuf)
		}
		referenced := sets.New[string]()
		for _, match := range regexp.MustCompile(`"\$ref":"[^"]*/([^"/]+)"`).FindAllStringSubmatch(s.get(t, path).Body.String(), -1) {
			referenced.Insert(match[1])
		}
		if !referenced.Equal(sets.New(names.json...)) {
			t.Errorf("%s refers to or defines, but not both: %v", path, sets.List(referenced.SymmetricDifference(sets.New(names.json...))))
		}
	}
}

func TestAnOddCRDHarmsNoOtherKind(t *testing.T) {
	t.Parallel()
	base := newSite(configMaps(), cowboys(t).Resource)
	for name, odd := range map[string]*customResource{
		"named as ObjectMeta":      custom(t, "meta.apis.pkg.apimachinery.k8s.io", "ObjectMeta", `{"type":"string"}`),
		"named as ConfigMap":       custom(t, "core.api.k8s.io", "ConfigMap", `{"type":"string"}`),
		"named as Scale":           custom(t, "autoscaling.api.k8s.io", "Scale", `{"type":"string"}`),
		"in meta.k8s.io":           custom(t, "meta.k8s.io", "Status", `{"type":"string"}`),
		"nullable list":            custom(t, "odd.dev", "Odd", `{"type":"array","nullable":true,"items":{"type":"string"}}`),
		"junctors":                 custom(t, "odd.dev", "Odd", `{"x-kubernetes-int-or-string":true,"anyOf":[{"type":"integer"},{"type":"string"}]}`),
		"text that YAML refuses":   custom(t, "odd.dev", "Odd", `{"type":"string","description":"\u007f"}`),
		"name too long for YAML":   custom(t, "odd.dev", "Odd", `{"type":"object","properties":{"`+strings.Repeat("x", 2000)+`":{"type":"string"}}}`),
		"list with no item schema": custom(t, "odd.dev", "Odd", `{"type":"array"}`),
	} {
		t.Run(name, func(t *testing.T) {
			s := base.with(odd.Resource)
			models := s.clientModels(t)
			for model, object := range map[string]map[string]any{
				"dev.wildwest.v1.Cowboy":       {"metadata": map[string]any{"name": "a"}, "spec": map[string]any{"field": "x"}},
				"io.k8s.api.core.v1.ConfigMap": {"metadata": map[string]any{"name": "a"}, "data": map[string]any{"key": "x"}},
			} {
				if errs := validation.ValidateModel(object, models.LookupModel(model), model); len(errs) > 0 {
					t.Errorf("a good %s is refused: %v", model, errs)
				}
				if object["typo"] = true; len(validation.ValidateModel(object, models.LookupModel(model), model)) == 0 {
					t.Errorf("a %s with a typo is accepted", model)
				}
			}

			path := "/openapi/v3/apis/" + odd.Group + "/v1"
			s.get(t, path, "Accept", v3Protobuf)
			schemas := decode[spec3.OpenAPI](t, s.get(t, path)).Components.Schemas
			if _, ok := schemas[metav1.ObjectMeta{}.OpenAPIModelName()].Properties["labels"]; !ok {
				t.Error("ObjectMeta has been replaced")
			}
			if !slices.ContainsFunc(slices.Collect(maps.Values(schemas)), func(schema *spec.Schema) bool {
				var kinds []metav1.GroupVersionKind
				return schema.Extensions.GetObject("x-kubernetes-group-version-kind", &kinds) == nil &&
					slices.Contains(kinds, metav1.GroupVersionKind{Group: odd.Group, Version: "v1", Kind: odd.Kind})
			}) {
				t.Error("the odd kind itself is not defined")
			}
		})
	}
}
