package workspace

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

var notAlphanumeric = regexp.MustCompile(`[^a-z0-9]+`)

// homePath is user:<name>. A name that cannot stand in a path is followed by
// two hyphens and its hash, and so is one that could pass for such a name.
func homePath(user string) logicalcluster.Path {
	label := user
	if len(validation.IsDNS1123Label(user)) > 0 || strings.Contains(user, "--") {
		readable := fmt.Sprintf("%.30s", notAlphanumeric.ReplaceAllString(strings.ToLower(user), "-"))
		label = cmp.Or(strings.Trim(readable, "-"), "user") + "--" + directory.Digest(user)[:24]
	}
	return directory.Homes.Join(label)
}

// home makes the caller's home workspace if need be, and describes it. It has
// no parent, and so no stored Workspace.
func (m *Manager) home(ctx context.Context) (*tenancyv1alpha1.Workspace, error) {
	caller, _ := request.UserFrom(ctx)
	if tenancy.ClusterFrom(ctx) != tenancy.Root || tenancy.AddressFrom(ctx).Service != tenancy.WorkspaceService {
		return nil, apierrors.NewNotFound(storage.Workspaces.Resource(), "~")
	}
	if authz.IsAccountName(caller.GetName()) || authz.IsConfined(caller) {
		return nil, status.Forbidden("a service account, or a user whom a tenant impersonates or signs in, has no home workspace")
	}
	if m.NoHomes {
		return nil, status.Forbidden("this server has no home workspaces: it runs with --enable-home-workspaces=false")
	}
	// The ID follows from the path, so that requests that race make one workspace.
	path, homeType := homePath(caller.GetName()), builtinType("home")
	id := directory.HomeID(path)
	var self *corev1alpha1.LogicalCluster
	_, err := m.Store.Do(ctx, func(txn *storage.Txn) (err error) {
		if self, err = storage.LogicalClusters.Get(txn, id, "", corev1alpha1.LogicalClusterName); err != nil && !storage.IsUnreadable(err) {
			return err // whereas a damaged one is made anew
		}
		if self != nil {
			self.Status.URL = m.url(path)
			txn.Then(m.finishingNow(id))
			return storage.LogicalClusters.Put(txn, id, self)
		}
		self = m.newLogicalCluster(path, homeType)
		self.Spec.CreatedBy = new(corev1alpha1.OwnerUserInfo{Username: caller.GetName(), UID: caller.GetUID(), Groups: caller.GetGroups()})
		types, err := m.lineage(tenancy.Root, string(homeType.Name), m.trusting(func() (*corev1alpha1.LogicalCluster, error) { return self, nil }), controller.Never)
		if storage.IsUnavailable(err) { // whereas a type that is gone asks for nothing
			return err
		}
		if err := m.addInitializers(self, types); err != nil {
			return err
		}
		return m.populate(txn, id, self)
	})
	if err != nil {
		return nil, err
	}
	home := &tenancyv1alpha1.Workspace{
		ObjectMeta: metav1.ObjectMeta{Name: path.Base(), UID: self.UID, CreationTimestamp: self.CreationTimestamp},
		Spec:       tenancyv1alpha1.WorkspaceSpec{Type: &homeType, Cluster: id.String()},
	}
	reflectStatus(home, self)
	return home, nil
}

// checkDeleteOfHome lets a server admin delete the LogicalCluster of a home, which has no Workspace to delete.
func checkDeleteOfHome(ctx context.Context, self *corev1alpha1.LogicalCluster) error {
	if self.Spec.Owner != nil || tenancy.ClusterFrom(ctx) == tenancy.Root {
		return status.MethodNotAllowed(http.MethodDelete, "the LogicalCluster of any workspace but a home (delete its Workspace, in the parent)",
			http.MethodGet, http.MethodHead, http.MethodPut, http.MethodPatch)
	}
	if caller, _ := request.UserFrom(ctx); !authz.IsServerAdmin(caller) {
		return status.Forbidden("only a server admin can delete a home workspace")
	}
	return nil
}

// homeController does for a home that is being deleted what that of Workspaces does for others.
func (m *Manager) homeController() controller.Controller {
	c := controller.For(m.Store, storage.LogicalClusters, func(_ *storage.Txn, _ logicalcluster.Name, self *corev1alpha1.LogicalCluster, await controller.Await) error {
		if self.DeletionTimestamp != nil {
			m.markDeleted(self, treeapi.IsForced(self), await)
			derivePhase(self)
		}
		return nil
	})
	c.Name, c.Wants = "homes", m.Directory.ConcernsLeavingHome
	return c
}
