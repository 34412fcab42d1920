package quota

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Kubernetes has these limits and scopes, which charts bring along. Nothing in a workspace uses them up.
var (
	workloadLimits = []corev1.ResourceName{
		corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage, corev1.ResourceRequestsStorage,
		corev1.ResourceRequestsCPU, corev1.ResourceRequestsMemory, corev1.ResourceRequestsEphemeralStorage,
		corev1.ResourceLimitsCPU, corev1.ResourceLimitsMemory, corev1.ResourceLimitsEphemeralStorage,
	}
	workloadScopes = []corev1.ResourceQuotaScope{
		corev1.ResourceQuotaScopeTerminating, corev1.ResourceQuotaScopeNotTerminating, corev1.ResourceQuotaScopeBestEffort,
		corev1.ResourceQuotaScopeNotBestEffort, corev1.ResourceQuotaScopePriorityClass,
		corev1.ResourceQuotaScopeCrossNamespacePodAffinity, corev1.ResourceQuotaScopeVolumeAttributesClass,
	}
)

// ResourceQuotas describes ResourceQuotas.
func (m *Manager) ResourceQuotas() registry.API {
	status := registry.Status[*corev1.ResourceQuota](registry.WritableMetadata...)
	status.Validate = func(_ context.Context, quota, old *corev1.ResourceQuota) field.ErrorList {
		const scope = WholeWorkspaceAnnotation
		return slices.Concat(validateAmounts(field.NewPath("status", "hard"), quota.Status.Hard), validateAmounts(field.NewPath("status", "used"), quota.Status.Used),
			apivalidation.ValidateImmutableField(quota.Annotations[scope], old.Annotations[scope], field.NewPath("metadata", "annotations").Key(scope)))
	}
	return &registry.Kind[*corev1.ResourceQuota]{
		Resource:       quotas.Resource().WithVersion("v1"),
		List:           &corev1.ResourceQuotaList{},
		Namespaced:     true,
		ShortNames:     []string{"quota"},
		Subresources:   []registry.Subresource[*corev1.ResourceQuota]{status},
		ReturnsDeleted: true,
		Default: func(quota *corev1.ResourceQuota) {
			for _, amounts := range []corev1.ResourceList{quota.Spec.Hard, quota.Status.Hard, quota.Status.Used} {
				for name, amount := range amounts {
					amount.RoundUp(resource.Milli)
					amounts[name] = amount
				}
			}
		},
		Validate: validateQuota,
		Warn:     m.warn,
		Commit: func(ctx context.Context, txn *storage.Txn, quota, old *corev1.ResourceQuota) error {
			if old != nil && !equality.Semantic.DeepEqual(quota.Status, old.Status) {
				return nil // a status is stored as it is written, and the controller then corrects it
			}
			return m.reconcile(txn, tenancy.ClusterFrom(ctx), quota, controller.Never)
		},
		CheckBody: bounds.CheckQuota,
		Controllers: []controller.Controller{
			controller.For(m.Store, quotas, m.reconcile),
			{Name: "quota turns", Prefix: turns, Reconcile: m.dropTurn},
		},
		Columns: []registry.Column[*corev1.ResourceQuota]{
			{Name: "Request", Text: func(quota *corev1.ResourceQuota) string { return usage(quota, false) }},
			{Name: "Limit", Text: func(quota *corev1.ResourceQuota) string { return usage(quota, true) }},
		},
	}
}

// usage describes either the entries named "limits.…" or the others, as kubectl users expect.
func usage(quota *corev1.ResourceQuota, limits bool) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(quota.Status.Hard)) {
		if strings.HasPrefix(string(name), "limits.") == limits {
			used, hard := quota.Status.Used[name], quota.Status.Hard[name]
			parts = append(parts, fmt.Sprintf("%s: %s/%s", name, &used, &hard))
		}
	}
	return strings.Join(parts, ", ")
}

func validateQuota(_ context.Context, quota, old *corev1.ResourceQuota) field.ErrorList {
	spec := field.NewPath("spec")
	errs := append(validateScopes(spec, quota.Spec), validateAmounts(spec.Child("hard"), quota.Spec.Hard)...)
	if old != nil {
		errs = append(errs, apivalidation.ValidateImmutableField(slices.Sorted(slices.Values(quota.Spec.Scopes)),
			slices.Sorted(slices.Values(old.Spec.Scopes)), spec.Child("scopes"))...)
	}
	return errs
}

func validateAmounts(list *field.Path, amounts corev1.ResourceList) (errs field.ErrorList) {
	for name, limit := range amounts {
		at := list.Key(string(name))
		for _, complaint := range content.IsLabelKey(string(name)) {
			errs = append(errs, field.Invalid(at, name, complaint))
		}
		_, isCount := countedResource(name)
		if isCount = isCount || slices.Contains(serviceLimits, name); !isCount && !isWorkloadLimit(name) {
			errs = append(errs, field.Invalid(at, name, "is not something that a quota can limit; name a count as count/<resource>.<group>"))
		}
		if limit.Sign() < 0 {
			errs = append(errs, field.Invalid(at, limit.String(), "cannot be negative"))
		} else if rounded := limit.DeepCopy(); isCount && !rounded.RoundUp(0) {
			errs = append(errs, field.Invalid(at, limit.String(), "a count must be an integer"))
		}
	}
	return errs
}

func isWorkloadLimit(name corev1.ResourceName) bool {
	return slices.Contains(workloadLimits, name) || strings.Contains(string(name), "/") ||
		strings.HasPrefix(strings.TrimPrefix(string(name), corev1.DefaultResourceRequestsPrefix), corev1.ResourceHugePagesPrefix)
}

func validateScopes(at *field.Path, spec corev1.ResourceQuotaSpec) field.ErrorList {
	var errs field.ErrorList
	for i, scope := range spec.Scopes {
		if !slices.Contains(workloadScopes, scope) {
			errs = append(errs, field.NotSupported(at.Child("scopes").Index(i), scope, workloadScopes))
		}
	}
	if spec.ScopeSelector != nil {
		for i, expression := range spec.ScopeSelector.MatchExpressions {
			if !slices.Contains(workloadScopes, expression.ScopeName) {
				errs = append(errs, field.NotSupported(at.Child("scopeSelector", "matchExpressions").Index(i).Child("scopeName"), expression.ScopeName, workloadScopes))
			}
		}
	}
	return errs
}

// warn names the limits that would have no effect.
func (m *Manager) warn(ctx context.Context, quota, _ *corev1.ResourceQuota) []string {
	if hasScopes(quota) {
		return []string{"a quota with scopes has no effect, because a workspace has no pods or volumes"}
	}
	cluster := m.Directory.Cluster(tenancy.ClusterFrom(ctx))
	if cluster == nil {
		return nil
	}
	served := cluster.APIs().Resources()
	var warnings []string
	for _, name := range slices.Sorted(maps.Keys(quota.Spec.Hard)) {
		counted, isCount := countedResource(name)
		i := slices.IndexFunc(served, func(r *apiset.Resource) bool { return r.GroupResource() == counted })
		switch {
		case slices.Contains(serviceLimits, name):
		case !isCount:
			warnings = append(warnings, fmt.Sprintf("%s has no effect: only counts of objects are limited", name))
		case i < 0:
			warnings = append(warnings, fmt.Sprintf("%s has no effect for now: this workspace serves no %s", name, counted))
		case !served[i].Namespaced && countedNamespace(quota) != "":
			warnings = append(warnings, fmt.Sprintf("%s has no effect: they are in no namespace, so the quota needs the annotation %s: \"true\"", name, WholeWorkspaceAnnotation))
		}
	}
	return warnings
}
