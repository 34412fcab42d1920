package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"

	"github.com/warren-gateway/warren/test/testserver"
)

func (a apiTarget) watch(t *testing.T, query string) *testserver.Watch {
	t.Helper()
	return a.lister.Watch(t, a.collection()+"?watch=true&"+query)
}

// apiEvents expects the next events, each written like "ADDED one", and returns their objects.
func apiEvents(t *testing.T, w *testserver.Watch, want ...string) []*unstructured.Unstructured {
	t.Helper()
	var objects []*unstructured.Unstructured
	for _, next := range want {
		event := w.Next(t)
		if got := strings.TrimSpace(string(event.Type) + " " + event.Object.GetName()); got != next {
			t.Fatalf("got %s, want %s of %q: %v", got, next, want, event.Object)
		}
		objects = append(objects, event.Object)
	}
	return objects
}

func apiWatch(t *testing.T, a apiTarget) {
	a.add(t, "old", "")
	fromList, fromStart := a.watch(t, "resourceVersion="+apiVersionOf(t, a.list(t, ""))), a.watch(t, "")
	a.inNewNamespace(t).add(t, "elsewhere", "")
	created := a.add(t, "one", "")
	a.patch(t, "one", apiMergePatch, `{}`).Expect(t, http.StatusOK)
	a.patch(t, "one?dryRun=All", apiMergePatch, `{"data": {"a": "dry"}}`).Expect(t, http.StatusOK)
	patched := a.patch(t, "one", apiMergePatch, `{"data": {"a": "b"}}`)
	a.remove(t, "one")
	a.add(t, "last", "")

	changes := []string{"ADDED one", "MODIFIED one", "DELETED one", "ADDED last"}
	apiEvents(t, fromStart, append([]string{"ADDED old"}, changes...)...)
	seen := apiEvents(t, fromList, changes...)
	apiEqual(t, "version of ADDED", seen[0].GetResourceVersion(), created.GetResourceVersion())
	apiEqual(t, "version of MODIFIED", seen[1].GetResourceVersion(), apiVersionOf(t, patched))
	for i, object := range seen[:3] {
		apiEqual(t, "kcp.io/cluster", object.GetAnnotations()["kcp.io/cluster"], a.home.ID)
		apiEvents(t, a.watch(t, "resourceVersion="+object.GetResourceVersion()), changes[i+1:]...)
	}
}

func apiWatchSelection(t *testing.T, a apiTarget) {
	byLabel, byName := a.watch(t, "labelSelector=tier=web"), a.watch(t, "fieldSelector=metadata.name=one")
	a.add(t, "one", "")
	a.add(t, "one-more", "")
	for _, labels := range []string{"tier: web", "more: too", "tier: db"} {
		a.patch(t, "one", apiMergePatch, apiObject(t, "metadata: {labels: {%s}}", labels)).Expect(t, http.StatusOK)
	}
	a.remove(t, "one")
	a.add(t, "last", "metadata: {labels: {tier: web}}")
	apiEvents(t, byLabel, "ADDED one", "MODIFIED one", "DELETED one", "ADDED last")
	apiEvents(t, byName, "ADDED one", "MODIFIED one", "MODIFIED one", "MODIFIED one", "DELETED one")
}

func apiInitialEvents(t *testing.T, a apiTarget) {
	const query = "allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan&sendInitialEvents="
	first := a.add(t, "a", "")
	a.add(t, "b", "")
	without := a.watch(t, query+"false")
	with := []*testserver.Watch{a.watch(t, query+"true"), a.watch(t, query+"true&resourceVersion="+first.GetResourceVersion())}
	a.add(t, "c", "")
	apiEvents(t, without, "ADDED c")
	for _, w := range with {
		bookmark := apiEvents(t, w, "ADDED a", "ADDED b", "BOOKMARK", "ADDED c")[2]
		apiEqual(t, "kind of the bookmark", bookmark.GetKind(), a.kind)
		apiEqual(t, "mark on the bookmark", bookmark.GetAnnotations()[metav1.InitialEventsAnnotationKey], "true")
		apiEvents(t, a.watch(t, "resourceVersion="+bookmark.GetResourceVersion()), "ADDED c")
	}
}

// apiBookmarks relies on the bookmark that comes two seconds before a watch times out.
func apiBookmarks(t *testing.T, a apiTarget) {
	a.add(t, "one", "")
	unasked := a.watch(t, "timeoutSeconds=5")
	bookmark := apiEvents(t, a.watch(t, "timeoutSeconds=5&allowWatchBookmarks=true"), "ADDED one", "BOOKMARK")[1]
	apiEqual(t, "events of a watch that wants no bookmarks", len(unasked.Rest(t)), 1)
	a.add(t, "two", "")
	apiEvents(t, a.watch(t, "resourceVersion="+bookmark.GetResourceVersion()), "ADDED two")
}

func apiInformer(t *testing.T, a apiTarget) {
	a.add(t, "before", "")
	informer := dynamicinformer.NewFilteredDynamicInformer(a.lister.Dynamic(t), a.resource, a.namespace, 0, nil, nil).Informer()
	seen := make(chan string, 10)
	note := func(change string, object any) { seen <- change + " " + object.(metav1.Object).GetName() }
	if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { note("added", object) },
		UpdateFunc: func(_, object any) { note("updated", object) },
		DeleteFunc: func(object any) { note("deleted", object) },
	}); err != nil {
		t.Fatal(err)
	}
	go informer.RunWithContext(t.Context())
	expect := func(want string) {
		t.Helper()
		select {
		case got := <-seen:
			apiEqual(t, "what the informer saw", got, want)
		case <-time.After(testserver.Timeout):
			t.Fatalf("the informer never saw %q", want)
		}
	}
	expect("added before")
	a.add(t, "after", "")
	expect("added after")
	a.patch(t, "after", apiMergePatch, `{"data": {"a": "b"}}`).Expect(t, http.StatusOK)
	expect("updated after")
	a.remove(t, "before")
	expect("deleted before")
	apiEqual(t, "cached keys", strings.Join(informer.GetStore().ListKeys(), " "), a.namespace+"/after")
}
