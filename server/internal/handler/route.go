package handler

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/status"
)

var apiMethods = []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}

// checkRoute refuses, with the reason, a path or method that a resource does not offer.
func checkRoute(resource *apiset.Resource, method string, info *request.RequestInfo, wildcard bool) error {
	name, named := resource.GroupResource(), len(info.Parts) > 1
	if slices.Contains(info.Parts, "") {
		return status.Unsupported("path %s has an empty segment; objects are at %s", status.Quote(info.Path), pathOf(resource))
	}
	if info.Namespace != "" && !tenancy.IsSegment(info.Namespace) {
		return apierrors.NewBadRequest(fmt.Sprintf("namespace %s is malformed", status.Quote(info.Namespace)))
	}
	reads := info.Verb == "list" || info.Verb == "watch"
	if wildcard && !reads {
		return status.MethodNotAllowed(method, fmt.Sprintf("%s in workspace *, where whole collections can only be listed and watched (name one workspace for anything else)",
			status.Quote(info.Path)), http.MethodGet, http.MethodHead)
	}
	switch {
	// A Namespace counts as being inside itself, and must not be authorized as if it were inside another.
	case !resource.Namespaced && info.Namespace != "" && (name.String() != "namespaces" || !named || info.Name != info.Namespace):
		return status.Unsupported("%s are not in namespaces; they are at %s", name, pathOf(resource))
	case resource.Namespaced && info.Namespace == "" && named:
		return status.Unsupported("%s are in namespaces; they are at %s", name, pathOf(resource))
	}

	verbs := resource.Verbs
	if info.Subresource != "" {
		sub, err := resource.Subresource(info.Subresource)
		if err != nil {
			return err
		}
		if tenancy.IsProxy(info) {
			return nil // the backend judges the method and the rest of the path
		}
		if verbs = sub.Verbs; len(info.Parts) > 3 && !sub.Proxied {
			return status.Unsupported("nothing is served below the subresource %s of %s, such as %s", sub.Name, name, status.Quote(strings.Join(info.Parts[3:], "/")))
		}
	}
	offers := func(verb string) bool {
		switch {
		case !slices.Contains(verbs, verb):
			return false
		case resource.Namespaced && info.Namespace == "":
			return verb == "list" || verb == "watch"
		case verb == "create":
			return !named || info.Subresource != ""
		}
		return named || verb != "update" && verb != "patch"
	}
	if offers(info.Verb) {
		return nil
	}
	allowed := slices.DeleteFunc(slices.Clone(apiMethods), func(method string) bool { return !offers(tenancy.Verb(method, named)) })
	return status.MethodNotAllowed(method, fmt.Sprintf("%s, whose verbs here are %s", status.Quote(info.Path), status.List(verbs)), allowed...)
}

func pathOf(resource *apiset.Resource) string {
	path := "/apis/" + resource.GroupVersion().String()
	if resource.Group == "" {
		path = "/api/" + resource.Version
	}
	if resource.Namespaced {
		path += "/namespaces/<namespace>"
	}
	return path + "/" + resource.Resource + "/<name>"
}
