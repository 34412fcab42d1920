package workspace

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/pin"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// completeType fills in what a new child of parent left out of its type, and
// returns the type's workspace, if any. A name without a path means the nearest
// type that the caller may use, and keeps its empty path if there is none.
func (m *Manager) completeType(caller user.Info, parent *directory.Cluster, wanted *typeReference) (*typeReference, logicalcluster.Name, error) {
	if wanted == nil || wanted.Name == "" {
		// A type that is gone has no default, and checkLimits refuses for one that is damaged.
		home, err := m.typeHome(parent)
		if storage.IsUnavailable(err) {
			return nil, "", err
		}
		parentType, err := m.readType(home, parent.Type.Base())
		if storage.IsUnavailable(err) {
			return nil, "", err
		}
		if parentType == nil || parentType.Spec.DefaultChildWorkspaceType == nil {
			return new(builtinType("universal")), tenancy.Root, nil
		}
		if wanted = parentType.Spec.DefaultChildWorkspaceType; wanted.Path != "" {
			home, err := m.follow(parentType, pin.ToType(pin.DefaultChild, *wanted), controller.Never)
			return wanted, home, err
		}
	}
	if wanted.Path != "" {
		return wanted, m.homeAt("", wanted.Path), nil
	}
	for path := m.Directory.Path(parent.ID); ; {
		if home := m.homeAt("", path.String()); m.Store.Get(storage.WorkspaceTypes.Key(home, "", string(wanted.Name))) != nil {
			if may, err := m.mayUse(caller, home, string(wanted.Name)); may || err != nil {
				return &typeReference{Path: path.String(), Name: wanted.Name}, home, err
			}
		}
		if path == tenancy.Root.Path() {
			return wanted, "", nil
		}
		if path, _ = path.Parent(); path.Empty() {
			path = tenancy.Root.Path() // for a tree that does not start at root
		}
	}
}

// usableLineage returns a type's lineage if a caller may use all of it, and
// otherwise none of it. A missing type and a forbidden one get the same answer.
func (m *Manager) usableLineage(caller user.Info, home logicalcluster.Name, wanted typeReference) ([]*pinnedType, error) {
	mayUse := func(home logicalcluster.Name, name string, _ bool) (bool, error) {
		return m.Authorizer.MayTakeUp(home, caller, "use", storage.WorkspaceTypes.Resource(), name)
	}
	types, err := m.lineage(home, string(wanted.Name), mayUse, controller.Never)
	switch {
	case errors.Is(err, errNoType):
		return nil, fmt.Errorf("WorkspaceType %q, or one that it extends, %w, or user %q lacks the verb use on it", wanted, err, caller.GetName())
	case storage.IsUnavailable(err):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("WorkspaceType %q cannot be used: %w", wanted, err)
	}
	return types, nil
}

// checkType returns the lineage of a new child of parent, or why the caller may not make it.
func (m *Manager) checkType(ctx context.Context, parent *directory.Cluster, child *tenancyv1alpha1.Workspace) ([]*pinnedType, error) {
	caller, _ := request.UserFrom(ctx)
	types, err := m.usableLineage(caller, logicalcluster.Name(child.Annotations[typeHomeAnnotation]), *child.Spec.Type)
	if err == nil {
		err = m.checkLimits(caller, parent, types, *child.Spec.Type)
	}
	if storage.IsUnavailable(err) && status.Is(err) {
		return nil, err
	}
	if err != nil {
		return nil, apierrors.NewForbidden(storage.Workspaces.Resource(), child.Name, err)
	}
	return types, nil
}

func (m *Manager) checkLimits(caller user.Info, parent *directory.Cluster, types []*pinnedType, wanted typeReference) error {
	// A type that is gone limits nothing, but one that cannot be read might.
	parentTypes, err := m.lineageOf(parent, controller.Never)
	if storage.IsUnavailable(err) {
		return err
	}
	if err != nil && !errors.Is(err, errNoType) {
		return fmt.Errorf("the limits of this workspace's type %q cannot be checked: %w", parent.Type, err)
	}
	for _, t := range types {
		if allowed, err := m.selects(t, pin.AllowedParent, t.Spec.LimitAllowedParents, parentTypes); err != nil {
			return err
		} else if !allowed {
			return fmt.Errorf("WorkspaceType %q allows only parents of the types %v, and this workspace is of type %q", t.Name, t.Spec.LimitAllowedParents.Types, parent.Type)
		}
	}
	for _, t := range parentTypes {
		if allowed, err := m.selects(t, pin.AllowedChild, t.Spec.LimitAllowedChildren, types); err != nil {
			return err
		} else if allowed {
			continue
		}
		switch may, err := m.mayUse(caller, t.home, t.Name); {
		case err != nil:
			return err
		case may:
			return fmt.Errorf("WorkspaceType %q allows only children of the types %v, which %q neither is nor extends", t.Name, t.Spec.LimitAllowedChildren.Types, wanted)
		default:
			return fmt.Errorf("this workspace's type %q allows only children of the types that it lists, which %q neither is nor extends", parent.Type, wanted)
		}
	}
	return nil
}

// selects reports whether one of holder's limits allows a type with the given lineage.
func (m *Manager) selects(holder *pinnedType, use pin.Use, limit *tenancyv1alpha1.WorkspaceTypeSelector, lineage []*pinnedType) (bool, error) {
	if limit == nil || !limit.None && len(limit.Types) == 0 {
		return true, nil
	}
	for _, allowed := range limit.Types {
		home, err := m.follow(holder, pin.ToType(use, allowed), controller.Never)
		if err != nil {
			return false, err
		}
		if slices.ContainsFunc(lineage, func(t *pinnedType) bool { return t.home == home && t.Name == string(allowed.Name) }) {
			return true, nil
		}
	}
	return false, nil
}
