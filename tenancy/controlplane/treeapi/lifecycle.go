package treeapi

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// DeletedWorkspace keeps a deleted tree, closed, until it is purged. Its name is the
// ID of the workspace at the top. Deleting it purges the tree at once.
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type DeletedWorkspace struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is set by the server.
	Spec DeletedWorkspaceSpec `json:"spec"`
	// Status says what a purge is waiting for.
	Status DeletedWorkspaceStatus `json:"status,omitempty"`
}

// DeletedWorkspaceList is a list of DeletedWorkspaces.
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type DeletedWorkspaceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []DeletedWorkspace `json:"items"`
}

// DeletedWorkspaceSpec describes a deleted tree.
type DeletedWorkspaceSpec struct {
	// WorkspaceName is the name that it had, and would get back.
	WorkspaceName string `json:"workspaceName"`
	// PurgeAt is when its time is up.
	PurgeAt metav1.Time `json:"purgeAt"`
	// Workspace is the object as it was.
	Workspace runtime.RawExtension `json:"workspace"`
}

// DeletedWorkspaceStatus says what a purge is waiting for.
type DeletedWorkspaceStatus struct {
	// Message names the content and the finalizers that remain.
	Message string `json:"message,omitempty"`
}

// Undelete brings back a DeletedWorkspace, when it is posted to the subresource undelete of that.
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type Undelete struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Status says where the tree is now.
	Status Placement `json:"status,omitempty"`
}

// WorkspaceMove gives a child of the workspace that it is posted to a new name or parent. It is not stored.
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type WorkspaceMove struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says what is to go where.
	Spec WorkspaceMoveSpec `json:"spec"`
	// Status says where the tree is now.
	Status Placement `json:"status,omitempty"`
}

// WorkspaceMoveSpec says what is to go where.
type WorkspaceMoveSpec struct {
	// WorkspaceName is the child to move, with everything below it.
	WorkspaceName string `json:"workspaceName"`
	// To is its new path, such as root:sales:web.
	To string `json:"to"`
}

// Placement says where a tree is.
type Placement struct {
	// Path is that of the workspace at its top.
	Path string `json:"path,omitempty"`
	// Cluster is that workspace's ID.
	Cluster string `json:"cluster,omitempty"`
	// URL is where that workspace is served.
	URL string `json:"URL,omitempty"`
}
