package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/destination"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Moves describes WorkspaceMoves. Whoever has access may post one, as each step of it is authorized by itself.
func (m *Manager) Moves() *registry.Action[*treeapi.WorkspaceMove] {
	return &registry.Action[*treeapi.WorkspaceMove]{
		Resource: treeapi.GroupVersion.WithResource("workspacemoves"),
		Authorized: func(_ context.Context, asked *treeapi.WorkspaceMove) registry.Values {
			return registry.Values{"spec": asked.Spec}
		},
		Answer: func(ctx context.Context, _ string, asked *treeapi.WorkspaceMove) (*treeapi.WorkspaceMove, error) {
			if tenancy.AddressFrom(ctx).Service != tenancy.WorkspaceService {
				return nil, status.Forbidden("a workspace cannot be moved through a virtual workspace")
			}
			to, err := tenancy.ParsePath(asked.Spec.To)
			if parent, _ := to.Split(); err == nil && (parent.Empty() || parent == directory.Homes) {
				err = errors.New("write the parent's path and the new name, such as root:sales:web")
			}
			errs := validate.Complaints(field.NewPath("spec", "workspaceName"), asked.Spec.WorkspaceName, validation.IsDNS1123Label(asked.Spec.WorkspaceName))
			if err != nil {
				errs = append(errs, field.Invalid(field.NewPath("spec", "to"), asked.Spec.To, err.Error()))
			}
			if len(errs) > 0 {
				return nil, apierrors.NewInvalid(treeapi.GroupVersion.WithKind("WorkspaceMove").GroupKind(), asked.Name, errs)
			}
			return asked, m.act(ctx, func(txn *storage.Txn) (err error) {
				asked.Status, err = m.move(ctx, txn, asked.Spec.WorkspaceName, to)
				return err
			})
		},
	}
}

// act commits a transaction, unless the request is a dry run.
func (m *Manager) act(ctx context.Context, build func(*storage.Txn) error) error {
	if !registry.IsDryRun(ctx) {
		_, err := m.Store.Do(ctx, build)
		return err
	}
	txn := m.Store.Begin()
	if err := build(txn); err != nil {
		return err
	}
	return m.CheckRoom(txn)
}

// move takes effect with its LogicalCluster's owner, from which every path below is derived. A transaction
// writes only one Workspace, so the old one stays for a moment, and stands for nothing.
func (m *Manager) move(ctx context.Context, txn *storage.Txn, name string, to logicalcluster.Path) (none treeapi.Placement, _ error) {
	caller, _ := request.UserFrom(ctx)
	parentPath, newName := to.Split()
	from, target := m.holdLineage(txn, tenancy.ClusterFrom(ctx)), directory.Lineage(nil)
	if parent := m.Directory.Resolve(parentPath); parent != nil {
		target = m.holdLineage(txn, parent.ID)
	}
	if err := m.authorizeMove(caller, from, name, target, parentPath); err != nil {
		return none, err
	}
	old, err := storage.Workspaces.Get(txn, from[0].ID, "", name)
	if old == nil {
		return none, cmp.Or(err, error(apierrors.NewNotFound(storage.Workspaces.Resource(), name)))
	}
	id := logicalcluster.Name(old.Spec.Cluster)
	self, err := storage.LogicalClusters.Get(txn, id, "", corev1alpha1.LogicalClusterName)
	top := m.Directory.Cluster(id)
	switch {
	case err != nil:
		return none, err
	case old.Spec.Mount != nil:
		return none, cannotMove(name, "it is a mount; delete it, and make it anew")
	case old.DeletionTimestamp != nil || top == nil || !owns(from[0].ID, old, self):
		return none, cannotMove(name, "it is being deleted, or has just been moved")
	case target.Has(id):
		return none, cannotMove(name, "%s lies inside it", to)
	}
	if err := cmp.Or(authz.Suspension(from), authz.Suspension(target), m.checkTree(caller, top, target), m.checkFit(caller, top, old, target[0])); err != nil {
		return none, err
	}

	moved := old.DeepCopy()
	if moved.Name = newName; target[0].ID != from[0].ID {
		moved.OwnerReferences = nil // they stay behind, and it would be collected as garbage
	}
	shown := func(workspace *tenancyv1alpha1.Workspace) *tenancyv1alpha1.Workspace {
		workspace = workspace.DeepCopy()
		tenancy.Annotate(workspace, treeapi.MovingFromAnnotation, from.Path().Join(name).String())
		tenancy.Annotate(workspace, treeapi.MovingToAnnotation, target.Path().Join(newName).String())
		return workspace
	}
	if err := m.Admit(ctx, from[0].ID, nil, shown(old)); err != nil {
		return none, err
	}
	if target[0].ID == from[0].ID && !slices.Equal(m.Directory.Quotas(from[0], name), m.Directory.Quotas(from[0], newName)) {
		warning.AddWarning(ctx, "", "a WorkspaceQuota names this workspace by its old name or its new one, so its limits change")
	}
	return m.place(ctx, txn, target, moved, self, storage.Workspaces.Key(from[0].ID, "", name), shown)
}

func cannotMove(name, why string, args ...any) error {
	return status.Forbidden("workspace %q cannot be moved: %s", name, fmt.Sprintf(why, args...))
}

// holdLineage makes a transaction depend on where a workspace is. Or else two moves could put two trees inside each other.
func (m *Manager) holdLineage(txn *storage.Txn, id logicalcluster.Name) (lineage directory.Lineage) {
	for id != "" && !lineage.Has(id) {
		txn.Get(storage.LogicalClusters.Key(id, "", corev1alpha1.LogicalClusterName))
		cluster := m.Directory.Cluster(id)
		if cluster == nil {
			return nil
		}
		lineage, id = append(lineage, cluster), cluster.Parent
	}
	return lineage
}

func (m *Manager) authorizeMove(caller user.Info, from directory.Lineage, name string, target directory.Lineage, targetPath logicalcluster.Path) error {
	if from == nil {
		return cannotMove(name, "its parent has been deleted")
	}
	deed := authorizer.AttributesRecord{User: caller, Verb: "delete", ResourceRequest: true, Name: name}
	deed.APIGroup, deed.Resource = storage.Workspaces.Resource().Group, storage.Workspaces.Resource().Resource
	if err := m.Authorizer.Authorize(from[0], deed); err != nil {
		return err
	}
	closed := destination.Closed(tenancy.Address{Service: tenancy.WorkspaceService, Workspace: targetPath}, caller)
	if target == nil {
		return closed
	}
	if enters, err := m.Authorizer.CanAccess(target[0], caller); !enters {
		return cmp.Or(err, closed)
	}
	deed.Verb, deed.Name = "create", ""
	if allowed, err := m.Authorizer.Allows(target[0].ID, deed); !allowed {
		return cmp.Or(err, authz.Refuse(deed, "a move needs that in workspace "+targetPath.String()))
	}
	return destination.Inactive(target[0])
}

// checkTree keeps a move from giving anyone a way in. The new ancestors can inherit their way into all of
// the tree, what is retained in it too, so the mover must be able to let them in anyway.
func (m *Manager) checkTree(caller user.Info, top *directory.Cluster, target directory.Lineage) error {
	required := target[0].RequiredGroups
	return m.walk(top, func(cluster *directory.Cluster, depth int) error {
		// No refusal names a descendant, which the caller may have no right to know of.
		switch admin, err := m.Authorizer.Administers(cluster, caller); {
		case !admin:
			return cmp.Or(err, cannotMove(top.Name, "user %q must be an admin in it and in every workspace below it", caller.GetName()))
		case cluster.Suspended != "" && !cluster.Retained:
			return cannotMove(top.Name, "it, or a workspace below it, is suspended")
		case strings.Count(target.Path().String(), ":")+2+depth > tenancy.MaxDepth:
			return cannotMove(top.Name, "a path would have more than %d levels", tenancy.MaxDepth)
		case required != "" && cluster.RequiredGroups != required && target[0].ID != top.Parent && !authz.IsServerAdmin(caller):
			return cannotMove(top.Name, "its new parent requires groups that it would not, so only a server admin can move it there")
		}
		return nil
	})
}

// walk visits a workspace and its descendants, the retained ones too, each with its depth below the first.
func (m *Manager) walk(top *directory.Cluster, visit func(cluster *directory.Cluster, depth int) error) error {
	index := m.Directory.At(m.Store.Snapshot())
	for depth, level := 0, []*directory.Cluster{top}; len(level) > 0 && depth <= 2*tenancy.MaxDepth; depth++ {
		var below []*directory.Cluster
		for _, cluster := range level {
			if err := visit(cluster, depth); err != nil {
				return err
			}
			below = slices.AppendSeq(below, index.Children(cluster.ID, ""))
			for record := range index.Snapshot().Scan(storage.Range{Prefix: treeapi.Deleted.Prefix(cluster.ID, "")}) {
				if retained := index.Cluster(logicalcluster.Name(storage.PlaceOf(record.Key).Name)); retained != nil {
					below = append(below, retained)
				}
			}
		}
		level = below
	}
	return nil
}

// checkFit applies the limits that types set on parents and children.
func (m *Manager) checkFit(caller user.Info, top *directory.Cluster, workspace *tenancyv1alpha1.Workspace, parent *directory.Cluster) error {
	if parent.ID == top.Parent {
		return nil
	}
	types, err := m.lineageOf(top, controller.Never)
	if err == nil || errors.Is(err, errNoType) { // a type that is gone limits nothing
		err = m.checkLimits(caller, parent, types, *workspace.Spec.Type)
	}
	if err == nil || storage.IsUnavailable(err) {
		return err
	}
	return cannotMove(workspace.Name, "%v", err)
}
