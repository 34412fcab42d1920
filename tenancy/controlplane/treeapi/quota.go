package treeapi

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// WorkspaceQuota limits each child of its workspace, together with everything below that child.
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type WorkspaceQuota struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says which children are limited, and to what.
	Spec WorkspaceQuotaSpec `json:"spec"`
}

// WorkspaceQuotaList is a list of WorkspaceQuotas.
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type WorkspaceQuotaList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []WorkspaceQuota `json:"items"`
}

// WorkspaceQuotaSpec says which children are limited, and to what.
type WorkspaceQuotaSpec struct {
	// WorkspaceNames are the children. Without any, it is every child that no other quota names.
	// +listType=set
	WorkspaceNames []string `json:"workspaceNames,omitempty"`
	// Hard has a quantity for any of workspaces, objects and storage. The child itself is not among its workspaces.
	Hard map[string]intstr.IntOrString `json:"hard"`
}

// WorkspaceUsage shows what the child of the same name uses, together with everything below it.
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type WorkspaceUsage struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Status is computed when it is read.
	Status WorkspaceUsageStatus `json:"status"`
}

// WorkspaceUsageList is a list of WorkspaceUsages.
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type WorkspaceUsageList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []WorkspaceUsage `json:"items"`
}

// WorkspaceUsageStatus has the keys workspaces, objects and storage.
type WorkspaceUsageStatus struct {
	// Used is what the tree holds.
	Used map[string]string `json:"used"`
	// Hard is the lowest limit that this workspace's quotas set. Limits from further up hold too.
	Hard map[string]string `json:"hard,omitempty"`
}
