package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/pin"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// A lineage is read whenever one of its workspaces is made or reconciled, so these bound that work.
const (
	maxLineageTypes    = 100
	maxLineageBindings = 500
)

var (
	// errNoType is also the answer for a type that may not be read.
	errNoType      = errors.New("does not exist")
	errLongLineage = fmt.Errorf("a type and all that it extends may be at most %d types, with %d default bindings", maxLineageTypes, maxLineageBindings)
)

// pinnedType is a stored WorkspaceType, with what its references were pinned to.
type pinnedType struct {
	*tenancyv1alpha1.WorkspaceType
	home logicalcluster.Name
	pins pin.Set
}

func (t *pinnedType) maintains() bool {
	return ptr.Deref(t.Spec.DefaultAPIBindingLifecycle, "") == tenancyv1alpha1.APIBindingLifecycleModeMaintain
}

// readType returns a type, or nil.
func (m *Manager) readType(home logicalcluster.Name, name string) (*pinnedType, error) {
	found, err := storage.WorkspaceTypes.GetOften(m.Store, home, "", name)
	if found == nil {
		return nil, err
	}
	pins, err := pin.Types.Get(m.Store, home, name)
	if err != nil {
		return nil, err
	}
	return &pinnedType{WorkspaceType: found, home: home, pins: pins}, nil
}

// follow returns the workspace that one of a type's references leads to, or nothing.
func (m *Manager) follow(t *pinnedType, reference pin.Reference, await controller.Await) (logicalcluster.Name, error) {
	return m.Pins.Follow(t.home, reference, t.pins[reference], await)
}

// homeAt returns where a path leads today. It is only for a request that names the path.
func (m *Manager) homeAt(here logicalcluster.Name, path string) logicalcluster.Name {
	if found := m.Directory.ResolveFrom(here, path); found != nil {
		return found.ID
	}
	return ""
}

// mayRead decides whether a type counts in a lineage, before anything of it is
// read. vouched says that whoever wrote the reference to it had the right to use it.
type mayRead func(home logicalcluster.Name, name string, vouched bool) (bool, error)

// lineage returns a type and, once each, all that it extends. If one is missing,
// may not be read or is too many, it returns the others with the error. A failed read ends it.
func (m *Manager) lineage(home logicalcluster.Name, name string, may mayRead, await controller.Await) (types []*pinnedType, err error) {
	seen, bindings := map[string]bool{}, 0
	var visit func(home logicalcluster.Name, name string, vouched bool)
	visit = func(home logicalcluster.Name, name string, vouched bool) {
		key := storage.WorkspaceTypes.Key(home, "", name)
		if seen[key] || errors.Is(err, errLongLineage) || storage.IsUnavailable(err) {
			return
		}
		if home == "" {
			err = cmp.Or(err, errNoType)
			return
		}
		if allowed, failure := may(home, name, vouched); !allowed {
			err = cmp.Or(failure, err, errNoType)
			return
		}
		seen[key] = true
		// Most workspaces are of a built-in type, and none of those is to cost memory here.
		if home != tenancy.Root {
			await(key)
		}
		found, readErr := m.readType(home, name)
		if found == nil || len(found.Spec.DefaultAPIBindings) > 0 {
			await(key)
		}
		if found == nil {
			err = cmp.Or(readErr, err, errNoType)
			return
		}
		if bindings += len(found.Spec.DefaultAPIBindings); len(types) == maxLineageTypes || bindings > maxLineageBindings {
			err = errLongLineage
			return
		}
		types = append(types, found)
		for _, extended := range found.Spec.Extend.With {
			reference := pin.ToType(pin.Extends, extended)
			next, failure := m.follow(found, reference, await)
			err = cmp.Or(failure, err)
			visit(next, reference.Name, !found.pins[reference].Unauthorized)
		}
	}
	visit(home, name, true)
	return types, err
}

// typeHome returns the workspace that holds a workspace's own type, or nothing.
func (m *Manager) typeHome(cluster *directory.Cluster) (logicalcluster.Name, error) {
	pins, err := pin.Workspaces.Get(m.Store, cluster.ID, corev1alpha1.LogicalClusterName)
	own := pin.OfWorkspace(cluster)
	home, failure := m.Pins.Follow(cluster.ID, own, pins[own], controller.Never)
	return home, cmp.Or(failure, err)
}

// TypeOf returns a workspace's own type and the workspace that holds it, or nil.
func (m *Manager) TypeOf(cluster *directory.Cluster) (*tenancyv1alpha1.WorkspaceType, logicalcluster.Name, error) {
	home, err := m.typeHome(cluster)
	if err != nil || home == "" {
		return nil, "", err
	}
	found, err := storage.WorkspaceTypes.Get(m.Store, home, "", cluster.Type.Base())
	return found, home, err
}

// lineageOf returns the types that govern a workspace, its own first.
func (m *Manager) lineageOf(cluster *directory.Cluster, await controller.Await) ([]*pinnedType, error) {
	home, err := m.typeHome(cluster)
	if err != nil {
		return nil, err
	}
	return m.lineage(home, cluster.Type.Base(), m.trusting(m.lazySelf(cluster.ID)), await)
}

// trusting leaves out a type that neither a workspace's creator may use nor
// whoever extended it could. Anyone can extend anything, and must learn nothing by it.
func (m *Manager) trusting(readSelf func() (*corev1alpha1.LogicalCluster, error)) mayRead {
	return func(home logicalcluster.Name, name string, vouched bool) (bool, error) {
		if vouched {
			return true, nil
		}
		self, err := readSelf()
		if err != nil {
			return false, err
		}
		return m.creatorMayUse(self, home, name)
	}
}

// lazySelf reads a LogicalCluster on first use, which for most never comes. A damaged one is nil, and gets nothing.
func (m *Manager) lazySelf(id logicalcluster.Name) func() (*corev1alpha1.LogicalCluster, error) {
	return sync.OnceValues(func() (*corev1alpha1.LogicalCluster, error) {
		self, err := storage.LogicalClusters.Get(m.Store, id, "", corev1alpha1.LogicalClusterName)
		if storage.IsUnavailable(err) {
			return nil, err
		}
		return self, nil
	})
}

func (m *Manager) creatorMayUse(self *corev1alpha1.LogicalCluster, home logicalcluster.Name, name string) (bool, error) {
	if self == nil || self.Spec.CreatedBy == nil {
		return false, nil
	}
	return m.mayUse(authz.Creator(self.Spec.CreatedBy), home, name)
}

func (m *Manager) mayUse(caller user.Info, home logicalcluster.Name, name string) (bool, error) {
	return m.Authorizer.May(home, caller, "use", storage.WorkspaceTypes.Resource(), name)
}
