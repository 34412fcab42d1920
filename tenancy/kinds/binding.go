package kinds

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy/kcpapi"
	"github.com/warren-gateway/warren/tenancy/registry"
)

// APIBinding describes APIBindings.
func APIBinding() *registry.Kind[*apisv1alpha2.APIBinding] {
	kind := kcpKind[*apisv1alpha2.APIBinding](apisv1alpha2.SchemeGroupVersion, "apibindings", &apisv1alpha2.APIBindingList{})
	older := registry.Spell(apisv1alpha1.SchemeGroupVersion, &apisv1alpha1.APIBindingList{}, bindingFromV1alpha1, bindingToV1alpha1)
	older.Categories = kind.Categories
	kind.Spellings = []registry.Spelling{older, registry.Spell(kcpDev, &kcpapi.APIBindingList{}, bindingFromKcpDev, bindingToKcpDev)}
	kind.Validate = validateBinding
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

func bindingFromV1alpha1(in *apisv1alpha1.APIBinding) (*apisv1alpha2.APIBinding, error) {
	out := &apisv1alpha2.APIBinding{}
	err := apisv1alpha2.Convert_v1alpha1_APIBinding_To_v1alpha2_APIBinding(in, out, nil)
	// The server writes the status, so there is nothing of a client's to keep.
	delete(out.Annotations, apisv1alpha2.StatusPermissionClaimsV1Alpha1Annotation)
	delete(out.Annotations, apisv1alpha2.StatusAppliedClaimsV1Alpha1Annotation)
	return out, err
}

func bindingToV1alpha1(in *apisv1alpha2.APIBinding) (*apisv1alpha1.APIBinding, error) {
	out := &apisv1alpha1.APIBinding{}
	return out, apisv1alpha2.Convert_v1alpha2_APIBinding_To_v1alpha1_APIBinding(in, out, nil)
}

func bindingFromKcpDev(in *kcpapi.APIBinding) (*apisv1alpha2.APIBinding, error) {
	between := &apisv1alpha1.APIBinding{ObjectMeta: in.ObjectMeta, Status: in.Status}
	between.Spec.PermissionClaims = in.Spec.PermissionClaims
	if reference := in.Spec.Reference.Workspace; reference != nil {
		between.Spec.Reference.Export = &apisv1alpha1.ExportBindingReference{Path: reference.Path, Name: reference.ExportName}
	}
	return bindingFromV1alpha1(between)
}

func bindingToKcpDev(in *apisv1alpha2.APIBinding) (*kcpapi.APIBinding, error) {
	between, err := bindingToV1alpha1(in)
	out := &kcpapi.APIBinding{ObjectMeta: between.ObjectMeta, Status: between.Status}
	out.Spec.PermissionClaims = between.Spec.PermissionClaims
	if reference := between.Spec.Reference.Export; reference != nil {
		out.Spec.Reference.Workspace = &kcpapi.WorkspaceExportReference{Path: reference.Path, ExportName: reference.Name}
	}
	return out, err
}

func validateBinding(_ context.Context, binding, old *apisv1alpha2.APIBinding) field.ErrorList {
	at, export := field.NewPath("spec", "reference"), binding.Spec.Reference.Export
	if export == nil {
		return field.ErrorList{field.Required(at.Child("export"), "")}
	}
	errs := append(validateReference(at.Child("export"), export.Path, "name", export.Name), validateConvertible(binding)...)
	var oldAnswers []apisv1alpha2.AcceptablePermissionClaim
	if old != nil {
		errs = append(errs, apivalidation.ValidateImmutableField(binding.Spec.Reference, old.Spec.Reference, at)...)
		oldAnswers = old.Spec.PermissionClaims
	}
	states := []apisv1alpha2.AcceptablePermissionClaimState{apisv1alpha2.ClaimAccepted, apisv1alpha2.ClaimRejected}
	for i, answer := range binding.Spec.PermissionClaims {
		at := field.NewPath("spec", "permissionClaims").Index(i)
		same := func(other apisv1alpha2.AcceptablePermissionClaim) bool { return other.EqualGRI(answer.PermissionClaim) }
		errs = slices.Concat(errs, validateClaim(at, answer.PermissionClaim), validateClaimSelector(at.Child("selector"), answer.Selector),
			check(slices.Contains(states, answer.State), field.NotSupported(at.Child("state"), answer.State, states)),
			check(!slices.ContainsFunc(binding.Spec.PermissionClaims[:i], same), field.Duplicate(at, answer.String())))
		if before := slices.IndexFunc(oldAnswers, same); before >= 0 {
			errs = append(errs, apivalidation.ValidateImmutableField(answer.Selector, oldAnswers[before].Selector, at.Child("selector"))...)
		}
	}
	return errs
}

// validateConvertible checks what the SDK's conversion kept of v1alpha1 claims.
// It turns a resourceSelector into matchAll, which would widen the consumer's consent.
func validateConvertible(binding *apisv1alpha2.APIBinding) field.ErrorList {
	kept, ok := binding.Annotations[apisv1alpha2.PermissionClaimsV1Alpha1Annotation]
	if !ok {
		return nil
	}
	var answers []apisv1alpha1.AcceptablePermissionClaim
	if err := json.Unmarshal([]byte(kept), &answers); err != nil {
		return field.ErrorList{field.Invalid(field.NewPath("metadata", "annotations").Key(apisv1alpha2.PermissionClaimsV1Alpha1Annotation), kept, err.Error())}
	}
	widened := slices.ContainsFunc(answers, func(answer apisv1alpha1.AcceptablePermissionClaim) bool {
		return answer.State == apisv1alpha1.ClaimAccepted && hasResourceSelector(answer.PermissionClaim)
	})
	return check(!widened, field.Forbidden(field.NewPath("spec", "permissionClaims"),
		"a claim with a resourceSelector cannot be accepted; use apis.kcp.io/v1alpha2, whose selector has matchLabels and matchExpressions"))
}
