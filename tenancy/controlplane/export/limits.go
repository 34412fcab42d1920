package export

import (
	"encoding/json"
	"strings"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy/apis/validate"
)

// What an export lists is copied into, or worked through for, each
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
)

func encodedSize[Claim any](claims []Claim) int {
	encoded, _ := json.Marshal(claims) // claims hold only strings and booleans
	return len(encoded)
}

// isExtraAnnotation reports whether an export's annotation is copied to its bindings.
func isExtraAnnotation(key string) bool {
	return strings.HasPrefix(key, apisv1alpha1.AnnotationAPIExportExtraKeyPrefix)
}

func extraBytes(export *apisv1alpha2.APIExport) (size int) {
	for key, value := range export.Annotations {
		if isExtraAnnotation(key) {
			size += len(key) + len(value)
		}
	}
	return size
}

func limitExport(export, old *apisv1alpha2.APIExport) field.ErrorList {
	at, claims, before := field.NewPath("spec"), export.Spec.PermissionClaims, old.Spec.PermissionClaims
	errs := validate.Count(at.Child("resources"), len(export.Spec.Resources), len(old.Spec.Resources), maxResources)
	errs = append(errs, validate.Count(at.Child("permissionClaims"), len(claims), len(before), maxClaims)...)
	errs = append(errs, validate.Bytes(at.Child("permissionClaims"), encodedSize(claims), encodedSize(before), maxClaimBytes)...)
	extras := field.NewPath("metadata", "annotations").Key(apisv1alpha1.AnnotationAPIExportExtraKeyPrefix + "*")
	return append(errs, validate.Bytes(extras, extraBytes(export), extraBytes(old), maxExtraBytes)...)
}

func limitAnswers(answers, before []apisv1alpha2.AcceptablePermissionClaim) field.ErrorList {
	at := field.NewPath("spec", "permissionClaims")
	return append(validate.Count(at, len(answers), len(before), maxAnswers), validate.Bytes(at, encodedSize(answers), encodedSize(before), maxAnswerBytes)...)
}

// answersFit reports whether a client could give a new binding these answers, as far as their size goes.
func answersFit(answers []apisv1alpha2.AcceptablePermissionClaim) bool {
	return len(limitAnswers(answers, nil)) == 0
}
