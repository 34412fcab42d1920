package export

import (
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/pin"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// withdrawals holds, by the name of a default binding, the subjects of the claims
// that its consumer has removed or rejected. It outlives the binding, which a type may put back.
var withdrawals = pin.NewPrivate[map[subject]bool]("withdrawn-claims")

// maxWithdrawals bounds one such record. Past it a type accepts no more claims.
const maxWithdrawals = 1000

// subject stands for the objects that a claim is on. Renaming a claim, by
// another group or by an identity that does not count, must not make it a new one.
type subject string

const everySubject subject = "*"

// BindDefault makes a binding that a workspace's type asks for, unless the workspace has its own to that export.
func (m *Manager) BindDefault(txn *storage.Txn, id logicalcluster.Name, wanted apisv1alpha2.ExportBindingReference, export *directory.Export) error {
	if !m.Directory.Takes(txn, storage.Place{Collection: storage.Bindings.Collection, Cluster: id}) {
		return nil
	}
	name, provider := defaultBindingName(id, wanted), export.ID.Cluster.String()
	binding, err := storage.Bindings.Get(txn, id, "", name)
	switch {
	case err != nil:
		return err
	case binding == nil && m.Directory.Cluster(id).BindingTo(export.ID) != nil:
		return nil
	case binding == nil:
		binding = &apisv1alpha2.APIBinding{ObjectMeta: metav1.ObjectMeta{Name: name, Generation: 1}}
		binding.Spec.Reference.Export, binding.Status.APIExportClusterName = &wanted, provider
		m.Directory.AnnotatePath(id, binding)
	case binding.DeletionTimestamp != nil, binding.Status.APIExportClusterName != provider, binding.Spec.Reference.Export.Name != wanted.Name:
		return nil // this export's claims are not for that binding to accept
	}
	if err := m.acceptNewClaims(txn, id, binding, export.Object.Spec.PermissionClaims); err != nil {
		return err
	}
	if err := m.reconcileBinding(txn, id, binding, controller.Never); err != nil {
		return err
	}
	return storage.Bindings.Put(txn, id, binding)
}

// defaultBindingName is the name under which a type binds an export in a workspace.
func defaultBindingName(id logicalcluster.Name, export apisv1alpha2.ExportBindingReference) string {
	const maxNameLength, suffixLength = 253, 5
	return fmt.Sprintf("%.*s-%s", maxNameLength-1-suffixLength, export.Name, directory.Digest(id.String() + " " + export.Path + ":" + export.Name)[:suffixLength])
}

func (m *Manager) subjectOf(claim apisv1alpha2.PermissionClaim) subject {
	group, identity := tenancy.RuleGroup(claim.Group), claim.IdentityHash
	if group == "events.k8s.io" {
		group = ""
	}
	if !m.isForeign(claim) {
		identity = ""
	}
	return subject(directory.Digest(group + "/" + claim.Resource + "/" + identity))
}

// recordWithdrawals notes the claims that a client's write takes from a default
// binding, so that its type never accepts them again. The consumer still can.
func (m *Manager) recordWithdrawals(txn *storage.Txn, id logicalcluster.Name, binding, old *apisv1alpha2.APIBinding) error {
	if binding.Name != defaultBindingName(id, *binding.Spec.Reference.Export) {
		return nil
	}
	withdrawn, err := withdrawals.Get(txn, id, binding.Name)
	if err != nil {
		return err
	}
	for _, answer := range old.Spec.PermissionClaims {
		withdrawn[m.subjectOf(answer.PermissionClaim)] = true
	}
	for _, answer := range binding.Spec.PermissionClaims {
		if on := m.subjectOf(answer.PermissionClaim); answer.State == apisv1alpha2.ClaimAccepted {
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
func (m *Manager) acceptNewClaims(txn *storage.Txn, id logicalcluster.Name, binding *apisv1alpha2.APIBinding, claims []apisv1alpha2.PermissionClaim) error {
	answered, err := withdrawals.Get(txn, id, binding.Name)
	if err != nil || answered[everySubject] {
		return err
	}
	answers := binding.Spec.PermissionClaims
	for _, answer := range answers {
		answered[m.subjectOf(answer.PermissionClaim)] = true
	}
	for _, claim := range claims {
		if !answered[m.subjectOf(claim)] {
			selector := ptr.Deref(claim.DefaultSelector, apisv1alpha2.PermissionClaimSelector{MatchAll: true})
			answers = append(answers, apisv1alpha2.AcceptablePermissionClaim{
				State: apisv1alpha2.ClaimAccepted, ScopedPermissionClaim: apisv1alpha2.ScopedPermissionClaim{PermissionClaim: claim, Selector: selector},
			})
		}
	}
	// A provider that keeps changing its claims must not fill the binding with answers.
	if answersFit(answers) {
		binding.Spec.PermissionClaims = answers
	}
	return nil
}
