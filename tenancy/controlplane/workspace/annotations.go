package workspace

import (
	"context"
	"fmt"
	"strconv"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
)

const (
	inactiveAnnotation = corev1alpha1.LogicalClusterInactiveAnnotationKey
	onlyServerAdmins   = "only a server admin can change it"
)

// adminsAnnotations are those of a LogicalCluster by which a server admin restricts its tenant.
var adminsAnnotations = []string{tenancy.RequiredGroupsAnnotation, tenancy.MaxObjectsAnnotation, inactiveAnnotation, tenancy.OlderInactiveAnnotation, treeapi.ForceDeleteAnnotation}

func warnOfNoEffect(ctx context.Context, what, why string) {
	warning.AddWarning(ctx, "", fmt.Sprintf("%s has no effect: %s", what, why))
}

func warnOfFlag(ctx context.Context, object metav1.Object, key string) {
	if object.GetAnnotations()[key] == "" { // on a workspace, that is the same as none
		return
	}
	for _, text := range tenancy.WarnOfFlag(object, key) {
		warning.AddWarning(ctx, "", text)
	}
}

func keepAnnotations(object, old metav1.Object, keys ...string) {
	for _, key := range keys {
		tenancy.Annotate(object, key, old.GetAnnotations()[key])
	}
}

// keepAndWarn is for annotations that a client has reason to think it can change.
func keepAndWarn(ctx context.Context, object, old metav1.Object, why string, keys ...string) {
	for _, key := range keys {
		if object.GetAnnotations()[key] != old.GetAnnotations()[key] {
			warnOfNoEffect(ctx, "the change of the annotation "+key, why)
		}
	}
	keepAnnotations(object, old, keys...)
}

func markedInactive(self *corev1alpha1.LogicalCluster) bool {
	return self.Annotations[inactiveAnnotation] == "true" || self.Annotations[tenancy.OlderInactiveAnnotation] == "true"
}

// putInForce acts on the annotations that a write changes. Those that an earlier release has
// stored were without effect, and stay so, or an upgrade could lock a workspace.
func putInForce(ctx context.Context, self, old *corev1alpha1.LogicalCluster) {
	keepAnnotations(self, old, tenancy.MaxObjectsInForce)
	if caller, _ := request.UserFrom(ctx); !authz.IsServerAdmin(caller) {
		keepAndWarn(ctx, self, old, onlyServerAdmins, adminsAnnotations...)
		return
	}
	const predates = "an earlier release has stored it; remove it and set it again"
	switch {
	case markedInactive(self) && !markedInactive(old):
		self.Status.Phase = corev1alpha1.LogicalClusterPhaseInactive // which derivePhase keeps
	case markedInactive(self) && old.DeletionTimestamp == nil && old.Status.Phase != corev1alpha1.LogicalClusterPhaseInactive:
		warnOfNoEffect(ctx, "the annotation "+inactiveAnnotation, predates)
	}
	warnOfFlag(ctx, self, inactiveAnnotation)
	warnOfFlag(ctx, self, tenancy.OlderInactiveAnnotation)
	if warnOfForce(ctx, self, old); self.Spec.Owner != nil {
		keepAndWarn(ctx, self, old, "set it on the Workspace, in the parent", treeapi.ForceDeleteAnnotation)
	}
	text := self.Annotations[tenancy.MaxObjectsAnnotation]
	switch limit, _ := strconv.ParseInt(text, 10, 64); { // validation refuses a new one that is malformed
	case limit <= 0:
		tenancy.Annotate(self, tenancy.MaxObjectsInForce, "")
	case text != old.Annotations[tenancy.MaxObjectsAnnotation]:
		tenancy.Annotate(self, tenancy.MaxObjectsInForce, text)
	case old.Annotations[tenancy.MaxObjectsInForce] == "":
		warnOfNoEffect(ctx, "the annotation "+tenancy.MaxObjectsAnnotation, predates)
	}
}

func validateMaxObjects(_ context.Context, self, old *corev1alpha1.LogicalCluster) field.ErrorList {
	const key = tenancy.MaxObjectsAnnotation
	text, present := self.Annotations[key]
	if _, err := strconv.ParseInt(text, 10, 64); err != nil && present && (old == nil || text != old.Annotations[key]) {
		return field.ErrorList{field.Invalid(field.NewPath("metadata", "annotations").Key(key), text, "must be a whole number, or 0 for no limit")}
	}
	return nil
}
