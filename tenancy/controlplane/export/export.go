// Package export has the kinds that add APIs to a workspace: CRDs, and the schemas,
// exports, endpoint slices and bindings that share an API. Each kind has a file.
//
// Each is reconciled in the transaction that writes it, so it is usable when the
// write returns, and again by a controller whenever something it rests on changes.
//
// It is not for use outside warren.
package export

import (
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	"github.com/kcp-dev/sdk/apis/third_party/conditions/util/conditions"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy/apis/apiset"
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
	// Convert reads a stored object in its storage version, by its schema's webhook.
	Convert func(definition *apiset.Definition, value []byte) (runtime.Object, error)
}

// inform is report for what is no fault of the object's, and always has a message.
func inform(object conditions.Setter, condition conditionsv1alpha1.ConditionType, holds bool, reason, message string) {
	next := conditions.FalseCondition(condition, reason, conditionsv1alpha1.ConditionSeverityWarning, "%s", message)
	if holds {
		next.Status, next.Severity = corev1.ConditionTrue, conditionsv1alpha1.ConditionSeverityNone
	}
	conditions.Set(object, next)
}

// report makes a condition true, or false with the problem as its message.
func report(object conditions.Setter, condition conditionsv1alpha1.ConditionType, reason string, problem error) {
	if problem == nil {
		conditions.MarkTrue(object, condition)
		return
	}
	conditions.MarkFalse(object, condition, reason, conditionsv1alpha1.ConditionSeverityError, "%v", problem)
}

// isReserved reports whether only a built-in kind can have a name: it is one's, or in the group of one. The core group is open to others.
func (m *Manager) isReserved(group, resource string) bool {
	if group == "" {
		return m.Directory.Builtin().Find(schema.GroupVersionResource{Version: "v1", Resource: resource}) != nil
	}
	return m.Directory.Builtin().HasGroup(group)
}

// isForeign reports whether a claim is on another export's resource.
func (m *Manager) isForeign(claim apisv1alpha2.PermissionClaim) bool {
	return !m.isReserved(claim.Group, claim.Resource) && (claim.Group != "" || claim.IdentityHash != "")
}
