package workspace

import (
	"context"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/authz"
	"github.com/warren-gateway/warren/tenancy/controller"
	"github.com/warren-gateway/warren/tenancy/store"
)

// NewNamespace returns a namespace as the API would have made it.
func NewNamespace(name string) *corev1.Namespace {
	return &corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelMetadataName: name}},
		Spec:       corev1.NamespaceSpec{Finalizers: []corev1.FinalizerName{corev1.FinalizerKubernetes}},
		Status:     corev1.NamespaceStatus{Phase: corev1.NamespaceActive},
	}
}

// furnish writes what every workspace starts with.
func (m *Manager) furnish(txn *store.Txn, id logicalcluster.Name, self *corev1alpha1.LogicalCluster) error {
	if err := store.LogicalClusters.Put(txn, id, self); err != nil {
		return err
	}
	if creator := self.Spec.CreatedBy; creator != nil {
		name := authz.GlobalName(authz.Creator(creator))
		if err := store.ClusterRoleBindings.Add(txn, id, &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: "workspace-admin"},
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "cluster-admin"},
			Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: name}},
		}); err != nil {
			return err
		}
	}
	txn.Then(func(ctx context.Context) error { return m.finishFurnishing(ctx, id, controller.Never) })
	return store.Namespaces.Add(txn, id, NewNamespace(metav1.NamespaceDefault))
}

// finishFurnishing adds what the first transaction has no room for. kube-system
// comes last and cannot be deleted, so a crash in between shows by its absence.
func (m *Manager) finishFurnishing(ctx context.Context, id logicalcluster.Name, await controller.Await) error {
	place := store.Place{Collection: store.Namespaces.Collection, Cluster: id, Name: metav1.NamespaceSystem}
	furnished := m.Store.Get(store.Namespaces.Key(id, "", place.Name)) != nil
	if err := m.bindDefaults(ctx, id, furnished, await); err != nil || furnished {
		return err
	}
	_, err := m.Store.Do(ctx, func(txn *store.Txn) error {
		if !m.Directory.Takes(txn, place) {
			return nil
		}
		return store.Namespaces.Add(txn, id, NewNamespace(place.Name))
	})
	return err
}

// Bootstrap makes the root workspace and the built-in types, where they are missing.
func (m *Manager) Bootstrap(ctx context.Context) error {
	_, err := m.Store.Do(ctx, func(txn *store.Txn) error {
		self, _ := store.LogicalClusters.Get(txn, tenancy.Root, "", corev1alpha1.LogicalClusterName) // an unreadable one is made anew
		if self == nil {
			self = m.newLogicalCluster(tenancy.Root.Path(), builtinType("root"))
		}
		self.Status.URL = m.url(tenancy.Root.Path())
		return m.furnish(txn, tenancy.Root, self)
	})
	if err != nil {
		return err
	}
	for _, builtin := range builtinTypes() {
		if _, err := m.Store.Do(ctx, func(txn *store.Txn) error { return store.WorkspaceTypes.Add(txn, tenancy.Root, builtin.DeepCopy()) }); err != nil {
			return err
		}
	}
	return nil
}
