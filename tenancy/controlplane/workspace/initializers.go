package workspace

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// addInitializers gives a new workspace the initializers and terminators of its types.
func (m *Manager) addInitializers(self *corev1alpha1.LogicalCluster, types []*pinnedType) error {
	for _, t := range types {
		entry := t.home.String() + ":" + t.Name
		if t.Spec.Initializer {
			self.Spec.Initializers = append(self.Spec.Initializers, corev1alpha1.LogicalClusterInitializer(entry))
		}
		if t.Spec.Terminator {
			self.Spec.Terminators = append(self.Spec.Terminators, corev1alpha1.LogicalClusterTerminator(entry))
		}
	}
	wanted, err := m.defaultBindings(types, controller.Never)
	if err != nil {
		return err
	}
	// Bindings that can be made are made before the create returns, so only the others hold it up.
	if slices.ContainsFunc(wanted, defaultBinding.unavailable) {
		self.Spec.Initializers = append(self.Spec.Initializers, tenancyv1alpha1.WorkspaceAPIBindingsInitializer)
	} else if len(wanted) > 0 {
		conditions.MarkTrue(self, tenancyv1alpha1.WorkspaceAPIBindingsInitialized)
	}
	self.Status.Initializers, self.Status.Terminators = self.Spec.Initializers, self.Spec.Terminators
	derivePhase(self)
	return nil
}

// checkRelease lets an initializer or terminator remove its own entry, through
// its virtual workspace, and a server admin any entry. Nobody can add one.
func (m *Manager) checkRelease(ctx context.Context, self, old *corev1alpha1.LogicalCluster) error {
	address := tenancy.AddressFrom(ctx)
	caller, _ := request.UserFrom(ctx)
	mayRemove := func(service tenancy.Service) func(string) bool {
		return func(entry string) bool {
			if address.Service == tenancy.WorkspaceService {
				return authz.IsServerAdmin(caller)
			}
			owner := m.Directory.Resolve(address.Owner)
			return address.Service == service && owner != nil && entry == owner.ID.String()+":"+address.Name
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

// dropOrphanedTerminators stops a deletion from waiting for a type that is gone, and with it its virtual workspace.
func (m *Manager) dropOrphanedTerminators(self *corev1alpha1.LogicalCluster, await controller.Await) {
	self.Status.Terminators = slices.DeleteFunc(self.Status.Terminators, func(entry corev1alpha1.LogicalClusterTerminator) bool {
		cluster, name, _ := strings.Cut(string(entry), ":")
		key := storage.WorkspaceTypes.Key(logicalcluster.Name(cluster), "", name)
		await(key)
		return m.Store.Get(key) == nil
	})
}
