package openapi_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/kube-openapi/pkg/util"

	"github.com/warren-gateway/warren/openapi"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
)

const (
	v2Protobuf = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf"
	v3Protobuf = "application/com.github.proto-openapi.spec.v3@v1.0+protobuf"
)

func builtin(name schema.GroupVersionResource, object util.OpenAPIModelNamer) *apiset.Resource {
	model := object.OpenAPIModelName()
	return &apiset.Resource{
		GroupVersionResource: name, Stored: name.GroupResource(), Kind: model[strings.LastIndexByte(model, '.')+1:],
		Namespaced: true, Verbs: apiset.AllVerbs, Model: model, ListModel: model + "List", Protobuf: true,
	}
}

func configMaps() *apiset.Resource {
	return builtin(corev1.SchemeGroupVersion.WithResource("configmaps"), corev1.ConfigMap{})
}

// customResource is a custom resource that counts how often documents read its schema.
type customResource struct {
	*apiset.Resource
	reads atomic.Int32
}

// custom defines version v1 of a kind whose spec has one field, given as a JSON schema.
func custom(t testing.TB, group, kind, field string) *customResource {
	t.Helper()
	var root apiextensionsv1.JSONSchemaProps
	if err := json.Unmarshal([]byte(`{"type":"object","properties":{"spec":{"type":"object","properties":{"field":`+field+`}}}}`), &root); err != nil {
		t.Fatal(err)
	}
	spec := apiextensionsv1.CustomResourceDefinitionSpec{
		Group: group, Scope: apiextensionsv1.NamespaceScoped,
		Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: strings.ToLower(kind) + "s", Kind: kind, ListKind: kind + "List"},
		Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
			Name: "v1", Served: true, Storage: true, Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &root},
			Subresources: &apiextensionsv1.CustomResourceSubresources{
				Status: &apiextensionsv1.CustomResourceSubresourceStatus{}, Scale: &apiextensionsv1.CustomResourceSubresourceScale{},
			},
		}},
	}
	r := &customResource{}
	definition, err := apiset.Define("home", &spec, nil, func() (*apiextensionsv1.CustomResourceDefinitionSpec, error) {
		r.reads.Add(1)
		return spec.DeepCopy(), nil
	})
	if err != nil {
		t.Fatal(err)
	}
	r.Resource = definition.Resources[0]
	return r
}

func cowboys(t testing.TB) *customResource {
	return custom(t, "wildwest.dev", "Cowboy", `{"type":"string","default":"idle"}`)
}

// site serves one Set.
type site struct {
	documents *openapi.Documents
	apis      *apiset.Set
}

func newSite(resources ...*apiset.Resource) site {
	return site{openapi.NewDocuments(version.Info{GitVersion: "v1.37.2"}), apiset.New(resources...)}
}

// with is another URL of the same server, with more resources.
func (s site) with(resources ...*apiset.Resource) site {
	return site{s.documents, s.apis.With(resources...)}
}

func (s site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.documents.Serve(w, r.WithContext(request.WithRequestInfo(r.Context(), &request.RequestInfo{Path: r.URL.Path})), s.apis)
}

// call takes headers as names and values in turn.
func (s site) call(method, path string, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	s.ServeHTTP(w, r)
	return w
}

func (s site) get(t testing.TB, path string, headers ...string) *httptest.ResponseRecorder {
	t.Helper()
	reply := s.call(http.MethodGet, path, headers...)
	if reply.Code != http.StatusOK {
		t.Fatalf("GET %s = %d: %s", path, reply.Code, reply.Body)
	}
	return reply
}

func decode[T any](t testing.TB, reply *httptest.ResponseRecorder) *T {
	t.Helper()
	value := new(T)
	if err := json.Unmarshal(reply.Body.Bytes(), value); err != nil {
		t.Fatal(err)
	}
	return value
}

func (s site) client(t *testing.T) *discovery.DiscoveryClient {
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	return discovery.NewDiscoveryClientForConfigOrDie(&rest.Config{Host: server.URL, QPS: -1})
}
