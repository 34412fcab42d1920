package workspace

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/authz"
	"github.com/warren-gateway/warren/tenancy/controller"
	"github.com/warren-gateway/warren/tenancy/kinds"
	"github.com/warren-gateway/warren/tenancy/registry"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/store"
)

func (m *Manager) logicalClusterKind() registry.API {
	kind := kinds.LogicalCluster()
	kind.Verbs = []string{"get", "list", "patch", "update", "watch"}
	kind.Container = true
	kind.Subresources = []registry.Subresource[*corev1alpha1.LogicalCluster]{{
		Name: "status",
		Take: func(into, from *corev1alpha1.LogicalCluster) {
			into.Status.Initializers, into.Status.Terminators = from.Status.Initializers, from.Status.Terminators
		},
		Admit: m.admitRelease,
	}}
	kind.Prepare = func(ctx context.Context, self, old *corev1alpha1.LogicalCluster) {
		if old == nil {
			return // an apply that would create, which the gate refuses
		}
		self.Spec = old.Spec
		keepAnnotations(self, old, tenancy.PathAnnotation, tenancyv1alpha1.LogicalClusterTypeAnnotationKey, ownerAnnotation)
		if caller, _ := request.UserFrom(ctx); !authz.IsServerAdmin(caller) {
			keepAnnotations(self, old, tenancy.RequiredGroupsAnnotation)
		}
		derivePhase(self)
	}
	kind.Commit = func(_ context.Context, txn *store.Txn, self, _ *corev1alpha1.LogicalCluster) error {
		return publish(txn, self)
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
	derivePhase(self)
	return self
}

// logicalClusterOf returns what a Workspace says of its LogicalCluster.
func (m *Manager) logicalClusterOf(workspace *tenancyv1alpha1.Workspace, parent logicalcluster.Name, parentPath logicalcluster.Path) (*corev1alpha1.LogicalCluster, error) {
	self := m.newLogicalCluster(parentPath.Join(workspace.Name), *workspace.Spec.Type)
	self.Spec.Owner = &corev1alpha1.LogicalClusterOwner{
		APIVersion: tenancyv1alpha1.SchemeGroupVersion.String(), Resource: "workspaces",
		Cluster: parent.String(), Name: workspace.Name, UID: workspace.UID,
	}
	if err := json.Unmarshal([]byte(workspace.Annotations[ownerAnnotation]), &self.Spec.CreatedBy); err != nil {
		return nil, fmt.Errorf("reading the workspace's owner: %w", err)
	}
	tenancy.Annotate(self, tenancy.RequiredGroupsAnnotation, workspace.Annotations[tenancy.RequiredGroupsAnnotation])
	return self, nil
}

// rebuild replaces a LogicalCluster that cannot be read, as its workspace could be neither used nor deleted.
func (m *Manager) rebuild(txn *store.Txn, parent logicalcluster.Name, workspace *tenancyv1alpha1.Workspace) (*corev1alpha1.LogicalCluster, error) {
	above, err := store.LogicalClusters.Get(txn, parent, "", corev1alpha1.LogicalClusterName)
	if above == nil {
		return nil, err
	}
	self, err := m.logicalClusterOf(workspace, parent, logicalcluster.NewPath(above.Annotations[tenancy.PathAnnotation]))
	if err != nil {
		return nil, err
	}
	self.Spec.Initializers, self.Spec.Terminators = workspace.Status.Initializers, workspace.Status.Terminators
	self.Status.Initializers, self.Status.Terminators = self.Spec.Initializers, self.Spec.Terminators
	return self, nil
}

// enrol gives a new workspace the initializers and terminators of its types.
func (m *Manager) enrol(self *corev1alpha1.LogicalCluster, types []*pinnedType) {
	for _, t := range types {
		entry := t.home.String() + ":" + t.Name
		if t.Spec.Initializer {
			self.Spec.Initializers = append(self.Spec.Initializers, corev1alpha1.LogicalClusterInitializer(entry))
		}
		if t.Spec.Terminator {
			self.Spec.Terminators = append(self.Spec.Terminators, corev1alpha1.LogicalClusterTerminator(entry))
		}
	}
	// Bindings that can be made are made before the create returns, so only the others hold it up.
	if wanted := m.defaultBindings(types, controller.Never); slices.ContainsFunc(wanted, defaultBinding.unavailable) {
		self.Spec.Initializers = append(self.Spec.Initializers, tenancyv1alpha1.WorkspaceAPIBindingsInitializer)
	} else if len(wanted) > 0 {
		conditions.MarkTrue(self, tenancyv1alpha1.WorkspaceAPIBindingsInitialized)
	}
	self.Status.Initializers, self.Status.Terminators = self.Spec.Initializers, self.Spec.Terminators
	derivePhase(self)
}

func derivePhase(self *corev1alpha1.LogicalCluster) {
	switch deleted := self.DeletionTimestamp != nil; {
	case deleted && len(self.Status.Terminators) > 0:
		self.Status.Phase = corev1alpha1.LogicalClusterPhaseTerminating
	case deleted:
		self.Status.Phase = corev1alpha1.LogicalClusterPhaseDeleting
	case len(self.Status.Initializers) > 0:
		self.Status.Phase = corev1alpha1.LogicalClusterPhaseInitializing
	default:
		self.Status.Phase = corev1alpha1.LogicalClusterPhaseReady
	}
	metav1.SetMetaDataLabel(&self.ObjectMeta, tenancyv1alpha1.WorkspacePhaseLabel, string(self.Status.Phase))
}

// publish derives a LogicalCluster's phase, and shows it on the Workspace in the same transaction.
func publish(txn *store.Txn, self *corev1alpha1.LogicalCluster) error {
	derivePhase(self)
	owner := self.Spec.Owner
	if owner == nil {
		return nil
	}
	workspace, err := store.Workspaces.Get(txn, logicalcluster.Name(owner.Cluster), "", owner.Name)
	if workspace == nil {
		return err
	}
	reflectStatus(workspace, self)
	return store.Workspaces.Put(txn, logicalcluster.Name(owner.Cluster), workspace)
}

// admitRelease lets an initializer or terminator remove its own entry, through
// its view, and a server admin any entry. Nobody can add one.
func (m *Manager) admitRelease(ctx context.Context, self, old *corev1alpha1.LogicalCluster) error {
	address := tenancy.AddressFrom(ctx)
	caller, _ := request.UserFrom(ctx)
	mayRemove := func(view tenancy.Service) func(string) bool {
		return func(entry string) bool {
			if address.Service == tenancy.WorkspaceService {
				return authz.IsServerAdmin(caller)
			}
			owner := m.Directory.Resolve(address.Owner)
			return address.Service == view && owner != nil && entry == owner.ID.String()+":"+address.Name
		}
	}
	return cmp.Or(checkShrinks("initializer", self.Status.Initializers, old.Status.Initializers, mayRemove(tenancy.InitializingService)),
		checkShrinks("terminator", self.Status.Terminators, old.Status.Terminators, mayRemove(tenancy.TerminatingService)))
}

func checkShrinks[T ~string](noun string, entries, old []T, mayRemove func(string) bool) error {
	for _, entry := range entries {
		if !slices.Contains(old, entry) {
			return status.Forbidden("the %s %q cannot be added: a workspace gets them from its type when it is made", noun, entry)
		}
	}
	for _, entry := range old {
		if !slices.Contains(entries, entry) && !mayRemove(string(entry)) {
			return status.Forbidden("the %s %q can be removed only through its own virtual workspace, or by a server admin", noun, entry)
		}
	}
	return nil
}

// dropOrphanedTerminators stops a deletion from waiting for a type that is gone, and with it its view.
func (m *Manager) dropOrphanedTerminators(self *corev1alpha1.LogicalCluster, await controller.Await) {
	self.Status.Terminators = slices.DeleteFunc(self.Status.Terminators, func(entry corev1alpha1.LogicalClusterTerminator) bool {
		cluster, name, _ := strings.Cut(string(entry), ":")
		key := store.WorkspaceTypes.Key(logicalcluster.Name(cluster), "", name)
		await(key)
		return m.Store.Get(key) == nil
	})
}
