package admissionregistration

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// withInheritance completes the kind of a ValidatingAdmissionPolicyBinding, which can be marked to hold in all descendants.
func withInheritance(kind *registry.Kind[*validating.PolicyBinding], data *storage.Store) *registry.Kind[*validating.PolicyBinding] {
	check := kind.Check
	kind.Check = func(ctx context.Context, binding, old *validating.PolicyBinding) error {
		if treeapi.IsInherited(binding) && (old == nil || !treeapi.IsInherited(old)) && tenancy.AddressFrom(ctx).Service == tenancy.ExportService {
			return status.Forbidden("a binding cannot be marked to be inherited through an export's virtual workspace, as a claim is on one workspace")
		}
		return check(ctx, binding, old)
	}
	kind.Warn = func(ctx context.Context, binding, _ *validating.PolicyBinding) []string {
		if !treeapi.IsInherited(binding) {
			return tenancy.WarnOfFlag(binding, treeapi.InheritAnnotation)
		}
		warnings := warnOfSelectors("this binding", binding.Spec.MatchResources)
		if policy, _ := ValidatingPolicies.Get(data, tenancy.ClusterFrom(ctx), "", binding.Spec.PolicyName); policy != nil { // a warning can do without
			warnings = slices.Concat(warnings, warnOfSelectors("its policy", policy.Spec.MatchConstraints), warnOfTypes(policy))
		}
		return warnings
	}
	return kind
}

// warnIfInherited is for a policy that may be changed, or made, after its binding was marked.
func warnIfInherited(index *directory.Directory) func(ctx context.Context, policy, _ *validating.Policy) []string {
	return func(ctx context.Context, policy, _ *validating.Policy) []string {
		for record := range storage.Prefetched(index.Passed(tenancy.ClusterFrom(ctx), ValidatingBindings.Collection)) {
			if binding, _ := ValidatingBindings.Decode(record); binding != nil && binding.Spec.PolicyName == policy.Name { // a warning can do without
				return append(warnOfSelectors("this policy", policy.Spec.MatchConstraints), warnOfTypes(policy)...)
			}
		}
		return nil
	}
}

// warnOfTypes is for a policy on APIBindings, which the server also makes for a workspace's type.
func warnOfTypes(policy *validating.Policy) []string {
	if match := policy.Spec.MatchConstraints; match == nil || !slices.ContainsFunc(match.ResourceRules, func(rule v1.NamedRuleWithOperations) bool {
		return slices.Contains(rule.Resources, storage.Bindings.Resource().Resource)
	}) {
		return nil
	}
	return []string{"the default bindings of a workspace's type pass no policy, so tenants below can bind through a type of their own, unless a policy limits spec.type of workspaces"}
}

func warnOfSelectors(holder string, match *v1.MatchResources) (warnings []string) {
	if match == nil {
		return nil
	}
	warn := func(name string, selector *metav1.LabelSelector, serversLabel string) {
		terms, _ := metav1.LabelSelectorAsSelector(selector) // it is valid
		if all, _ := terms.Requirements(); slices.ContainsFunc(all, func(term labels.Requirement) bool { return term.Key() != serversLabel }) {
			warnings = append(warnings, fmt.Sprintf("the %s of %s selects by labels that tenants below can change, so they can escape the inherited policy", name, holder))
		}
	}
	warn("namespaceSelector", match.NamespaceSelector, corev1.LabelMetadataName)
	warn("objectSelector", match.ObjectSelector, "")
	return warnings
}
