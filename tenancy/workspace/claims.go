package workspace

import (
	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/directory"
	"github.com/warren-gateway/warren/tenancy/kinds"
	"github.com/warren-gateway/warren/tenancy/pin"
	"github.com/warren-gateway/warren/tenancy/store"
)

// withdrawals holds, by the name of a default binding, the subjects of the claims
// that its consumer has removed or rejected. It outlives the binding, which a type may put back.
var withdrawals = pin.NewPrivate[map[subject]bool]("withdrawn-claims")

// maxWithdrawals bounds one such record. Past it a type accepts no more claims.
const maxWithdrawals = 1000

// subject stands for the objects that a claim is on. Respelling a claim, by
// another group or by an identity that does not count, must not make it a new one.
type subject string

const everySubject subject = "*"

func subjectOf(claim apisv1alpha2.PermissionClaim) subject {
	group, identity := tenancy.RuleGroup(claim.Group), claim.IdentityHash
	if group == "events.k8s.io" {
		group = ""
	}
	if kinds.IsReservedGroup(group) {
		identity = ""
	}
	return subject(directory.Digest(group + "/" + claim.Resource + "/" + identity))
}

// RecordWithdrawals notes the claims that a client's write takes from a default
// binding, so that its type never accepts them again. The consumer still can.
func RecordWithdrawals(txn *store.Txn, id logicalcluster.Name, binding, old *apisv1alpha2.APIBinding) error {
	if binding.Name != defaultBindingName(id, *binding.Spec.Reference.Export) {
		return nil
	}
	withdrawn, err := withdrawals.Get(txn, id, binding.Name)
	if err != nil {
		return err
	}
	for _, answer := range old.Spec.PermissionClaims {
		withdrawn[subjectOf(answer.PermissionClaim)] = true
	}
	for _, answer := range binding.Spec.PermissionClaims {
		if on := subjectOf(answer.PermissionClaim); answer.State == apisv1alpha2.ClaimAccepted {
			delete(withdrawn, on)
		} else {
			withdrawn[on] = true
		}
	}
	if len(withdrawn) > maxWithdrawals {
		withdrawn = map[subject]bool{everySubject: true}
	}
	return withdrawals.Put(txn, id, binding.Name, withdrawn)
}

// acceptNewClaims accepts the claims that a binding has never had an answer to, as far as they fit.
func acceptNewClaims(txn *store.Txn, id logicalcluster.Name, binding *apisv1alpha2.APIBinding, claims []apisv1alpha2.PermissionClaim) error {
	answered, err := withdrawals.Get(txn, id, binding.Name)
	if err != nil || answered[everySubject] {
		return err
	}
	answers := binding.Spec.PermissionClaims
	for _, answer := range answers {
		answered[subjectOf(answer.PermissionClaim)] = true
	}
	for _, claim := range claims {
		if !answered[subjectOf(claim)] {
			selector := ptr.Deref(claim.DefaultSelector, apisv1alpha2.PermissionClaimSelector{MatchAll: true})
			answers = append(answers, apisv1alpha2.AcceptablePermissionClaim{
				State: apisv1alpha2.ClaimAccepted, ScopedPermissionClaim: apisv1alpha2.ScopedPermissionClaim{PermissionClaim: claim, Selector: selector},
			})
		}
	}
	// A provider that keeps changing its claims must not fill the binding with answers.
	if kinds.AnswersFit(answers) {
		binding.Spec.PermissionClaims = answers
	}
	return nil
}
