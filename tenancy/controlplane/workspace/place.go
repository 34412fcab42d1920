package workspace

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/pin"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// relocations has a record in the top of each tree that has been moved or undeleted, until the paths that its objects show are current.
var relocations = pin.NewPrivate[map[string]string]("relocations")

const (
	relocationName = "tree"
	// formerKey is its entry for the key of the Workspace that a move has left behind. Another tells it from an earlier move's record.
	formerKey = "former"
	// relabelTime is how long a request waits for those paths. Past it, the controller goes on alone.
	relabelTime = 5 * time.Second
)

// place gives an existing tree a Workspace in a parent. former is the key of the one that it had, if any.
// forRules makes the copy that the parent's rules see.
func (m *Manager) place(ctx context.Context, txn *storage.Txn, parent directory.Lineage, workspace *tenancyv1alpha1.Workspace,
	self *corev1alpha1.LogicalCluster, former string, forRules func(*tenancyv1alpha1.Workspace) *tenancyv1alpha1.Workspace,
) (none treeapi.Placement, _ error) {
	id, path := logicalcluster.Name(workspace.Spec.Cluster), parent.Path().Join(workspace.Name)
	at := storage.Place{Collection: storage.Workspaces.Collection, Cluster: parent[0].ID, Name: workspace.Name}
	if txn.Get(storage.Workspaces.Key(at.Cluster, "", at.Name)) != nil {
		return none, status.New(http.StatusConflict, metav1.StatusReasonAlreadyExists, "workspace %s already exists; move or delete that one first", path)
	}
	guard := m.GuardCreate
	if storage.PlaceOf(former).Cluster == at.Cluster {
		guard = m.Directory.GuardCreate // a new name is no new object to a quota
	}
	self.Spec.Owner.Cluster, self.Spec.Owner.Name = at.Cluster.String(), at.Name
	tenancy.Annotate(self, treeapi.RetainedAnnotation, "")
	tenancy.Annotate(workspace, logicalcluster.AnnotationKey, at.Cluster.String())
	m.showPath(self, path)
	reflectStatus(workspace, self)
	if err := guard(txn, at); err != nil {
		return none, err
	}
	if err := m.Admit(ctx, at.Cluster, forRules(workspace), nil); err != nil {
		return none, err
	}
	txn.Then(func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, relabelTime)
		defer cancel()
		_ = m.finishRelocation(ctx, id) // the tree is in its place, and the controller does the same
		return nil
	})
	return treeapi.Placement{Path: path.String(), Cluster: id.String(), URL: self.Status.URL}, errors.Join(
		storage.Workspaces.Put(txn, at.Cluster, workspace),
		storage.LogicalClusters.Put(txn, id, self),
		relocations.Put(txn, id, relocationName, map[string]string{formerKey: former, "after": strconv.FormatInt(m.Store.Revision(), 10)}))
}

func (m *Manager) showPath(self *corev1alpha1.LogicalCluster, path logicalcluster.Path) {
	tenancy.Annotate(self, tenancy.PathAnnotation, path.String())
	self.Status.URL = m.url(path)
}

// owns reports whether a Workspace is the parent's record of a LogicalCluster, and not one that a move has left behind.
func owns(parent logicalcluster.Name, workspace *tenancyv1alpha1.Workspace, self *corev1alpha1.LogicalCluster) bool {
	owner := self.Spec.Owner
	return owner != nil && owner.Cluster == parent.String() && owner.Name == workspace.Name && !isRetained(self)
}

// dropFormer removes such a Workspace. What named it as an owner stays, as it has not been deleted.
func (m *Manager) dropFormer(ctx context.Context, former *storage.Record, uid types.UID) error {
	for dependent := range m.Store.Snapshot().Dependencies(former.Cluster, storage.PlaceOf(former.Key).Name) {
		if err := m.editMetadata(ctx, dependent.Key, func(metadata *metav1.ObjectMeta) bool {
			before := len(metadata.OwnerReferences)
			metadata.OwnerReferences = slices.DeleteFunc(metadata.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == uid })
			return len(metadata.OwnerReferences) < before
		}); err != nil {
			return err
		}
	}
	return m.deleteUnlessChanged(ctx, former)
}

func (m *Manager) deleteUnlessChanged(ctx context.Context, record *storage.Record) error {
	_, err := m.Store.Do(ctx, func(txn *storage.Txn) error {
		if txn.Get(record.Key) == record {
			txn.Delete(record.Key)
		}
		return nil
	})
	return err
}

// editMetadata passes over an object that is gone or damaged.
func (m *Manager) editMetadata(ctx context.Context, key string, edit func(*metav1.ObjectMeta) (changed bool)) error {
	_, err := m.Store.Do(ctx, func(txn *storage.Txn) error {
		record := txn.Get(key)
		if record == nil {
			return nil
		}
		metadata, err := record.Metadata()
		if err != nil || !edit(metadata) {
			return err
		}
		return txn.PutMetadata(record, *metadata)
	})
	return unlessUnreadable(err)
}

func unlessUnreadable(err error) error {
	if storage.IsUnreadable(err) {
		return nil
	}
	return err
}

func (m *Manager) relocationController() controller.Controller {
	return controller.Controller{Name: "relocations", Prefix: string(relocations.Collection), Workers: 4, PerTree: 1,
		Reconcile: func(ctx context.Context, key string, _ controller.Await) error {
			return m.finishRelocation(ctx, storage.PlaceOf(key).Cluster)
		}}
}

// dropFormerOf comes before serving too, so that a crash never shows a tree in two places.
func (m *Manager) dropFormerOf(ctx context.Context, id logicalcluster.Name) error {
	noted, err := relocations.Get(m.Store, id, relocationName)
	if noted[formerKey] == "" {
		return unlessUnreadable(err)
	}
	return unlessUnreadable(m.advanceAt(ctx, noted[formerKey]))
}

func (m *Manager) finishRelocation(ctx context.Context, id logicalcluster.Name) error {
	key := relocations.Key(id, "", relocationName)
	record, top := m.Store.Get(key), m.Directory.Cluster(id)
	if record == nil || top == nil {
		return nil
	}
	if err := m.dropFormerOf(ctx, id); err != nil {
		return err
	}
	for _, cluster := range m.Directory.Tree(top) {
		if err := m.relabel(ctx, cluster.ID); err != nil {
			return err
		}
	}
	return m.deleteUnlessChanged(ctx, record)
}

// relabel brings the paths and URLs on a workspace's objects up to date. Routing reads none of them.
func (m *Manager) relabel(ctx context.Context, id logicalcluster.Name) error {
	for _, labelled := range []storage.Collection{storage.Workspaces.Collection, storage.Exports.Collection, storage.Bindings.Collection, storage.WorkspaceTypes.Collection} {
		for _, record := range m.Store.Scan(storage.Range{Prefix: labelled.Prefix(id, "")}) {
			var err error
			if labelled == storage.Workspaces.Collection {
				err = unlessUnreadable(m.advanceAt(ctx, record.Key))
			} else {
				err = m.editMetadata(ctx, record.Key, func(metadata *metav1.ObjectMeta) bool {
					before := metadata.Annotations[tenancy.PathAnnotation]
					m.Directory.AnnotatePath(id, metadata)
					return metadata.Annotations[tenancy.PathAnnotation] != before
				})
			}
			if err == nil && m.Store.Get(record.Key) != record {
				err = controller.Wrote(ctx)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
