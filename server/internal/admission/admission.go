// Package admission is the admission of every write, built in or custom. It is
// shared by all workspaces, and takes the workspace from the request's context.
package admission

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"

	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/status"
)

// Chain is the admission of one server.
type Chain struct {
	objectstore.Shared
	Rules *Rules
}

var (
	_ admission.MutationInterface   = Chain{}
	_ admission.ValidationInterface = Chain{}
)

// Handles is true of every operation.
func (Chain) Handles(admission.Operation) bool { return true }

// Admit lets a tenant's rules change the object, all but what the request's subset
// demands of it and what its caller's rights rest on. Rules that ask for it run once more after a change.
func (c Chain) Admit(ctx context.Context, request admission.Attributes, objects admission.ObjectInterfaces) error {
	warnOfIgnoredKeys(ctx, request)
	err := c.mutate(ctx, request, objects)
	if err != nil && !status.Is(err) { // or it would pass for the fault of the client's patch
		return apierrors.NewInternalError(err)
	}
	if err != nil {
		return err
	}
	return checkMetadata(request)
}

// checkMetadata refuses metadata with very many errors, before the library, whose list cannot be cut, validates it.
func checkMetadata(request admission.Attributes) error {
	object, ok := request.GetObject().(metav1.Object)
	if !ok || len(object.GetLabels())+len(object.GetAnnotations())+len(object.GetFinalizers())+len(object.GetOwnerReferences()) <= bounds.MaxErrors {
		return nil
	}
	anyName := func(string, bool) []string { return nil }
	if errs := apivalidation.ValidateObjectMetaAccessor(object, object.GetNamespace() != "", anyName, field.NewPath("metadata")); len(errs) > bounds.MaxErrors {
		return apierrors.NewInvalid(request.GetKind().GroupKind(), object.GetName(), bounds.Errors(errs))
	}
	return nil
}

func (c Chain) mutate(ctx context.Context, request admission.Attributes, objects admission.ObjectInterfaces) error {
	stamp(ctx, request)
	w, err := c.Rules.newWrite(ctx, request, true)
	if err != nil {
		return err
	}
	if w.exit != notLeaving {
		return nil // a change would make it more than a way out
	}
	if err := w.checkLeaving(ctx); err != nil {
		return err
	}
	checks, err := w.checks(c.Rules.mutating)
	if len(checks) == 0 {
		return err
	}
	if err := c.checkPlace(ctx, request); err != nil {
		return err
	}
	checkKept := w.keepAuthorized(ctx)
	for rounds := request.GetReinvocationContext(); ; rounds.SetIsReinvoke() {
		for _, mutate := range checks {
			if err := mutate(ctx, objects); err != nil {
				return err
			}
			stamp(ctx, request)
		}
		if rounds.IsReinvoke() || !rounds.ShouldReinvoke() {
			return checkKept()
		}
	}
}

// Validate lets a tenant's rules judge the object as it would be stored.
func (c Chain) Validate(ctx context.Context, request admission.Attributes, objects admission.ObjectInterfaces) error {
	w, err := c.Rules.newWrite(ctx, request, false)
	if err != nil {
		return err
	}
	if err := w.checkLeaving(ctx); err != nil {
		return err
	}
	checks, err := w.checks(c.Rules.validating)
	if err != nil {
		return err
	}
	if request.IsDryRun() || len(checks) > 0 {
		if err := c.checkSubset(ctx, request); err != nil {
			return err
		}
	}
	if request.IsDryRun() {
		if err := c.checkRoom(ctx, request); err != nil {
			return err
		}
	}
	for _, validate := range checks {
		if err := validate(ctx, objects); err != nil {
			return err
		}
	}
	return nil
}
