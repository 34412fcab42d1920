package archive

import (
	"cmp"
	"crypto/x509"
	"encoding/base64"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/status"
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

// publicTypes are those in root that anyone may use.
var publicTypes = []string{"organization", "universal", "team"}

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
	case "CustomResourceDefinition.apiextensions.k8s.io":
		dropPlaceholderCA(object)
	case "Secret":
		if text(object.Object, "type") == string(corev1.SecretTypeServiceAccountToken) { // the server issues a new token
			delete(object.Object, "data")
			tenancy.Annotate(object, corev1.ServiceAccountUIDKey, "")
		}
	}
	return object
}

// dropPlaceholderCA lets a CRD be served that an earlier release has served though its caBundle holds no certificate.
func dropPlaceholderCA(crd *unstructured.Unstructured) {
	path := []string{"spec", "conversion", "webhook", "clientConfig", "caBundle"}
	bundle, _ := base64.StdEncoding.DecodeString(text(crd.Object, path...)) // the server names a fault in the encoding
	conditions := objects(crd.Object, "status", "conditions")
	served := slices.ContainsFunc(conditions, func(condition map[string]any) bool {
		return condition["type"] == "Established" && condition["status"] == "True"
	})
	if served && len(bundle) > 0 && !x509.NewCertPool().AppendCertsFromPEM(bundle) {
		unstructured.RemoveNestedField(crd.Object, path...)
	}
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

// outsideReferences lists the exports and types that the archive names outside its tree, but for the types that anyone may use.
func (all *index) outsideReferences() []string {
	const inside = "/" // no path holds one
	outside, mover := sets.New[string](), &importer{index: all, target: inside}
	note := func(object *unstructured.Unstructured) {
		kind := object.GroupVersionKind().GroupKind().String()
		for _, field := range references[kind] {
			for _, reference := range objects(object.Object, strings.Split(field, ".")...) {
				path, name := text(reference, "path"), text(reference, "name")
				isType := !strings.HasSuffix(field, ".export") && field != "spec.defaultAPIBindings"
				if field == "spec.defaultAPIBindings" {
					name = text(reference, "export")
				}
				switch moved := mover.move(path); {
				case isType && cmp.Or(path, "root") == "root" && slices.Contains(publicTypes, name):
				case path == "" && field != "spec.type": // a Workspace's type is looked for in its ancestors
				case moved == path || !strings.HasPrefix(moved, inside):
					outside.Insert(status.Quote(strings.TrimPrefix(path+":"+name, ":")))
				}
			}
		}
	}
	for _, w := range all.Workspaces {
		if w.Object != nil {
			note(w.Object)
		}
		for _, l := range w.Lists {
			for i := range l.items {
				note(&l.items[i])
			}
		}
	}
	return sets.List(outside)
}
