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
	Rules *Rules
}

var (
	_ admission.MutationInterface   = Chain{}
	_ admission.ValidationInterface = Chain{}
)

// Handles is true of every operation.
func (Chain) Handles(admission.Operation) bool { return true }

// Admit lets a tenant's rules change the object, all but what the request's
// scope demands of it. Rules that ask for it run once more after a change.
func (c Chain) Admit(ctx context.Context, request admission.Attributes, objects admission.ObjectInterfaces) error {
	stamp(ctx, request)
	checks, err := c.Rules.checks(ctx, c.Rules.mutating, request)
	if len(checks) == 0 {
		return err
	}
	if err := c.checkPlace(ctx, request); err != nil {
		return err
	}
	for rounds := request.GetReinvocationContext(); ; rounds.SetIsReinvoke() {
		for _, mutate := range checks {
			if err := mutate(ctx, inCurrentSpelling(request), objects); err != nil {
				return err
			}
			stamp(ctx, request)
		}
		if rounds.IsReinvoke() || !rounds.ShouldReinvoke() {
			return nil
		}
	}
}

// Validate lets a tenant's rules judge the object as it would be stored.
func (c Chain) Validate(ctx context.Context, request admission.Attributes, objects admission.ObjectInterfaces) error {
	checks, err := c.Rules.checks(ctx, c.Rules.validating, request)
	if err != nil {
		return err
	}
	if request.IsDryRun() || len(checks) > 0 {
		if err := c.checkScope(ctx, request); err != nil {
			return err
		}
	}
	for _, validate := range checks {
		if err := validate(ctx, inCurrentSpelling(request), objects); err != nil {
			return err
		}
	}
	return nil
}
