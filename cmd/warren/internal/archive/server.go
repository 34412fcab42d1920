package archive

import (
	"net/http"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

var (
	workspaces      = schema.GroupVersionResource{Group: "tenancy.kcp.io", Version: "v1alpha1", Resource: "workspaces"}
	logicalClusters = schema.GroupVersionResource{Group: "core.kcp.io", Version: "v1alpha1", Resource: "logicalclusters"}
	crds            = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	bindings        = schema.GroupVersionResource{Group: "apis.kcp.io", Version: "v1alpha2", Resource: "apibindings"}
)

// Server is a warren, as one caller reaches it.
type Server struct {
	config   *rest.Config
	http     *http.Client
	progress func(format string, args ...any)
}

// NewServer takes a configuration for the server's own URL, above all workspaces.
func NewServer(config *rest.Config, progress func(format string, args ...any)) (*Server, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	client, err := rest.HTTPClientFor(config)
	return &Server{config: config, http: client, progress: progress}, err
}

func (s *Server) configAt(path string) *rest.Config {
	config := rest.CopyConfig(s.config)
	config.Host += "/clusters/" + path
	return config
}

func (s *Server) at(path string) (dynamic.Interface, error) {
	return dynamic.NewForConfigAndClient(s.configAt(path), s.http)
}

// text returns a string field, or nothing.
func text(object map[string]any, fields ...string) string {
	value, _, _ := unstructured.NestedString(object, fields...)
	return value
}

// objects returns the object in a field, or those in a list field. They are not copies.
func objects(object map[string]any, fields ...string) []map[string]any {
	value, _, _ := unstructured.NestedFieldNoCopy(object, fields...)
	values, ok := value.([]any)
	if !ok {
		values = []any{value}
	}
	var found []map[string]any
	for _, value := range values {
		if object, ok := value.(map[string]any); ok {
			found = append(found, object)
		}
	}
	return found
}
