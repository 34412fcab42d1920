package authz

import (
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
func (a *Authorizer) Leaving(cluster *directory.Cluster, resource schema.GroupResource, namespace string) bool {
	if cluster == nil || a.ProvidersHold {
		return false
	}
	if source, _ := cluster.Source(resource); cluster.Deleting || source.Binding != nil && source.Deleting {
		return true
	}
	holder, _ := storage.Namespaces.Get(a.directory.Snapshot(), cluster.ID, "", namespace) // an unreadable one frees nothing
	return holder != nil && holder.DeletionTimestamp != nil
}

// WithinMaximumOrLeaving is [Authorizer.WithinProvidersMaximum] but for what a
// consumer needs in order to leave. Admission holds such a write to the removal of finalizers.
func (a *Authorizer) WithinMaximumOrLeaving(cluster *directory.Cluster, request authorizer.Attributes) error {
	refusal := a.WithinProvidersMaximum(cluster, request)
	if refusal != nil && MayRelease(request.GetVerb(), request.GetSubresource()) && a.Leaving(cluster, resourceOf(request), request.GetNamespace()) {
		return nil
	}
	return refusal
}
