package export

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/authz"
	"github.com/warren-gateway/warren/tenancy/directory"
	"github.com/warren-gateway/warren/tenancy/kinds"
	"github.com/warren-gateway/warren/tenancy/store"
)

// applyClaims works out what the export both asks for and has been granted. It
// runs in every write of a binding, so withdrawn consent ends with that write.
func applyClaims(binding *apisv1alpha2.APIBinding) {
	var applied []apisv1alpha2.ScopedPermissionClaim
	var unexpected error
	asked := kinds.IndexClaims(binding.Status.ExportPermissionClaims)
	for _, answer := range binding.Spec.PermissionClaims {
		if answer.State != apisv1alpha2.ClaimAccepted {
			continue
		}
		question, isAsked := asked[kinds.KeyOf(answer.PermissionClaim)]
		if !isAsked {
			unexpected = fmt.Errorf("the claim on %s is accepted, but the export does not make it", answer.String())
			continue
		}
		claim := answer.ScopedPermissionClaim
		if claim.Verbs = commonVerbs(claim.Verbs, question.Verbs); len(claim.Verbs) > 0 {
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
	other := sets.New(b...)
	return slices.DeleteFunc(slices.Clone(a), func(verb string) bool { return !other.Has(verb) })
}

// markUnprovenClaims lists the claims on other exports' resources whose writer
// could not bind that export. A claim that was once proven stays so.
func (m *Manager) markUnprovenClaims(ctx context.Context, export, old *apisv1alpha2.APIExport) {
	caller, _ := request.UserFrom(ctx)
	proven := sets.New[string]()
	if old != nil {
		for _, claim := range old.Spec.PermissionClaims {
			proven.Insert(claim.String())
		}
		proven.Delete(directory.UnprovenClaims(old)...)
	}
	var unproven []string
	for _, claim := range export.Spec.PermissionClaims {
		if kinds.IsReservedGroup(claim.Group) || proven.Has(claim.String()) || authz.IsServerAdmin(caller) {
			continue
		}
		_, owner := m.Directory.Exported(schema.GroupResource{Group: claim.Group, Resource: claim.Resource}, claim.IdentityHash)
		if owner == nil || !m.Authorizer.May(owner.ID.Cluster, caller, "bind", store.Exports.Resource(), owner.ID.Name) {
			unproven = append(unproven, claim.String())
		}
	}
	tenancy.Annotate(export, directory.UnprovenClaimsAnnotation, strings.Join(unproven, ","))
}
