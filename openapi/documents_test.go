package openapi_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/kube-openapi/pkg/handler3"

	"github.com/warren-gateway/warren/tenancy/apis/apiset"
)

func TestEveryListedPathAnswersGetHeadAndRevalidation(t *testing.T) {
	t.Parallel()
	s := newSite(configMaps(), cowboys(t).Resource)
	paths := decode[metav1.RootPaths](t, s.get(t, "/")).Paths
	want := []string{
		"/api", "/api/v1", "/apis", "/apis/wildwest.dev", "/apis/wildwest.dev/v1",
		"/openapi/v2", "/openapi/v3", "/openapi/v3/api/v1", "/openapi/v3/apis/wildwest.dev/v1", "/version",
	}
	if !slices.Equal(paths, want) {
		t.Fatalf("paths = %v, want %v", paths, want)
	}
	for _, path := range append(paths, "/", "/swagger-2.0.0.pb-v1") {
		get := s.get(t, path)
		tag := get.Header().Get("ETag")
		if head := s.call(http.MethodHead, path); head.Code != http.StatusOK || head.Body.Len() > 0 || fmt.Sprint(head.Header()) != fmt.Sprint(get.Header()) {
			t.Errorf("HEAD %s = %d with %d bytes and %v, want no body and %v", path, head.Code, head.Body.Len(), head.Header(), get.Header())
		}
		if got := s.call(http.MethodGet, path, "If-None-Match", `"other", `+tag); got.Code != http.StatusNotModified {
			t.Errorf("GET %s with its own ETag = %d, want 304", path, got.Code)
		}
		if got := s.call(http.MethodPost, path); got.Code != http.StatusMethodNotAllowed || got.Header().Get("Allow") != "GET, HEAD" {
			t.Errorf("POST %s = %d, Allow %q", path, got.Code, got.Header().Get("Allow"))
		}
	}
}

func TestETagsFollowContent(t *testing.T) {
	t.Parallel()
	before := newSite(configMaps(), cowboys(t).Resource)
	after := before.with(custom(t, "wildwest.dev", "Horse", `{"type":"string"}`).Resource)
	for path, want := range map[string]int{
		"/openapi/v2": 200, "/openapi/v3": 200, "/openapi/v3/apis/wildwest.dev/v1": 200, "/apis/wildwest.dev/v1": 200,
		"/openapi/v3/api/v1": 304, "/api/v1": 304, "/apis": 304,
	} {
		if got := after.call(http.MethodGet, path, "If-None-Match", before.get(t, path).Header().Get("ETag")); got.Code != want {
			t.Errorf("GET %s after a new kind = %d, want %d", path, got.Code, want)
		}
	}
}

func TestWhatIsNotOfferedIsExplained(t *testing.T) {
	t.Parallel()
	s := newSite(cowboys(t).Resource)
	for path, words := range map[string][]string{
		"/nothing/here":                    {"/nothing/here", "/openapi/v2"},
		"/openapi":                         {"/openapi", "/openapi/v3"},
		"/apis//v1":                        {"/apis//v1", "/apis"},
		"/api/v2":                          {"core", "wildwest.dev"},
		"/apis/apps":                       {"apps", "wildwest.dev"},
		"/apis/wildwest.dev/v9":            {"v9", "v1"},
		"/openapi/v3/apis/apps/v1":         {"apps", "wildwest.dev"},
		"/openapi/v3/apis/wildwest.dev":    {"/openapi/v3/apis/wildwest.dev", "each version"},
		"/openapi/v3/apis/wildwest.dev/v9": {"v9", "v1"},
	} {
		reply := s.call(http.MethodGet, path)
		message := decode[metav1.Status](t, reply).Message
		if reply.Code != http.StatusNotFound || reply.Header().Get("Warning") == "" {
			t.Errorf("GET %s = %d with warning %q, want 404 with one", path, reply.Code, reply.Header().Get("Warning"))
		}
		for _, word := range append(words, "operation not supported") {
			if !strings.Contains(message, word) {
				t.Errorf("GET %s says %q, which lacks %q", path, message, word)
			}
		}
	}
}

func TestContentTypeIsNegotiated(t *testing.T) {
	t.Parallel()
	s := newSite(configMaps(), cowboys(t).Resource)
	const (
		aggregated = ";g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
		beta       = ";g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList"
		protobuf   = "application/vnd.kubernetes.protobuf"
	)
	for _, tc := range []struct{ path, accept, want, holds string }{
		{"/apis", "", "application/json", "APIGroupList"},
		{"/apis", "application/yaml", "application/yaml", "kind: APIGroupList"},
		{"/apis", "application/json" + aggregated + ";profile=nopeer,application/json", "application/json" + aggregated, `"apidiscovery.k8s.io/v2"`},
		{"/apis", "application/json" + beta, "application/json" + beta, `"apidiscovery.k8s.io/v2beta1"`},
		{"/api", protobuf + aggregated, protobuf + aggregated, "configmaps"},
		{"/apis", "application/json;g=apidiscovery.k8s.io;v=v9;as=APIGroupDiscoveryList,application/json", "application/json", "APIGroupList"},
		{"/api/v1", "application/json" + aggregated + ",application/json", "application/json", "APIResourceList"},
		{"/openapi/v2", "*/*", "application/json", `"swagger"`},
		{"/openapi/v2", v2Protobuf, strings.Replace(v2Protobuf, "@", ".", 1), "Cowboy"},
		{"/openapi/v2", strings.Replace(v2Protobuf, "@", ".", 1), strings.Replace(v2Protobuf, "@", ".", 1), "Cowboy"},
		{"/swagger-2.0.0.pb-v1", "application/json", strings.Replace(v2Protobuf, "@", ".", 1), "Cowboy"},
		{"/openapi/v3/api/v1", v3Protobuf, strings.Replace(v3Protobuf, "@", ".", 1), "ConfigMap"},
	} {
		reply := s.get(t, tc.path, "Accept", tc.accept)
		if got := reply.Header().Get("Content-Type"); got != tc.want || !strings.Contains(reply.Body.String(), tc.holds) {
			t.Errorf("GET %s accepting %q is %s, want %s that holds %s", tc.path, tc.accept, got, tc.want, tc.holds)
		}
	}
	for _, path := range []string{"/apis", "/openapi/v2", "/openapi/v3/api/v1"} {
		if got := s.call(http.MethodGet, path, "Accept", "text/html"); got.Code != http.StatusNotAcceptable {
			t.Errorf("GET %s accepting HTML = %d, want 406", path, got.Code)
		}
	}
	object, _, err := clientscheme.Codecs.UniversalDeserializer().Decode(s.get(t, "/api/v1", "Accept", protobuf).Body.Bytes(), nil, nil)
	if list, ok := object.(*metav1.APIResourceList); !ok || list.APIResources[0].Name != "configmaps" {
		t.Errorf("protobuf discovery decodes as %v, %v", object, err)
	}
}

func TestLargeDocumentsAreCompressedIfAccepted(t *testing.T) {
	t.Parallel()
	s := newSite(configMaps())
	plain, compressed := s.get(t, "/openapi/v2", "Accept-Encoding", "gzip;q=0"), s.get(t, "/openapi/v2", "Accept-Encoding", "br, gzip")
	reader, err := gzip.NewReader(compressed.Body)
	if err != nil {
		t.Fatal(err)
	}
	if body, err := io.ReadAll(reader); err != nil || !bytes.Equal(body, plain.Body.Bytes()) {
		t.Errorf("the compressed document differs from the plain one: %v", err)
	}
	if plain.Header().Get("ETag") == compressed.Header().Get("ETag") {
		t.Error("both encodings have the same ETag")
	}
}

func TestAggregatedAndLegacyDiscoveryAgree(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]site{"workspace": newSite(configMaps(), cowboys(t).Resource), "no core group": newSite(cowboys(t).Resource)} {
		for _, legacy := range []bool{false, true} {
			client := s.client(t)
			client.UseLegacyDiscovery = legacy
			_, lists, err := client.ServerGroupsAndResources()
			slices.SortFunc(lists, func(a, b *metav1.APIResourceList) int { return strings.Compare(a.GroupVersion, b.GroupVersion) }) // the client takes them from a map
			var got []string
			for _, list := range lists {
				for _, r := range list.APIResources {
					got = append(got, fmt.Sprint(list.GroupVersion, " ", r.Name, " ", r.Kind, " ", len(r.Verbs)))
				}
			}
			want := []string{"wildwest.dev/v1 cowboys Cowboy 8", "wildwest.dev/v1 cowboys/status Cowboy 3", "wildwest.dev/v1 cowboys/scale Scale 3"}
			if name == "workspace" {
				want = slices.Insert(want, 0, "v1 configmaps ConfigMap 8")
			}
			if err != nil || !slices.Equal(got, want) {
				t.Errorf("%s, legacy %v: discovered %q, %v; want %q", name, legacy, got, err, want)
			}
		}
	}
}

func TestOnlyACurrentHashIsImmutable(t *testing.T) {
	t.Parallel()
	const name = "apis/wildwest.dev/v1"
	before := newSite(cowboys(t).Resource)
	url := decode[handler3.OpenAPIV3Discovery](t, before.get(t, "/openapi/v3")).Paths[name].ServerRelativeURL
	if !strings.HasPrefix(url, "/openapi/v3/"+name+"?hash=") {
		t.Fatalf("the index points to %s", url)
	}
	if got := before.get(t, url).Header().Get("Cache-Control"); !strings.Contains(got, "immutable") {
		t.Errorf("a current hash gives Cache-Control %q", got)
	}
	stale := before.with(custom(t, "wildwest.dev", "Horse", `{"type":"string"}`).Resource).get(t, url)
	if got := stale.Header().Get("Cache-Control"); strings.Contains(got, "immutable") || !strings.Contains(stale.Body.String(), "Horse") {
		t.Errorf("a stale hash must give the current document, not for ever; Cache-Control is %q", got)
	}
}

func TestTheIndexIsWithheldFromClientsThatDropThePath(t *testing.T) {
	t.Parallel()
	s := newSite(configMaps())
	for agent, want := range map[string]int{
		"kubectl/v1.27.1 (linux/amd64) kubernetes/4c94112": 404, "oc.exe/v1.27.0 (windows/amd64)": 404, "k/v1.27.1-eks-2f008fe": 404,
		"kubectl/v1.27.10 (linux/amd64)": 200, "kubectl/v1.27.2 (linux/amd64)": 200, "": 200,
	} {
		if got := s.call(http.MethodGet, "/openapi/v3", "User-Agent", agent); got.Code != want || got.Header().Get("Warning") != "" {
			t.Errorf("%q got %d with warning %q, want %d and none", agent, got.Code, got.Header().Get("Warning"), want)
		}
	}
}

func TestEachSchemaIsBuiltOnce(t *testing.T) {
	t.Parallel()
	first, second := cowboys(t), custom(t, "stable.dev", "Horse", `{"type":"string"}`)
	expect := func(when string, wantFirst, wantSecond int32) {
		t.Helper()
		if a, b := first.reads.Load(), second.reads.Load(); a != wantFirst || b != wantSecond {
			t.Errorf("%s, the schemas had been read %d and %d times, want %d and %d", when, a, b, wantFirst, wantSecond)
		}
	}
	base := newSite(configMaps())
	for _, path := range []string{"/", "/apis", "/apis/wildwest.dev/v1", "/openapi/v3"} {
		base.with(first.Resource).get(t, path)
	}
	expect("after discovery and the index", 0, 0)

	var workspaces sync.WaitGroup
	for range 50 {
		workspaces.Go(func() { base.with(first.Resource).call(http.MethodGet, "/openapi/v2") })
	}
	workspaces.Wait()
	expect("after 50 workspaces asked", 1, 0)

	base.with(first.Resource, second.Resource).get(t, "/openapi/v2")
	expect("after one was added", 1, 1)
}

// BenchmarkV2AfterOneNewCRD is what kubectl waits for when a workspace with 300 CRDs gains one.
func BenchmarkV2AfterOneNewCRD(b *testing.B) {
	var resources []*apiset.Resource
	for i := range 300 {
		resources = append(resources, custom(b, "wildwest.dev", fmt.Sprint("Kind", i), `{"type":"string"}`).Resource)
	}
	s := newSite(configMaps()).with(resources...)
	s.get(b, "/openapi/v2", "Accept", v2Protobuf)
	for i := 0; b.Loop(); i++ {
		s.with(custom(b, "stable.dev", fmt.Sprint("New", i), `{"type":"string"}`).Resource).get(b, "/openapi/v2", "Accept", v2Protobuf)
	}
}
