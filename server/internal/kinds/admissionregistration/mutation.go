package admissionregistration

import (
	"slices"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"

	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// mutableOperations leave out a delete, which has no object to change.
var mutableOperations = operations{v1.OperationAll, v1.Create, v1.Update, v1.Connect}

// MutatingPolicyKind describes MutatingAdmissionPolicies.
func MutatingPolicyKind(data *storage.Store) registry.API {
	kind := newKind(data, MutatingPolicies, &v1.MutatingAdmissionPolicyList{}, validateMutatingPolicy)
	kind.Default = func(policy *mutating.Policy) {
		setDefault(&policy.Spec.FailurePolicy, v1.Fail)
		defaultMatch(policy.Spec.MatchConstraints)
	}
	kind.Columns = []registry.Column[*mutating.Policy]{
		{Name: "Mutations", Count: func(policy *mutating.Policy) int { return len(policy.Spec.Mutations) }},
	}
	return withParamKind(kind, mutating.NewMutatingAdmissionPolicyAccessor)
}

func validateMutatingPolicy(policy *mutating.Policy) field.ErrorList {
	at, spec := field.NewPath("spec"), policy.Spec
	return withExpressions(spec.ParamKind, func(e expressions) field.ErrorList {
		return slices.Concat(
			choice(at.Child("failurePolicy"), spec.FailurePolicy, v1.Fail, v1.Ignore),
			validateReinvocation(at, &spec.ReinvocationPolicy),
			validateParamKind(at.Child("paramKind"), spec.ParamKind),
			mutableOperations.validateConstraints(at.Child("matchConstraints"), spec.MatchConstraints),
			e.validateConditions(at.Child("matchConditions"), spec.MatchConditions),
			e.validateVariables(at.Child("variables"), spec.Variables),
			validate.That(len(spec.Mutations) > 0, field.Required(at.Child("mutations"), "")),
			each(at.Child("mutations"), spec.Mutations, e.validateMutation),
		)
	})
}

func (e expressions) validateMutation(at *field.Path, mutation v1.Mutation) field.ErrorList {
	e.declared.HasPatchTypes = true
	switch apply, jsonPatch := mutation.ApplyConfiguration, mutation.JSONPatch; {
	case mutation.PatchType == v1.PatchTypeApplyConfiguration && apply != nil && jsonPatch == nil:
		return e.check(at.Child("applyConfiguration", "expression"), &patch.ApplyConfigurationCondition{Expression: apply.Expression})
	case mutation.PatchType == v1.PatchTypeJSONPatch && jsonPatch != nil && apply == nil:
		return e.check(at.Child("jsonPatch", "expression"), &patch.JSONPatchCondition{Expression: jsonPatch.Expression})
	}
	return field.ErrorList{field.Invalid(at.Child("patchType"), mutation.PatchType,
		"must be ApplyConfiguration with only applyConfiguration given, or JSONPatch with only jsonPatch")}
}

// MutatingBindingKind describes MutatingAdmissionPolicyBindings.
func MutatingBindingKind(data *storage.Store) registry.API {
	kind := newKind(data, MutatingBindings, &v1.MutatingAdmissionPolicyBindingList{}, func(binding *mutating.PolicyBinding) field.ErrorList {
		return mutableOperations.validateBinding(binding.Spec.PolicyName, binding.Spec.ParamRef, binding.Spec.MatchResources)
	})
	kind.Default = func(binding *mutating.PolicyBinding) { defaultMatch(binding.Spec.MatchResources) }
	return withParamRef(kind, mutating.NewMutatingAdmissionPolicyBindingAccessor, data, MutatingPolicies, mutating.NewMutatingAdmissionPolicyAccessor)
}
