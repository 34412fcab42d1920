package tenancy

import (
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// Resolver describes the part of a request that follows its [Address].
//
// The stock resolver gives "watch", "proxy", "namespaces", "status" and
// "finalize" a fixed meaning. A tenant may call a resource by any of them, so
// where a path can be read two ways this one asks what is served there.
type Resolver struct {
	// Serves reports whether a resource is served where a request was sent, and its scope.
	Serves func(r *http.Request, resource schema.GroupVersionResource) (served, namespaced bool)
}

var _ request.RequestInfoResolver = Resolver{}

var namespaceSubresources = []string{"status", "finalize", "scale"}

// HasTwoReadings reports whether a path that was read as if no tenant's resource
// had one of those names would mean something else if one did.
func HasTwoReadings(info *request.RequestInfo) bool {
	return info.APIGroup != "" && (strings.Contains(info.Path, "/watch/") || slices.Contains(namespaceSubresources, info.Resource))
}

// NewRequestInfo never fails: a path that names nothing is refused later, with a reason.
func (rs Resolver) NewRequestInfo(r *http.Request) (*request.RequestInfo, error) {
	parts := strings.Split(strings.Trim(AddressFrom(r.Context()).Rest, "/"), "/")
	for i, part := range parts {
		parts[i] = unescape(part)
	}
	info := &request.RequestInfo{Path: "/" + strings.Join(parts, "/"), Verb: strings.ToLower(r.Method)}
	if r.Method == http.MethodHead {
		info.Verb = "get"
	}
	if describeProxy(info, r.Method, parts) {
		return info, nil
	}
	switch {
	case parts[0] == "api" && len(parts) > 2:
		info.APIPrefix, info.APIVersion, parts = parts[0], parts[1], parts[2:]
	case parts[0] == "apis" && len(parts) > 3 && parts[1] != "":
		info.APIPrefix, info.APIGroup, info.APIVersion, parts = parts[0], parts[1], parts[2], parts[3:]
	default:
		return info, nil
	}
	info.IsResourceRequest = true

	servesClusterWide := func(resource string) bool {
		served, namespaced := rs.Serves(r, schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: resource})
		return served && !namespaced
	}
	watchByPath := parts[0] == "watch" && len(parts) > 1 && info.Verb == "get" && !servesClusterWide("watch")
	if watchByPath {
		parts = parts[1:]
	}
	if parts[0] == "namespaces" && len(parts) > 1 {
		ofNamespaceItself := len(parts) == 2 ||
			len(parts) == 3 && slices.Contains(namespaceSubresources, parts[2]) && servesClusterWide("namespaces")
		// As in Kubernetes, a Namespace counts as being inside itself.
		if !ofNamespaceItself || info.APIGroup == "" {
			info.Namespace = parts[1]
		}
		if !ofNamespaceItself && parts[1] != "" {
			parts = parts[2:]
		}
	}
	info.Parts, info.Resource = parts, parts[0]
	if len(parts) > 1 {
		info.Name = parts[1]
	}
	if len(parts) > 2 {
		info.Subresource = parts[2]
	}
	setVerb(info, r, watchByPath)
	return info, nil
}

func setVerb(info *request.RequestInfo, r *http.Request, watchByPath bool) {
	info.Verb = Verb(r.Method, info.Name != "")
	if watchByPath {
		info.Verb = "watch"
		return
	}
	if info.Verb != "list" && info.Verb != "deletecollection" {
		return
	}
	query := r.URL.Query()
	info.FieldSelector, info.LabelSelector = query.Get("fieldSelector"), query.Get("labelSelector")
	if info.Verb == "deletecollection" {
		return
	}
	// The list handler reads this parameter with the same function.
	values, watching := query["watch"], false
	if err := runtime.Convert_Slice_string_To_bool(&values, &watching, nil); err == nil && watching {
		info.Verb = "watch"
	}
	// Selecting one name lets a grant on that name alone allow the request.
	if selector, err := fields.ParseSelector(info.FieldSelector); err == nil {
		if name, ok := selector.RequiresExactMatch("metadata.name"); ok && IsSegment(name) {
			info.Name = name
		}
	}
}

// Verb is the API verb of an HTTP method on one object or on a collection.
// It is empty for a method that the API does not use.
func Verb(method string, named bool) string {
	switch method {
	case http.MethodGet, http.MethodHead:
		if named {
			return "get"
		}
		return "list"
	case http.MethodDelete:
		if named {
			return "delete"
		}
		return "deletecollection"
	case http.MethodPost:
		return "create"
	case http.MethodPut:
		return "update"
	case http.MethodPatch:
		return "patch"
	}
	return ""
}

// IsSegment reports whether a name can stand as one segment of a URL or key.
func IsSegment(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/%")
}
