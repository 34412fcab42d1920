package workspace

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/pin"
	"github.com/warren-gateway/warren/tenancy/storage"
)

func newID() string { return strings.ToLower(rand.Text()[:directory.IDLength]) }

func (m *Manager) checkCreate(ctx context.Context, workspace, old *tenancyv1alpha1.Workspace) error {
	if old != nil {
		return nil
	}
	invalid := func(problem *field.Error) error {
		return apierrors.NewInvalid(tenancyv1alpha1.Kind("Workspace"), workspace.Name, field.ErrorList{problem})
	}
	parent := m.Directory.Cluster(tenancy.ClusterFrom(ctx))
	if parent == nil {
		return apierrors.NewForbidden(storage.Workspaces.Resource(), workspace.Name, fmt.Errorf("its parent has been deleted"))
	}
	if _, err := tenancy.ParsePath(m.Directory.Path(parent.ID).Join(workspace.Name).String()); err != nil {
		return invalid(field.Invalid(field.NewPath("metadata", "name"), workspace.Name, "the workspace's path would be too deep: "+err.Error()))
	}
	if _, err := m.checkType(ctx, parent, workspace); err != nil {
		return err
	}
	if workspace.Spec.Mount != nil {
		return m.CheckMount(ctx, workspace)
	}
	return nil
}

// create adds a new workspace's own records to the transaction that stores its Workspace.
func (m *Manager) create(ctx context.Context, txn *storage.Txn, parentID logicalcluster.Name, workspace *tenancyv1alpha1.Workspace) error {
	parent := m.Directory.Cluster(parentID)
	if parent == nil {
		return apierrors.NewConflict(storage.Workspaces.Resource(), workspace.Name, fmt.Errorf("its parent has been deleted"))
	}
	self, err := m.logicalClusterOf(workspace, parentID)
	if err != nil {
		return err
	}
	types, err := m.checkType(ctx, parent, workspace) // again, as they may have changed during admission
	if err != nil {
		return err
	}
	id, own := logicalcluster.Name(workspace.Spec.Cluster), pin.ToType(pin.OwnType, *workspace.Spec.Type)
	if _, err := pin.Workspaces.Write(txn, id, self.Name, nil, []pin.Reference{own}, func(pin.Reference) (pin.Pin, error) {
		return pin.To(ctx, own.Path, types[0].home), nil
	}); err != nil {
		return err
	}
	if err := m.addInitializers(self, types); err != nil {
		return err
	}
	reflectStatus(workspace, self)
	return m.populate(txn, id, self)
}
