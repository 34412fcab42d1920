package admit

import (
	"maps"
	"slices"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/status"
)

const nameField = "metadata.name"

// authorizedFields returns, by their paths, the fields of an object that the server
// accepts by the rights of whoever sent it. A rule that rewrote one would spend those rights.
func (w workspace) authorizedFields(object runtime.Object) map[string]any {
	const requiredGroups = "the annotation " + tenancy.RequiredGroupsAnnotation
	switch o := object.(type) {
	case *tenancyv1alpha1.Workspace:
		return map[string]any{"spec.type": o.Spec.Type, "spec.mount": o.Spec.Mount, requiredGroups: o.Annotations[tenancy.RequiredGroupsAnnotation]}
	case *corev1alpha1.LogicalCluster:
		return map[string]any{
			"status.initializers": o.Status.Initializers, "status.terminators": o.Status.Terminators, requiredGroups: o.Annotations[tenancy.RequiredGroupsAnnotation],
		}
	case *tenancyv1alpha1.WorkspaceType:
		return map[string]any{
			"spec.defaultAPIBindings": o.Spec.DefaultAPIBindings, "spec.extend": o.Spec.Extend, "spec.defaultChildWorkspaceType": o.Spec.DefaultChildWorkspaceType,
		}
	case *apisv1alpha2.APIBinding:
		return map[string]any{"spec.reference": o.Spec.Reference}
	case *apisv1alpha1.APIExportEndpointSlice:
		return map[string]any{"spec.export": o.Spec.APIExport}
	case *rbacv1.Role:
		return map[string]any{nameField: o.Name, "rules": o.Rules}
	case *rbacv1.ClusterRole:
		aggregating, labels := w.RBAC.AggregationLabels(w.id), maps.Clone(o.Labels)
		maps.DeleteFunc(labels, func(key, _ string) bool { return !aggregating.Has(key) })
		return map[string]any{nameField: o.Name, "rules": o.Rules, "aggregationRule": o.AggregationRule, "a label by which ClusterRoles are aggregated": labels}
	case *rbacv1.RoleBinding:
		return map[string]any{"roleRef": o.RoleRef, "subjects": o.Subjects}
	case *rbacv1.ClusterRoleBinding:
		return map[string]any{"roleRef": o.RoleRef, "subjects": o.Subjects}
	case *authenticationv1.TokenRequest:
		return map[string]any{"spec.audiences": o.Spec.Audiences, "spec.boundObjectRef": o.Spec.BoundObjectRef}
	case *corev1.Secret:
		var account string
		if o.Type == corev1.SecretTypeServiceAccountToken {
			account = o.Annotations[corev1.ServiceAccountNameKey]
		}
		return map[string]any{"the service account whose token a Secret holds": account}
	}
	return nil
}

// keepAuthorized notes the object's authorized fields, and its name if the request
// gave one. The function that it returns refuses the write if they have changed since.
func (w write) keepAuthorized() (checkKept func() error) {
	object, ok := w.GetObject().(metav1.Object)
	if !ok || w.at.Options.AdmissionTrustRules {
		return func() error { return nil }
	}
	name, before := object.GetName(), w.at.authorizedFields(w.GetObject().DeepCopyObject())
	refuse := func(field string) error {
		return status.Forbidden("a mutating policy or webhook changed %s, which only the client may set, because the request is authorized by it", field)
	}
	return func() error {
		if name != "" && object.GetName() != name {
			return refuse(nameField)
		}
		after := w.at.authorizedFields(w.GetObject())
		for _, field := range slices.Sorted(maps.Keys(before)) {
			if !equality.Semantic.DeepEqual(before[field], after[field]) {
				return refuse(field)
			}
		}
		return nil
	}
}
