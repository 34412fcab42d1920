package directory

import (
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Cluster is one workspace at one moment.
type Cluster struct {
	ID logicalcluster.Name
	// Parent is empty for root and a home, whose Name is their whole path.
	Parent logicalcluster.Name
	Name   string
	// Type is the path of its WorkspaceType, the type's name last.
	Type     logicalcluster.Path
	Phase    corev1alpha1.LogicalClusterPhaseType
	Deleting bool
	// Retained says that it has been deleted, and that a DeletedWorkspace in its parent stands for it.
	Retained bool
	damaged  bool
	// These count its WorkspaceQuotas, and the bindings that its descendants inherit.
	quotas, passedGrants, passedRules int32
	// Suspended is why its parent has suspended it, if that is so.
	Suspended string
	// RequiredGroups limits who may enter, unless it is empty.
	RequiredGroups string
	// MaxObjects limits how many it holds, unless it is zero.
	MaxObjects int64
	// PolicyVersion changes with every change to the workspace's RBAC objects.
	PolicyVersion int

	// APIs returns what the workspace serves. It is built on first use, so its own tenant pays for that.
	APIs     func() *apiset.Set
	Bindings []*tenancy.Binding
	// Sources has an entry for each custom or bound resource in APIs.
	Sources []Source

	crds         map[string]Source
	schemas      map[string]*Schema
	exports      map[string]*Export
	cached       map[string]*cachedResource
	cachedSlices map[string]cachedSlice
}

// Source is where a custom or bound resource comes from.
type Source struct {
	Definition *apiset.Definition
	// Binding is nil for a resource of the workspace's own CRD.
	Binding  *tenancy.Binding
	Identity string
	Deleting bool
	// Catalogue and Mixed are as in [tenancy.BoundResource], and Mixed is set for a CRD too.
	Catalogue, Mixed bool
}

// Collection returns where the resource's objects lie.
func (s Source) Collection() storage.Collection {
	return storage.Custom(s.Definition.GroupResource, s.Identity)
}

// Key returns the key of the CRD or APIBinding, in the workspace that has the Source.
func (s Source) Key(cluster logicalcluster.Name) string {
	if s.Binding != nil {
		return storage.Bindings.Key(cluster, "", s.Binding.Name)
	}
	return storage.CRDs.Key(cluster, "", apiset.CRDName(s.Definition.GroupResource))
}

// Source finds where a resource comes from. It finds no built-in one. c may be nil.
func (c *Cluster) Source(resource schema.GroupResource) (Source, bool) {
	if c == nil {
		return Source{}, false
	}
	for _, source := range c.Sources {
		if source.Definition.GroupResource == resource {
			return source, true
		}
	}
	return Source{}, false
}

// KeyOf returns where a cluster-scoped custom object would lie, or nothing if its kind is not served. c may be nil.
func (c *Cluster) KeyOf(reference corev1.TypedLocalObjectReference) string {
	if c == nil {
		return ""
	}
	for _, source := range c.Sources {
		if defined := source.Definition; defined.Group == ptr.Deref(reference.APIGroup, "") && defined.Names.Kind == reference.Kind {
			return source.Collection().Key(c.ID, "", reference.Name)
		}
	}
	return ""
}

// BindingTo returns one of the workspace's bindings to an export, or nil. c may be nil.
func (c *Cluster) BindingTo(id tenancy.ExportID) *tenancy.Binding {
	if c == nil {
		return nil
	}
	for _, binding := range c.Bindings {
		if binding.Export == id {
			return binding
		}
	}
	return nil
}

// Accepts reports whether the workspace has accepted one of an export's claims.
func (c *Cluster) Accepts(claimer tenancy.ExportID, claim apisv1alpha2.PermissionClaim) bool {
	return slices.ContainsFunc(c.Bindings, func(binding *tenancy.Binding) bool {
		return binding.Export == claimer &&
			slices.ContainsFunc(binding.Claims, func(applied apisv1alpha2.ScopedPermissionClaim) bool { return applied.EqualGRI(claim) })
	})
}

// Binds reports whether one of the workspace's bindings uses a schema. c may be nil.
func (c *Cluster) Binds(schema types.UID) bool {
	return c != nil && slices.ContainsFunc(c.Bindings, func(binding *tenancy.Binding) bool {
		return slices.ContainsFunc(binding.Resources, func(bound tenancy.BoundResource) bool { return bound.SchemaUID == schema }) ||
			slices.ContainsFunc(binding.Actions, func(bound tenancy.BoundAction) bool { return bound.SchemaUID == schema })
	})
}
