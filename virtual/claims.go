package virtual

import (
	"slices"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
)

// storedAs names the objects that a claim is on. Either group of events gives both.
func storedAs(claim apisv1alpha2.PermissionClaim) schema.GroupResource {
	if claim.Group == "events.k8s.io" && claim.Resource == "events" {
		return schema.GroupResource{Resource: claim.Resource}
	}
	return schema.GroupResource{Group: tenancy.RuleGroup(claim.Group), Resource: claim.Resource}
}

// claimedVerbs returns the verbs that an export claims on some objects.
func claimedVerbs(export *directory.Export, resource schema.GroupResource) []string {
	var verbs []string
	for _, claim := range export.Object.Spec.PermissionClaims {
		if storedAs(claim) == resource {
			verbs = append(verbs, claim.Verbs...)
		}
	}
	if slices.Contains(verbs, "*") {
		return apiset.AllVerbs
	}
	return verbs
}

// forClaim narrows a resource to what a claim on it gives. Tokens and proxies
// are more than access to the objects, so those subresources are not part of it.
func forClaim(resource *apiset.Resource, verbs []string) *apiset.Resource {
	limited := resource.Limited(verbs...)
	limited.Subresources = slices.DeleteFunc(limited.Subresources, func(sub apiset.Subresource) bool { return sub.Name != "status" && sub.Name != "scale" })
	return limited
}

// claimedObjects shows what consumers have let an export use one verb on.
type claimedObjects struct {
	export   tenancy.ExportID
	resource schema.GroupResource
	// identity is that of the other export whose resource this is, and empty for a built-in one.
	identity string
	verb     string
}

// selectors returns those that a workspace has accepted.
func (c claimedObjects) selectors(bindings []*tenancy.Binding) []apisv1alpha2.PermissionClaimSelector {
	if objects, _ := tenancy.SplitAction(c.resource); c.identity != "" && binder(bindings, objects, c.identity) == nil {
		return nil
	}
	var accepted []apisv1alpha2.PermissionClaimSelector
	for _, binding := range bindings {
		if binding.Export != c.export || binding.Importing {
			continue
		}
		for _, claim := range binding.Claims {
			if storedAs(claim.PermissionClaim) == c.resource && (c.identity == "" || claim.IdentityHash == c.identity) &&
				(slices.Contains(claim.Verbs, c.verb) || slices.Contains(claim.Verbs, "*")) {
				accepted = append(accepted, claim.Selector)
			}
		}
	}
	return accepted
}

func (c claimedObjects) Enters(bindings []*tenancy.Binding) bool {
	return len(c.selectors(bindings)) > 0
}

func (c claimedObjects) Shows(bindings []*tenancy.Binding, candidate objectstore.Candidate) bool {
	return slices.ContainsFunc(c.selectors(bindings), func(accepted apisv1alpha2.PermissionClaimSelector) bool {
		if accepted.MatchAll {
			return true
		}
		selector, err := metav1.LabelSelectorAsSelector(&accepted.LabelSelector)
		return err == nil && selector.Matches(candidate.Labels)
	})
}

func (c claimedObjects) Shifts(before, after []*tenancy.Binding) bool {
	return !equality.Semantic.DeepEqual(c.selectors(before), c.selectors(after))
}
