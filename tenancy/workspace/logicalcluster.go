package workspace

import (
	"context"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/kinds"
	"github.com/warren-gateway/warren/tenancy/registry"
	"github.com/warren-gateway/warren/tenancy/store"
)

// RequiredGroupsAnnotation on a LogicalCluster limits who may enter the workspace.
const RequiredGroupsAnnotation = "authorization.kcp.io/required-groups"

func (m *Manager) logicalClusterKind() registry.API {
	kind := kinds.LogicalCluster()
	kind.Verbs = []string{"get", "list", "patch", "update", "watch"}
	kind.Container = true
	kind.Subresources = []registry.Subresource[*corev1alpha1.LogicalCluster]{registry.ServerStatus[*corev1alpha1.LogicalCluster]()}
	kind.Prepare = func(_ context.Context, self, old *corev1alpha1.LogicalCluster) {
		if old == nil {
			return // an apply that would create, which the gate refuses
		}
		self.Spec = old.Spec
		keepAnnotations(self, old, tenancy.PathAnnotation, tenancyv1alpha1.LogicalClusterTypeAnnotationKey, ownerAnnotation, RequiredGroupsAnnotation)
		setPhase(self, old.Status.Phase)
	}
	return kind
}

func (m *Manager) newLogicalCluster(path logicalcluster.Path, typeOf tenancyv1alpha1.WorkspaceTypeReference) *corev1alpha1.LogicalCluster {
	self := &corev1alpha1.LogicalCluster{
		ObjectMeta: metav1.ObjectMeta{Name: corev1alpha1.LogicalClusterName, Generation: 1, Annotations: map[string]string{
			tenancy.PathAnnotation:                          path.String(),
			tenancyv1alpha1.LogicalClusterTypeAnnotationKey: typeOf.String(),
		}},
		Status: corev1alpha1.LogicalClusterStatus{URL: m.url(path)},
	}
	setPhase(self, corev1alpha1.LogicalClusterPhaseReady)
	return self
}

func setPhase(self *corev1alpha1.LogicalCluster, phase corev1alpha1.LogicalClusterPhaseType) {
	self.Status.Phase = phase
	metav1.SetMetaDataLabel(&self.ObjectMeta, tenancyv1alpha1.WorkspacePhaseLabel, string(phase))
}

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
	txn.Then(func(ctx context.Context) error { return m.finishFurnishing(ctx, id) })
	return store.Namespaces.Add(txn, id, NewNamespace(metav1.NamespaceDefault))
}

// finishFurnishing adds what the first transaction has no room for. kube-system
// comes last and cannot be deleted, so a crash in between shows by its absence.
func (m *Manager) finishFurnishing(ctx context.Context, id logicalcluster.Name) error {
	place := store.Place{Collection: store.Namespaces.Collection, Cluster: id, Name: metav1.NamespaceSystem}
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
		self, err := store.LogicalClusters.Get(txn, tenancy.Root, "", corev1alpha1.LogicalClusterName)
		if err != nil {
			return err
		}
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
