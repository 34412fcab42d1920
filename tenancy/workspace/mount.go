package workspace

import (
	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// settleMount is both create and settle for a mounted Workspace, which has no
// LogicalCluster. It starts as Ready, and from then on probes set its phase.
func (m *Manager) settleMount(parentID logicalcluster.Name, workspace *tenancyv1alpha1.Workspace) {
	if parent := m.Directory.Cluster(parentID); parent != nil {
		workspace.Spec.URL = m.url(parent.Path.Join(workspace.Name))
	}
	switch {
	case workspace.DeletionTimestamp != nil:
		workspace.Status.Phase = corev1alpha1.LogicalClusterPhaseDeleting
	case workspace.Status.Phase == "":
		workspace.Status.Phase = corev1alpha1.LogicalClusterPhaseReady
	}
	metav1.SetMetaDataLabel(&workspace.ObjectMeta, tenancyv1alpha1.WorkspacePhaseLabel, string(workspace.Status.Phase))
}
