package e2e

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"

	"github.com/warren-gateway/warren/test/testserver"
)

const apiAsTable = "application/json;as=Table;g=meta.k8s.io;v=v1"

func apiSelectors(t *testing.T, a apiTarget) {
	a.inNewNamespace(t).add(t, "a", "metadata: {labels: {tier: web}}")
	a.add(t, "a", "metadata: {labels: {tier: web}}")
	a.add(t, "ab", "metadata: {labels: {tier: db}}")
	a.add(t, "c", "")
	for _, tc := range []struct{ labels, fields, want string }{
		{"tier=web", "", "a"},
		{"tier!=web", "", "ab c"},
		{"tier in (web,db)", "", "a ab"},
		{"!tier", "", "c"},
		{"", "metadata.name=a", "a"},
		{"", "metadata.name!=a", "ab c"},
		{"", "metadata.name=none", ""},
		{"", "metadata.name=..", ""},
		{"", "metadata.name=a/b", ""},
		{"", "metadata.namespace=default", ""},
		{"tier=db", "metadata.name=a", ""},
	} {
		query := url.Values{"labelSelector": {tc.labels}, "fieldSelector": {tc.fields}}.Encode()
		apiEqual(t, query, apiNames(t, a.list(t, query)), tc.want)
	}
	everywhere := strings.Replace(a.collection(), "/namespaces/"+a.namespace, "", 1) + "?fieldSelector=metadata.namespace=" + a.namespace
	apiEqual(t, "one namespace of all", apiNames(t, a.lister.Get(t, everywhere)), "a ab c")
	apiEqual(t, "one name in one namespace of all", apiNames(t, a.lister.Get(t, everywhere+",metadata.name=a")), "a")
}

func apiPaging(t *testing.T, a apiTarget) {
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		a.add(t, name, "metadata: {labels: {name: "+name+"}}")
	}
	// rest reads on from a page, and returns the names on all pages.
	rest := func(page *testserver.Response, query string) string {
		version, names := apiVersionOf(t, page), apiNames(t, page)
		for range 10 {
			token := page.Field(t, "metadata", "continue")
			if token == "" {
				break
			}
			page = a.list(t, query+"&continue="+token)
			apiEqual(t, "resourceVersion of a later page", apiVersionOf(t, page), version)
			names += ", " + apiNames(t, page)
		}
		return names
	}
	selected := "limit=2&labelSelector=" + url.QueryEscape("name in (a,c,e)")
	apiEqual(t, "selected pages", rest(a.list(t, selected), selected), "a c, e")

	first := a.list(t, "limit=2")
	if a.view {
		apiHolds(t, first, "metadata.remainingItemCount", "null")
	} else {
		apiHolds(t, first, "metadata.remainingItemCount", "3")
	}
	a.remove(t, "c")
	a.add(t, "f", "")
	apiEqual(t, "pages begun before two writes", rest(first, "limit=2"), "a b, c d, e")
	past := "resourceVersion=" + apiVersionOf(t, first) + "&resourceVersionMatch="
	apiEqual(t, "Exact", apiNames(t, a.list(t, past+"Exact")), "a b c d e")
	apiEqual(t, "NotOlderThan", apiNames(t, a.list(t, past+"NotOlderThan")), "a b d e f")
}

func apiTables(t *testing.T, a apiTarget) {
	a.add(t, "one", "data: {a: b}")
	a.add(t, "two", "")
	lister := a.lister.WithHeader("Accept", apiAsTable)
	for _, tc := range []struct {
		answer  *testserver.Response
		rowKind string
		more    bool
	}{
		{a.WithHeader("Accept", apiAsTable).Get(t, a.path("one")), "PartialObjectMetadata", false},
		{lister.Get(t, a.collection()+"?limit=1"), "PartialObjectMetadata", true},
		{lister.Get(t, a.collection()+"?limit=1&includeObject=Object"), a.kind, true},
	} {
		var table metav1.Table
		if tc.answer.Into(t, &table); len(table.Rows) != 1 {
			t.Fatalf("want a table of one row, but %v", tc.answer)
		}
		row, columns := table.Rows[0], table.ColumnDefinitions
		last := "Age"
		if strings.Contains(tc.answer.String(), "/clusters/*/") {
			last = "Workspace-ID"
		}
		if row.Cells[0] != "one" || len(row.Cells) != len(columns) || columns[0].Name != "Name" || columns[len(columns)-1].Name != last {
			t.Errorf("want a row from Name to %s, but %v", last, tc.answer)
		}
		apiEqual(t, "kind in the row", apiObject(t, "%s", row.Object.Raw).GetKind(), tc.rowKind)
		apiEqual(t, "has a next page", table.Continue != "", tc.more)
	}
	apiEqual(t, "kind in a watch", lister.Watch(t, a.collection()+"?watch=true").Next(t).Object.GetKind(), "Table")
}

// apiMetadataOnly uses client-go's metadata client, which asks for protobuf whatever the kind.
func apiMetadataOnly(t *testing.T, a apiTarget) {
	a.add(t, "one", "data: {a: b}")
	plain := a.WithHeader("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1").Get(t, a.path("one"))
	apiHolds(t, plain, "kind", "PartialObjectMetadata")
	apiHolds(t, plain, "data", "null")

	objects := metadata.NewForConfigOrDie(a.RESTConfig()).Resource(a.resource).Namespace(a.namespace)
	lister := metadata.NewForConfigOrDie(a.lister.RESTConfig()).Resource(a.resource).Namespace(a.namespace)
	list, err := lister.List(t.Context(), metav1.ListOptions{})
	if err != nil || len(list.Items) != 1 || list.Items[0].Annotations["kcp.io/cluster"] != a.home.ID {
		t.Fatalf("listed %v: %v", list, err)
	}
	timeout := int64(testserver.Timeout.Seconds())
	changes, err := lister.Watch(t.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion, TimeoutSeconds: &timeout})
	if err != nil {
		t.Fatal(err)
	}
	defer changes.Stop()
	if _, err := objects.Patch(t.Context(), "one", types.MergePatchType, []byte(`{"metadata": {"labels": {"a": "b"}}}`), metav1.PatchOptions{}); err != nil {
		t.Fatal(err)
	}
	if err := objects.Delete(t.Context(), "one", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	for _, want := range []watch.EventType{watch.Modified, watch.Deleted} {
		event := <-changes.ResultChan()
		if object, ok := event.Object.(*metav1.PartialObjectMetadata); !ok || event.Type != want || object.Labels["a"] != "b" {
			t.Errorf("got %v, want the labelled object as %s", event, want)
		}
	}
}

func apiHead(t *testing.T, a apiTarget) {
	a.add(t, "one", "")
	for _, tc := range []struct {
		from *testserver.Client
		path string
		code int
	}{
		{a.Client, a.path("one"), http.StatusOK},
		{a.Client, a.path("none"), http.StatusNotFound},
		{a.lister, a.collection(), http.StatusOK},
		{a.lister, a.collection() + "?watch=true", http.StatusOK},
		{a.lister, a.collection() + "?limit=many", http.StatusBadRequest},
	} {
		answer := tc.from.Do(t, http.MethodHead, tc.path, nil).Expect(t, tc.code)
		apiEqual(t, "Content-Type of "+tc.path, answer.Header.Get("Content-Type"), "application/json")
	}
}
