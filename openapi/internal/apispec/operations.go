package apispec

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	endpointsopenapi "k8s.io/apiserver/pkg/endpoints/openapi"

	"github.com/warren-gateway/warren/openapi/internal/models"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
)

// operation is one method on one path, in terms that suit both dialects.
type operation struct {
	path, method, action string
	id, tag, description string
	kind                 schema.GroupVersionKind
	parameters           []parameter
	consumes, produces   []string
	// body and reply name definitions, or are empty if there is none.
	body, reply string
	codes       []int
}

// verb is how an API verb shows in OpenAPI.
type verb struct {
	method, action string
	word           string // starts the operation's ID, from which generated clients name their methods
	onObject       bool
	parameters     []parameter
	codes          []int
}

var verbs = map[string]verb{
	"create":           {http.MethodPost, "post", "create", false, writeParameters, []int{http.StatusOK, http.StatusCreated, http.StatusAccepted}},
	"delete":           {http.MethodDelete, "delete", "delete", true, deleteParameters, []int{http.StatusOK, http.StatusAccepted}},
	"deletecollection": {http.MethodDelete, "deletecollection", "delete", false, slices.Concat(selectParameters, deleteParameters), []int{http.StatusOK}},
	"get":              {http.MethodGet, "get", "read", true, []parameter{resourceVersion}, []int{http.StatusOK}},
	"list":             {http.MethodGet, "list", "list", false, slices.Concat(selectParameters, watchParameters), []int{http.StatusOK}},
	"patch":            {http.MethodPatch, "patch", "patch", true, slices.Concat(writeParameters, []parameter{force}), []int{http.StatusOK, http.StatusCreated}},
	"update":           {http.MethodPut, "put", "replace", true, writeParameters, []int{http.StatusOK, http.StatusCreated}},
	"watch":            {http.MethodGet, "watch", "watch", false, slices.Concat(selectParameters, watchParameters), []int{http.StatusOK}},
}

// operations lists what a resource offers. Its definitions must be named.
func operations(r *apiset.Resource) []operation {
	var all []operation
	for _, name := range r.Verbs {
		// A watch is a list with a parameter, and a path has only one GET.
		if name == "watch" && slices.Contains(r.Verbs, "list") {
			continue
		}
		whole := apiset.Subresource{Kind: r.GroupVersion().WithKind(r.Kind), Model: r.Model}
		all = append(all, newOperation(r, whole, name, r.Namespaced))
		if r.Namespaced && (name == "list" || name == "watch") {
			all = append(all, newOperation(r, whole, name, false))
		}
	}
	for _, sub := range r.Subresources {
		for _, name := range sub.Verbs {
			all = append(all, newOperation(r, sub, name, r.Namespaced))
		}
	}
	return all
}

// newOperation describes a verb on part of a resource, which has no name if it is the whole.
func newOperation(r *apiset.Resource, part apiset.Subresource, verbName string, inNamespace bool) operation {
	v := verbs[verbName]
	group := cmp.Or(strings.TrimSuffix(r.Group, ".k8s.io"), "core")
	op := operation{
		path: GroupVersionPath(r.GroupVersion()), method: v.method, action: v.action,
		tag:         endpointsopenapi.ToValidOperationID(group, false) + "_" + endpointsopenapi.ToValidOperationID(r.Version, false),
		description: verbName + " " + strings.TrimSuffix(r.Resource+"/"+part.Name, "/"),
		kind:        part.Kind, reply: part.Model, codes: v.codes,
		produces: []string{runtime.ContentTypeJSON, runtime.ContentTypeYAML},
	}
	id := []string{v.word, group, r.Version}
	if part.Proxied {
		id[0] = "connect " + strings.ToLower(v.method)
	}
	if verbName == "deletecollection" {
		id = append(id, "collection")
	}
	if inNamespace {
		op.path, op.parameters, id = op.path+"/namespaces/{namespace}", append(op.parameters, namespace), append(id, "namespaced")
	}
	op.path, id = op.path+"/"+r.Resource, append(id, r.Kind)
	if v.onObject || part.Name != "" {
		op.path, op.parameters = op.path+"/{name}", append(op.parameters, objectName)
	}
	if part.Name != "" {
		op.path, id = op.path+"/"+part.Name, append(id, part.Name)
	}
	if r.Namespaced && !inNamespace {
		id = append(id, "for all namespaces")
	}
	op.id = endpointsopenapi.ToValidOperationID(strings.Join(id, " "), false)
	if part.Proxied { // the backend decides what it takes and gives
		op.action, op.produces, op.codes = "connect", []string{"*/*"}, []int{http.StatusOK}
		return op
	}
	op.parameters = slices.Concat(op.parameters, v.parameters, []parameter{pretty})
	op.setContent(r, verbName)
	return op
}

func (op *operation) setContent(r *apiset.Resource, verbName string) {
	if r.Protobuf {
		op.produces = append(op.produces, runtime.ContentTypeProtobuf)
	}
	switch verbName {
	case "create", "update":
		op.body, op.consumes = op.reply, op.produces
	case "delete", "deletecollection":
		op.body, op.consumes, op.reply = models.DeleteOptions, op.produces, models.Status
	case "list", "watch":
		op.reply = r.ListModel
	case "patch":
		op.body, op.consumes = models.Patch, []string{string(types.JSONPatchType), string(types.MergePatchType), string(types.ApplyYAMLPatchType)}
		// kubectl apply chooses its kind of patch from this list.
		if r.Definition == nil {
			op.consumes = append(op.consumes, string(types.StrategicMergePatchType))
		}
	}
}

func (op *operation) bodyRequired() bool { return op.method != http.MethodDelete }

func (op *operation) extensions() map[string]any {
	return map[string]any{"x-kubernetes-action": op.action, models.KindExtension: models.KindValue(op.kind)}
}

// GroupVersionPath is where a group's version is served, such as /api/v1.
func GroupVersionPath(version schema.GroupVersion) string {
	if version.Group == "" {
		return "/api/" + version.Version
	}
	return "/apis/" + version.String()
}
