package workspace

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

func isRetained(self *corev1alpha1.LogicalCluster) bool {
	return self.Annotations[treeapi.RetainedAnnotation] != ""
}

// retains reports whether a child that is deleted now is kept. One whose deletion has begun is not, nor one that goes with its parent.
func (m *Manager) retains(txn *storage.Txn, parent logicalcluster.Name, self *corev1alpha1.LogicalCluster, await controller.Await) bool {
	if m.Retention == 0 || self.DeletionTimestamp != nil {
		return false
	}
	key := storage.LogicalClusters.Key(parent, "", corev1alpha1.LogicalClusterName)
	await(key)
	txn.Get(key)
	above := m.Directory.Cluster(parent)
	return above != nil && !above.Deleting
}

// retain exchanges a Workspace for a DeletedWorkspace. Nothing inside the tree is marked, so no provider learns of it.
func (m *Manager) retain(txn *storage.Txn, parent logicalcluster.Name, workspace *tenancyv1alpha1.Workspace, self *corev1alpha1.LogicalCluster) error {
	deleted := &treeapi.DeletedWorkspace{
		ObjectMeta: metav1.ObjectMeta{Name: workspace.Spec.Cluster},
		Spec:       treeapi.DeletedWorkspaceSpec{WorkspaceName: workspace.Name, PurgeAt: metav1.NewTime(time.Now().Add(m.Retention + time.Second))}, // it is stored in whole seconds
	}
	tenancy.Annotate(deleted, treeapi.ForceDeleteAnnotation, workspace.Annotations[treeapi.ForceDeleteAnnotation])
	tenancy.Annotate(self, treeapi.RetainedAnnotation, "true")

	// What has led to this deletion must not lead to another once it is undone.
	kept := workspace.DeepCopy()
	kept.ResourceVersion, kept.DeletionTimestamp, kept.DeletionGracePeriodSeconds, kept.OwnerReferences = "", nil, nil, nil
	kept.Status = tenancyv1alpha1.WorkspaceStatus{}
	tenancy.Annotate(kept, treeapi.ForceDeleteAnnotation, "")
	var err error
	if deleted.Spec.Workspace.Raw, err = json.Marshal(kept); err != nil {
		return err
	}
	txn.Exempt()
	txn.Delete(storage.Workspaces.Key(parent, "", workspace.Name))
	return cmp.Or(treeapi.Deleted.Put(txn, parent, deleted), storage.LogicalClusters.Put(txn, logicalcluster.Name(deleted.Name), self))
}

// DeletedWorkspaces describes DeletedWorkspaces.
func (m *Manager) DeletedWorkspaces() *registry.Kind[*treeapi.DeletedWorkspace] {
	type deletedWorkspace = treeapi.DeletedWorkspace
	return &registry.Kind[*deletedWorkspace]{
		Resource: treeapi.Deleted.Resource().WithVersion(treeapi.GroupVersion.Version), List: &treeapi.DeletedWorkspaceList{},
		Verbs:     []string{"delete", "deletecollection", "get", "list", "patch", "update", "watch"},
		Container: true,
		Prepare: func(ctx context.Context, deleted, old *deletedWorkspace) {
			if old == nil {
				return // an apply that would create, which the gate refuses
			}
			if deleted.Spec.WorkspaceName != old.Spec.WorkspaceName || !deleted.Spec.PurgeAt.Equal(&old.Spec.PurgeAt) {
				warnOfNoEffect(ctx, "the change of the spec", "the server sets it; delete this object to purge the tree now")
			}
			deleted.Spec, deleted.Status = old.Spec, old.Status
			warnOfForce(ctx, deleted, old)
		},
		Releases: onlyControls[*deletedWorkspace],
		Commit:   controller.OnCommit(m.reconcileDeleted),
		Controllers: []controller.Controller{controller.For(m.Store, treeapi.Deleted,
			func(txn *storage.Txn, parent logicalcluster.Name, deleted *deletedWorkspace, await controller.Await) error {
				txn.Then(func(context.Context) error {
					if deleted.DeletionTimestamp != nil {
						return nil
					}
					return controller.Again(time.Until(deleted.Spec.PurgeAt.Time))
				})
				return m.reconcileDeleted(txn, parent, deleted, await)
			})},
		Columns: []registry.Column[*deletedWorkspace]{
			{Name: "Workspace", Text: func(d *deletedWorkspace) string { return d.Spec.WorkspaceName }},
			{Name: "Purge", Volatile: true, Text: func(d *deletedWorkspace) string {
				if d.DeletionTimestamp != nil {
					return "under way"
				}
				return "in " + duration.HumanDuration(time.Until(d.Spec.PurgeAt.Time))
			}},
		},
	}
}

// reconcileDeleted begins the real deletion once the time is up, or the DeletedWorkspace is itself deleted.
func (m *Manager) reconcileDeleted(txn *storage.Txn, parent logicalcluster.Name, deleted *treeapi.DeletedWorkspace, await controller.Await) error {
	if time.Now().After(deleted.Spec.PurgeAt.Time) {
		storage.MarkDeleted(deleted)
	}
	_, self, err := m.readRetained(txn, parent, deleted)
	if self == nil {
		return err // it is gone, and the DeletedWorkspace only waits for its own finalizers
	}
	if deleted.DeletionTimestamp != nil {
		m.markDeleted(self, treeapi.IsForced(deleted), await)
	}
	derivePhase(self)
	return storage.LogicalClusters.Put(txn, logicalcluster.Name(deleted.Name), self)
}

func (m *Manager) readRetained(txn *storage.Txn, parent logicalcluster.Name, deleted *treeapi.DeletedWorkspace) (*tenancyv1alpha1.Workspace, *corev1alpha1.LogicalCluster, error) {
	workspace := &tenancyv1alpha1.Workspace{}
	damage := json.Unmarshal(deleted.Spec.Workspace.Raw, workspace) // a stand-in has none, and can still be purged
	self, err := storage.LogicalClusters.Get(txn, logicalcluster.Name(deleted.Name), "", corev1alpha1.LogicalClusterName)
	if storage.IsUnreadable(err) && damage == nil {
		if self, err = m.logicalClusterOf(workspace, parent); err == nil {
			tenancy.Annotate(self, treeapi.RetainedAnnotation, "true")
		}
	}
	return workspace, self, err
}

// Undeletes describes the subresource that brings a DeletedWorkspace back.
func (m *Manager) Undeletes() *registry.Action[*treeapi.Undelete] {
	return &registry.Action[*treeapi.Undelete]{
		Resource: treeapi.Deleted.Resource().WithVersion(treeapi.GroupVersion.Version), Subresource: "undelete", GroupVersion: treeapi.GroupVersion,
		Answer: func(ctx context.Context, name string, asked *treeapi.Undelete) (*treeapi.Undelete, error) {
			return asked, m.act(ctx, func(txn *storage.Txn) (err error) {
				asked.Status, err = m.undelete(ctx, txn, name)
				return err
			})
		},
	}
}

func (m *Manager) undelete(ctx context.Context, txn *storage.Txn, name string) (none treeapi.Placement, _ error) {
	parent := m.holdLineage(txn, tenancy.ClusterFrom(ctx))
	deleted, err := treeapi.Deleted.Get(txn, tenancy.ClusterFrom(ctx), "", name)
	if deleted == nil || parent == nil {
		return none, cmp.Or(err, error(apierrors.NewNotFound(treeapi.Deleted.Resource(), name)))
	}
	workspace, self, err := m.readRetained(txn, parent[0].ID, deleted)
	if err != nil {
		return none, err
	}
	if self == nil || deleted.DeletionTimestamp != nil {
		return none, status.New(http.StatusConflict, metav1.StatusReasonConflict, "workspace %q cannot be brought back: it is being purged", deleted.Spec.WorkspaceName)
	}
	txn.Exempt() // it has counted against the limits all along
	txn.Delete(treeapi.Deleted.Key(parent[0].ID, "", name))
	return m.place(ctx, txn, parent, workspace, self, "", (*tenancyv1alpha1.Workspace).DeepCopy)
}
