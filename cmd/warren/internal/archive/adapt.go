package archive

import (
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
)

// references lists, by kind, the fields that hold objects with a workspace's path.
var references = map[string][]string{
	"APIBinding.apis.kcp.io":             {"spec.reference.export"},
	"APIExportEndpointSlice.apis.kcp.io": {"spec.export"},
	"Workspace.tenancy.kcp.io":           {"spec.type"},
	"WorkspaceType.tenancy.kcp.io": {
		"spec.defaultAPIBindings", "spec.defaultChildWorkspaceType", "spec.extend.with", "spec.limitAllowedChildren.types", "spec.limitAllowedParents.types",
	},
}

// move returns where a path or ID leads after the import. One outside the tree stays as it is.
func (im *importer) move(path string) string {
	first, _, _ := strings.Cut(path, ":")
	for _, w := range im.Workspaces {
		if w.Cluster == first {
			path = w.Path + path[len(first):]
			break
		}
	}
	if top := im.Workspaces[0].Path; path == top || strings.HasPrefix(path, top+":") {
		return im.target + path[len(top):]
	}
	return path
}

// adapt returns a copy of an archived object that can be created in the new tree.
func (im *importer) adapt(archived *unstructured.Unstructured) *unstructured.Unstructured {
	object := archived.DeepCopy()
	for _, field := range []string{"uid", "resourceVersion", "creationTimestamp", "generation", "ownerReferences"} {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	tenancy.Annotate(object, logicalcluster.AnnotationKey, "")

	kind := object.GroupVersionKind().GroupKind().String()
	for _, field := range references[kind] {
		for _, reference := range objects(object.Object, strings.Split(field, ".")...) {
			if path := text(reference, "path"); path != "" {
				reference["path"] = im.move(path)
			}
		}
	}
	switch kind {
	case "RoleBinding.rbac.authorization.k8s.io", "ClusterRoleBinding.rbac.authorization.k8s.io":
		for _, subject := range objects(object.Object, "subjects") {
			subject["name"] = im.moveSubject(text(subject, "name"))
		}
	case "Secret":
		if text(object.Object, "type") == string(corev1.SecretTypeServiceAccountToken) { // the server issues a new token
			delete(object.Object, "data")
			tenancy.Annotate(object, corev1.ServiceAccountUIDKey, "")
		}
	}
	return object
}

// moveSubject renames the service accounts of archived workspaces, whose names hold an ID.
func (im *importer) moveSubject(name string) string {
	for _, prefix := range []string{authz.GlobalAccountPrefix, authz.ClusterGroupPrefix} {
		before, rest, found := strings.Cut(name, prefix)
		if old, _, _ := strings.Cut(rest, ":"); found && im.clusters[old] != "" {
			return before + prefix + im.clusters[old] + rest[len(old):]
		}
	}
	return name
}
