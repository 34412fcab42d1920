package kinds

import (
	"encoding/json"
	"strings"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// What an export or type lists is copied into, or worked through for, each
// workspace that uses it. These limits hold for new and grown values only.
const (
	maxResources  = 1000
	maxClaims     = 200
	maxClaimBytes = 64 << 10
	maxVerbs      = 32
	maxExtraBytes = 32 << 10
	// An answer repeats its claim and selector, and may outlast the claim.
	maxAnswers     = 2 * maxClaims
	maxAnswerBytes = 3 * maxClaimBytes
	maxTypeEntries = 100
)

func limitCount(at *field.Path, now, before, most int) field.ErrorList {
	return check(now <= max(most, before), field.TooMany(at, now, most))
}

func limitBytes(at *field.Path, now, before, most int) field.ErrorList {
	return check(now <= max(most, before), field.TooLong(at, "", most))
}

func encodedSize[Claim any](claims []Claim) int {
	encoded, _ := json.Marshal(claims) // claims hold only strings and booleans
	return len(encoded)
}

// IsExtraAnnotation reports whether an export's annotation is copied to its bindings.
func IsExtraAnnotation(key string) bool {
	return strings.HasPrefix(key, apisv1alpha1.AnnotationAPIExportExtraKeyPrefix)
}

func extraBytes(export *apisv1alpha2.APIExport) (size int) {
	for key, value := range export.Annotations {
		if IsExtraAnnotation(key) {
			size += len(key) + len(value)
		}
	}
	return size
}

func limitExport(export, old *apisv1alpha2.APIExport) field.ErrorList {
	at, claims, before := field.NewPath("spec"), export.Spec.PermissionClaims, old.Spec.PermissionClaims
	errs := limitCount(at.Child("resources"), len(export.Spec.Resources), len(old.Spec.Resources), maxResources)
	errs = append(errs, limitCount(at.Child("permissionClaims"), len(claims), len(before), maxClaims)...)
	errs = append(errs, limitBytes(at.Child("permissionClaims"), encodedSize(claims), encodedSize(before), maxClaimBytes)...)
	extras := field.NewPath("metadata", "annotations").Key(apisv1alpha1.AnnotationAPIExportExtraKeyPrefix + "*")
	return append(errs, limitBytes(extras, extraBytes(export), extraBytes(old), maxExtraBytes)...)
}

func limitAnswers(answers, before []apisv1alpha2.AcceptablePermissionClaim) field.ErrorList {
	at := field.NewPath("spec", "permissionClaims")
	return append(limitCount(at, len(answers), len(before), maxAnswers), limitBytes(at, encodedSize(answers), encodedSize(before), maxAnswerBytes)...)
}

// AnswersFit reports whether a client could give a new binding these answers, as far as their size goes.
func AnswersFit(answers []apisv1alpha2.AcceptablePermissionClaim) bool {
	return len(limitAnswers(answers, nil)) == 0
}

func limitType(at *field.Path, spec, old tenancyv1alpha1.WorkspaceTypeSpec) field.ErrorList {
	listed := func(limit *tenancyv1alpha1.WorkspaceTypeSelector) int {
		return len(ptr.Deref(limit, tenancyv1alpha1.WorkspaceTypeSelector{}).Types)
	}
	var errs field.ErrorList
	for _, list := range []struct {
		at          *field.Path
		now, before int
	}{
		{at.Child("extend", "with"), len(spec.Extend.With), len(old.Extend.With)},
		{at.Child("defaultAPIBindings"), len(spec.DefaultAPIBindings), len(old.DefaultAPIBindings)},
		{at.Child("additionalWorkspaceLabels"), len(spec.AdditionalWorkspaceLabels), len(old.AdditionalWorkspaceLabels)},
		{at.Child("limitAllowedChildren", "types"), listed(spec.LimitAllowedChildren), listed(old.LimitAllowedChildren)},
		{at.Child("limitAllowedParents", "types"), listed(spec.LimitAllowedParents), listed(old.LimitAllowedParents)},
	} {
		errs = append(errs, limitCount(list.at, list.now, list.before, maxTypeEntries)...)
	}
	return errs
}
