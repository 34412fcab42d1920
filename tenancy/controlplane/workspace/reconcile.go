package workspace

import (
	"cmp"
	"context"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// advanceAndPopulate is for the controller alone, so that nothing inside a child
// can fail or slow its parent's write of the Workspace.
func (m *Manager) advanceAndPopulate(txn *storage.Txn, parent logicalcluster.Name, workspace *tenancyv1alpha1.Workspace, await controller.Await) error {
	if workspace.Spec.Mount == nil && workspace.DeletionTimestamp == nil {
		txn.Then(func(ctx context.Context) error {
			return m.finishPopulating(ctx, logicalcluster.Name(workspace.Spec.Cluster), await)
		})
	}
	return m.advance(txn, parent, workspace, await)
}

func (m *Manager) advanceAt(ctx context.Context, key string) error {
	return storage.Workspaces.Update(ctx, m.Store, key, func(txn *storage.Txn, workspace *tenancyv1alpha1.Workspace) error {
		return m.advance(txn, storage.PlaceOf(key).Cluster, workspace, controller.Never)
	})
}

// advance is reconcile for a transaction that may also remove the Workspace, as a request's cannot.
func (m *Manager) advance(txn *storage.Txn, parent logicalcluster.Name, workspace *tenancyv1alpha1.Workspace, await controller.Await) error {
	self, err := m.readSelf(txn, parent, workspace)
	switch {
	case self != nil && !owns(parent, workspace, self):
		former := txn.Get(storage.Workspaces.Key(parent, "", workspace.Name))
		txn.Then(func(ctx context.Context) error { return m.dropFormer(ctx, former, workspace.UID) })
		return nil
	case self != nil && workspace.DeletionTimestamp != nil && len(workspace.Finalizers) == 0 && m.retains(txn, parent, self, await):
		return m.retain(txn, parent, workspace, self)
	}
	return cmp.Or(err, m.reconcile(txn, parent, workspace, self, await))
}

// readSelf returns nil for a mount, and for a workspace that is gone, whose Workspace only waits for its own finalizers.
func (m *Manager) readSelf(txn *storage.Txn, parent logicalcluster.Name, workspace *tenancyv1alpha1.Workspace) (*corev1alpha1.LogicalCluster, error) {
	if workspace.Spec.Mount != nil {
		return nil, nil
	}
	self, err := storage.LogicalClusters.Get(txn, logicalcluster.Name(workspace.Spec.Cluster), "", corev1alpha1.LogicalClusterName)
	if storage.IsUnreadable(err) {
		return m.rebuild(txn, parent, workspace)
	}
	return self, err
}

// reconcile keeps a Workspace and its LogicalCluster, which may be nil, in step.
func (m *Manager) reconcile(txn *storage.Txn, parent logicalcluster.Name, workspace *tenancyv1alpha1.Workspace, self *corev1alpha1.LogicalCluster, await controller.Await) error {
	if workspace.Spec.Mount != nil {
		m.reconcileMount(parent, workspace)
	}
	if self == nil || !owns(parent, workspace, self) {
		return nil
	}
	if workspace.DeletionTimestamp != nil && !m.retains(txn, parent, self, await) {
		m.markDeleted(self, treeapi.IsForced(workspace), await)
	}
	keepAnnotations(self, workspace, treeapi.SuspendedAnnotation)
	m.showPath(self, m.Directory.Path(parent).Join(workspace.Name))
	derivePhase(self)
	reflectStatus(workspace, self)
	return storage.LogicalClusters.Put(txn, logicalcluster.Name(workspace.Spec.Cluster), self)
}

func reflectStatus(workspace *tenancyv1alpha1.Workspace, self *corev1alpha1.LogicalCluster) {
	workspace.Spec.URL, workspace.Status.Phase = self.Status.URL, self.Status.Phase
	if workspace.DeletionTimestamp != nil && self.DeletionTimestamp == nil { // it is to be kept, once its own finalizers are gone
		workspace.Status.Phase = corev1alpha1.LogicalClusterPhaseDeleting
	}
	workspace.Status.Initializers, workspace.Status.Terminators = self.Status.Initializers, self.Status.Terminators
	metav1.SetMetaDataLabel(&workspace.ObjectMeta, tenancyv1alpha1.WorkspacePhaseLabel, string(workspace.Status.Phase))
	conditions.MarkTrue(workspace, tenancyv1alpha1.WorkspaceScheduled)
	if pending := self.Status.Initializers; len(pending) > 0 {
		conditions.MarkFalse(workspace, tenancyv1alpha1.WorkspaceInitialized, tenancyv1alpha1.WorkspaceInitializedInitializerExists,
			conditionsv1alpha1.ConditionSeverityInfo, "waiting for the initializers %v", pending)
	} else {
		conditions.MarkTrue(workspace, tenancyv1alpha1.WorkspaceInitialized)
	}
	if bindings := conditions.Get(self, tenancyv1alpha1.WorkspaceAPIBindingsInitialized); bindings != nil {
		conditions.Set(workspace, bindings)
	}
}

// reconcileMount is both create and reconcile for a mounted Workspace, which has no
// LogicalCluster. It starts as Ready, and from then on probes set its phase.
func (m *Manager) reconcileMount(parentID logicalcluster.Name, workspace *tenancyv1alpha1.Workspace) {
	workspace.Spec.URL = m.url(m.Directory.Path(parentID).Join(workspace.Name))
	switch {
	case workspace.DeletionTimestamp != nil:
		workspace.Status.Phase = corev1alpha1.LogicalClusterPhaseDeleting
	case workspace.Status.Phase == "":
		workspace.Status.Phase = corev1alpha1.LogicalClusterPhaseReady
	}
	metav1.SetMetaDataLabel(&workspace.ObjectMeta, tenancyv1alpha1.WorkspacePhaseLabel, string(workspace.Status.Phase))
}
