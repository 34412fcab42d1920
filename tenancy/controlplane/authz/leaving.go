package authz

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// MayRelease is true of the requests that it takes to find objects and remove their finalizers.
func MayRelease(verb, subresource string) bool {
	return subresource == "" && slices.Contains([]string{"get", "list", "patch", "update"}, verb)
}

// Leaving reports whether a resource's objects in a namespace, or in all if that
// is empty, are to go because their binding, namespace or workspace is being
// deleted. No provider may then keep their finalizers in place.
func (a *Authorizer) Leaving(cluster *directory.Cluster, resource schema.GroupResource, namespace string) (bool, error) {
	if cluster == nil || a.ProvidersHold {
		return false, nil
	}
	if source, _ := cluster.Source(resource); cluster.Deleting || source.Binding != nil && source.Deleting {
		return true, nil
	}
	holder, err := storage.Namespaces.Get(a.directory.Snapshot(), cluster.ID, "", namespace)
	if storage.IsUnavailable(err) { // whereas a damaged one frees nothing
		return false, err
	}
	return holder != nil && holder.DeletionTimestamp != nil, nil
}

// WithinMaximumOrLeaving is [Authorizer.WithinProvidersMaximum] but for what a
// consumer needs in order to leave. Admission holds such a write to the removal of finalizers.
func (a *Authorizer) WithinMaximumOrLeaving(cluster *directory.Cluster, request authorizer.Attributes) error {
	refusal := a.WithinProvidersMaximum(cluster, request)
	if refusal == nil || !MayRelease(request.GetVerb(), request.GetSubresource()) {
		return refusal
	}
	if leaving, err := a.Leaving(cluster, resourceOf(request), request.GetNamespace()); !leaving {
		return cmp.Or(err, refusal)
	}
	return nil
}
