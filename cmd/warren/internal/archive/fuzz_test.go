package archive

import (
	"bytes"
	"encoding/json"
	"io"
	"io/fs"
	"net/http"
	"path"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
)

// oneList is an archive in which every file but the index holds the same list.
type oneList struct {
	t     *testing.T
	files fstest.MapFS
}

func (o oneList) Open(name string) (fs.File, error) {
	if name == indexFile {
		return o.files.Open(name)
	}
	if !fs.ValidPath(name) {
		o.t.Errorf("the import opens %q", name)
	}
	return o.files.Open(listFile)
}

var (
	// inTree matches a collection, an object or its status, in root:new or below.
	inTree = regexp.MustCompile(`^/clusters/(root:new(?::[a-z0-9-]+)*)/(api|apis/[a-z0-9.-]+)/[a-z0-9-]+(/namespaces/[a-z0-9-]+)?/[a-z0-9-]+(/[^/]+(/status)?)?$`)
	inRoot = "/clusters/root/apis/tenancy.kcp.io/v1alpha1/workspaces"
)

// emptyServer finds nothing, accepts every write, and fails the test for a request outside the new tree.
type emptyServer struct {
	t      *testing.T
	mounts map[string]bool
}

func (s emptyServer) RoundTrip(r *http.Request) (*http.Response, error) {
	code, body := http.StatusNotFound, []byte(`{"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404}`)
	if r.Method != http.MethodGet {
		code, body = http.StatusOK, []byte(`{"apiVersion": "v1", "kind": "Patched"}`)
	}
	var sent unstructured.Unstructured
	if r.Method == http.MethodPost {
		body, _ = io.ReadAll(r.Body)
		_ = json.Unmarshal(body, &sent.Object)
	}
	_, mount, _ := unstructured.NestedMap(sent.Object, "spec", "mount")
	switch at := inTree.FindStringSubmatch(r.URL.Path); {
	case r.Method == http.MethodGet && r.URL.Path == inRoot+"/new":
	case r.Method == http.MethodPost && r.URL.Path == inRoot && sent.GetName() == "new" && !mount:
	case at == nil || s.mounts[at[1]] || r.URL.Path != path.Clean(r.URL.Path) || r.URL.RawQuery != "" || r.URL.Host != "warren.test":
		s.t.Errorf("the import sends %s %s %s", r.Method, r.URL, body)
	case mount && strings.HasSuffix(r.URL.Path, "/workspaces"):
		s.mounts[at[1]+":"+sent.GetName()] = true
	}
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(bytes.NewReader(body))}, nil
}

// expectStaysInTree checks that an archive is refused by the name of a file, or asks for nothing outside its new tree.
func expectStaysInTree(t *testing.T, index, list string) {
	all, err := (&reader{files: oneList{t, sampleFiles(index, list)}, left: testMaxBytes}).index()
	if err != nil {
		if file, _, _ := strings.Cut(err.Error(), ": "); !fs.ValidPath(file) || path.Ext(file) != ".yaml" {
			t.Errorf("the refusal names no file: %v", err)
		}
		return
	}
	server, err := NewServer(&rest.Config{Host: "https://warren.test", Transport: emptyServer{t, map[string]bool{}}}, func(string, ...any) {})
	must(t, err)
	if err := server.rebuild(t.Context(), all, "root:new"); err != nil && index == sampleIndex && list == sampleList {
		t.Errorf("the sample is not imported: %v", err)
	}
}

func FuzzArchiveText(f *testing.F) {
	f.Add(sampleIndex, sampleList)
	for _, tc := range edits {
		if len(tc.to) < 1000 { // long seeds slow the search
			index, list := edited(tc.file, tc.from, tc.to)
			f.Add(index, list)
		}
	}
	f.Fuzz(expectStaysInTree)
}

// Most changes to a text only break its syntax, so this keeps that whole and changes the names.
func FuzzArchiveNames(f *testing.F) {
	f.Add("root:old", "abc", "root:old:a", "def", "", "v1", "configmaps", "default", "plans")
	f.Add("root", "root", "root:a", "root", "rbac.authorization.k8s.io", "v1", "clusterroles", "", "system:a b?c#d")
	f.Add("old", "", "old:a", "old", "apis.kcp.io", "v1alpha2", "apibindings", "", "x")
	f.Add("root:old", "abc", "root:old:a", "def", "", "../../root:other/api/v1", "configmaps", "default", "plans")
	f.Add("root:old", "abc", "root:old:a", "def", "..", "..", "x/../y", "..", "%2e%2e")
	f.Fuzz(func(t *testing.T, top, topID, child, childID, group, version, resource, namespace, name string) {
		object := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Thing", "status": "set"}}
		object.SetName(name)
		object.SetNamespace(namespace)
		lists := []*list{{Group: group, Version: version, Resource: resource, Count: 1, Status: true}}
		indexText, err := json.Marshal(index{Format: format, ID: "one", Workspaces: []*workspace{
			{Path: top, Cluster: topID, Lists: lists}, {Path: child, Cluster: childID, Object: object, Lists: lists},
		}})
		must(t, err)
		listText, err := json.Marshal(map[string]any{"apiVersion": "v1", "kind": "List", "items": []any{object}})
		must(t, err)
		expectStaysInTree(t, string(indexText), string(listText))
	})
}
