// Package export has the kinds that add APIs to a workspace: CRDs, and the schemas,
// exports, endpoint slices and bindings that share an API. Each kind has a file.
//
// Each is reconciled in the transaction that writes it, so it is usable when the
// write returns, and again by a controller whenever something it rests on changes.
//
// It is not for use outside warren.
package export

import (
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"

	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/pin"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Manager is what the package's kinds draw on.
type Manager struct {
	Store      *storage.Store
	Directory  *directory.Directory
	Authorizer *authz.Authorizer
	Pins       *pin.Pins
	// ExternalURL starts every published URL.
	ExternalURL string
}

// report makes a condition true, or false with the problem as its message.
func report(object conditions.Setter, condition conditionsv1alpha1.ConditionType, reason string, problem error) {
	if problem == nil {
		conditions.MarkTrue(object, condition)
		return
	}
	conditions.MarkFalse(object, condition, reason, conditionsv1alpha1.ConditionSeverityError, "%v", problem)
}

// isReservedGroup reports whether only built-in kinds can be in a group.
func (m *Manager) isReservedGroup(group string) bool { return m.Directory.Builtin().HasGroup(group) }
