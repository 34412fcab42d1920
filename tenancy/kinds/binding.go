package kinds

import (
	"context"
	"slices"
	"strings"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy/kcpapi"
	"github.com/warren-gateway/warren/tenancy/registry"
)

// APIBinding describes APIBindings.
func APIBinding() *registry.Kind[*apisv1alpha2.APIBinding] {
	kind := kcpKind[*apisv1alpha2.APIBinding](apisv1alpha2.SchemeGroupVersion, "apibindings", &apisv1alpha2.APIBindingList{})
	older := registry.Spell(apisv1alpha1.SchemeGroupVersion, &apisv1alpha1.APIBindingList{}, bindingFromV1alpha1, bindingToV1alpha1)
	older.Categories = kind.Categories
	kind.Spellings = []registry.Spelling{older, registry.Spell(kcpDev, &kcpapi.APIBindingList{}, bindingFromKcpDev, bindingToKcpDev)}
	kind.Default = forgetOutdatedClaims
	kind.Validate = validateBinding
	kind.Releases = withdrawsWithoutGrowing
	kind.Columns = []registry.Column[*apisv1alpha2.APIBinding]{
		{Name: "Export", Text: func(b *apisv1alpha2.APIBinding) string {
			if export := b.Spec.Reference.Export; export != nil {
				return strings.TrimPrefix(export.Path+":"+export.Name, ":")
			}
			return ""
		}},
		{Name: "Ready", Text: func(b *apisv1alpha2.APIBinding) string {
			if ready := conditions.Get(b, conditionsv1alpha1.ReadyCondition); ready != nil {
				return string(ready.Status)
			}
			return ""
		}},
	}
	return kind
}

func validateBinding(ctx context.Context, binding, old *apisv1alpha2.APIBinding) field.ErrorList {
	at, export := field.NewPath("spec", "reference"), binding.Spec.Reference.Export
	exportAt, nameField := at.Child("export"), "name"
	if info, ok := request.RequestInfoFrom(ctx); ok && info.APIGroup == kcpDev.Group {
		exportAt, nameField = at.Child("workspace"), "exportName"
	}
	if export == nil {
		return field.ErrorList{field.Required(exportAt, "")}
	}
	var errs field.ErrorList
	if old == nil {
		errs, old = validateReference(exportAt, export.Path, nameField, export.Name), &apisv1alpha2.APIBinding{}
	} else {
		errs = apivalidation.ValidateImmutableField(binding.Spec.Reference, old.Spec.Reference, at)
	}
	return slices.Concat(errs, validateKept(binding, old), validateConsent(binding), validateAnswers(binding.Spec.PermissionClaims, old.Spec.PermissionClaims))
}

// validateAnswers takes a stored claim as it is, since a type may have put it
// there, and it must not keep the consumer from rejecting this or another one.
func validateAnswers(answers, old []apisv1alpha2.AcceptablePermissionClaim) field.ErrorList {
	errs := limitAnswers(answers, old)
	if len(errs) > 0 {
		return errs
	}
	stored, answered := map[ClaimKey]apisv1alpha2.ScopedPermissionClaim{}, seen[ClaimKey]{}
	for _, answer := range old {
		stored[KeyOf(answer.PermissionClaim)] = answer.ScopedPermissionClaim
	}
	states := []apisv1alpha2.AcceptablePermissionClaimState{apisv1alpha2.ClaimAccepted, apisv1alpha2.ClaimRejected}
	for i, answer := range answers {
		at, key := field.NewPath("spec", "permissionClaims").Index(i), KeyOf(answer.PermissionClaim)
		errs = append(errs, check(slices.Contains(states, answer.State), field.NotSupported(at.Child("state"), answer.State, states))...)
		errs = append(errs, check(answered.first(key), field.Duplicate(at, answer.String()))...)
		before, known := stored[key]
		if !known || !equality.Semantic.DeepEqual(answer.PermissionClaim, before.PermissionClaim) {
			errs = append(errs, validateClaim(at, answer.PermissionClaim)...)
		}
		if known {
			errs = append(errs, apivalidation.ValidateImmutableField(answer.Selector, before.Selector, at.Child("selector"))...)
		} else {
			errs = append(errs, validateClaimSelector(at.Child("selector"), answer.Selector)...)
		}
	}
	return errs
}
