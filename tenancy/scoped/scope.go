// Package scoped is the storage.Interface under every stock registry. It puts
// the request's workspace into each key, and shows only what the request's
// [Scope] allows. One Storage serves all tenants.
//
// It is not for use outside warren.
package scoped

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/store"
)

// Scope is what the gate decided about one request. The zero Scope is the
// whole of a built-in resource in the request's workspace.
type Scope struct {
	// Collection is where a custom or exported resource's objects lie.
	Collection store.Collection
	// View narrows what the request sees and may write.
	View View
	// Labels are added to each object written that lacks them, so that it stays in the View.
	Labels map[string]string
	// GuardCreate may refuse a new object, and adds to the transaction
	// whatever must still hold when it is written.
	GuardCreate func(txn *store.Txn, place store.Place) error
	// StandIn fills an empty object with what is known of an unreadable record.
	StandIn func(record *store.Record, object metav1.Object)
	// Recheck says whether a watch may go on. It is asked before events are
	// sent, when a key that matches Causes changes, and every few seconds. A 410
	// ends the watch at once; any other error after the events that came first.
	Recheck func() error
	Causes  []string
}

// View decides which objects a virtual workspace sees, from their workspace's bindings.
type View interface {
	// Enters is false if nothing in the workspace can be seen, which saves decoding it.
	Enters(bindings []*tenancy.Binding) bool
	// Shows reports whether one object of a workspace that it enters can be seen.
	Shows(bindings []*tenancy.Binding, object runtime.Object) bool
	// Shifts reports whether a change of bindings may show or hide objects that
	// did not change. A watch that this affects ends, so that its client lists again.
	Shifts(before, after []*tenancy.Binding) bool
}

type scopeKey struct{}

// WithScope sets the scope of the storage calls made with a context.
func WithScope(ctx context.Context, scope Scope) context.Context {
	return context.WithValue(ctx, scopeKey{}, scope)
}

// ScopeFrom returns a request's scope.
func ScopeFrom(ctx context.Context) Scope {
	scope, _ := ctx.Value(scopeKey{}).(Scope)
	return scope
}

func (s Scope) enters(bindings []*tenancy.Binding) bool {
	return s.View == nil || s.View.Enters(bindings)
}

func (s Scope) shows(bindings []*tenancy.Binding, object runtime.Object) bool {
	return s.View == nil || s.View.Enters(bindings) && s.View.Shows(bindings, object)
}

// CheckWrite refuses an object that the request could not see once it is written.
func (s Scope) CheckWrite(bindings []*tenancy.Binding, object runtime.Object) error {
	if s.shows(bindings, object) {
		return nil
	}
	return status.Forbidden("the object would lie outside the selector that the consumer accepted for %s", s.Collection.Resource())
}
