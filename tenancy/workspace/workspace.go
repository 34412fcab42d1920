// Package workspace gives Workspaces, LogicalClusters and WorkspaceTypes their behaviour.
//
// A Workspace is the parent's record of a child, and the LogicalCluster the
// child's record of itself. One transaction writes both, so a workspace is
// never half made, and routing trusts only the LogicalCluster, whose fields no
// client can set.
//
// It is not for use outside warren.
package workspace

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/authz"
	"github.com/warren-gateway/warren/tenancy/controller"
	"github.com/warren-gateway/warren/tenancy/directory"
	"github.com/warren-gateway/warren/tenancy/kinds"
	"github.com/warren-gateway/warren/tenancy/pin"
	"github.com/warren-gateway/warren/tenancy/registry"
	"github.com/warren-gateway/warren/tenancy/store"
)

const (
	ownerAnnotation = tenancyv1alpha1.ExperimentalWorkspaceOwnerAnnotationKey
	// typeHomeAnnotation carries the ID of the type's workspace from the step of a
	// create that chooses the type to those that act on it. It is never stored.
	typeHomeAnnotation = "tenancy.warren.dev/type-cluster"
)

// Manager makes workspaces and keeps their records current.
type Manager struct {
	Store      *store.Store
	Directory  *directory.Directory
	Authorizer *authz.Authorizer
	Pins       *pin.Pins
	// SettleBinding completes the bindings that a type brings.
	SettleBinding controller.Settle[*apisv1alpha2.APIBinding]
	// AdmitMount decides whether the caller may create a Workspace with that mount.
	AdmitMount func(context.Context, *tenancyv1alpha1.Workspace) error
	// ExternalURL starts every published URL.
	ExternalURL string
}

// APIs returns the kinds that the Manager serves.
func (m *Manager) APIs() []registry.API {
	return []registry.API{m.workspaceKind(), m.logicalClusterKind(), m.typeKind()}
}

// Controllers returns the loops that the Manager needs.
func (m *Manager) Controllers() []controller.Controller {
	return []controller.Controller{
		controller.Settling(m.Store, store.Workspaces, m.settleAndFurnish),
		controller.Settling(m.Store, store.WorkspaceTypes, m.settleType),
	}
}

func (m *Manager) workspaceKind() registry.API {
	kind := kinds.Workspace()
	kind.Container = true
	kind.Subresources = []registry.Subresource[*tenancyv1alpha1.Workspace]{registry.ServerStatus[*tenancyv1alpha1.Workspace]()}
	kind.Prepare = m.prepare
	kind.Admit = m.admit
	kind.Computed = map[string]func(context.Context) (*tenancyv1alpha1.Workspace, error){"~": m.home}
	kind.Commit = func(ctx context.Context, txn *store.Txn, workspace, old *tenancyv1alpha1.Workspace) error {
		defer tenancy.Annotate(workspace, typeHomeAnnotation, "")
		if old == nil && workspace.Spec.Mount == nil {
			return m.create(ctx, txn, tenancy.ClusterFrom(ctx), workspace)
		}
		return m.settle(txn, tenancy.ClusterFrom(ctx), workspace, controller.Never)
	}
	return kind
}

func newID() string { return strings.ToLower(rand.Text()[:directory.IDLength]) }

func (m *Manager) url(path logicalcluster.Path) string { return m.ExternalURL + path.RequestPath() }

func (m *Manager) prepare(ctx context.Context, workspace, old *tenancyv1alpha1.Workspace) {
	if old != nil {
		workspace.Spec.Cluster, workspace.Spec.URL = old.Spec.Cluster, old.Spec.URL
		if wanted := workspace.Spec.Type; wanted == nil || wanted.Name == old.Spec.Type.Name && wanted.Path == "" {
			workspace.Spec.Type = old.Spec.Type
		}
		keepAnnotations(workspace, old, ownerAnnotation, tenancy.PathAnnotation, tenancy.RequiredGroupsAnnotation)
		metav1.SetMetaDataLabel(&workspace.ObjectMeta, tenancyv1alpha1.WorkspacePhaseLabel, string(old.Status.Phase))
		return
	}
	parent := m.Directory.Cluster(tenancy.ClusterFrom(ctx))
	if parent == nil {
		return // admit refuses
	}
	workspace.Spec.Cluster, workspace.Spec.URL = newID(), m.url(parent.Path.Join(workspace.Name))
	if workspace.Spec.Mount != nil {
		workspace.Spec.Cluster = ""
	}
	tenancy.Annotate(workspace, tenancy.PathAnnotation, "")
	caller, _ := request.UserFrom(ctx)
	owner, _ := json.Marshal(authz.Describe(authz.KnownIn(parent.ID, caller))) // strings always encode
	tenancy.Annotate(workspace, ownerAnnotation, string(owner))
	if workspace.Annotations[tenancy.RequiredGroupsAnnotation] == "" || !authz.IsServerAdmin(caller) {
		tenancy.Annotate(workspace, tenancy.RequiredGroupsAnnotation, parent.RequiredGroups)
	}
	var home logicalcluster.Name
	workspace.Spec.Type, home = m.completeType(caller, parent, workspace.Spec.Type)
	types, err := m.usableLineage(caller, home, *workspace.Spec.Type)
	if errors.Is(err, errUnavailable) {
		home = "" // admit must refuse even if that has changed by then, as the labels would be missing
	}
	tenancy.Annotate(workspace, typeHomeAnnotation, home.String())
	for _, t := range types {
		workspace.Labels = labels.Merge(t.Spec.AdditionalWorkspaceLabels, workspace.Labels)
	}
	delete(workspace.Labels, tenancyv1alpha1.WorkspacePhaseLabel) // it has no phase until it is stored
}

func keepAnnotations(object, old metav1.Object, keys ...string) {
	for _, key := range keys {
		tenancy.Annotate(object, key, old.GetAnnotations()[key])
	}
}

func (m *Manager) admit(ctx context.Context, workspace, old *tenancyv1alpha1.Workspace) error {
	if old != nil {
		return nil
	}
	invalid := func(problem *field.Error) error {
		return apierrors.NewInvalid(tenancyv1alpha1.Kind("Workspace"), workspace.Name, field.ErrorList{problem})
	}
	parent := m.Directory.Cluster(tenancy.ClusterFrom(ctx))
	if parent == nil {
		return apierrors.NewForbidden(store.Workspaces.Resource(), workspace.Name, fmt.Errorf("its parent has been deleted"))
	}
	if _, err := tenancy.ParsePath(parent.Path.Join(workspace.Name).String()); err != nil {
		return invalid(field.Invalid(field.NewPath("metadata", "name"), workspace.Name, "the workspace's path would be too deep: "+err.Error()))
	}
	if _, err := m.checkType(ctx, parent, workspace); err != nil {
		return err
	}
	if workspace.Spec.Mount != nil {
		return m.AdmitMount(ctx, workspace)
	}
	return nil
}

// create adds a new workspace's own records to the transaction that stores its Workspace.
func (m *Manager) create(ctx context.Context, txn *store.Txn, parentID logicalcluster.Name, workspace *tenancyv1alpha1.Workspace) error {
	parent := m.Directory.Cluster(parentID)
	if parent == nil {
		return apierrors.NewConflict(store.Workspaces.Resource(), workspace.Name, fmt.Errorf("its parent has been deleted"))
	}
	self, err := m.logicalClusterOf(workspace, parentID, parent.Path)
	if err != nil {
		return err
	}
	types, err := m.checkType(ctx, parent, workspace) // again, as they may have changed during admission
	if err != nil {
		return err
	}
	id, own := logicalcluster.Name(workspace.Spec.Cluster), pin.ToType(pin.OwnType, *workspace.Spec.Type)
	if _, err := pin.Workspaces.Write(txn, id, self.Name, nil, []pin.Reference{own}, func(pin.Reference) (pin.Pin, error) {
		return m.Pins.To(ctx, parentID, own.Path, types[0].home), nil
	}); err != nil {
		return err
	}
	m.enrol(self, types)
	reflectStatus(workspace, self)
	return m.furnish(txn, id, self)
}

// settleAndFurnish is for the controller alone, so that nothing inside a child
// can fail or slow its parent's write of the Workspace.
func (m *Manager) settleAndFurnish(txn *store.Txn, parent logicalcluster.Name, workspace *tenancyv1alpha1.Workspace, await controller.Await) error {
	if workspace.Spec.Mount == nil && workspace.DeletionTimestamp == nil {
		txn.Then(func(ctx context.Context) error {
			return m.finishFurnishing(ctx, logicalcluster.Name(workspace.Spec.Cluster), await)
		})
	}
	return m.settle(txn, parent, workspace, await)
}

// settle keeps a Workspace and its LogicalCluster in step.
func (m *Manager) settle(txn *store.Txn, parent logicalcluster.Name, workspace *tenancyv1alpha1.Workspace, await controller.Await) error {
	if workspace.Spec.Mount != nil {
		m.settleMount(parent, workspace)
		return nil
	}
	id := logicalcluster.Name(workspace.Spec.Cluster)
	self, err := store.LogicalClusters.Get(txn, id, "", corev1alpha1.LogicalClusterName)
	if store.IsUnreadable(err) {
		self, err = m.rebuild(txn, parent, workspace)
	}
	if self == nil {
		return err // it is gone, and the Workspace only waits for its own finalizers
	}
	if workspace.DeletionTimestamp != nil {
		store.MarkDeleted(self)
		m.dropOrphanedTerminators(self, await)
	}
	self.Status.URL = m.url(logicalcluster.NewPath(self.Annotations[tenancy.PathAnnotation]))
	derivePhase(self)
	reflectStatus(workspace, self)
	return store.LogicalClusters.Put(txn, id, self)
}

func reflectStatus(workspace *tenancyv1alpha1.Workspace, self *corev1alpha1.LogicalCluster) {
	workspace.Spec.URL, workspace.Status.Phase = self.Status.URL, self.Status.Phase
	workspace.Status.Initializers, workspace.Status.Terminators = self.Status.Initializers, self.Status.Terminators
	metav1.SetMetaDataLabel(&workspace.ObjectMeta, tenancyv1alpha1.WorkspacePhaseLabel, string(self.Status.Phase))
	conditions.MarkTrue(workspace, tenancyv1alpha1.WorkspaceScheduled)
	if pending := self.Status.Initializers; len(pending) > 0 {
		conditions.MarkFalse(workspace, tenancyv1alpha1.WorkspaceInitialized, tenancyv1alpha1.WorkspaceInitializedInitializerExists,
			conditionsv1alpha1.ConditionSeverityInfo, "waiting for the initializers %v", pending)
	} else {
		conditions.MarkTrue(workspace, tenancyv1alpha1.WorkspaceInitialized)
	}
	if bindings := conditions.Get(self, tenancyv1alpha1.WorkspaceAPIBindingsInitialized); bindings != nil {
		conditions.Set(workspace, bindings)
	}
}
