package export

import (
	"fmt"
	"slices"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
)

// applyClaims works out what the export both asks for and has been granted. It
// runs in every write of a binding, so withdrawn consent ends with that write.
func applyClaims(binding *apisv1alpha2.APIBinding) {
	var applied []apisv1alpha2.ScopedPermissionClaim
	var unexpected error
	for _, answer := range binding.Spec.PermissionClaims {
		if answer.State != apisv1alpha2.ClaimAccepted {
			continue
		}
		asked := slices.IndexFunc(binding.Status.ExportPermissionClaims, answer.EqualGRI)
		if asked < 0 {
			unexpected = fmt.Errorf("the claim on %s is accepted, but the export does not make it", answer.String())
			continue
		}
		claim := answer.ScopedPermissionClaim
		if claim.Verbs = commonVerbs(claim.Verbs, binding.Status.ExportPermissionClaims[asked].Verbs); len(claim.Verbs) > 0 {
			applied = append(applied, claim)
		}
	}
	binding.Status.AppliedPermissionClaims = applied
	report(binding, apisv1alpha2.PermissionClaimsValid, apisv1alpha2.InvalidPermissionClaimsReason, unexpected)
	report(binding, apisv1alpha2.PermissionClaimsApplied, "", nil)
}

// commonVerbs intersects two lists, in which * stands for every verb of the other.
func commonVerbs(a, b []string) []string {
	switch {
	case slices.Contains(a, "*"):
		return b
	case slices.Contains(b, "*"):
		return a
	}
	return slices.DeleteFunc(slices.Clone(a), func(verb string) bool { return !slices.Contains(b, verb) })
}
