package treeapi

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy/storage"
)

// GroupVersion is that of all the kinds here.
var GroupVersion = schema.GroupVersion{Group: "tenancy.warren.dev", Version: "v1alpha1"}

// The tables of the kinds that are stored.
var (
	Quotas  = storage.TableOf[*WorkspaceQuota](GroupVersion.Group, "workspacequotas")
	Deleted = storage.TableOf[*DeletedWorkspace](GroupVersion.Group, "deletedworkspaces")
)

const (
	// SuspendedAnnotation on a Workspace closes its tree, and holds the reason. The server copies it to the LogicalCluster.
	SuspendedAnnotation = "tenancy.warren.dev/suspended"
	// ForceDeleteAnnotation makes the deletion of a tree wait for nothing inside it.
	ForceDeleteAnnotation = "tenancy.warren.dev/force-delete"
	// InheritAnnotation makes a ClusterRoleBinding or ValidatingAdmissionPolicyBinding hold in all descendants.
	InheritAnnotation = "tenancy.warren.dev/inherit"
	// MovingFromAnnotation shows admission rules the path that a Workspace is being moved from. It is not stored.
	MovingFromAnnotation = "tenancy.warren.dev/moving-from"
	// MovingToAnnotation does the same for the path that it is being moved to.
	MovingToAnnotation = "tenancy.warren.dev/moving-to"
	// RetainedAnnotation is on the LogicalCluster at the top of a tree that a DeletedWorkspace keeps. Only the server writes it.
	RetainedAnnotation = "tenancy.warren.dev/retained"
)

// IsInherited reports whether a binding has the [InheritAnnotation].
func IsInherited(binding metav1.Object) bool {
	return binding.GetAnnotations()[InheritAnnotation] == "true"
}

// IsForced reports whether a workspace has the [ForceDeleteAnnotation].
func IsForced(workspace metav1.Object) bool {
	return workspace.GetAnnotations()[ForceDeleteAnnotation] == "true"
}
