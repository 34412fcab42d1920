package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/warren-gateway/warren/test/testserver"
)

// spelling is a group and version in which exports and bindings can be written.
type spelling string

const (
	spellingStored spelling = "apis.kcp.io/v1alpha2"
	spellingOlder  spelling = "apis.kcp.io/v1alpha1"
	spellingOldest spelling = "apis.kcp.dev/v1alpha1"
)

var spellings = []spelling{spellingStored, spellingOlder, spellingOldest}

func (s spelling) path(resource, name string) string {
	return strings.TrimSuffix("/apis/"+string(s)+"/"+resource+"/"+name, "/")
}

// export offers widgets, and claims all of each resource.
func (s spelling) export(name string, claimed ...string) testserver.YAML {
	offer, scope := "latestResourceSchemas: [v1.widgets.market.dev]", "all: true"
	if s == spellingStored {
		offer, scope = marketWidget.resources(), `verbs: ["*"]`
	}
	return marketObject(string(s), "APIExport", name, offer+spellingClaims(scope, claimed))
}

// binding accepts all of each resource.
func (s spelling) binding(m market, name string, accepted ...string) testserver.YAML {
	scope := "all: true"
	if s == spellingStored {
		scope = `verbs: ["*"], selector: {matchAll: true}`
	}
	return marketObject(string(s), "APIBinding", name, s.reference(m)+spellingClaims(scope+", state: Accepted", accepted))
}

func (s spelling) reference(m market) string {
	if s == spellingOldest {
		return fmt.Sprintf("reference: {workspace: {path: %q, exportName: %s}}", m.Path, m.export)
	}
	return m.reference()
}

func spellingClaims(scope string, resources []string) string {
	if len(resources) == 0 {
		return ""
	}
	return ", permissionClaims: [{" + scope + ", resource: " + strings.Join(resources, "}, {"+scope+", resource: ") + "}]"
}

// spellingMeaning is the stored spec and annotations of an object, as JSON.
func spellingMeaning(t *testing.T, at *testserver.Workspace, resource, name string) string {
	t.Helper()
	object := at.Get(t, spellingStored.path(resource, name)).Expect(t, http.StatusOK).Object(t)
	annotations := object.GetAnnotations()
	delete(annotations, "kubectl.kubernetes.io/last-applied-configuration")
	text, err := json.Marshal([]any{object.Object["spec"], annotations})
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func spellingApply(t *testing.T, at *testserver.Workspace, path, manager string, manifest testserver.YAML) *testserver.Response {
	t.Helper()
	return at.Do(t, http.MethodPatch, path+"?fieldValidation=Strict&fieldManager="+manager, manifest)
}

func spellingExpectClaims(t *testing.T, at *testserver.Workspace, resource, name, want string) {
	t.Helper()
	object := at.Get(t, spellingStored.path(resource, name)).Expect(t, http.StatusOK).Object(t)
	claims, _, _ := unstructured.NestedSlice(object.Object, "spec", "permissionClaims")
	var got []string
	for _, claim := range claims {
		got = append(got, fmt.Sprint(claim.(map[string]any)["resource"]))
	}
	if strings.Join(got, ",") != want {
		t.Errorf("the claims of %s are on %q, want %q", resource, got, want)
	}
}

func TestKubectlAppliesEverySpelling(t *testing.T) {
	t.Parallel()
	for _, s := range spellings {
		for _, mode := range []string{"--server-side=false", "--server-side=true"} {
			t.Run(string(s)+mode, func(t *testing.T) {
				t.Parallel()
				m, other := market{shared.Server(t).NewTenant(t), "widgets"}, string(s)
				if s == spellingStored {
					other = string(spellingOlder)
				}
				apply := func(claimed ...string) (versions string) {
					return m.Kubectl().Apply(t, marketWidget.schema(other)+"\n---\n"+s.export("widgets", claimed...)+"---\n"+s.binding(m, "own", claimed...)+"---\n"+
						marketObject(other, "APIExportEndpointSlice", "mine", "export: {name: widgets}")+"---\n"+workspaceManifest("child", "type: {name: universal}"),
						mode, "-o=jsonpath={.items[*].metadata.generation}")
				}
				apply("secrets", "configmaps")
				m.Create(t, marketWidgets, marketWidget.object("one", "red"))
				spellingExpectClaims(t, m.Workspace, "apibindings", "own", "secrets,configmaps")
				if generations := apply("secrets", "configmaps"); generations != "1 1 1 1 1" {
					t.Errorf("applying the same again gave the generations %s", generations)
				}
				apply("configmaps")
				spellingExpectClaims(t, m.Workspace, "apiexports", "widgets", "configmaps")
				spellingExpectClaims(t, m.Workspace, "apibindings", "own", "configmaps")
				marketExpect(t, m.Get(t, spellingOldest.path("apibindings", "own")), "widgets", "spec", "reference", "workspace", "exportName")
				marketExpect(t, m.Get(t, marketBindings+"/own"), m.Path, "spec", "reference", "export", "path")
			})
		}
	}
}

func TestManagersMayUseDifferentSpellings(t *testing.T) {
	t.Parallel()
	for _, first := range spellings {
		for _, second := range spellings {
			t.Run(string(first+"+"+second), func(t *testing.T) {
				t.Parallel()
				m := market{shared.Server(t).NewTenant(t), "widgets"}
				m.Create(t, marketSchemas, marketWidget.schema(string(spellingOlder)))
				for resource, manifest := range map[string]func(spelling, string, ...string) testserver.YAML{
					"apiexports": spelling.export,
					"apibindings": func(s spelling, name string, accepted ...string) testserver.YAML {
						return s.binding(m, name, accepted...)
					},
				} {
					apply := func(s spelling, manager, labels string, claimed ...string) *testserver.Response {
						return spellingApply(t, m.Workspace, s.path(resource, "widgets"), manager, manifest(s, "widgets, labels: {"+labels+"}", claimed...))
					}
					apply(first, "owner", "by: owner", "secrets").Expect(t, http.StatusCreated)
					meaning := spellingMeaning(t, m.Workspace, resource, "widgets")
					marketRefused(t, apply(second, "helper", "by: helper"), http.StatusConflict, "owner")
					marketExpect(t, apply(second, "helper", "also: helper"), "owner", "metadata", "labels", "by")
					// The owner moves to the other spelling, and says the same in it.
					marketExpect(t, apply(second, "owner", "", "secrets"), "helper", "metadata", "labels", "also")
					if now := spellingMeaning(t, m.Workspace, resource, "widgets"); now != meaning {
						t.Errorf("%s changed from\n%s to\n%s", resource, meaning, now)
					}
					marketExpect(t, apply(first, "owner", "", "configmaps"), "", "metadata", "labels", "by")
					spellingExpectClaims(t, m.Workspace, resource, "widgets", "configmaps")
				}
			})
		}
	}
}

func TestAnOlderSpellingLosesAndWidensNothing(t *testing.T) {
	t.Parallel()
	const selector = "{matchLabels: {shared: always}, matchExpressions: [{key: tier, operator: Exists}]}"
	for _, s := range []spelling{spellingOlder, spellingOldest} {
		m := market{shared.Server(t).NewTenant(t), "widgets"}
		for _, object := range []struct{ resource, kind, spec string }{
			{"apiexports", "APIExport", marketWidget.resources() + `, maximalPermissionPolicy: {local: {}}, permissionClaims: [{resource: secrets, verbs: [get, list]},
				{resource: configmaps, verbs: ["*"], defaultSelector: ` + selector + `}, {resource: namespaces, verbs: ["*"]}]`},
			{"apibindings", "APIBinding", m.reference() + `, permissionClaims: [{resource: secrets, verbs: [get], selector: {matchAll: true}, state: Accepted},
				{resource: configmaps, verbs: ["*"], selector: ` + selector + `, defaultSelector: ` + selector + `, state: Accepted},
				{resource: namespaces, verbs: ["*"], selector: {matchAll: true}, defaultSelector: {matchAll: true}, state: Rejected}]`},
		} {
			stored, path := spellingStored.path(object.resource, "widgets"), s.path(object.resource, "widgets")
			manifest := marketObject(string(spellingStored), object.kind, "widgets", strings.ReplaceAll(object.spec, "\t", " "))
			spellingApply(t, m.Workspace, stored, "owner", manifest).Expect(t, http.StatusCreated)
			meaning := spellingMeaning(t, m.Workspace, object.resource, "widgets")
			for how, write := range map[string]func() *testserver.Response{
				"update": func() *testserver.Response {
					read := m.Get(t, path).Object(t)
					read.SetLabels(map[string]string{"by": "update"})
					return m.Do(t, http.MethodPut, path+"?fieldValidation=Strict", read)
				},
				"patch": func() *testserver.Response {
					return m.Do(t, http.MethodPatch, path, `{"metadata":{"labels":{"patched":"yes"}}}`)
				},
				"apply": func() *testserver.Response {
					return spellingApply(t, m.Workspace, path, "helper", marketObject(string(s), object.kind, "widgets, labels: {applied: again}", ""))
				},
			} {
				write().Expect(t, http.StatusOK)
				write().Expect(t, http.StatusOK)
				if now := spellingMeaning(t, m.Workspace, object.resource, "widgets"); now != meaning {
					t.Fatalf("%s of %s changed\n%s to\n%s", how, path, meaning, now)
				}
			}
			spellingApply(t, m.Workspace, stored, "owner", manifest).Expect(t, http.StatusOK)
			if now := spellingMeaning(t, m.Workspace, object.resource, "widgets"); now != meaning {
				t.Errorf("the owner's next apply changed\n%s to\n%s", meaning, now)
			}
		}
	}
}

func TestAClaimWithAResourceSelectorCannotBeAccepted(t *testing.T) {
	t.Parallel()
	m := newWidgetMarket(t, `permissionClaims: [{resource: secrets, verbs: ["*"]}]`)
	for i, s := range []spelling{spellingOlder, spellingOldest} {
		consumer, path := m.NewWorkspace(t, fmt.Sprint("consumer-", i)), s.path("apibindings", "widgets")
		answer := func(state string) testserver.YAML {
			return marketObject(string(s), "APIBinding", "widgets", s.reference(m)+spellingClaims("resourceSelector: [{name: only-this}], state: "+state, []string{"secrets"}))
		}
		refused := func(answer *testserver.Response) {
			t.Helper()
			marketRefused(t, answer, http.StatusUnprocessableEntity, "v1alpha2")
		}
		refused(consumer.Do(t, http.MethodPost, s.path("apibindings", ""), answer("Accepted")))
		refused(spellingApply(t, consumer, path, "owner", answer("Accepted")))
		spellingApply(t, consumer, path, "owner", answer("Rejected")).Expect(t, http.StatusCreated)
		refused(spellingApply(t, consumer, path, "owner", answer("Accepted")))
		const accept = `[{"op":"replace","path":"/spec/permissionClaims/0/state","value":"Accepted"}]`
		patcher := consumer.WithHeader("Content-Type", "application/json-patch+json")
		refused(patcher.Do(t, http.MethodPatch, path, accept))

		// v1alpha2 shows the claim as matchAll, so accepting it there is consent to that, and must read so.
		patcher.Do(t, http.MethodPatch, marketBindings+"/widgets", accept).Expect(t, http.StatusOK)
		read := consumer.Do(t, http.MethodPatch, path, `{"metadata":{"labels":{"a":"b"}}}`).Expect(t, http.StatusOK).Object(t)
		if spec := fmt.Sprint(read.Object["spec"]); strings.Contains(spec, "only-this") {
			t.Errorf("all secrets are granted, but %s says %s", s, spec)
		}
	}
}

// A provider lists all its consumers' bindings in v1alpha1, so one that cannot be converted would stop it for all.
func TestNoAnnotationMakesAnObjectUnreadableInAnotherSpelling(t *testing.T) {
	t.Parallel()
	m := newWidgetMarket(t)
	consumer := m.consumer(t, "consumer")
	for _, key := range strings.Fields(`resource-schemas permission-claims acceptable-permission-claims status-export-permission-claims
		status-applied-permission-claims v1alpha1-permission-claims v1alpha1-status-export-permission-claims v1alpha1-status-applied-permission-claims`) {
		for kind, at := range map[string]*testserver.Workspace{"APIExport": m.Workspace, "APIBinding": consumer} {
			resource := strings.ToLower(kind) + "s"
			for _, written := range spellings {
				patch := fmt.Sprintf(`{"metadata":{"annotations":{"apis.v1alpha2.kcp.io/%s":"not JSON"}}}`, key)
				at.Do(t, http.MethodPatch, written.path(resource, "widgets"), patch).Expect(t, http.StatusOK, http.StatusUnprocessableEntity)
				manifest := marketObject(string(written), kind, `widgets, annotations: {apis.v1alpha2.kcp.io/`+key+`: "[{"}`, "")
				spellingApply(t, at, written.path(resource, "widgets"), "helper", manifest).Expect(t, http.StatusOK, http.StatusUnprocessableEntity)
				for _, s := range spellings {
					at.Do(t, http.MethodPatch, s.path(resource, "widgets"), `{}`).Expect(t, http.StatusOK)
					m.view("*").Get(t, s.path("apibindings", "")).Expect(t, http.StatusOK)
				}
			}
		}
	}
}

func TestAnInvalidExportOrBindingIsRefusedInEverySpelling(t *testing.T) {
	t.Parallel()
	at := shared.Server(t).NewTenant(t)
	for _, tc := range []struct {
		s                 spelling
		kind, spec, cause string
	}{
		{spellingStored, "APIExport", "resources: [{group: market.dev, name: widgets, schema: wrong}]", "wrong"},
		{spellingOlder, "APIExport", "latestResourceSchemas: [wrong]", "wrong"},
		{spellingOldest, "APIExport", "latestResourceSchemas: [v1.secrets.core]", "serves this group"},
		{spellingStored, "APIBinding", "reference: {}", "reference"},
		{spellingOlder, "APIBinding", `reference: {export: {path: "Root:", name: a}}`, "Root:"},
		{spellingOldest, "APIBinding", "reference: {workspace: {path: root}}", "reference.workspace.exportName"},
		{spellingOldest, "APIBinding", "reference: {}", "reference.workspace"},
	} {
		resource, manifest := strings.ToLower(tc.kind)+"s", marketObject(string(tc.s), tc.kind, "bad", tc.spec)
		for _, answer := range []*testserver.Response{
			at.Do(t, http.MethodPost, tc.s.path(resource, ""), manifest), spellingApply(t, at, tc.s.path(resource, "bad"), "owner", manifest),
		} {
			marketRefused(t, answer, http.StatusUnprocessableEntity, tc.cause)
		}
		marketExpectList(t, at.Client, tc.s.path(resource, ""))
	}
}
