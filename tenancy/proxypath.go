package tenancy

import (
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/endpoints/request"
)

// The two URL forms of the service proxy, in which * is any segment. What
// follows them belongs to the backend.
var (
	proxyForm      = []string{"api", "v1", "namespaces", "*", "services", "*", "proxy"}
	olderProxyForm = []string{"api", "v1", "proxy", "namespaces", "*", "services", "*"}
)

// describeProxy completes info if the segments of a path are a request for the service proxy.
func describeProxy(info *request.RequestInfo, method string, parts []string) bool {
	startsWith := func(form []string) bool {
		return len(parts) >= len(form) &&
			slices.EqualFunc(form, parts[:len(form)], func(want, got string) bool { return want == "*" || want == got })
	}
	switch {
	case startsWith(proxyForm):
		info.Namespace, info.Name = parts[3], parts[5]
	case startsWith(olderProxyForm):
		info.Namespace, info.Name = parts[4], parts[6]
	default:
		return false
	}
	info.IsResourceRequest, info.APIPrefix, info.APIVersion = true, "api", "v1"
	info.Resource, info.Subresource = "services", "proxy"
	info.Parts = []string{info.Resource, info.Name, info.Subresource}
	if info.Verb = Verb(method, true); info.Verb == "" {
		info.Verb = "*" // only a grant of every verb covers a method that has none
	}
	return true
}

// IsProxy reports whether a request is for the service proxy, in either URL form.
func IsProxy(info *request.RequestInfo) bool {
	return info.APIGroup == "" && info.Resource == "services" && info.Subresource == "proxy" && info.Verb != "watch"
}

// SplitProxyPath splits the Rest of a proxy request's [Address] into the path
// of the proxy and the path on the backend.
func SplitProxyPath(path string) (proxy, backend string) {
	walk := segments{rest: "/" + strings.TrimLeft(path, "/")}
	for range proxyForm { // both forms are equally long
		walk.next()
	}
	return strings.TrimSuffix(path, walk.rest), walk.rest
}
