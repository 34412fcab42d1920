package virtual

import (
	"slices"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
)

// binder returns the binding through which a workspace serves an exported resource, or nil.
func binder(bindings []*tenancy.Binding, resource schema.GroupResource, identity string) *tenancy.Binding {
	for _, binding := range bindings {
		for _, bound := range binding.Resources {
			if bound.GroupResource == resource && bound.Identity == identity {
				return binding
			}
		}
	}
	return nil
}

// exportedObjects shows an exported resource in the workspaces that bound it
// from this export. The collection alone would not do, as exports can share an identity.
type exportedObjects struct {
	export   tenancy.ExportID
	resource schema.GroupResource
	identity string
}

func (e exportedObjects) Enters(bindings []*tenancy.Binding) bool {
	binding := binder(bindings, e.resource, e.identity)
	return binding != nil && binding.Export == e.export && !binding.Importing
}

func (e exportedObjects) Shows([]*tenancy.Binding, objectstore.Candidate) bool { return true }

func (e exportedObjects) Shifts(before, after []*tenancy.Binding) bool {
	return e.Enters(before) != e.Enters(after)
}

// ownBindings shows the APIBindings to one export, and any others that it has claimed.
type ownBindings struct{ claimedObjects }

func (o ownBindings) Enters(bindings []*tenancy.Binding) bool { return binds(bindings, o.export) }

func binds(bindings []*tenancy.Binding, export tenancy.ExportID) bool {
	return slices.ContainsFunc(bindings, func(binding *tenancy.Binding) bool { return binding.Export == export })
}

func (o ownBindings) Shows(bindings []*tenancy.Binding, candidate objectstore.Candidate) bool {
	binding := candidate.Object().(*apisv1alpha2.APIBinding)
	return binding.Status.APIExportClusterName == o.export.Cluster.String() && binding.Spec.Reference.Export.Name == o.export.Name ||
		o.claimedObjects.Shows(bindings, candidate)
}
