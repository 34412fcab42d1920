package admit

import (
	"context"
	"maps"
	"slices"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/policy/generic"
	"k8s.io/apiserver/pkg/admission/plugin/policy/matching"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/warren-gateway/warren/server/internal/admit/registration"
	"github.com/warren-gateway/warren/tenancy/store"
	"github.com/warren-gateway/warren/tenancy/weighted"
)

// policyKind is a kind of policy P, which is bound by B and compiles to E.
type policyKind[P, B store.Object, E generic.Evaluator] struct {
	policies   store.Table[P]
	bindings   store.Table[B]
	describe   func(P) generic.PolicyAccessor
	policyName func(B) string
	// needsObject leaves deletes out.
	needsObject bool
	// spec is all that compile may read, because equal specs share the result.
	spec       func(P) store.Message
	compile    func(P) (E, error)
	compiled   *weighted.Cache[E]
	dispatcher func(workspace, *matching.Matcher) generic.Dispatcher[generic.PolicyHook[P, B, E]]
}

func validatingPolicies() *policyKind[*validating.Policy, *validating.PolicyBinding, validating.Validator] {
	return &policyKind[*validating.Policy, *validating.PolicyBinding, validating.Validator]{
		policies:   registration.ValidatingPolicies,
		bindings:   registration.ValidatingBindings,
		describe:   validating.NewValidatingAdmissionPolicyAccessor,
		policyName: func(binding *v1.ValidatingAdmissionPolicyBinding) string { return binding.Spec.PolicyName },
		spec:       func(policy *validating.Policy) store.Message { return &policy.Spec },
		compile:    compileValidating,
		compiled:   weighted.New[validating.Validator](cacheBytes),
		dispatcher: func(at workspace, matcher *matching.Matcher) generic.Dispatcher[validating.PolicyHook] {
			return validating.NewDispatcher(at, generic.NewPolicyMatcher(matcher))
		},
	}
}

func mutatingPolicies() *policyKind[*mutating.Policy, *mutating.PolicyBinding, mutating.PolicyEvaluator] {
	return &policyKind[*mutating.Policy, *mutating.PolicyBinding, mutating.PolicyEvaluator]{
		policies:    registration.MutatingPolicies,
		bindings:    registration.MutatingBindings,
		needsObject: true,
		describe:    mutating.NewMutatingAdmissionPolicyAccessor,
		policyName:  func(binding *v1.MutatingAdmissionPolicyBinding) string { return binding.Spec.PolicyName },
		spec:        func(policy *mutating.Policy) store.Message { return &policy.Spec },
		compile:     compileMutating,
		compiled:    weighted.New[mutating.PolicyEvaluator](cacheBytes),
		dispatcher: func(at workspace, matcher *matching.Matcher) generic.Dispatcher[mutating.PolicyHook] {
			return mutating.NewDispatcher(at, matcher, structures{at})
		},
	}
}

func (k *policyKind[P, B, E]) stage(at workspace, request admission.Attributes) (check, error) {
	if k.needsObject && request.GetObject() == nil {
		return nil, nil
	}
	bindings, err := k.bindings.List(at.Store, at.id, "")
	if len(bindings) == 0 {
		return nil, err
	}
	byPolicy := map[string][]B{}
	for _, binding := range bindings {
		name := k.policyName(binding)
		byPolicy[name] = append(byPolicy[name], binding)
	}
	return func(ctx context.Context, request admission.Attributes, objects admission.ObjectInterfaces) error {
		matcher := matching.NewMatcher(at.namespaces(), nil)
		var hooks []generic.PolicyHook[P, B, E]
		for _, name := range slices.Sorted(maps.Keys(byPolicy)) {
			var missing P
			policy, err := k.policies.Get(at.Store, at.id, "", name)
			if err != nil {
				return err
			}
			if policy == missing {
				continue
			}
			// Only what matches is compiled. The dispatcher reports an error by the failure policy.
			if matches, _, _, err := generic.NewPolicyMatcher(matcher).DefinitionMatches(request, objects, k.describe(policy)); matches || err != nil {
				hooks = append(hooks, k.hook(at, policy, byPolicy[name]))
			}
		}
		if request.GetSubresource() == "scale" {
			objects = ofScale{objects}
		}
		return k.dispatcher(at, matcher).Dispatch(ctx, request, objects, hooks)
	}, nil
}

// ofScale can turn a patched Scale back into its type, which a custom resource's own converter cannot.
type ofScale struct{ admission.ObjectInterfaces }

func (ofScale) GetObjectConvertor() runtime.ObjectConvertor { return scheme.Scheme }

func (k *policyKind[P, B, E]) hook(at workspace, policy P, bindings []B) generic.PolicyHook[P, B, E] {
	hook := generic.PolicyHook[P, B, E]{Policy: policy, Bindings: bindings}
	hook.Evaluator, hook.ConfigurationError = k.evaluator(policy)
	if kind := k.describe(policy).GetParamKind(); kind != nil && hook.ConfigurationError == nil {
		found, err := at.params(kind)
		hook.ParamInformer, hook.ParamScope, hook.ConfigurationError = found, found.scope, err
	}
	return hook
}

func (k *policyKind[P, B, E]) evaluator(policy P) (none E, err error) {
	key, size, err := contentKey(k.spec(policy))
	if err != nil {
		return none, err
	}
	return k.compiled.Get(key, func() (E, int, error) {
		evaluator, err := k.compile(policy)
		return evaluator, bytesPerEntry + growthOfPolicies*size, err
	})
}
