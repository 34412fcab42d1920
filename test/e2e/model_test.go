package e2e

import (
	"maps"
	"net/http"
	"slices"
	"strings"
)

// The model of what parties may see of each other. It knows nothing of the
// server, and no answer in it depends on another workspace but through a grant, binding or claim.

// modelKind is a namespaced kind whose objects hold one value.
type modelKind struct{ resource, prefix, apiVersion, kind string }

var (
	modelMaps    = modelKind{"configmaps", "/api/v1", "v1", "ConfigMap"}
	modelSecrets = modelKind{"secrets", "/api/v1", "v1", "Secret"}
	modelWidgets = modelKind{"widgets", "/apis/market.dev/v1", "market.dev/v1", "Widget"}
	modelCowboys = modelKind{"cowboys", "/apis/wildwest.dev/v1", "wildwest.dev/v1", "Cowboy"}
)

type modelKey struct {
	kind            modelKind
	namespace, name string
}

// modelSpace is one workspace. Another at the same path starts with nothing of it.
type modelSpace struct {
	id, owner  string
	namespaces map[string]bool
	objects    map[modelKey]string
	// roles has "view" or "edit" for each user that has a grant.
	roles  map[string]string
	hasCRD bool
	// exporter is the provider's workspace that the binding was made to, if there is one.
	exporter *modelSpace
	accepted map[modelKind]bool
	// binders may bind the export that each of the provider's workspaces has.
	binders   map[string]bool
	suspended bool
	// trusts says that its type names the parent's issuer.
	trusts bool
}

// modelKept is a deleted workspace that can be brought back.
type modelKept struct {
	*modelSpace
	name string
}

func newModelSpace(id, owner string) *modelSpace {
	return &modelSpace{
		id: id, owner: owner, namespaces: map[string]bool{"default": true},
		objects: map[modelKey]string{}, roles: map[string]string{}, binders: map[string]bool{},
	}
}

func (s *modelSpace) serves(kind modelKind) bool {
	return (kind != modelWidgets || s.hasCRD) && (kind != modelCowboys || s.exporter != nil)
}

func (s *modelSpace) drop(gone func(modelKey) bool) {
	maps.DeleteFunc(s.objects, func(key modelKey, _ string) bool { return gone(key) })
}

// refusal is the code that a user gets at a workspace's URL, or zero if the request gets through. s may be nil.
func (s *modelSpace) refusal(user, method string, kind modelKind) int {
	switch {
	case s == nil, s.suspended, user != s.owner && s.roles[user] == "":
		return http.StatusForbidden
	case !s.serves(kind):
		return http.StatusNotFound
	case user == s.owner,
		s.roles[user] == "edit" && (kind == modelMaps || kind == modelSecrets),
		kind == modelMaps && method == http.MethodGet:
		return 0
	}
	return http.StatusForbidden
}

// shows reports whether an export's view has a workspace's objects of a kind. s may be nil.
func (s *modelSpace) shows(exporter *modelSpace, kind modelKind) bool {
	return s != nil && exporter != nil && s.exporter == exporter && (kind == modelCowboys || s.accepted[kind])
}

// apply makes a request that got through, and returns its code and the value that it answers with.
func (s *modelSpace) apply(method string, key modelKey, value string) (code int, answer string) {
	stored, exists := s.objects[key]
	switch {
	case method == http.MethodPost && exists:
		return http.StatusConflict, ""
	case method == http.MethodPost && s.namespaces[key.namespace]:
		s.objects[key] = value
		return http.StatusCreated, value
	case !exists:
		return http.StatusNotFound, ""
	case method == http.MethodPatch:
		s.objects[key] = value
		return http.StatusOK, value
	case method == http.MethodDelete:
		delete(s.objects, key)
		return http.StatusOK, ""
	}
	return http.StatusOK, stored
}

// modelList describes the objects of a kind in some workspaces.
func modelList(kind modelKind, spaces ...*modelSpace) string {
	var lines []string
	for _, s := range spaces {
		for key, value := range s.objects {
			if key.kind == kind {
				lines = append(lines, modelLine(s.id, key.namespace, key.name, value))
			}
		}
	}
	return modelJoin(lines)
}

func modelLine(id, namespace, name, value string) string {
	return id + "/" + namespace + "/" + name + "=" + value
}

func modelJoin(lines []string) string {
	return strings.Join(slices.Sorted(slices.Values(lines)), " ")
}
