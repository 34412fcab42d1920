package openapi

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/warren-gateway/warren/openapi/internal/apispec"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/status"
)

const (
	v2Path = "/openapi/v2"
	v3Path = "/openapi/v3"
	// oldV2Path is where old clients turn when v2Path fails.
	oldV2Path = "/swagger-2.0.0.pb-v1"
)

// fixedPaths are served whatever the Set holds.
var fixedPaths = []string{"/api", "/apis", v2Path, v3Path, "/version"}

// route finds the document at a path, or explains what is there instead.
func (d *Documents) route(path string, apis *apiset.Set) (endpoint, error) {
	switch path {
	case "/":
		return jsonEndpoint(apis.Hash(), func() metav1.RootPaths { return rootPaths(apis) }), nil
	case "/version":
		return jsonEndpoint("", func() version.Info { return d.version }), nil
	case "/api", "/apis":
		return d.groupsEndpoint(apis, path == "/api"), nil
	case v2Path, oldV2Path:
		return d.v2Endpoint(apis, path == oldV2Path), nil
	case v3Path:
		return d.v3IndexEndpoint(apis), nil
	}

	rest, isV3 := strings.CutPrefix(path, v3Path+"/")
	if !isV3 {
		rest = strings.TrimPrefix(path, "/")
	}
	var name schema.GroupVersion
	switch parts := strings.Split(rest, "/"); {
	case slices.Contains(parts, ""):
		return nil, unknownPath(path)
	case len(parts) == 2 && parts[0] == "api":
		name = schema.GroupVersion{Version: parts[1]}
	case len(parts) == 3 && parts[0] == "apis":
		name = schema.GroupVersion{Group: parts[1], Version: parts[2]}
	case len(parts) == 2 && parts[0] == "apis" && !isV3:
		return d.groupEndpoint(apis, parts[1])
	case isV3:
		return nil, status.Unsupported("there is no OpenAPI document at %s; offered is one for each version of a group, as listed at %s",
			status.Quote(path), v3Path)
	default:
		return nil, unknownPath(path)
	}

	resources := subset(apis, func(r *apiset.Resource) bool { return r.GroupVersion() == name })
	switch {
	case len(resources.Resources()) == 0 && name != coreV1:
		return nil, apis.Missing(name.WithResource(""))
	case isV3:
		return d.v3Endpoint(resources), nil
	}
	return d.resourcesEndpoint(name, resources), nil
}

func unknownPath(path string) error {
	return status.Unsupported("path %s is not served here; offered: %s", status.Quote(path), status.List(fixedPaths))
}

// subset returns the Set of the resources that match. Its hash is
// the same in every workspace that has them, whatever else that has.
func subset(apis *apiset.Set, matches func(*apiset.Resource) bool) *apiset.Set {
	return apiset.New(slices.DeleteFunc(apis.Resources(), func(r *apiset.Resource) bool { return !matches(r) })...)
}

// coreV1 is described even where it has no resources, as in most virtual workspaces: only if
// it is discovered does kubectl accept a manifest of kind List.
var coreV1 = schema.GroupVersion{Version: "v1"}

// groupsOf returns the groups to describe, which include [coreV1].
func groupsOf(apis *apiset.Set) []apiset.Group {
	groups := apis.Groups()
	if slices.ContainsFunc(groups, func(group apiset.Group) bool { return group.Name == coreV1.Group }) {
		return groups
	}
	return append(groups, apiset.Group{Versions: []apiset.Version{{Name: coreV1.Version}}})
}

// jsonEndpoint serves a document that, as in Kubernetes, is JSON whatever the client accepts.
func jsonEndpoint[T any](key string, build func() T) endpoint {
	return func(*http.Request) (representation, error) {
		return representation{key: key, contentType: runtime.ContentTypeJSON, build: func() ([]byte, error) {
			return json.MarshalIndent(build(), "", "  ")
		}}, nil
	}
}

func rootPaths(apis *apiset.Set) metav1.RootPaths {
	paths := slices.Clone(fixedPaths)
	for _, group := range groupsOf(apis) {
		if group.Name != "" {
			paths = append(paths, "/apis/"+group.Name)
		}
		for _, served := range group.Versions {
			path := apispec.GroupVersionPath(schema.GroupVersion{Group: group.Name, Version: served.Name})
			paths = append(paths, path, v3Path+path)
		}
	}
	slices.Sort(paths)
	return metav1.RootPaths{Paths: paths}
}
