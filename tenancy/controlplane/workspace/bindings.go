package workspace

import (
	"cmp"
	"context"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/controlplane/pin"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// defaultBinding is a binding that a workspace's type asks for.
type defaultBinding struct {
	apisv1alpha2.ExportBindingReference
	// export is nil while there is none.
	export     *directory.Export
	maintained bool
}

func (b defaultBinding) unavailable() bool {
	return b.export == nil || b.export.Identity == "" || b.export.Incomplete
}

// defaultBindings looks up what types ask for, and awaits the exports that are unavailable.
func (m *Manager) defaultBindings(types []*pinnedType, await controller.Await) ([]defaultBinding, error) {
	var all []defaultBinding
	for _, t := range types {
		for _, listed := range t.Spec.DefaultAPIBindings {
			provider, err := m.follow(t, pin.ToDefaultBinding(listed), await)
			if err != nil {
				return nil, err
			}
			id := tenancy.ExportID{Cluster: provider, Name: listed.Export}
			if m.Directory.Cluster(provider).StandsIn(id.Name) {
				continue
			}
			wanted := defaultBinding{
				ExportBindingReference: apisv1alpha2.ExportBindingReference{Path: cmp.Or(listed.Path, t.Annotations[tenancy.PathAnnotation]), Name: listed.Export},
				export:                 m.Directory.Export(id),
				maintained:             t.maintains(),
			}
			if wanted.unavailable() && id.Cluster != "" {
				await(storage.Exports.Key(id.Cluster, "", id.Name))
				await(kcpapi.Schemas.Prefix(id.Cluster, ""))
				wanted.export = m.Directory.Export(id)
			}
			all = append(all, wanted)
		}
	}
	return all, nil
}

// usable leaves out the extended types whose bindings a workspace's creator may
// not use. Extending a type once its workspace is made must not gain them.
func (m *Manager) usable(id logicalcluster.Name, lineage []*pinnedType) ([]*pinnedType, error) {
	var usable []*pinnedType
	readSelf := m.lazySelf(id)
	for i, t := range lineage {
		if i > 0 && len(t.Spec.DefaultAPIBindings) > 0 {
			self, err := readSelf()
			may := self != nil
			if may && self.Spec.Owner != nil { // the type of root and of homes is not a tenant's choice
				may, err = m.creatorMayUse(self, t.home, t.Name)
			}
			if err != nil {
				return nil, err
			}
			if !may {
				continue
			}
		}
		usable = append(usable, t)
	}
	return usable, nil
}

// bindDefaults makes the bindings of a workspace's type: all of them until it is
// populated and initialized, and from then on those that the type maintains.
func (m *Manager) bindDefaults(ctx context.Context, id logicalcluster.Name, populated bool, await controller.Await) error {
	cluster := m.Directory.Cluster(id)
	if cluster == nil || cluster.Deleting {
		return nil
	}
	types, err := m.lineageOf(cluster, await)
	if storage.IsUnavailable(err) { // whereas a type that is gone asks for nothing
		return err
	}
	selfKey := storage.LogicalClusters.Key(id, "", corev1alpha1.LogicalClusterName)
	var holdsUp bool
	if cluster.Phase == corev1alpha1.LogicalClusterPhaseInitializing {
		self, err := storage.LogicalClusters.Decode(m.Store.Get(selfKey))
		if self == nil {
			return err
		}
		holdsUp = slices.Contains(self.Status.Initializers, tenancyv1alpha1.WorkspaceAPIBindingsInitializer)
	}
	if types, err = m.usable(id, types); err != nil {
		return err
	}
	types = slices.DeleteFunc(types, func(t *pinnedType) bool { return populated && !holdsUp && !t.maintains() })

	defaults, err := m.defaultBindings(types, await)
	if err != nil {
		return err
	}
	var pending []string
	for _, wanted := range defaults {
		if wanted.unavailable() {
			pending = append(pending, wanted.Path+":"+wanted.Name)
			continue
		}
		if wanted.maintained {
			await(storage.Bindings.Prefix(id, ""))
		}
		if _, err := m.Store.Do(ctx, func(txn *storage.Txn) error {
			return m.Exports.BindDefault(txn, id, wanted.ExportBindingReference, wanted.export)
		}); err != nil {
			return err
		}
	}
	if !holdsUp {
		return nil
	}
	return storage.LogicalClusters.Update(ctx, m.Store, selfKey, func(txn *storage.Txn, self *corev1alpha1.LogicalCluster) error {
		if len(pending) > 0 {
			conditions.MarkFalse(self, tenancyv1alpha1.WorkspaceAPIBindingsInitialized, tenancyv1alpha1.WorkspaceInitializedWaitingOnAPIBindings,
				conditionsv1alpha1.ConditionSeverityWarning, "waiting for the APIExports [%s] to exist, with an identity and all their schemas", status.List(pending))
		} else {
			conditions.MarkTrue(self, tenancyv1alpha1.WorkspaceAPIBindingsInitialized)
			self.Status.Initializers = slices.DeleteFunc(self.Status.Initializers, func(entry corev1alpha1.LogicalClusterInitializer) bool {
				return entry == tenancyv1alpha1.WorkspaceAPIBindingsInitializer
			})
		}
		return publish(txn, self)
	})
}
