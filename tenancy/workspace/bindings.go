package workspace

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/authz"
	"github.com/warren-gateway/warren/tenancy/controller"
	"github.com/warren-gateway/warren/tenancy/directory"
	"github.com/warren-gateway/warren/tenancy/store"
)

// defaultBinding is a binding that a workspace's type asks for.
type defaultBinding struct {
	apisv1alpha2.ExportBindingReference
	// export is nil while there is none.
	export     *directory.Export
	maintained bool
}

func (b defaultBinding) unavailable() bool {
	return b.export == nil || b.export.Identity == "" || len(b.export.Definitions) < len(b.export.Object.Spec.Resources)
}

func (m *Manager) defaultBindings(types []*tenancyv1alpha1.WorkspaceType) []defaultBinding {
	var wanted []defaultBinding
	for _, t := range types {
		for _, listed := range t.Spec.DefaultAPIBindings {
			path := cmp.Or(listed.Path, t.Annotations[tenancy.PathAnnotation])
			wanted = append(wanted, defaultBinding{
				ExportBindingReference: apisv1alpha2.ExportBindingReference{Path: path, Name: listed.Export},
				export:                 m.Directory.Resolve(logicalcluster.NewPath(path)).Export(listed.Export),
				maintained:             ptr.Deref(t.Spec.DefaultAPIBindingLifecycle, "") == tenancyv1alpha1.APIBindingLifecycleModeMaintain,
			})
		}
	}
	return wanted
}

// usable leaves out the extended types whose bindings a workspace's creator may
// not use. Extending a type once its workspace is made must not gain them.
func (m *Manager) usable(id logicalcluster.Name, lineage []*tenancyv1alpha1.WorkspaceType) []*tenancyv1alpha1.WorkspaceType {
	return slices.DeleteFunc(slices.Clone(lineage), func(t *tenancyv1alpha1.WorkspaceType) bool {
		if t == lineage[0] || len(t.Spec.DefaultAPIBindings) == 0 {
			return false
		}
		self, _ := store.LogicalClusters.Get(m.Store, id, "", corev1alpha1.LogicalClusterName) // an unreadable one gets nothing
		// The type of root and of homes is not a tenant's choice.
		return self == nil || self.Spec.Owner != nil && !m.mayUse(authz.Creator(self.Spec.CreatedBy), t)
	})
}

// bindDefaults makes the bindings of a workspace's type: all of them until it is
// furnished and initialized, and from then on those that the type maintains.
func (m *Manager) bindDefaults(ctx context.Context, id logicalcluster.Name, furnished bool, await controller.Await) error {
	cluster := m.Directory.Cluster(id)
	if cluster == nil || cluster.Deleting {
		return nil
	}
	types, _ := m.lineage(typeOf(cluster), await) // a type that is gone asks for nothing
	selfKey := store.LogicalClusters.Key(id, "", corev1alpha1.LogicalClusterName)
	var holdsUp bool
	if cluster.Phase == corev1alpha1.LogicalClusterPhaseInitializing {
		self, err := store.LogicalClusters.Decode(m.Store.Get(selfKey))
		if self == nil {
			return err
		}
		holdsUp = slices.Contains(self.Status.Initializers, tenancyv1alpha1.WorkspaceAPIBindingsInitializer)
	}
	if holdsUp {
		await(string(store.Exports.Collection))
		await(string(store.Schemas.Collection))
	}

	var pending []string
	for _, wanted := range m.defaultBindings(m.usable(id, types)) {
		if furnished && !holdsUp && !wanted.maintained {
			continue
		}
		if wanted.unavailable() {
			pending = append(pending, wanted.Path+":"+wanted.Name)
			await(string(store.Exports.Collection))
			await(string(store.Schemas.Collection))
			continue
		}
		if wanted.maintained {
			await(store.Bindings.Prefix(id, ""))
		}
		if _, err := m.Store.Do(ctx, func(txn *store.Txn) error { return m.bind(txn, id, wanted) }); err != nil {
			return err
		}
	}
	if !holdsUp {
		return nil
	}
	return store.LogicalClusters.Update(ctx, m.Store, selfKey, func(txn *store.Txn, self *corev1alpha1.LogicalCluster) error {
		if len(pending) > 0 {
			conditions.MarkFalse(self, tenancyv1alpha1.WorkspaceAPIBindingsInitialized, tenancyv1alpha1.WorkspaceInitializedWaitingOnAPIBindings,
				conditionsv1alpha1.ConditionSeverityWarning, "waiting for the APIExports %v to exist, with an identity and all their schemas", pending)
		} else {
			conditions.MarkTrue(self, tenancyv1alpha1.WorkspaceAPIBindingsInitialized)
			self.Status.Initializers = slices.DeleteFunc(self.Status.Initializers, func(entry corev1alpha1.LogicalClusterInitializer) bool {
				return entry == tenancyv1alpha1.WorkspaceAPIBindingsInitializer
			})
		}
		return publish(txn, self)
	})
}

// bind makes one default binding, unless the workspace has its own to that
// export. It accepts every claim that has no answer yet.
func (m *Manager) bind(txn *store.Txn, id logicalcluster.Name, wanted defaultBinding) error {
	const maxNameLength, suffixLength = 253, 5
	name := fmt.Sprintf("%.*s-%s", maxNameLength-1-suffixLength, wanted.Name, digest(id.String() + " " + wanted.Path + ":" + wanted.Name)[:suffixLength])
	if !m.Directory.Takes(txn, store.Place{Collection: store.Bindings.Collection, Cluster: id}) {
		return nil
	}
	binding, err := store.Bindings.Get(txn, id, "", name)
	if err != nil || binding == nil && m.Directory.Cluster(id).BindingTo(wanted.export.ID) != nil {
		return err
	}
	if binding == nil {
		binding = &apisv1alpha2.APIBinding{ObjectMeta: metav1.ObjectMeta{Name: name, Generation: 1}}
		binding.Spec.Reference.Export = &wanted.ExportBindingReference
		m.Directory.AnnotatePath(id, binding)
	}
	for _, claim := range wanted.export.Object.Spec.PermissionClaims {
		if !slices.ContainsFunc(binding.Spec.PermissionClaims, func(answer apisv1alpha2.AcceptablePermissionClaim) bool { return answer.EqualGRI(claim) }) {
			selector := ptr.Deref(claim.DefaultSelector, apisv1alpha2.PermissionClaimSelector{MatchAll: true})
			binding.Spec.PermissionClaims = append(binding.Spec.PermissionClaims, apisv1alpha2.AcceptablePermissionClaim{
				State: apisv1alpha2.ClaimAccepted, ScopedPermissionClaim: apisv1alpha2.ScopedPermissionClaim{PermissionClaim: claim, Selector: selector},
			})
		}
	}
	if err := m.SettleBinding(txn, id, binding, controller.Never); err != nil {
		return err
	}
	return store.Bindings.Put(txn, id, binding)
}
