package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	marketCRDs       = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	marketSchemas    = "/apis/apis.kcp.io/v1alpha1/apiresourceschemas"
	marketSlices     = "/apis/apis.kcp.io/v1alpha1/apiexportendpointslices"
	marketExports    = "/apis/apis.kcp.io/v1alpha2/apiexports"
	marketBindings   = "/apis/apis.kcp.io/v1alpha2/apibindings"
	marketSelf       = "/apis/core.kcp.io/v1alpha1/logicalclusters/cluster"
	marketSecrets    = "/api/v1/namespaces/default/secrets"
	marketWidgets    = "/apis/market.dev/v1/namespaces/default/widgets"
	marketAllWidgets = "/apis/market.dev/v1/widgets"
)

// marketKind is a kind of the group market.dev, with spec.colour and a status.
type marketKind struct{ plural, kind, scope, shortName string }

var marketWidget = marketKind{plural: "widgets", kind: "Widget", scope: "Namespaced"}

func (k marketKind) define(head, name, schemaFormat string) testserver.YAML {
	const schema = `{type: object, properties: {spec: {type: object, properties: {colour: {type: string, maxLength: 40}}},
      status: {type: object, properties: {state: {type: string}}}}}`
	return testserver.YAML(fmt.Sprintf(`%s
metadata: {name: %s}
spec:
  group: market.dev
  scope: %s
  names: {plural: %s, singular: %s, kind: %s, shortNames: [%s]}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    selectableFields: [{jsonPath: .spec.colour}]
    schema: `+schemaFormat, head, name, k.scope, k.plural, strings.ToLower(k.kind), k.kind, k.shortName, schema))
}

func (k marketKind) crd() testserver.YAML {
	return k.define("apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition", k.plural+".market.dev", "{openAPIV3Schema: %s}")
}

func (k marketKind) schema(apiVersion string) testserver.YAML {
	return k.define("apiVersion: "+apiVersion+"\nkind: APIResourceSchema", "v1."+k.plural+".market.dev", "%s")
}

func (k marketKind) object(name, colour string) testserver.YAML {
	return marketObject("market.dev/v1", k.kind, name+", labels: {colour: "+colour+"}", "colour: "+colour)
}

// resources is the part of an export's spec that offers the kind.
func (k marketKind) resources() string {
	return fmt.Sprintf("resources: [{group: market.dev, name: %s, schema: v1.%[1]s.market.dev}]", k.plural)
}

// marketObject writes a manifest. More metadata may follow the name, after a comma.
func marketObject(apiVersion, kind, name, spec string) testserver.YAML {
	return testserver.YAML(fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: %s}\nspec: {%s}\n", apiVersion, kind, name, spec))
}

func marketSecret(name, key string) testserver.YAML {
	return testserver.YAML(fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {key: %q}}", name, key))
}

// market is an export, and the workspace that provides it.
type market struct {
	*testserver.Workspace
	export string
}

// newMarket exports a kind. Each of more is a further field of the export's spec.
func newMarket(t *testing.T, provider *testserver.Workspace, export string, kind marketKind, more ...string) market {
	t.Helper()
	provider.Do(t, http.MethodPost, marketSchemas, kind.schema("apis.kcp.io/v1alpha1")).Expect(t, http.StatusCreated, http.StatusConflict)
	provider.Create(t, marketExports, marketObject("apis.kcp.io/v1alpha2", "APIExport", export, strings.Join(append(more, kind.resources()), ", ")))
	return market{provider, export}
}

func newWidgetMarket(t *testing.T, more ...string) market {
	t.Helper()
	return newMarket(t, shared.Server(t).NewTenant(t), "widgets", marketWidget, more...)
}

func (m market) reference() string {
	return fmt.Sprintf("reference: {export: {path: %q, name: %s}}", m.Path, m.export)
}

func (m market) binding(name string) testserver.YAML {
	return marketObject("apis.kcp.io/v1alpha2", "APIBinding", name, m.reference())
}

// consumer makes a child of the provider, bound under the export's name.
func (m market) consumer(t *testing.T, name string) *testserver.Workspace {
	t.Helper()
	consumer := m.NewWorkspace(t, name)
	marketExpect(t, consumer.Create(t, marketBindings, m.binding(m.export)), "Bound", "status", "phase")
	return consumer
}

func (m market) view(consumer string) *testserver.Client {
	return m.At("/services/apiexport/" + m.ID + "/" + m.export + "/clusters/" + consumer)
}

func marketExpect(t *testing.T, answer *testserver.Response, want string, fields ...string) {
	t.Helper()
	if got := answer.Expect(t, http.StatusOK, http.StatusCreated).Field(t, fields...); got != want {
		t.Errorf("%s is %q, want %q: %v", strings.Join(fields, "."), got, want, answer)
	}
}

func marketRefused(t *testing.T, answer *testserver.Response, code int, cause string) {
	t.Helper()
	if answer.Code != code || !strings.Contains(answer.Status(t).Message, cause) {
		t.Errorf("want %d that says %q, but %v", code, cause, answer)
	}
}

// marketCondition returns "True", "False/<reason>", or nothing if the condition is absent.
func marketCondition(t *testing.T, answer *testserver.Response, name string) string {
	t.Helper()
	var object struct {
		Status struct {
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"status"`
	}
	answer.Expect(t, http.StatusOK, http.StatusCreated).Into(t, &object)
	for _, condition := range object.Status.Conditions {
		if condition.Type == name && condition.Status == metav1.ConditionTrue {
			return "True"
		} else if condition.Type == name {
			return string(condition.Status) + "/" + condition.Reason
		}
	}
	return ""
}

func marketExpectCondition(t *testing.T, answer *testserver.Response, name, want string) {
	t.Helper()
	if got := marketCondition(t, answer, name); got != want {
		t.Errorf("%s is %q, want %q: %s", name, got, want, answer.Body)
	}
}

func marketAwaitCondition(t *testing.T, at *testserver.Workspace, path, name, want string) {
	t.Helper()
	testserver.Eventually(t, name+" is "+want, func() error {
		if answer := at.Get(t, path); marketCondition(t, answer, name) != want {
			return fmt.Errorf("%s", answer.Body)
		}
		return nil
	})
}

// marketPlace is <workspace ID>/<name>.
func marketPlace(object *unstructured.Unstructured) string {
	return object.GetAnnotations()["kcp.io/cluster"] + "/" + object.GetName()
}

func marketExpectItems(t *testing.T, what string, items []unstructured.Unstructured, want ...string) {
	t.Helper()
	var got []string
	for _, item := range items {
		got = append(got, marketPlace(&item))
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("%s holds %q, want %q", what, got, want)
	}
}

func marketExpectList(t *testing.T, at *testserver.Client, path string, want ...string) {
	t.Helper()
	marketExpectItems(t, at.URL()+path, at.Get(t, path).Items(t), want...)
}

// marketExpectEvents takes events as "<type> <workspace ID>/<name>".
func marketExpectEvents(t *testing.T, watch *testserver.Watch, want ...string) {
	t.Helper()
	for _, expected := range want {
		if event := watch.Next(t); string(event.Type)+" "+marketPlace(event.Object) != expected {
			t.Fatalf("want %s, but got %s %v", expected, event.Type, event.Object)
		}
	}
}
