// Package virtual serves /services/: narrower views of other people's
// workspaces. What a view shows is derived from bindings as it is read, and
// nothing is stamped on the objects.
//
// It is not for use outside warren.
package virtual

import (
	"context"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/utils/lru"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apiset"
	"github.com/warren-gateway/warren/tenancy/authz"
	"github.com/warren-gateway/warren/tenancy/directory"
	"github.com/warren-gateway/warren/tenancy/scoped"
	"github.com/warren-gateway/warren/tenancy/site"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/store"
)

// cachedSets bounds the API sets that are kept ready for export views.
const cachedSets = 1024

// Exports finds the views of APIExports.
func Exports(index *directory.Directory) site.Finder {
	type setKey struct {
		export   *directory.Export
		wildcard bool
	}
	sets := lru.New(cachedSets)
	return func(address tenancy.Address) site.Site {
		export := index.Resolve(address.Owner).Export(address.Name)
		if export == nil {
			return nil
		}
		view := &exportView{export: export, address: address}
		key := setKey{export, address.Workspace == logicalcluster.Wildcard}
		if cached, ok := sets.Get(key); ok {
			view.apis = cached.(*apiset.Set)
		} else {
			view.apis = exportAPIs(index.Builtin(), export, key.wildcard)
			sets.Add(key, view.apis)
		}
		if key.wildcard {
			view.cluster = tenancy.Wildcard
		} else if consumer := index.Resolve(address.Workspace); consumer != nil && (ownBindings{export.ID}).Enters(consumer.Bindings) {
			view.cluster, view.bindings = consumer.ID, consumer.Bindings
		}
		return view
	}
}

func exportAPIs(builtin *apiset.Set, export *directory.Export, wildcard bool) *apiset.Set {
	var resources []*apiset.Resource
	for _, definition := range export.Definitions {
		resources = append(resources, definition.Resources...)
	}
	for _, resource := range builtin.Resources() {
		if resource.Stored == store.Bindings.Resource() {
			resources = append(resources, resource.Limited("get", "list", "watch"))
		}
	}
	if wildcard {
		resources = site.ForWildcard(resources)
	}
	return apiset.New(resources...)
}

// exportView is one export's view of one consumer, or of all.
type exportView struct {
	export  *directory.Export
	address tenancy.Address
	apis    *apiset.Set
	// cluster is empty if the address names no consumer. A provider is not told
	// whether the workspace is missing or only unbound.
	cluster  logicalcluster.Name
	bindings []*tenancy.Binding
}

func (v *exportView) Cluster() logicalcluster.Name { return v.cluster }

func (v *exportView) APIs() *apiset.Set { return v.apis }

func (v *exportView) Admits(_ context.Context, caller user.Info) bool {
	return authz.IsServerAdmin(caller)
}

func (v *exportView) Authorize(context.Context, authorizer.Attributes) error { return nil }

func (v *exportView) Unusable() error {
	if v.cluster != "" {
		return nil
	}
	return status.Forbidden("workspace %q does not exist or has no APIBinding to APIExport %q in workspace %q",
		v.address.Workspace, v.address.Name, v.address.Owner)
}

func (v *exportView) Open(name schema.GroupVersionResource) (*apiset.Resource, scoped.Scope, error) {
	resource := v.apis.Find(name)
	if resource == nil {
		return nil, scoped.Scope{}, v.apis.Missing(name)
	}
	id := v.export.ID
	scope := scoped.Scope{Causes: []string{store.Exports.Key(id.Cluster, "", id.Name), store.Schemas.Prefix(id.Cluster, "")}}
	if resource.Definition == nil {
		scope.View = ownBindings{id}
		return resource, scope, nil
	}
	objects := exportedObjects{export: id, resource: resource.Stored, identity: v.export.Identity}
	if v.cluster != tenancy.Wildcard && !objects.Enters(v.bindings) {
		return nil, scope, status.Forbidden("the APIBinding in workspace %q has not bound %s; its conditions say why", v.address.Workspace, resource.Stored)
	}
	scope.View, scope.Collection = objects, store.Custom(resource.Stored, objects.identity)
	return resource, scope, nil
}

// exportedObjects shows an exported resource in the workspaces that bound it
// from this export. The collection alone would not do, as exports can share an identity.
type exportedObjects struct {
	export   tenancy.ExportID
	resource schema.GroupResource
	identity string
}

func (e exportedObjects) Enters(bindings []*tenancy.Binding) bool {
	return slices.ContainsFunc(bindings, func(binding *tenancy.Binding) bool {
		return binding.Export == e.export && slices.ContainsFunc(binding.Resources, func(bound tenancy.BoundResource) bool {
			return bound.GroupResource == e.resource && bound.Identity == e.identity
		})
	})
}

func (e exportedObjects) Shows([]*tenancy.Binding, runtime.Object) bool { return true }

func (e exportedObjects) Shifts(before, after []*tenancy.Binding) bool {
	return e.Enters(before) != e.Enters(after)
}

// ownBindings shows the APIBindings to one export.
type ownBindings struct{ export tenancy.ExportID }

func (o ownBindings) Enters(bindings []*tenancy.Binding) bool {
	return slices.ContainsFunc(bindings, func(binding *tenancy.Binding) bool { return binding.Export == o.export })
}

func (o ownBindings) Shows(_ []*tenancy.Binding, object runtime.Object) bool {
	binding := object.(*apisv1alpha2.APIBinding)
	return binding.Status.APIExportClusterName == o.export.Cluster.String() && binding.Spec.Reference.Export.Name == o.export.Name
}

// Shifts is never true, because a binding comes into view only by a change of its own.
func (o ownBindings) Shifts(_, _ []*tenancy.Binding) bool { return false }
