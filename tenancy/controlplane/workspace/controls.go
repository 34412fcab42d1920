package workspace

import (
	"context"
	"strings"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// The annotations by which a parent suspends a tree, or forces its deletion.

// maxReasonBytes bounds the reason for a suspension, which the directory keeps and every refusal repeats.
const maxReasonBytes = 1024

func validateControls(workspace *tenancyv1alpha1.Workspace) field.ErrorList {
	at := field.NewPath("metadata", "annotations").Key(treeapi.SuspendedAnnotation)
	switch reason, set := workspace.Annotations[treeapi.SuspendedAnnotation]; {
	case set && strings.TrimSpace(reason) == "":
		return field.ErrorList{field.Required(at, "give the reason, or remove the annotation to resume")}
	case reason == "false":
		return field.ErrorList{field.Invalid(at, reason, "any value suspends the workspace; remove the annotation to resume")}
	case len(reason) > maxReasonBytes:
		return field.ErrorList{field.TooLong(at, "", maxReasonBytes)}
	}
	return nil
}

// warnOfForce is for an object whose old state may be nil.
func warnOfForce[T storage.Object](ctx context.Context, object, old T) {
	var none T
	if key := treeapi.ForceDeleteAnnotation; old == none || old.GetAnnotations()[key] != object.GetAnnotations()[key] {
		warnOfFlag(ctx, object, key)
	}
}

// onlyControls is true of an update that changes nothing else, for which a full parent must have room.
func onlyControls[T storage.Object](object, old T) bool {
	changed, object := false, object.DeepCopyObject().(T)
	for _, key := range []string{treeapi.SuspendedAnnotation, treeapi.ForceDeleteAnnotation} {
		changed = changed || object.GetAnnotations()[key] != old.GetAnnotations()[key] && len(object.GetAnnotations()[key]) <= maxReasonBytes
		keepAnnotations(object, old, key)
	}
	object.SetManagedFields(old.GetManagedFields())
	object.SetResourceVersion(old.GetResourceVersion())
	return changed && equality.Semantic.DeepEqual(object, old)
}

// markDeleted begins to empty a workspace.
func (m *Manager) markDeleted(self *corev1alpha1.LogicalCluster, forced bool, await controller.Await) {
	if storage.MarkDeleted(self); forced {
		self.Finalizers, self.Status.Terminators = nil, nil
	}
	m.dropOrphanedTerminators(self, await)
}
