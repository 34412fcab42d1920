package workspace

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// LogicalClusters describes LogicalClusters.
func (m *Manager) LogicalClusters() *registry.Kind[*corev1alpha1.LogicalCluster] {
	kind := kcpapi.NewKind[*corev1alpha1.LogicalCluster](corev1alpha1.SchemeGroupVersion, "logicalclusters", &corev1alpha1.LogicalClusterList{})
	kind.Columns = []registry.Column[*corev1alpha1.LogicalCluster]{
		{Name: "Phase", Text: func(c *corev1alpha1.LogicalCluster) string { return string(c.Status.Phase) }},
		{Name: "URL", Text: func(c *corev1alpha1.LogicalCluster) string { return c.Status.URL }},
	}
	kind.Verbs = []string{"delete", "get", "list", "patch", "update", "watch"}
	kind.Container, kind.CheckDelete, kind.Controllers = true, checkDeleteOfHome, []controller.Controller{m.homeController()}
	kind.Subresources = []registry.Subresource[*corev1alpha1.LogicalCluster]{{
		Name: "status",
		Take: func(into, from *corev1alpha1.LogicalCluster) {
			into.Status.Initializers, into.Status.Terminators = from.Status.Initializers, from.Status.Terminators
		},
		Check: m.checkRelease,
	}}
	kind.Prepare = func(ctx context.Context, self, old *corev1alpha1.LogicalCluster) {
		if old == nil {
			return // an apply that would create, which the gate refuses
		}
		if !equality.Semantic.DeepEqual(self.Spec, old.Spec) {
			warnOfNoEffect(ctx, "the change of the spec", "the server sets it when the workspace is made")
		}
		self.Spec = old.Spec
		keepAnnotations(self, old, tenancy.PathAnnotation, tenancyv1alpha1.LogicalClusterTypeAnnotationKey, ownerAnnotation, treeapi.RetainedAnnotation)
		keepAndWarn(ctx, self, old, "set it on the Workspace, in the parent", treeapi.SuspendedAnnotation)
		putInForce(ctx, self, old)
		derivePhase(self)
	}
	kind.Validate = validateMaxObjects
	kind.Commit = func(_ context.Context, txn *storage.Txn, self, _ *corev1alpha1.LogicalCluster) error {
		return publish(txn, self)
	}
	kind.Authorized = func(_ context.Context, self *corev1alpha1.LogicalCluster) registry.Values {
		values := registry.Values{"status.initializers": self.Status.Initializers, "status.terminators": self.Status.Terminators}
		for _, key := range adminsAnnotations {
			values["the annotation "+key] = self.Annotations[key]
		}
		return values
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
func (m *Manager) logicalClusterOf(workspace *tenancyv1alpha1.Workspace, parent logicalcluster.Name) (*corev1alpha1.LogicalCluster, error) {
	self := m.newLogicalCluster(m.Directory.Path(parent).Join(workspace.Name), *workspace.Spec.Type)
	self.Spec.Owner = &corev1alpha1.LogicalClusterOwner{
		APIVersion: tenancyv1alpha1.SchemeGroupVersion.String(), Resource: "workspaces",
		Cluster: parent.String(), Name: workspace.Name, UID: workspace.UID,
	}
	if err := json.Unmarshal([]byte(workspace.Annotations[ownerAnnotation]), &self.Spec.CreatedBy); err != nil {
		return nil, fmt.Errorf("reading the workspace's owner: %w", err)
	}
	tenancy.Annotate(self, tenancy.RequiredGroupsAnnotation, workspace.Annotations[tenancy.RequiredGroupsAnnotation])
	keepAnnotations(self, workspace, treeapi.SuspendedAnnotation)
	return self, nil
}

// rebuild replaces a LogicalCluster that cannot be read, as its workspace could be neither used nor deleted.
func (m *Manager) rebuild(txn *storage.Txn, parent logicalcluster.Name, workspace *tenancyv1alpha1.Workspace) (*corev1alpha1.LogicalCluster, error) {
	above, err := storage.LogicalClusters.Get(txn, parent, "", corev1alpha1.LogicalClusterName)
	if above == nil {
		return nil, err
	}
	self, err := m.logicalClusterOf(workspace, parent)
	if err != nil {
		return nil, err
	}
	self.Spec.Initializers, self.Spec.Terminators = workspace.Status.Initializers, workspace.Status.Terminators
	self.Status.Initializers, self.Status.Terminators = self.Spec.Initializers, self.Spec.Terminators
	return self, nil
}

func derivePhase(self *corev1alpha1.LogicalCluster) {
	switch deleted := self.DeletionTimestamp != nil; {
	case deleted && len(self.Status.Terminators) > 0:
		self.Status.Phase = corev1alpha1.LogicalClusterPhaseTerminating
	case deleted:
		self.Status.Phase = corev1alpha1.LogicalClusterPhaseDeleting
	case self.Status.Phase == corev1alpha1.LogicalClusterPhaseInactive && markedInactive(self):
	case len(self.Status.Initializers) > 0:
		self.Status.Phase = corev1alpha1.LogicalClusterPhaseInitializing
	default:
		self.Status.Phase = corev1alpha1.LogicalClusterPhaseReady
	}
	metav1.SetMetaDataLabel(&self.ObjectMeta, tenancyv1alpha1.WorkspacePhaseLabel, string(self.Status.Phase))
}

// publish derives a LogicalCluster's phase, and shows it on the Workspace in the same transaction.
func publish(txn *storage.Txn, self *corev1alpha1.LogicalCluster) error {
	derivePhase(self)
	owner := self.Spec.Owner
	if owner == nil || isRetained(self) {
		return nil
	}
	workspace, err := storage.Workspaces.Get(txn, logicalcluster.Name(owner.Cluster), "", owner.Name)
	if workspace == nil {
		return err
	}
	reflectStatus(workspace, self)
	return storage.Workspaces.Put(txn, logicalcluster.Name(owner.Cluster), workspace)
}
