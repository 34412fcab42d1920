package kinds

import (
	"encoding/json"
	"slices"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/apimachinery/pkg/api/equality"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/sets"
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

// Withdraws reports whether a binding accepts less than it did, and nothing new.
func Withdraws(binding, old *apisv1alpha2.APIBinding) bool {
	return consents(old, binding) && !consents(binding, old)
}

// consents reports whether one binding accepts all that another does.
func consents(wider, narrower *apisv1alpha2.APIBinding) bool {
	accepted := map[ClaimKey]apisv1alpha2.ScopedPermissionClaim{}
	for _, answer := range wider.Spec.PermissionClaims {
		if answer.State == apisv1alpha2.ClaimAccepted {
			accepted[KeyOf(answer.PermissionClaim)] = answer.ScopedPermissionClaim
		}
	}
	return !slices.ContainsFunc(narrower.Spec.PermissionClaims, func(answer apisv1alpha2.AcceptablePermissionClaim) bool {
		claim, found := accepted[KeyOf(answer.PermissionClaim)]
		verbs := sets.New(claim.Verbs...)
		covered := found && equality.Semantic.DeepEqual(claim.Selector, answer.Selector) && (verbs.Has("*") || verbs.HasAll(answer.Verbs...))
		return answer.State == apisv1alpha2.ClaimAccepted && !covered
	})
}

// withdrawsWithoutGrowing is a withdrawal that may pass the limits on size, as it cannot be used to store more.
func withdrawsWithoutGrowing(binding, old *apisv1alpha2.APIBinding) bool {
	size := func(binding *apisv1alpha2.APIBinding) int {
		own := apisv1alpha2.APIBinding{ObjectMeta: binding.ObjectMeta, Spec: binding.Spec}
		own.ManagedFields, own.ResourceVersion, own.Generation = nil, "", 0
		encoded, _ := json.Marshal(own) // it was decoded from JSON
		return len(encoded)
	}
	return Withdraws(binding, old) && size(binding) <= size(old)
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
