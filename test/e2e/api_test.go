package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/warren-gateway/warren/test/testserver"
)

// TestAPI holds every way of reaching an object to one contract. Where they
// differ, a field of apiTarget names the exception.
func TestAPI(t *testing.T) {
	t.Parallel()
	apiForEachTarget(t, func(t *testing.T, target apiTarget) {
		for name, test := range map[string]func(*testing.T, apiTarget){
			"lifecycle":        apiLifecycle,
			"yaml":             apiYAML,
			"protobuf":         apiProtobuf,
			"patches":          apiPatches,
			"apply":            apiApply,
			"dry run":          apiDryRun,
			"field validation": apiFieldValidation,
			"deletecollection": apiDeleteCollection,
			"finalizers":       apiFinalizers,
			"generateName":     apiGenerateName,
			"no-op updates":    apiNoOpUpdates,
			"racing patches":   apiRacingPatches,
			"forged metadata":  apiForgedMetadata,
			"selectors":        apiSelectors,
			"paging":           apiPaging,
			"tables":           apiTables,
			"metadata only":    apiMetadataOnly,
			"head":             apiHead,
			"watch":            apiWatch,
			"watch selection":  apiWatchSelection,
			"initial events":   apiInitialEvents,
			"bookmarks":        apiBookmarks,
			"informer":         apiInformer,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, target.inNewNamespace(t))
			})
		}
	})
}

// apiTarget is a namespaced kind at a URL. Each such kind keeps strings in the
// map "data", as a ConfigMap does, so that the same bodies fit them all.
type apiTarget struct {
	*testserver.Client
	// lister sends the lists and watches.
	lister *testserver.Client
	// home holds the objects.
	home      *testserver.Workspace
	resource  schema.GroupVersionResource
	kind      string
	namespace string

	// custom kinds have no protobuf form and no strategic merge, and a PUT needs a resourceVersion.
	custom bool
	// view gives no remainingItemCount, which would count other tenants' objects.
	view bool
}

const (
	apiCRDsPath     = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	apiProtobufType = "application/vnd.kubernetes.protobuf"
	apiJSONPatch    = "application/json-patch+json"
	apiMergePatch   = "application/merge-patch+json"
	apiStrategic    = "application/strategic-merge-patch+json"
	apiApplyPatch   = "application/apply-patch+yaml"

	apiNoteSchema = `{type: object, properties: {data: {type: object, additionalProperties: {type: string}}}}`
	apiNoteSpec   = `{group: example.com, scope: Namespaced, names: {kind: Note, listKind: NoteList, plural: notes, singular: note},
		versions: [{name: v1, served: true, storage: true, schema: %s}]}`
)

func apiForEachTarget(t *testing.T, test func(*testing.T, apiTarget)) {
	server := shared.Server(t)
	owner, provider, consumer := server.NewTenant(t), server.NewTenant(t), server.NewTenant(t)
	owner.Create(t, apiCRDsPath, apiObject(t, `{metadata: {name: notes.example.com}, spec: `+apiNoteSpec+`}`, `{openAPIV3Schema: `+apiNoteSchema+`}`))
	provider.Create(t, "/apis/apis.kcp.io/v1alpha1/apiresourceschemas", apiObject(t, `{metadata: {name: one.notes.example.com}, spec: `+apiNoteSpec+`}`, apiNoteSchema))
	provider.Create(t, "/apis/apis.kcp.io/v1alpha2/apiexports", apiObject(t,
		`{metadata: {name: notes}, spec: {resources: [{name: notes, group: example.com, schema: one.notes.example.com, storage: {crd: {}}}]}}`))
	consumer.Create(t, "/apis/apis.kcp.io/v1alpha2/apibindings", apiObject(t,
		`{metadata: {name: notes}, spec: {reference: {export: {path: %q, name: notes}}}}`, provider.Path))

	export := "/services/apiexport/" + provider.Path + "/notes/clusters/"
	view := server.At(export + consumer.Path)
	notes := func(home *testserver.Workspace, client, lister *testserver.Client) apiTarget {
		return apiTarget{
			Client: client, lister: lister, home: home, kind: "Note", custom: true, view: client == view,
			resource: schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "notes"},
		}
	}
	for name, target := range map[string]apiTarget{
		"configmap": {
			Client: owner.Client, lister: owner.Client, home: owner, kind: "ConfigMap",
			resource: schema.GroupVersionResource{Version: "v1", Resource: "configmaps"},
		},
		"custom":   notes(owner, owner.Client, owner.Client),
		"bound":    notes(consumer, consumer.Client, consumer.Client),
		"view":     notes(consumer, view, view),
		"wildcard": notes(consumer, view, server.At(export+"*")),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, target)
		})
	}
}

// apiObject formats YAML and parses it, to be sent as JSON.
func apiObject(t *testing.T, format string, args ...any) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, format, args...), &object.Object); err != nil {
		t.Fatal(err)
	}
	return object
}

func (a apiTarget) inNewNamespace(t *testing.T) apiTarget {
	t.Helper()
	a.namespace = testserver.UniqueName("case")
	a.home.Create(t, "/api/v1/namespaces", apiObject(t, `{metadata: {name: %s}}`, a.namespace))
	return a
}

func (a apiTarget) collection() string {
	root := "/apis/"
	if a.resource.Group == "" {
		root = "/api/"
	}
	return root + a.resource.GroupVersion().String() + "/namespaces/" + a.namespace + "/" + a.resource.Resource
}

func (a apiTarget) path(name string) string { return a.collection() + "/" + name }

// object has a name, and the fields in more, which is YAML such as "data: {a: b}".
func (a apiTarget) object(t *testing.T, name, more string) *unstructured.Unstructured {
	t.Helper()
	object := apiObject(t, "{%s}", more)
	object.SetGroupVersionKind(a.resource.GroupVersion().WithKind(a.kind))
	object.SetName(name)
	return object
}

func (a apiTarget) add(t *testing.T, name, more string) *unstructured.Unstructured {
	t.Helper()
	return a.Create(t, a.collection(), a.object(t, name, more)).Object(t)
}

func (a apiTarget) patch(t *testing.T, nameAndQuery, patchType string, body any) *testserver.Response {
	t.Helper()
	return a.WithHeader("Content-Type", patchType).Do(t, http.MethodPatch, a.path(nameAndQuery), body)
}

func (a apiTarget) remove(t *testing.T, name string) {
	t.Helper()
	a.Do(t, http.MethodDelete, a.path(name), nil).Expect(t, http.StatusOK)
}

func (a apiTarget) list(t *testing.T, query string) *testserver.Response {
	t.Helper()
	return a.lister.Get(t, a.collection()+"?"+query).Expect(t, http.StatusOK)
}

// apiNames returns the names in a list, joined by spaces.
func apiNames(t *testing.T, list *testserver.Response) string {
	t.Helper()
	var names []string
	for _, item := range list.Items(t) {
		names = append(names, item.GetName())
	}
	return strings.Join(names, " ")
}

func apiVersionOf(t *testing.T, answer *testserver.Response) string {
	t.Helper()
	return answer.Expect(t, http.StatusOK, http.StatusCreated).Field(t, "metadata", "resourceVersion")
}

func apiEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

// apiHolds checks that a request succeeded, and that its field at a dotted path is want, given as YAML.
func apiHolds(t *testing.T, answer *testserver.Response, path, want string) {
	t.Helper()
	var body map[string]any
	answer.Expect(t, http.StatusOK, http.StatusCreated).Into(t, &body)
	got, _, err := unstructured.NestedFieldNoCopy(body, strings.Split(path, ".")...)
	if err != nil || fmt.Sprint(got) != fmt.Sprint(apiObject(t, "want: %s", want).Object["want"]) {
		t.Errorf("%s = %v, want %s: %v", path, got, want, answer)
	}
}

// apiRefused checks that the answer is a Status with a code, whose message holds each of the causes.
func apiRefused(t *testing.T, answer *testserver.Response, code int, causes ...string) {
	t.Helper()
	status := answer.Expect(t, code).Status(t)
	if int(status.Code) != code || slices.ContainsFunc(causes, func(cause string) bool { return !strings.Contains(status.Message, cause) }) {
		t.Errorf("want a Status of %d that names %q, but %v", code, causes, answer)
	}
}
