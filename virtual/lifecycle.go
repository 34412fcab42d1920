package virtual

import (
	"context"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/destination"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Lifecycles finds the virtual workspaces of initializers and terminators: of the
// workspaces that wait for one WorkspaceType's controller.
func Lifecycles(index *directory.Directory, rbac *authz.Authorizer) destination.Finder {
	clusters := index.Builtin().Find(corev1alpha1.SchemeGroupVersion.WithResource("logicalclusters"))
	everywhere := apiset.New(clusters.Limited("list", "watch"))
	return func(source storage.Source, address tenancy.Address) destination.Interface {
		data, index, rbac := source.Snapshot(), index.At(source), rbac.At(source)
		owner := index.Resolve(address.Owner)
		if owner == nil {
			return nil
		}
		workspaceType, err := storage.WorkspaceTypes.Get(data, owner.ID, "", address.Name)
		if storage.IsUnavailable(err) { // whereas what is damaged is not found, here and below
			return destination.Unknown(err)
		}
		if workspaceType == nil {
			return nil
		}
		found := &lifecycleWorkspace{
			index: index, rbac: rbac, address: address, owner: owner.ID, spec: workspaceType.Spec, apis: index.Builtin(),
			waiting: waiting{service: address.Service, entry: owner.ID.String() + ":" + address.Name},
		}
		if address.Workspace == logicalcluster.Wildcard {
			found.cluster, found.apis = tenancy.Wildcard, everywhere
		} else if target := index.Resolve(address.Workspace); target != nil {
			self, err := storage.LogicalClusters.Get(data, target.ID, "", corev1alpha1.LogicalClusterName)
			if storage.IsUnavailable(err) {
				return destination.Unknown(err)
			}
			if self != nil && found.waiting.holds(self) {
				found.cluster, found.apis, found.target, found.creator = target.ID, target.APIs(), target, self.Spec.CreatedBy
			}
		}
		return found
	}
}

// waiting shows the LogicalClusters that wait for one initializer or terminator.
type waiting struct {
	service tenancy.Service
	entry   string
}

func (waiting) Enters([]*tenancy.Binding) bool { return true }

func (waiting) Shifts(_, _ []*tenancy.Binding) bool { return false }

func (w waiting) Shows(_ []*tenancy.Binding, candidate objectstore.Candidate) bool {
	return w.holds(candidate.Object().(*corev1alpha1.LogicalCluster))
}

func (w waiting) holds(self *corev1alpha1.LogicalCluster) bool {
	state := self.Status
	if w.service == tenancy.InitializingService {
		return state.Phase == corev1alpha1.LogicalClusterPhaseInitializing && slices.Contains(state.Initializers, corev1alpha1.LogicalClusterInitializer(w.entry))
	}
	return state.Phase == corev1alpha1.LogicalClusterPhaseTerminating && slices.Contains(state.Terminators, corev1alpha1.LogicalClusterTerminator(w.entry))
}

type lifecycleWorkspace struct {
	index   *directory.Directory
	rbac    *authz.Authorizer
	address tenancy.Address
	owner   logicalcluster.Name
	spec    tenancyv1alpha1.WorkspaceTypeSpec
	waiting waiting
	apis    *apiset.Set
	// cluster is empty, and target nil, unless the address names a workspace that waits.
	cluster logicalcluster.Name
	target  *directory.Cluster
	creator *corev1alpha1.OwnerUserInfo
}

var _ destination.Lender = (*lifecycleWorkspace)(nil)

func (v *lifecycleWorkspace) Cluster() logicalcluster.Name { return v.cluster }

func (v *lifecycleWorkspace) APIs() *apiset.Set { return v.apis }

// role returns the verb that the virtual workspace needs on its type, and the rules that the type sets for it.
func (v *lifecycleWorkspace) role() (verb string, rules []rbacv1.PolicyRule) {
	if v.address.Service == tenancy.InitializingService {
		return "initialize", v.spec.InitializerPermissions
	}
	return "terminate", v.spec.TerminatorPermissions
}

func (v *lifecycleWorkspace) CanAccess(_ context.Context, caller user.Info) (bool, error) {
	verb, _ := v.role()
	if may, err := v.rbac.MayTakeUp(v.owner, caller, verb, storage.WorkspaceTypes.Resource(), v.address.Name); !may {
		return false, err
	}
	return isOpen(v.index, v.target, caller)
}

func (v *lifecycleWorkspace) Why(request authorizer.Attributes) string {
	verb, _ := v.role()
	return inOwner("for the verb " + verb + ", " + v.rbac.Why(v.owner, authz.Question(request.GetUser(), verb, storage.WorkspaceTypes.Resource(), v.address.Name)))
}

func (v *lifecycleWorkspace) WhyNot(request authorizer.Attributes) string { return v.Why(request) }

func (v *lifecycleWorkspace) Unusable() error {
	if v.cluster != "" {
		return nil
	}
	verb, _ := v.role()
	return status.Forbidden("workspace %q does not exist or is not waiting for WorkspaceType %q to %s it", v.address.Workspace, v.address.Name, verb)
}

func (v *lifecycleWorkspace) Open(name schema.GroupVersionResource, _ string) (*apiset.Resource, objectstore.Subset, error) {
	if v.target != nil {
		return destination.OpenIn(v.index, v.target, name)
	}
	if resource := v.apis.Find(name); resource != nil {
		return resource, objectstore.Subset{Collection: storage.LogicalClusters.Collection, Filter: v.waiting}, nil
	}
	return nil, objectstore.Subset{}, v.apis.Missing(name)
}

// Lends gives the type's rules, or else those of the workspace's creator. The
// caller stays who it is, so it gains nothing in any other workspace.
func (v *lifecycleWorkspace) Lends(namespace string) ([]rbacv1.PolicyRule, error) {
	if _, rules := v.role(); len(rules) > 0 || v.creator == nil {
		return rules, nil
	}
	creator := authz.Creator(v.creator)
	delete(creator.GetExtra(), authz.ConfinementKey) // one who was confined to the parent is still this workspace's first admin
	return v.rbac.Rules(v.cluster, creator, namespace)
}

// Authorize leaves it to the LogicalCluster kind to check which entry a status update removes.
func (v *lifecycleWorkspace) Authorize(_ context.Context, request authorizer.Attributes) error {
	if !request.IsResourceRequest() {
		return nil
	}
	if (schema.GroupResource{Group: request.GetAPIGroup(), Resource: request.GetResource()}) == storage.LogicalClusters.Resource() {
		if request.IsReadOnly() || request.GetSubresource() == "status" {
			return nil
		}
		return authz.Refuse(request, "this virtual workspace can only remove its own entry from the status")
	}
	lent, err := v.Lends(request.GetNamespace())
	if err != nil {
		return err
	}
	if !authz.Permit(lent, request) {
		return authz.Refuse(request, "the WorkspaceType does not give its controller that right")
	}
	return v.rbac.WithinMaximumOrLeaving(v.target, request)
}
