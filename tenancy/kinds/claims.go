package kinds

import (
	"slices"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy/bounds"
)

// ClaimKey is what an answer has in common with its claim.
type ClaimKey struct{ group, resource, identity string }

// KeyOf returns the key of a claim.
func KeyOf(claim apisv1alpha2.PermissionClaim) ClaimKey {
	return ClaimKey{claim.Group, claim.Resource, claim.IdentityHash}
}

// IndexClaims returns claims by their keys.
func IndexClaims(claims []apisv1alpha2.PermissionClaim) map[ClaimKey]apisv1alpha2.PermissionClaim {
	index := map[ClaimKey]apisv1alpha2.PermissionClaim{}
	for _, claim := range claims {
		index[KeyOf(claim)] = claim
	}
	return index
}

// seen finds the duplicates in a list.
type seen[K comparable] map[K]bool

func (s seen[K]) first(key K) bool {
	defer func() { s[key] = true }()
	return !s[key]
}

func validateClaim(at *field.Path, claim apisv1alpha2.PermissionClaim) field.ErrorList {
	errs := slices.Concat(
		check(len(validation.IsDNS1035Label(claim.Resource)) == 0, field.Invalid(at.Child("resource"), claim.Resource, "must be the plural name of a resource")),
		check(claim.Group == "" || len(validation.IsDNS1123Subdomain(claim.Group)) == 0, field.Invalid(at.Child("group"), claim.Group, "must be an API group")),
		check(len(claim.Verbs) > 0, field.Required(at.Child("verbs"), "")),
		limitCount(at.Child("verbs"), len(claim.Verbs), 0, maxVerbs))
	if claim.DefaultSelector != nil {
		errs = append(errs, validateClaimSelector(at.Child("defaultSelector"), *claim.DefaultSelector)...)
	}
	return errs
}

func validateClaimSelector(at *field.Path, selector apisv1alpha2.PermissionClaimSelector) field.ErrorList {
	if err := bounds.CheckSelector(&selector.LabelSelector); err != nil {
		return field.ErrorList{field.Invalid(at, field.OmitValueType{}, err.Error())}
	}
	byLabel := len(selector.MatchLabels)+len(selector.MatchExpressions) > 0
	return append(check(selector.MatchAll != byLabel, field.Invalid(at, selector, "set either matchAll, or matchLabels and matchExpressions")),
		metavalidation.ValidateLabelSelector(&selector.LabelSelector, metavalidation.LabelSelectorValidationOptions{}, at)...)
}
