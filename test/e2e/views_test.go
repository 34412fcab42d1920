package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/warren-gateway/warren/test/testserver"
)

// viewPages reads a list to its end, and calls between after each page. path has a query.
func viewPages(t *testing.T, at *testserver.Client, path string, between func()) []unstructured.Unstructured {
	t.Helper()
	var items []unstructured.Unstructured
	for token := ""; ; between() {
		var page unstructured.UnstructuredList
		at.Get(t, path+"&continue="+token).Expect(t, http.StatusOK).Into(t, &page)
		if page.GetRemainingItemCount() != nil {
			t.Errorf("%s counts objects that the view may not see", path)
		}
		if items, token = append(items, page.Items...), page.GetContinue(); token == "" {
			return items
		}
	}
}

// viewStrangers are workspaces that have widgets of the same name, but not from m.
func viewStrangers(t *testing.T, m market) []*testserver.Workspace {
	t.Helper()
	withCRD := m.NewWorkspace(t, "stranger")
	withCRD.Create(t, marketCRDs, marketWidget.crd())
	return []*testserver.Workspace{withCRD, newMarket(t, m.Workspace, "rival", marketWidget).consumer(t, "of-rival"), newWidgetMarket(t).consumer(t, "far")}
}

func TestEveryFormOfAViewsURLIsTheSameView(t *testing.T) {
	t.Parallel()
	root := shared.Server(t).Root()
	name := testserver.UniqueName("views") + ".market.dev"
	for _, m := range []market{newMarket(t, root.NewTenant(t), name, marketWidget), newMarket(t, root, name, marketWidget)} {
		consumer := root.NewTenant(t)
		consumer.Create(t, marketBindings, m.binding("widgets"))
		prefixes := []string{"apiexport/" + m.Path + "/" + name, "apiexport/" + m.ID + "/" + name, m.Path + ":" + name, m.ID + ":" + name}
		if m.Path == "root" {
			prefixes = append(prefixes, name)
		}
		var made []string
		for _, prefix := range prefixes {
			for _, inside := range []string{consumer.Path, consumer.ID} {
				object := fmt.Sprint("widget-", len(made))
				m.At("/services/"+prefix+"/clusters/"+inside).Create(t, marketWidgets, marketWidget.object(object, "red"))
				made = append(made, consumer.ID+"/"+object)
			}
			for _, all := range []string{"", "/clusters/*", "/clusters/%2A"} {
				marketExpectList(t, m.At("/services/"+prefix+all), marketAllWidgets, made...)
			}
		}
		marketExpectList(t, consumer.Client, marketWidgets, made...)
	}
}

func TestAViewServesItsExportAndNothingElse(t *testing.T) {
	t.Parallel()
	m := newWidgetMarket(t)
	consumer := m.consumer(t, "consumer")
	consumer.Create(t, marketBindings, newMarket(t, m.Workspace, "gadgets", marketKind{plural: "gadgets", kind: "Gadget", scope: "Cluster"}).binding("gadgets"))
	for _, view := range []*testserver.Client{m.view(consumer.ID), m.view("*")} {
		for _, version := range []string{"apis.kcp.io/v1alpha2", "apis.kcp.io/v1alpha1", "apis.kcp.dev/v1alpha1"} {
			marketExpectList(t, view, "/apis/"+version+"/apibindings", consumer.ID+"/widgets")
		}
		for _, path := range []string{marketSecrets, marketExports, "/apis/market.dev/v1/gadgets"} {
			marketRefused(t, view.Get(t, path), http.StatusNotFound, "operation not supported")
		}
		view.Do(t, http.MethodDelete, marketBindings+"/widgets", nil).Expect(t, http.StatusMethodNotAllowed)
	}
	marketExpect(t, m.view(consumer.ID).Get(t, marketBindings+"/widgets"), consumer.Path, "metadata", "annotations", "kcp.io/path")
	m.view(consumer.ID).Get(t, marketBindings+"/gadgets").Expect(t, http.StatusNotFound)
	m.view("*").Do(t, http.MethodPost, marketWidgets, marketWidget.object("one", "red")).Expect(t, http.StatusMethodNotAllowed)
	for _, stranger := range append(viewStrangers(t, m), m.Workspace) {
		marketRefused(t, m.view(stranger.Path).Do(t, http.MethodPost, marketWidgets, marketWidget.object("one", "red")), http.StatusForbidden, stranger.Path)
	}
}

func TestAWildcardListHoldsAllConsumersAndNoOneElse(t *testing.T) {
	t.Parallel()
	m := newWidgetMarket(t)
	consumers := []*testserver.Workspace{m.consumer(t, "a"), m.consumer(t, "b"), m.consumer(t, "c")}
	const spare = "/apis/market.dev/v1/namespaces/spare/widgets"
	for _, at := range append(viewStrangers(t, m), consumers...) {
		at.Create(t, "/api/v1/namespaces", marketObject("v1", "Namespace", "spare", ""))
		at.Create(t, marketWidgets, marketWidget.object("one", "red"))
		at.Create(t, marketWidgets, marketWidget.object("two", "blue"))
		at.Create(t, spare, marketWidget.object("one", "blue"))
	}
	inEach := func(names ...string) (places []string) {
		for _, consumer := range consumers {
			for _, name := range names {
				places = append(places, consumer.ID+"/"+name)
			}
		}
		return places
	}
	for path, want := range map[string][]string{
		marketAllWidgets + "?":                                       inEach("one", "two", "one"),
		marketAllWidgets + "?labelSelector=colour=blue":              inEach("two", "one"),
		marketAllWidgets + "?fieldSelector=spec.colour=red":          inEach("one"),
		marketAllWidgets + "?fieldSelector=metadata.name=one":        inEach("one", "one"),
		marketAllWidgets + "?fieldSelector=metadata.namespace=spare": inEach("one"),
		marketAllWidgets + "?fieldSelector=metadata.name!=one":       inEach("two"),
		marketWidgets + "?":                                          inEach("one", "two"),
		marketWidgets + "?fieldSelector=metadata.name=one":           inEach("one"),
		spare + "?labelSelector=colour=red":                          nil,
		marketBindings + "?fieldSelector=metadata.name=widgets":      inEach("widgets"),
	} {
		marketExpectList(t, m.view("*"), path, want...)
		marketExpectItems(t, "the pages of "+path, viewPages(t, m.view("*"), path+"&limit=2", func() {}), want...)

		var initial []unstructured.Unstructured
		stream := m.view("*").Watch(t, path+"&watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true")
		for event := stream.Next(t); event.Type == watch.Added; event = stream.Next(t) {
			initial = append(initial, *event.Object)
		}
		marketExpectItems(t, "the initial events of "+path, initial, want...)
	}

	// Later pages are of the moment of the first, whatever is written meanwhile.
	pages := viewPages(t, m.view("*"), marketAllWidgets+"?limit=4", func() {
		for _, consumer := range consumers {
			consumer.Do(t, http.MethodDelete, marketWidgets, nil).Expect(t, http.StatusOK)
			consumer.Create(t, spare, marketWidget.object(testserver.UniqueName("late"), "red"))
		}
	})
	marketExpectItems(t, "the pages of a list that changed", pages, inEach("one", "two", "one")...)
}

func TestAWildcardWatchFollowsConsumersAsTheyComeAndGo(t *testing.T) {
	t.Parallel()
	m := newWidgetMarket(t)
	view, strangers, first := m.view("*"), viewStrangers(t, m), m.consumer(t, "first")
	from := "?watch=true&resourceVersion=" + view.Get(t, marketAllWidgets).Field(t, "metadata", "resourceVersion")
	live, red := view.Watch(t, marketAllWidgets+from), view.Watch(t, marketAllWidgets+from+"&labelSelector=colour=red")
	bindings, ofFirst := view.Watch(t, marketBindings+from), m.view(first.ID).Watch(t, marketWidgets+from)

	first.Create(t, marketWidgets, marketWidget.object("one", "red"))
	second := m.consumer(t, "second")
	first.Create(t, marketBindings, newMarket(t, m.Workspace, "gadgets", marketKind{plural: "gadgets", kind: "Gadget", scope: "Cluster"}).binding("gadgets"))
	for _, at := range append(strangers, second) {
		at.Create(t, marketWidgets, marketWidget.object("one", "red"))
	}
	first.Do(t, http.MethodPatch, marketWidgets+"/one", `{"metadata":{"labels":{"colour":"blue"}}}`).Expect(t, http.StatusOK)
	second.Do(t, http.MethodDelete, marketBindings+"/widgets", nil).Expect(t, http.StatusOK)
	second.Await(t, marketBindings+"/widgets", http.StatusNotFound)
	third := m.consumer(t, "third")
	third.Create(t, marketWidgets, marketWidget.object("one", "red"))
	m.Do(t, http.MethodDelete, testserver.WorkspacesPath+"/third", nil).Expect(t, http.StatusOK)
	m.Await(t, testserver.WorkspacesPath+"/third", http.StatusNotFound)
	first.Create(t, marketWidgets, marketWidget.object("last", "red"))

	a, b, c, last := first.ID+"/one", second.ID+"/one", third.ID+"/one", "ADDED "+first.ID+"/last"
	// A watch that resumes late is judged by the bindings of the time, and so sees the same.
	for _, stream := range []*testserver.Watch{live, view.Watch(t, marketAllWidgets+from)} {
		marketExpectEvents(t, stream, "ADDED "+a, "ADDED "+b, "MODIFIED "+a, "DELETED "+b, "ADDED "+c, "DELETED "+c, last)
	}
	marketExpectEvents(t, red, "ADDED "+a, "ADDED "+b, "DELETED "+a, "DELETED "+b, "ADDED "+c, "DELETED "+c, last)
	marketExpectEvents(t, ofFirst, "ADDED "+a, "MODIFIED "+a, last)
	b, c = second.ID+"/widgets", third.ID+"/widgets"
	marketExpectEvents(t, bindings, "ADDED "+b, "MODIFIED "+b, "DELETED "+b, "ADDED "+c, "DELETED "+c)
}
