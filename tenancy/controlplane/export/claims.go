package export

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// applyClaims works out what the export both asks for and has been granted. It
// runs in every write of a binding, so withdrawn consent ends with that write.
func (m *Manager) applyClaims(cluster logicalcluster.Name, binding *apisv1alpha2.APIBinding, await controller.Await) {
	var applied []apisv1alpha2.ScopedPermissionClaim
	var unexpected, unapplied error
	var unknown []string
	asked := indexClaims(binding.Status.ExportPermissionClaims)
	for _, answer := range binding.Spec.PermissionClaims {
		if answer.State != apisv1alpha2.ClaimAccepted {
			continue
		}
		question, isAsked := asked[keyOf(answer.PermissionClaim)]
		if !isAsked {
			unexpected = fmt.Errorf("the claim on %s is accepted, but the export does not make it", answer.String())
			continue
		}
		if m.isUnknown(cluster, answer.PermissionClaim, await) {
			unknown = append(unknown, schema.GroupResource{Group: answer.Group, Resource: answer.Resource}.String())
			continue
		}
		claim := answer.ScopedPermissionClaim
		if claim.Verbs = commonVerbs(claim.Verbs, question.Verbs); len(claim.Verbs) > 0 {
			applied = append(applied, claim)
		}
	}
	binding.Status.AppliedPermissionClaims = applied
	report(binding, apisv1alpha2.PermissionClaimsValid, apisv1alpha2.InvalidPermissionClaimsReason, unexpected)
	if len(unknown) > 0 {
		unapplied = fmt.Errorf("the export claims resources that are not built in, nor part of the export that the claim names: %s", status.List(unknown))
	}
	report(binding, apisv1alpha2.PermissionClaimsApplied, apisv1alpha2.InternalErrorReason, unapplied)
	if open := unanswered(binding, binding.Status.ExportPermissionClaims); len(open) > 0 {
		inform(binding, claimsAnswered, false, "UnansweredClaims", describeUnanswered(open))
	} else if len(asked) > 0 {
		report(binding, claimsAnswered, "", nil)
	} else {
		conditions.Delete(binding, claimsAnswered)
	}
}

// claimsAnswered is a condition of a binding whose export has claims. It has no part in Ready, on which controllers wait.
const claimsAnswered conditionsv1alpha1.ConditionType = "PermissionClaimsAnswered"

// unanswered names the claims that a binding neither accepts nor rejects.
func unanswered(binding *apisv1alpha2.APIBinding, claims []apisv1alpha2.PermissionClaim) (open []string) {
	answered := sets.New[claimKey]()
	for _, answer := range binding.Spec.PermissionClaims {
		answered.Insert(keyOf(answer.PermissionClaim))
	}
	for _, claim := range claims {
		if !answered.Has(keyOf(claim)) {
			open = append(open, schema.GroupResource{Group: claim.Group, Resource: claim.Resource}.String())
		}
	}
	return open
}

func describeUnanswered(open []string) string {
	return "the provider gets 403 for these claims, which spec.permissionClaims neither accepts nor rejects: " + status.List(open)
}

// isUnknown reports whether a claim names a resource that is not there to be had. Whether an identity exists is no
// consumer's business, so a claim on another export's resource is judged only once the workspace binds that identity.
func (m *Manager) isUnknown(id logicalcluster.Name, claim apisv1alpha2.PermissionClaim, await controller.Await) bool {
	resource := claimedObjects(claim)
	if !m.isForeign(claim) {
		return !slices.ContainsFunc(m.Directory.Builtin().Resources(), func(r *apiset.Resource) bool { return r.GroupResource() == resource })
	}
	await(storage.Bindings.Prefix(id, ""))
	cluster := m.Directory.Cluster(id)
	if cluster == nil || !slices.ContainsFunc(cluster.Sources, func(source directory.Source) bool { return source.Identity == claim.IdentityHash }) {
		return false
	}
	source, _ := cluster.Source(resource)
	offered, _ := m.Directory.Exported(resource, claim.IdentityHash)
	return source.Identity != claim.IdentityHash && offered == nil
}

// claimedObjects names the resource that a claim is on, or on one of whose actions.
func claimedObjects(claim apisv1alpha2.PermissionClaim) schema.GroupResource {
	resource, _ := tenancy.SplitAction(schema.GroupResource{Group: claim.Group, Resource: claim.Resource})
	return resource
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
// could not bind that export. A claim that was once proven stays so. One that the write
// still lists as unproven stays so too, or an admin who only adds a label would prove it.
func (m *Manager) markUnprovenClaims(ctx context.Context, export, old *apisv1alpha2.APIExport) error {
	caller, _ := request.UserFrom(ctx)
	proven := sets.New[string]()
	if old != nil {
		for _, claim := range old.Spec.PermissionClaims {
			proven.Insert(claim.String())
		}
		proven.Delete(directory.UnprovenClaims(old)...)
	}
	var unproven []string
	listed := sets.New(directory.UnprovenClaims(export)...)
	for _, claim := range export.Spec.PermissionClaims {
		if !m.isForeign(claim) || proven.Has(claim.String()) {
			continue
		}
		if old != nil && listed.Has(claim.String()) {
			unproven = append(unproven, claim.String())
			continue
		}
		if authz.IsServerAdmin(caller) {
			continue
		}
		_, owner := m.Directory.Exported(claimedObjects(claim), claim.IdentityHash)
		if owner == nil {
			unproven = append(unproven, claim.String())
		} else if may, err := m.Authorizer.May(owner.ID.Cluster, caller, "bind", storage.Exports.Resource(), owner.ID.Name); err != nil {
			return err
		} else if !may {
			unproven = append(unproven, claim.String())
		}
	}
	tenancy.Annotate(export, directory.UnprovenClaimsAnnotation, strings.Join(unproven, ","))
	return nil
}

// claimKey is what an answer has in common with its claim.
type claimKey struct{ group, resource, identity string }

// keyOf returns the key of a claim.
func keyOf(claim apisv1alpha2.PermissionClaim) claimKey {
	return claimKey{claim.Group, claim.Resource, claim.IdentityHash}
}

// indexClaims returns claims by their keys.
func indexClaims(claims []apisv1alpha2.PermissionClaim) map[claimKey]apisv1alpha2.PermissionClaim {
	index := map[claimKey]apisv1alpha2.PermissionClaim{}
	for _, claim := range claims {
		index[keyOf(claim)] = claim
	}
	return index
}

// Withdraws reports whether a binding accepts less than it did, and nothing new.
func Withdraws(binding, old *apisv1alpha2.APIBinding) bool {
	return consents(old, binding) && !consents(binding, old)
}

// consents reports whether one binding accepts all that another does.
func consents(wider, narrower *apisv1alpha2.APIBinding) bool {
	accepted := map[claimKey]apisv1alpha2.ScopedPermissionClaim{}
	for _, answer := range wider.Spec.PermissionClaims {
		if answer.State == apisv1alpha2.ClaimAccepted {
			accepted[keyOf(answer.PermissionClaim)] = answer.ScopedPermissionClaim
		}
	}
	return !slices.ContainsFunc(narrower.Spec.PermissionClaims, func(answer apisv1alpha2.AcceptablePermissionClaim) bool {
		claim, found := accepted[keyOf(answer.PermissionClaim)]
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

func validateClaim(at *field.Path, claim apisv1alpha2.PermissionClaim) field.ErrorList {
	resource, action, isAction := strings.Cut(claim.Resource, "/")
	errs := slices.Concat(
		validate.That(len(validation.IsDNS1035Label(resource)) == 0, field.Invalid(at.Child("resource"), claim.Resource, "must be the plural name of a resource")),
		validate.That(!isAction || len(validation.IsDNS1035Label(action)) == 0 && claim.IdentityHash != "" && action != "status" && action != "scale",
			field.Invalid(at.Child("resource"), claim.Resource, "only another export's action can be claimed as a subresource; status and scale come with their resource")),
		validate.That(claim.Group == "" || len(validation.IsDNS1123Subdomain(claim.Group)) == 0, field.Invalid(at.Child("group"), claim.Group, "must be an API group")),
		validate.That(len(claim.Verbs) > 0, field.Required(at.Child("verbs"), "")),
		validate.Count(at.Child("verbs"), len(claim.Verbs), 0, maxVerbs))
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
	return append(validate.That(selector.MatchAll != byLabel, field.Invalid(at, selector, "set either matchAll, or matchLabels and matchExpressions")),
		metavalidation.ValidateLabelSelector(&selector.LabelSelector, metavalidation.LabelSelectorValidationOptions{}, at)...)
}

// validateAnswers takes a stored claim as it is, since a type may have put it
// there, and it must not keep the consumer from rejecting this or another one.
func validateAnswers(answers, old []apisv1alpha2.AcceptablePermissionClaim) field.ErrorList {
	errs := limitAnswers(answers, old)
	if len(errs) > 0 {
		return errs
	}
	stored, answered := map[claimKey]apisv1alpha2.ScopedPermissionClaim{}, validate.Seen[claimKey]{}
	for _, answer := range old {
		stored[keyOf(answer.PermissionClaim)] = answer.ScopedPermissionClaim
	}
	states := []apisv1alpha2.AcceptablePermissionClaimState{apisv1alpha2.ClaimAccepted, apisv1alpha2.ClaimRejected}
	for i, answer := range answers {
		at, key := field.NewPath("spec", "permissionClaims").Index(i), keyOf(answer.PermissionClaim)
		errs = append(errs, validate.That(slices.Contains(states, answer.State), field.NotSupported(at.Child("state"), answer.State, states))...)
		errs = append(errs, validate.That(answered.First(key), field.Duplicate(at, answer.String()))...)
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
