package cleanup

import (
	"context"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"

	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// A workspace is emptied for its Workspace, for the DeletedWorkspace that has kept it, or, if it is a home, for its LogicalCluster.

func (c *Cleaner) emptyWorkspace(ctx context.Context, _ logicalcluster.Name, workspace *tenancyv1alpha1.Workspace, await controller.Await) (remainder, error) {
	return c.emptyCluster(ctx, logicalcluster.Name(workspace.Spec.Cluster), treeapi.IsForced(workspace), await)
}

func finishWorkspace(txn *storage.Txn, workspace *tenancyv1alpha1.Workspace, left remainder) bool {
	reportContent(workspace, tenancyv1alpha1.WorkspaceContentDeleted, left)
	return finishCluster(txn, logicalcluster.Name(workspace.Spec.Cluster), left)
}

func (c *Cleaner) emptyDeleted(ctx context.Context, _ logicalcluster.Name, deleted *treeapi.DeletedWorkspace, await controller.Await) (remainder, error) {
	return c.emptyCluster(ctx, logicalcluster.Name(deleted.Name), treeapi.IsForced(deleted), await)
}

func finishDeleted(txn *storage.Txn, deleted *treeapi.DeletedWorkspace, left remainder) bool {
	if deleted.Status.Message = ""; !left.empty() {
		deleted.Status.Message = left.String()
	}
	return finishCluster(txn, logicalcluster.Name(deleted.Name), left)
}

func (c *Cleaner) homeController() controller.Controller {
	homes := emptying(c, storage.LogicalClusters,
		func(ctx context.Context, id logicalcluster.Name, self *corev1alpha1.LogicalCluster, await controller.Await) (remainder, error) {
			return c.emptyCluster(ctx, id, treeapi.IsForced(self), await)
		},
		func(_ *storage.Txn, self *corev1alpha1.LogicalCluster, left remainder) bool {
			reportContent(self, tenancyv1alpha1.WorkspaceContentDeleted, left)
			return left.empty()
		})
	homes.Name, homes.Wants = "deleting homes", c.directory.ConcernsLeavingHome
	return homes
}

func (c *Cleaner) emptyCluster(ctx context.Context, id logicalcluster.Name, forced bool, await controller.Await) (remainder, error) {
	await(controller.AnythingIn(id))
	self, err := storage.LogicalClusters.Get(c.store, id, "", corev1alpha1.LogicalClusterName)
	if self == nil {
		return remainder{}, err
	}
	waitForSelf := remainder{resources: map[string]int{storage.LogicalClusters.Resource().String(): 1}, finalizers: map[string]int{}}
	if self.Status.Phase != corev1alpha1.LogicalClusterPhaseDeleting {
		return waitForSelf, nil
	}
	for _, name := range self.Finalizers {
		waitForSelf.finalizers[name]++
	}
	records := slices.DeleteFunc(c.store.Snapshot().InCluster(id), func(record *storage.Record) bool {
		return storage.PlaceOf(record.Key).Collection == storage.LogicalClusters.Collection
	})
	left, err := c.sweep(ctx, records, effort{thorough: len(self.Finalizers) == 0, forced: forced})
	if left.empty() && len(self.Finalizers) > 0 {
		left = waitForSelf
	}
	return left, err
}

func finishCluster(txn *storage.Txn, id logicalcluster.Name, left remainder) bool {
	if left.empty() {
		txn.Delete(storage.LogicalClusters.Key(id, "", corev1alpha1.LogicalClusterName))
	}
	return left.empty()
}
