package admission

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	cachev1alpha1 "github.com/kcp-dev/sdk/apis/cache/v1alpha1"
	"github.com/kcp-dev/sdk/apis/core"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"

	"github.com/warren-gateway/warren/server/internal/kinds/quota"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/export"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
)

// kcpKey is a label or annotation of kcp's or warren's that has no effect here, but on some resources. One that ends in a slash stands for all that start so.
type kcpKey struct {
	key, why string
	worksOn  []string
}

func workingOn(key string, resources ...string) kcpKey {
	return kcpKey{key, "it is read only on " + strings.Join(resources, " and "), resources}
}

const (
	ofBoundCRDs = "a bound resource has no CRD"
	derived     = "a virtual workspace works out what it shows as it is read"
)

// kcpKeys leaves out those that work wherever kcp reads them, and those that the server overwrites as kcp does.
var kcpKeys = []kcpKey{
	workingOn(corev1alpha1.LogicalClusterInactiveAnnotationKey, "logicalclusters"),
	workingOn(tenancy.OlderInactiveAnnotation, "logicalclusters"),
	workingOn(tenancy.MaxObjectsAnnotation, "logicalclusters"),
	workingOn(tenancy.RequiredGroupsAnnotation, "logicalclusters", "workspaces"),
	workingOn(apisv1alpha2.APIExportEndpointSliceSkipAnnotation, "apiexports"),
	workingOn(apisv1alpha1.AnnotationAPIExportExtraKeyPrefix, "apiexports", "apibindings"),
	workingOn(cachev1alpha1.CachedResourceEndpointSliceSkipAnnotation, "cachedresources"),
	workingOn(quota.WholeWorkspaceAnnotation, "resourcequotas"),

	workingOn(treeapi.InheritAnnotation, "clusterrolebindings", "validatingadmissionpolicybindings"),
	workingOn(treeapi.SuspendedAnnotation, "workspaces"),
	workingOn(treeapi.ForceDeleteAnnotation, "workspaces", "deletedworkspaces", "logicalclusters"),
	workingOn(tenancy.ImportingAnnotation, "apibindings"),
	workingOn(tenancy.RolesAnnotation, "apibindings"),
	workingOn(directory.CanarySchemasAnnotation, "apiexports"),
	workingOn(directory.CanaryConsumersAnnotation, "apiexports"),
	workingOn(export.MigrateAnnotation, "apiexports", "customresourcedefinitions"),
	{key: tenancyv1alpha1.ExperimentalWorkspaceMountAnnotationKey, why: "use spec.mount"},
	{key: tenancyv1alpha1.ExperimentalDefaultAPIBindingLifecycleAnnotationKey, why: "use spec.defaultAPIBindingLifecycle of a WorkspaceType"},
	{key: tenancyv1alpha1.WorkspaceInitializerLabelPrefix, why: derived},
	{key: tenancyv1alpha1.WorkspaceTerminatorLabelPrefix, why: derived},
	{key: apisv1alpha1.APIExportPermissionClaimLabelPrefix, why: derived},
	{key: apisv1alpha1.InternalAPIBindingExportLabelKey, why: derived},
	{key: apisv1alpha1.AnnotationBoundCRDKey, why: ofBoundCRDs},
	{key: apisv1alpha1.AnnotationSchemaClusterKey, why: ofBoundCRDs},
	{key: apisv1alpha1.AnnotationSchemaNameKey, why: ofBoundCRDs},
	{key: apisv1alpha1.AnnotationAPIIdentityKey, why: ofBoundCRDs},
	{key: apisv1alpha1.AnnotationSchemaStorageKey, why: ofBoundCRDs},
	{key: apisv1alpha1.VersionPreservationAnnotationKeyPrefix, why: "there are no APIConversions"},
	{key: core.ReplicateAnnotationKey, why: "there is no cache server"},
	{key: corev1alpha1.LogicalClusterShardAnnotationKey, why: "there is only one shard"},
}

// warnOfIgnoredKeys tells a client of those that its write sets or changes.
func warnOfIgnoredKeys(ctx context.Context, request admission.Attributes) {
	object, ok := request.GetObject().(metav1.Object)
	if !ok {
		return
	}
	old, ok := request.GetOldObject().(metav1.Object)
	if !ok {
		old = &metav1.ObjectMeta{}
	}
	check := func(noun string, now, before map[string]string) {
		for key, value := range now {
			if !strings.Contains(key, "kcp.io/") && !strings.Contains(key, "warren.dev/") {
				continue
			}
			i := slices.IndexFunc(kcpKeys, func(k kcpKey) bool {
				return key == k.key || strings.HasSuffix(k.key, "/") && strings.HasPrefix(key, k.key)
			})
			switch was, had := before[key]; {
			case i < 0 || had && was == value:
			case noun == "label" && len(kcpKeys[i].worksOn) > 0:
				warning.AddWarning(ctx, "", fmt.Sprintf("the label %s has no effect: it works only as an annotation", kcpKeys[i].key))
			case !slices.Contains(kcpKeys[i].worksOn, request.GetResource().Resource):
				warning.AddWarning(ctx, "", fmt.Sprintf("the %s %s has no effect: %s", noun, kcpKeys[i].key, kcpKeys[i].why))
			}
		}
	}
	check("annotation", object.GetAnnotations(), old.GetAnnotations())
	check("label", object.GetLabels(), old.GetLabels())
}
