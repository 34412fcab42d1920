package treeapi

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// AccessibleWorkspace is a workspace that the caller may enter. Root lists them, each under its ID.
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type AccessibleWorkspace struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says where it is.
	Spec AccessibleWorkspaceSpec `json:"spec"`
}

// AccessibleWorkspaceList is a list of AccessibleWorkspaces.
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type AccessibleWorkspaceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []AccessibleWorkspace `json:"items"`
}

// AccessibleWorkspaceSpec says where a workspace is.
type AccessibleWorkspaceSpec struct {
	// Path is the workspace's, such as root:sales:web.
	Path string `json:"path"`
	// URL is what to give kubectl as its server.
	URL string `json:"URL"`
	// Phase is the workspace's, such as Ready.
	Phase string `json:"phase"`
}

// AvailableExport is an APIExport that the caller may bind. Root lists them.
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type AvailableExport struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says how to bind it, and what that brings.
	Spec AvailableExportSpec `json:"spec"`
}

// AvailableExportList is a list of AvailableExports.
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type AvailableExportList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []AvailableExport `json:"items"`
}

// AvailableExportSpec describes an export.
type AvailableExportSpec struct {
	// Path is the provider's workspace, as an APIBinding names it.
	Path string `json:"path"`
	// Name is that of the APIExport.
	Name string `json:"name"`
	// Kinds are those that a binding brings, each with its group.
	// +listType=atomic
	Kinds []string `json:"kinds,omitempty"`
	// Claims are the resources of the consumer's that the provider asks for.
	// +listType=atomic
	Claims []AvailableClaim `json:"claims,omitempty"`
}

// AvailableClaim is a permission claim, as a binding would accept it.
type AvailableClaim struct {
	// Group is empty for the core group.
	Group string `json:"group,omitempty"`
	// Resource is the plural name.
	Resource string `json:"resource"`
	// IdentityHash is set for another export's resource.
	IdentityHash string `json:"identityHash,omitempty"`
	// Verbs are what the provider would be able to do.
	// +listType=atomic
	Verbs []string `json:"verbs,omitempty"`
}

// InheritedBinding is a rule or a grant that holds in this workspace because an ancestor has marked it.
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type InheritedBinding struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says where it comes from, and what it does.
	Spec InheritedBindingSpec `json:"spec"`
}

// InheritedBindingList is a list of InheritedBindings.
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type InheritedBindingList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []InheritedBinding `json:"items"`
}

// InheritedBindingSpec describes an ancestor's binding.
type InheritedBindingSpec struct {
	// Path is the ancestor's.
	Path string `json:"path"`
	// Kind is ValidatingAdmissionPolicyBinding or ClusterRoleBinding.
	Kind string `json:"kind"`
	// Name is the binding's, there.
	Name string `json:"name"`
	// Binds is the name of its policy or its ClusterRole, there.
	Binds string `json:"binds"`
	// Actions say what becomes of a write that fails the policy.
	// +listType=atomic
	Actions []string `json:"actions,omitempty"`
	// Validations are the policy's messages, or its expressions where it has none.
	// +listType=atomic
	Validations []string `json:"validations,omitempty"`
	// Subjects are those who have the role. A ServiceAccount is the ancestor's.
	// +listType=atomic
	Subjects []rbacv1.Subject `json:"subjects,omitempty"`
}

// Claimed names the resources of the claims.
func (s AvailableExportSpec) Claimed() (resources []string) {
	for _, claim := range s.Claims {
		resources = append(resources, schema.GroupResource{Group: claim.Group, Resource: claim.Resource}.String())
	}
	return resources
}
