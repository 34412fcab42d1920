package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/warren-gateway/warren/test/testserver"
)

func apiLifecycle(t *testing.T, a apiTarget) {
	created := a.add(t, "one", "data: {a: first}")
	if created.GetUID() == "" || created.GetCreationTimestamp().Time.IsZero() || created.GetNamespace() != a.namespace {
		t.Errorf("the server did not complete the metadata: %v", created)
	}
	apiHolds(t, a.home.Get(t, a.path("one")), "data", "{a: first}")
	apiRefused(t, a.Do(t, http.MethodPost, a.collection(), a.object(t, "one", "")), http.StatusConflict, "already exists")

	created.Object["data"] = map[string]any{"a": "second"}
	apiHolds(t, a.Do(t, http.MethodPut, a.path("one"), created), "data", "{a: second}")
	apiRefused(t, a.Do(t, http.MethodPut, a.path("one"), created), http.StatusConflict, "has been modified")
	if unconditional := a.Do(t, http.MethodPut, a.path("one"), a.object(t, "one", "data: {a: third}")); a.custom {
		apiRefused(t, unconditional, http.StatusUnprocessableEntity, "resourceVersion")
	} else {
		apiHolds(t, unconditional, "data", "{a: third}")
	}

	stale := created.GetResourceVersion()
	apiRefused(t, a.Do(t, http.MethodDelete, a.path("one"), metav1.NewRVDeletionPrecondition(stale)), http.StatusConflict, "ResourceVersion")
	apiRefused(t, a.Do(t, http.MethodDelete, a.path("one"), metav1.NewPreconditionDeleteOptions("other")), http.StatusConflict, "UID")
	apiHolds(t, a.Do(t, http.MethodDelete, a.path("one"), metav1.NewPreconditionDeleteOptions(string(created.GetUID()))), "status", "Success")

	apiRefused(t, a.Get(t, a.path("one")), http.StatusNotFound, `"one" not found`)
	apiRefused(t, a.Do(t, http.MethodDelete, a.path("one"), nil), http.StatusNotFound, `"one" not found`)
	apiRefused(t, a.Do(t, http.MethodPut, a.path("one"), a.object(t, "one", "")), http.StatusNotFound, `"one" not found`)
	apiRefused(t, a.patch(t, "one", apiMergePatch, "{}"), http.StatusNotFound, `"one" not found`)
}

func apiYAML(t *testing.T, a apiTarget) {
	body := fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata:\n  name: one\ndata:\n  a: |\n    größer\n", a.resource.GroupVersion(), a.kind)
	apiHolds(t, a.Create(t, a.collection(), testserver.YAML(body)), "data", `{a: "größer\n"}`)
	for kind, answer := range map[string]*testserver.Response{
		a.kind:          a.WithHeader("Accept", "application/yaml").Get(t, a.path("one")),
		a.kind + "List": a.lister.WithHeader("Accept", "application/yaml").Get(t, a.collection()),
	} {
		apiEqual(t, "Content-Type", answer.Header.Get("Content-Type"), "application/yaml")
		if text := string(answer.Body); !strings.Contains(text, "\nkind: "+kind+"\n") || !strings.Contains(text, "größer") {
			t.Errorf("want a %s as YAML, but %v", kind, answer)
		}
	}
}

func apiEncodeProtobuf(t *testing.T, object runtime.Object) []byte {
	t.Helper()
	info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), apiProtobufType)
	encoded, err := runtime.Encode(info.Serializer, object)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func apiProtobuf(t *testing.T, a apiTarget) {
	sent := a.WithHeader("Content-Type", apiProtobufType).Do(t, http.MethodPost, a.collection(), apiEncodeProtobuf(t, &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: a.resource.GroupVersion().String(), Kind: a.kind},
		ObjectMeta: metav1.ObjectMeta{Name: "one"},
		Data:       map[string]string{"a": "b"},
	}))
	listed := a.lister.WithHeader("Accept", apiProtobufType).Get(t, a.collection())
	if a.custom {
		apiRefused(t, sent, http.StatusUnsupportedMediaType, "application/json")
		listed.Expect(t, http.StatusNotAcceptable)
		either := a.lister.WithHeader("Accept", apiProtobufType+", application/json").Get(t, a.collection())
		apiHolds(t, either, "items", "[]")
		return
	}
	apiHolds(t, sent, "data", "{a: b}")
	apiEqual(t, "Content-Type", listed.Header.Get("Content-Type"), apiProtobufType)
	var list corev1.ConfigMapList
	if err := runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), listed.Body, &list); err != nil || len(list.Items) != 1 {
		t.Fatalf("listed %v: %v", list, err)
	}
	apiEqual(t, "data", list.Items[0].Data["a"], "b")
}

func apiPatches(t *testing.T, a apiTarget) {
	created := a.add(t, "one", "metadata: {finalizers: [example.com/a]}, data: {a: x, b: x}")
	apiHolds(t, a.patch(t, "one", apiMergePatch, `{"data": {"a": null, "c": "z"}}`), "data", "{b: x, c: z}")
	apiHolds(t, a.patch(t, "one", apiJSONPatch, `[{"op": "test", "path": "/data/b", "value": "x"}, {"op": "move", "from": "/data/b", "path": "/data/d"}]`),
		"data", "{c: z, d: x}")
	a.patch(t, "one", apiJSONPatch, `[{"op": "remove", "path": "/data/c"}, {"op": "test", "path": "/data/d", "value": "other"}]`).
		Expect(t, http.StatusUnprocessableEntity)
	a.patch(t, "one", apiMergePatch, apiObject(t, `{metadata: {resourceVersion: %q}, data: null}`, created.GetResourceVersion())).Expect(t, http.StatusConflict)
	apiHolds(t, a.Get(t, a.path("one")), "data", "{c: z, d: x}")

	if strategic := a.patch(t, "one", apiStrategic, `{"metadata": {"finalizers": ["example.com/b"]}}`); a.custom {
		apiRefused(t, strategic, http.StatusUnsupportedMediaType, apiMergePatch)
	} else {
		apiHolds(t, strategic, "metadata.finalizers", "[example.com/b, example.com/a]")
	}
}

func apiApply(t *testing.T, a apiTarget) {
	apply := func(query, fields string) *testserver.Response {
		return a.patch(t, "one?fieldManager="+query, apiApplyPatch, a.object(t, "one", fields))
	}
	apply("ann", "metadata: {finalizers: [example.com/ann], annotations: {by: ann}}, data: {a: ann, b: ann}").Expect(t, http.StatusCreated)
	merged := apply("ben", "metadata: {finalizers: [example.com/ben]}, data: {c: ben}").Expect(t, http.StatusOK)
	apiHolds(t, merged, "data", "{a: ann, b: ann, c: ben}")
	apiHolds(t, merged, "metadata.finalizers", "[example.com/ann, example.com/ben]")

	apiRefused(t, apply("ben", "data: {a: ben, c: ben}"), http.StatusConflict, `"ann"`, ".data.a")
	apiHolds(t, apply("ben&force=true", "data: {a: ben, c: ben}"), "data", "{a: ben, b: ann, c: ben}")
	released := apply("ann", "")
	apiHolds(t, released, "data", "{a: ben, c: ben}")
	apiHolds(t, released, "metadata.annotations", "{kcp.io/cluster: '"+a.home.ID+"'}")

	a.patch(t, "one?fieldManager=editor", apiMergePatch, `{"data": {"c": "editor"}}`).Expect(t, http.StatusOK)
	apiRefused(t, apply("ben", "data: {a: ben, c: ben}"), http.StatusConflict, `"editor"`, ".data.c")
}

func apiDryRun(t *testing.T, a apiTarget) {
	stored := a.add(t, "one", "data: {a: kept}")
	changed := stored.DeepCopy()
	changed.Object["data"] = map[string]any{"a": "dry"}
	const dry = "?dryRun=All"
	for _, answer := range []*testserver.Response{
		a.Create(t, a.collection()+dry, a.object(t, "two", "data: {a: dry}")),
		a.Do(t, http.MethodPut, a.path("one")+dry, changed),
		a.patch(t, "one"+dry, apiMergePatch, `{"data": {"a": "dry"}}`),
		a.patch(t, "two"+dry+"&fieldManager=ann", apiApplyPatch, a.object(t, "two", "data: {a: dry}")),
	} {
		apiHolds(t, answer, "data", "{a: dry}")
	}
	a.remove(t, "one"+dry)
	a.Do(t, http.MethodDelete, a.collection()+dry, nil).Expect(t, http.StatusOK)
	apiEqual(t, "objects", apiNames(t, a.list(t, "")), "one")
	apiEqual(t, "resourceVersion", apiVersionOf(t, a.Get(t, a.path("one"))), stored.GetResourceVersion())

	// What a real write would refuse, a dry run refuses too.
	apiRefused(t, a.Do(t, http.MethodPost, a.collection()+dry, a.object(t, "one", "")), http.StatusConflict, "already exists")
	apiRefused(t, a.Do(t, http.MethodPost, a.collection()+dry, a.object(t, "Bad_Name", "")), http.StatusUnprocessableEntity, "metadata.name")
	a.namespace = "missing"
	for _, query := range []string{"?", dry + "&"} {
		apiRefused(t, a.Do(t, http.MethodPost, a.collection()+query, a.object(t, "one", "")), http.StatusNotFound, `namespaces "missing"`)
		apiRefused(t, a.patch(t, "one"+query+"fieldManager=ann", apiApplyPatch, a.object(t, "one", "")), http.StatusNotFound, `namespaces "missing"`)
	}
}

func apiFieldValidation(t *testing.T, a apiTarget) {
	create := func(name, query string) *testserver.Response {
		return a.Do(t, http.MethodPost, a.collection()+query, a.object(t, name, "typo: x, metadata: {slip: x}"))
	}
	apiRefused(t, create("strict", "?fieldValidation=Strict"), http.StatusBadRequest, `"typo"`, `"metadata.slip"`)
	for name, tc := range map[string]struct {
		query    string
		warnings int
	}{"default": {"", 2}, "warn": {"?fieldValidation=Warn", 2}, "ignore": {"?fieldValidation=Ignore", 0}} {
		answer := create(name, tc.query)
		apiHolds(t, answer, "typo", "null")
		apiEqual(t, "warnings of "+name, len(answer.Header.Values("Warning")), tc.warnings)
	}
	twice := fmt.Sprintf(`{"apiVersion": "%s", "kind": %q, "metadata": {"name": "twice"}, "data": {}, "data": {}}`, a.resource.GroupVersion(), a.kind)
	apiRefused(t, a.Do(t, http.MethodPost, a.collection()+"?fieldValidation=Strict", twice), http.StatusBadRequest, `duplicate field "data"`)
	apiRefused(t, a.patch(t, "warn?fieldValidation=Strict", apiMergePatch, `{"typo": "x"}`), http.StatusUnprocessableEntity, `unknown field "typo"`)
	apiEqual(t, "objects", apiNames(t, a.list(t, "")), "default ignore warn")
}

func apiDeleteCollection(t *testing.T, a apiTarget) {
	neighbour := a.inNewNamespace(t)
	neighbour.add(t, "a", "metadata: {labels: {old: sure}}")
	a.add(t, "a", "metadata: {labels: {old: sure}}")
	for _, name := range []string{"b", "c", "d"} {
		a.add(t, name, "")
	}
	for _, step := range []struct{ query, deleted, left string }{
		{"labelSelector=old", "a", "b c d"},
		{"fieldSelector=metadata.name=c", "c", "b d"},
		{"", "b d", ""},
	} {
		apiEqual(t, "deleted by "+step.query, apiNames(t, a.Do(t, http.MethodDelete, a.collection()+"?"+step.query, nil)), step.deleted)
		apiEqual(t, "left by "+step.query, apiNames(t, a.list(t, "")), step.left)
	}
	apiEqual(t, "objects in another namespace", apiNames(t, neighbour.list(t, "")), "a")
}

func apiFinalizers(t *testing.T, a apiTarget) {
	a.add(t, "one", "metadata: {finalizers: [example.com/a, example.com/b]}")
	a.remove(t, "one")
	marked := a.Get(t, a.path("one")).Field(t, "metadata", "deletionTimestamp")
	if marked == "" {
		t.Fatal("the object has no deletionTimestamp")
	}
	apiRefused(t, a.patch(t, "one", apiMergePatch, `{"metadata": {"finalizers": ["example.com/c"]}}`), http.StatusUnprocessableEntity, "no new finalizers")
	a.patch(t, "one", apiMergePatch, `{"metadata": {"finalizers": ["example.com/b"], "deletionTimestamp": null}}`).Expect(t, http.StatusOK)
	a.patch(t, "one?dryRun=All", apiMergePatch, `{"metadata": {"finalizers": null}}`).Expect(t, http.StatusOK)
	apiEqual(t, "deletionTimestamp", a.Get(t, a.path("one")).Field(t, "metadata", "deletionTimestamp"), marked)
	a.patch(t, "one", apiMergePatch, `{"metadata": {"finalizers": null}}`).Expect(t, http.StatusOK)
	a.Get(t, a.path("one")).Expect(t, http.StatusNotFound)
}

func apiGenerateName(t *testing.T, a apiTarget) {
	for range 3 {
		name := a.add(t, "", "metadata: {generateName: run-}").GetName()
		if suffix, ok := strings.CutPrefix(name, "run-"); !ok || suffix == "" {
			t.Errorf("generated the name %q", name)
		}
	}
	apiEqual(t, "objects", len(a.list(t, "").Items(t)), 3)
	apiEqual(t, "a name given as well", a.add(t, "given", "metadata: {generateName: run-}").GetName(), "given")
}

func apiNoOpUpdates(t *testing.T, a apiTarget) {
	manifest := a.object(t, "one", "data: {a: b}")
	stored := a.patch(t, "one?fieldManager=ann", apiApplyPatch, manifest).Expect(t, http.StatusCreated).Object(t)
	unannotated := stored.DeepCopy()
	unannotated.SetAnnotations(nil)
	for name, answer := range map[string]*testserver.Response{
		"PUT":                        a.Do(t, http.MethodPut, a.path("one"), stored),
		"PUT without kcp.io/cluster": a.Do(t, http.MethodPut, a.path("one"), unannotated),
		"a merge patch":              a.patch(t, "one", apiMergePatch, `{"data": {"a": "b"}}`),
		"a JSON patch":               a.patch(t, "one", apiJSONPatch, `[]`),
		"apply":                      a.patch(t, "one?fieldManager=ann", apiApplyPatch, manifest),
	} {
		apiEqual(t, "resourceVersion after "+name, apiVersionOf(t, answer), stored.GetResourceVersion())
	}
}

func apiRacingPatches(t *testing.T, a apiTarget) {
	a.add(t, "one", "")
	objects := a.Dynamic(t).Resource(a.resource).Namespace(a.namespace)
	var writers sync.WaitGroup
	for _, key := range []string{"a", "b", "c", "d", "e"} {
		writers.Go(func() {
			if _, err := objects.Patch(t.Context(), "one", types.MergePatchType, fmt.Appendf(nil, `{"data": {%q: "x"}}`, key), metav1.PatchOptions{}); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	apiHolds(t, a.Get(t, a.path("one")), "data", "{a: x, b: x, c: x, d: x, e: x}")
}

func apiForgedMetadata(t *testing.T, a apiTarget) {
	const forged = "metadata: {annotations: {kcp.io/cluster: root}}"
	a.add(t, "one", "")
	for _, query := range []string{"?dryRun=All&fieldManager=ann", "?fieldManager=ann"} {
		replacement := a.Get(t, a.path("one")).Object(t)
		replacement.SetAnnotations(map[string]string{"kcp.io/cluster": "root"})
		for _, answer := range []*testserver.Response{
			a.Create(t, a.collection()+query, a.object(t, "two", forged)),
			a.Do(t, http.MethodPut, a.path("one")+query, replacement),
			a.patch(t, "one"+query, apiMergePatch, a.object(t, "one", forged)),
			a.patch(t, "one"+query, apiJSONPatch, `[{"op": "remove", "path": "/metadata/annotations"}]`),
			a.patch(t, "one"+query+"&force=true", apiApplyPatch, a.object(t, "one", forged)),
			a.patch(t, "three"+query, apiApplyPatch, a.object(t, "three", forged)),
			a.Get(t, a.path("one")),
		} {
			apiHolds(t, answer, "metadata.annotations", "{kcp.io/cluster: '"+a.home.ID+"'}")
		}
	}

	created := a.add(t, "four", `metadata: {uid: chosen, creationTimestamp: "2001-01-01T00:00:00Z", deletionTimestamp: "2001-01-01T00:00:00Z"}`)
	if created.GetUID() == "chosen" || created.GetCreationTimestamp().Year() == 2001 || created.GetDeletionTimestamp() != nil {
		t.Errorf("a client set metadata that the server owns: %v", created)
	}
}
