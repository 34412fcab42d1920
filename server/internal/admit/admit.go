// Package admit is the admission of every write, built in or custom. It is
// shared by all workspaces, and takes the workspace from the request's context.
package admit

import (
	"context"

	"k8s.io/apiserver/pkg/admission"

	"github.com/warren-gateway/warren/tenancy/store"
)

// Chain is the admission of one server.
type Chain struct {
	Store *store.Store
}

var (
	_ admission.MutationInterface   = Chain{}
	_ admission.ValidationInterface = Chain{}
)

// Handles is true of every operation.
func (Chain) Handles(admission.Operation) bool { return true }

// Admit puts on the object what the request's scope demands.
func (Chain) Admit(ctx context.Context, request admission.Attributes, _ admission.ObjectInterfaces) error {
	stamp(ctx, request)
	return nil
}

// Validate has the last word on a write.
func (c Chain) Validate(ctx context.Context, request admission.Attributes, _ admission.ObjectInterfaces) error {
	return c.checkDryRun(ctx, request)
}
