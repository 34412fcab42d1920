package workspace

import (
	"context"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/warning"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// populate writes what every workspace starts with.
func (m *Manager) populate(txn *storage.Txn, id logicalcluster.Name, self *corev1alpha1.LogicalCluster) error {
	if err := storage.LogicalClusters.Put(txn, id, self); err != nil {
		return err
	}
	if creator := self.Spec.CreatedBy; creator != nil {
		name := authz.GlobalName(authz.Creator(creator))
		if err := storage.ClusterRoleBindings.Add(txn, id, &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: "workspace-admin"},
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "cluster-admin"},
			Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: name}},
		}); err != nil {
			return err
		}
	}
	txn.Then(m.finishingNow(id))
	return storage.Namespaces.Add(txn, id, storage.NewNamespace(metav1.NamespaceDefault))
}

// finishingNow is finishPopulating for a request, whose workspace stands though its tree has no room for more.
func (m *Manager) finishingNow(id logicalcluster.Name) func(context.Context) error {
	return func(ctx context.Context) error {
		err := m.finishPopulating(ctx, id, controller.Never)
		if storage.IsOverLimit(err) {
			warning.AddWarning(ctx, "", "the workspace gets its default bindings and kube-system once there is room: "+err.Error())
			return nil
		}
		return err
	}
}

// finishPopulating adds what the first transaction has no room for. kube-system
// comes last and cannot be deleted, so a crash in between shows by its absence.
func (m *Manager) finishPopulating(ctx context.Context, id logicalcluster.Name, await controller.Await) error {
	place := storage.Place{Collection: storage.Namespaces.Collection, Cluster: id, Name: metav1.NamespaceSystem}
	populated := m.Store.Get(storage.Namespaces.Key(id, "", place.Name)) != nil
	if err := m.bindDefaults(ctx, id, populated, await); err != nil || populated {
		return err
	}
	_, err := m.Store.Do(ctx, func(txn *storage.Txn) error {
		if !m.Directory.Takes(txn, place) {
			return nil
		}
		return storage.Namespaces.Add(txn, id, storage.NewNamespace(place.Name))
	})
	return err
}

// Bootstrap makes the root workspace and the built-in types, where they are missing.
func (m *Manager) Bootstrap(ctx context.Context) error {
	_, err := m.Store.Do(ctx, func(txn *storage.Txn) error {
		self, err := storage.LogicalClusters.Get(txn, tenancy.Root, "", corev1alpha1.LogicalClusterName)
		if err != nil && !storage.IsUnreadable(err) { // a damaged one is made anew
			return err
		}
		if self == nil {
			self = m.newLogicalCluster(tenancy.Root.Path(), builtinType("root"))
		}
		self.Status.URL = m.url(tenancy.Root.Path())
		return m.populate(txn, tenancy.Root, self)
	})
	if err != nil {
		return err
	}
	for _, builtin := range builtinTypes() {
		if _, err := m.Store.Do(ctx, func(txn *storage.Txn) error { return storage.WorkspaceTypes.Add(txn, tenancy.Root, builtin.DeepCopy()) }); err != nil {
			return err
		}
	}
	for _, record := range m.Store.Scan(storage.Range{Prefix: string(relocations.Collection)}) {
		if err := m.dropFormerOf(ctx, record.Cluster); err != nil {
			m.Directory.LoggerIn(record.Cluster).Error(err, "Cannot remove the Workspace that a move has left behind; a controller tries again")
		}
	}
	_, err = m.Store.Do(ctx, m.publishShard)
	return err
}

func builtinType(name tenancyv1alpha1.WorkspaceTypeName) typeReference {
	return typeReference{Path: tenancy.Root.String(), Name: name}
}

func builtinTypes() []*tenancyv1alpha1.WorkspaceType {
	universal := builtinType("universal")
	only := func(types ...typeReference) *tenancyv1alpha1.WorkspaceTypeSelector {
		return &tenancyv1alpha1.WorkspaceTypeSelector{Types: types, None: len(types) == 0}
	}
	specs := map[string]tenancyv1alpha1.WorkspaceTypeSpec{
		"universal":    {},
		"root":         {DefaultChildWorkspaceType: new(builtinType("organization")), LimitAllowedParents: only()},
		"organization": {LimitAllowedParents: only(builtinType("root")), LimitAllowedChildren: only(universal)},
		"team":         {LimitAllowedParents: only(builtinType("organization"), builtinType("team"))},
		"home":         {LimitAllowedParents: only()},
	}
	var types []*tenancyv1alpha1.WorkspaceType
	for name, spec := range specs {
		if spec.DefaultChildWorkspaceType == nil {
			spec.DefaultChildWorkspaceType = &universal
		}
		if name != string(universal.Name) {
			spec.Extend.With = []typeReference{universal}
		}
		types = append(types, &tenancyv1alpha1.WorkspaceType{Spec: spec, ObjectMeta: metav1.ObjectMeta{
			Name: name, Generation: 1, Annotations: map[string]string{tenancy.PathAnnotation: tenancy.Root.String()},
		}})
	}
	return types
}
