package admission

import (
	"cmp"
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/policy/generic"
	"k8s.io/apiserver/pkg/admission/plugin/policy/matching"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/warren-gateway/warren/server/internal/kinds/admissionregistration"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/controlplane/destination"
	"github.com/warren-gateway/warren/tenancy/lru"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// policyKind is a kind of policy P, which is bound by B and compiles to E.
type policyKind[P, B storage.Object, E generic.Evaluator] struct {
	policies        storage.Table[P]
	bindings        storage.Table[B]
	describe        func(P) generic.PolicyAccessor
	describeBinding func(B) generic.BindingAccessor
	// needsObject leaves deletes out.
	needsObject bool
	// spec is all that compile may read, because equal specs share the result.
	spec       func(P) storage.Message
	compile    func(P) (E, error)
	compiled   *lru.Cache[E]
	dispatcher func(owner, at workspace, matcher *matching.Matcher) generic.Dispatcher[generic.PolicyHook[P, B, E]]
}

func validatingPolicies() *policyKind[*validating.Policy, *validating.PolicyBinding, validating.Validator] {
	return &policyKind[*validating.Policy, *validating.PolicyBinding, validating.Validator]{
		policies:        admissionregistration.ValidatingPolicies,
		bindings:        admissionregistration.ValidatingBindings,
		describe:        validating.NewValidatingAdmissionPolicyAccessor,
		describeBinding: validating.NewValidatingAdmissionPolicyBindingAccessor,
		spec:            func(policy *validating.Policy) storage.Message { return &policy.Spec },
		compile:         compileValidating,
		compiled:        lru.New[validating.Validator](cacheBytes),
		dispatcher: func(owner, _ workspace, matcher *matching.Matcher) generic.Dispatcher[validating.PolicyHook] {
			return validating.NewDispatcher(owner, generic.NewPolicyMatcher(matcher))
		},
	}
}

func mutatingPolicies() *policyKind[*mutating.Policy, *mutating.PolicyBinding, mutating.PolicyEvaluator] {
	return &policyKind[*mutating.Policy, *mutating.PolicyBinding, mutating.PolicyEvaluator]{
		policies:        admissionregistration.MutatingPolicies,
		bindings:        admissionregistration.MutatingBindings,
		needsObject:     true,
		describe:        mutating.NewMutatingAdmissionPolicyAccessor,
		describeBinding: mutating.NewMutatingAdmissionPolicyBindingAccessor,
		spec:            func(policy *mutating.Policy) storage.Message { return &policy.Spec },
		compile:         compileMutating,
		compiled:        lru.New[mutating.PolicyEvaluator](cacheBytes),
		dispatcher: func(owner, at workspace, matcher *matching.Matcher) generic.Dispatcher[mutating.PolicyHook] {
			return mutating.NewDispatcher(owner, matcher, structures{at})
		},
	}
}

// own is the stage of the workspace's own policies.
func (k *policyKind[P, B, E]) own(w write) (check, error) { return k.stage(w, w.at) }

// providers is the stage of the policies in the workspace that exports the request's resource.
func (k *policyKind[P, B, E]) providers(w write) (check, error) {
	provider, ok := w.at.provider(w.GetResource().GroupResource())
	if !ok || w.exit != notLeaving || w.at.Options.AdmissionSkipProviderPolicies {
		return nil, nil
	}
	return k.stage(w, provider)
}

// stage takes the policies, their params and their authorizer from their owner, and the namespace from the write's workspace.
func (k *policyKind[P, B, E]) stage(w write, owner workspace) (check, error) {
	if k.needsObject && w.GetObject() == nil {
		return nil, nil
	}
	bindings, err := decodeAll(k.bindings, w.at.Store.Scan(storage.Range{Prefix: k.bindings.Prefix(owner.id, "")}))
	if err != nil || len(bindings) == 0 {
		return nil, err
	}
	return k.check(w, owner, bindings), nil
}

func decodeAll[T storage.Object](table storage.Table[T], records []*storage.Record) (objects []T, err error) {
	for record := range storage.Prefetched(records) {
		object, err := table.Decode(record)
		if err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
	return objects, nil
}

// check judges a write by some of an owner's bindings.
func (k *policyKind[P, B, E]) check(w write, owner workspace, bindings []B) check {
	byPolicy := map[string][]B{}
	for _, binding := range bindings {
		name := k.describeBinding(binding).GetPolicyName().Name
		byPolicy[name] = append(byPolicy[name], binding)
	}
	return func(ctx context.Context, objects admission.ObjectInterfaces) error {
		namespaces, err := w.at.onlyNamespace(w.GetNamespace(), owner.id != w.at.id && !owner.above)
		if err != nil {
			return err
		}
		request, matcher := w.shownTo(owner), matching.NewMatcher(namespaces, nil)
		var hooks []generic.PolicyHook[P, B, E]
		spent := new(int)
		heeds := func(rule metav1.Object) bool { return owner.id != w.at.id && !owner.above || w.heeds(ctx, rule) }
		for _, name := range slices.Sorted(maps.Keys(byPolicy)) {
			var missing P
			policy, err := k.policies.Get(w.at.Store, owner.id, "", name)
			if err := cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
			if policy == missing {
				continue
			}
			// Only what matches is compiled. The dispatcher reports an error by the failure policy.
			if matches, _, _, err := generic.NewPolicyMatcher(matcher).DefinitionMatches(request, objects, k.describe(policy)); !matches && err == nil || !heeds(policy) {
				continue
			}
			if owner.id != w.at.id {
				policy.SetNamespace(owner.id.String()) // reinvocation would take it for a consumer's of the same name
			}
			if heeded := slices.DeleteFunc(slices.Clone(byPolicy[name]), func(binding B) bool { return !heeds(binding) }); len(heeded) > 0 {
				hooks = append(hooks, k.hooks(ctx, owner, policy, heeded, spent)...)
			}
		}
		if request.GetSubresource() == "scale" {
			objects = ofScale{objects}
		} else if resource := destination.From(ctx).APIs().Find(w.GetResource()); resource != nil && resource.Definition != nil &&
			resource.Definition.WebhookCluster != "" && ctx.Value(releaseOnlyKey{}) == nil {
			objects = byWebhook{objects, objects.GetObjectConvertor(), w.at, resource.Definition}
		}
		return k.dispatcher(owner, w.at, matcher).Dispatch(ctx, request, w.checkedDecoding(objects), hooks)
	}
}

// ofScale can turn a patched Scale back into its type, which a custom resource's own converter cannot.
type ofScale struct{ admission.ObjectInterfaces }

func (ofScale) GetObjectConvertor() runtime.ObjectConvertor { return scheme.Scheme }

// byWebhook converts an object to a policy's version. The handler's own converter
// would not tell a Service that could not be read from a webhook that failed.
type byWebhook struct {
	admission.ObjectInterfaces
	runtime.ObjectConvertor
	at         workspace
	definition *apiset.Definition
}

func (b byWebhook) GetObjectConvertor() runtime.ObjectConvertor { return b }

func (b byWebhook) Convert(in, out, context any) error {
	return b.at.convert(b.definition, func(converter runtime.ObjectConvertor) error { return converter.Convert(in, out, context) })
}

// hooks returns a policy ready to run. Its bindings stay together, as they share
// its audit annotations, but for those whose params lie past a provider's maximum.
func (k *policyKind[P, B, E]) hooks(ctx context.Context, at workspace, policy P, bindings []B, spent *int) []generic.PolicyHook[P, B, E] {
	policy.SetName(at.ruleName(policy.GetName()))
	hook := generic.PolicyHook[P, B, E]{Policy: policy, Bindings: bindings}
	hook.Evaluator, hook.ConfigurationError = k.evaluator(policy)
	kind := k.describe(policy).GetParamKind()
	if kind == nil || hook.ConfigurationError != nil {
		return []generic.PolicyHook[P, B, E]{hook}
	}
	found, err := at.params(kind, spent)
	if hook.ParamInformer, hook.ParamScope, hook.ConfigurationError = found, found.paramScope, err; err != nil {
		return []generic.PolicyHook[P, B, E]{hook}
	}
	var hooks []generic.PolicyHook[P, B, E]
	hook.Bindings = slices.DeleteFunc(bindings, func(binding B) bool {
		refusal := found.checkMaximum(ctx, k.describeBinding(binding).GetParamRef(), policy, binding)
		if refusal != nil {
			refused := hook
			refused.Bindings, refused.ParamInformer = []B{binding}, found.refusing(refusal)
			hooks = append(hooks, refused)
		}
		return refusal != nil
	})
	return append(hooks, hook)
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
