package admissionregistration

import (
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/bounds"
)

// operations are those that a rule can name.
type operations []v1.OperationType

var anyOperation = operations{v1.OperationAll, v1.Create, v1.Update, v1.Delete, v1.Connect}

func defaultMatch(match *v1.MatchResources) {
	if match == nil {
		return
	}
	defaultSelection(&match.MatchPolicy, &match.NamespaceSelector, &match.ObjectSelector)
	for _, rules := range [][]v1.NamedRuleWithOperations{match.ResourceRules, match.ExcludeResourceRules} {
		for i := range rules {
			setDefault(&rules[i].Scope, v1.AllScopes)
		}
	}
}

func defaultSelection(policy **v1.MatchPolicyType, namespaces, objects **metav1.LabelSelector) {
	setDefault(policy, v1.Equivalent)
	setDefault(namespaces, metav1.LabelSelector{})
	setDefault(objects, metav1.LabelSelector{})
}

// validateConstraints checks what a policy matches, which unlike a binding it must say.
func (o operations) validateConstraints(at *field.Path, match *v1.MatchResources) field.ErrorList {
	if match == nil {
		return field.ErrorList{field.Required(at, "")}
	}
	return append(o.validateMatch(at, match), validate.That(len(match.ResourceRules) > 0, field.Required(at.Child("resourceRules"), ""))...)
}

func (o operations) validateMatch(at *field.Path, match *v1.MatchResources) field.ErrorList {
	if match == nil {
		return nil
	}
	return slices.Concat(
		validateSelection(at, match.MatchPolicy, match.NamespaceSelector, match.ObjectSelector),
		each(at.Child("resourceRules"), match.ResourceRules, o.validateNamedRule),
		each(at.Child("excludeResourceRules"), match.ExcludeResourceRules, anyOperation.validateNamedRule),
	)
}

func validateSelection(at *field.Path, policy *v1.MatchPolicyType, namespaces, objects *metav1.LabelSelector) field.ErrorList {
	return slices.Concat(
		choice(at.Child("matchPolicy"), policy, v1.Equivalent, v1.Exact),
		validateSelector(at.Child("namespaceSelector"), namespaces),
		validateSelector(at.Child("objectSelector"), objects),
	)
}

func validateSelector(at *field.Path, selector *metav1.LabelSelector) field.ErrorList {
	if err := bounds.CheckSelector(selector); err != nil {
		return field.ErrorList{field.Forbidden(at, err.Error())}
	}
	return metavalidation.ValidateLabelSelector(selector, metavalidation.LabelSelectorValidationOptions{}, at)
}

func (o operations) validateNamedRule(at *field.Path, rule v1.NamedRuleWithOperations) field.ErrorList {
	names := seen{}
	return append(o.validateRule(at, rule.RuleWithOperations), each(at.Child("resourceNames"), rule.ResourceNames, func(at *field.Path, name string) field.ErrorList {
		return append(named(at, name, content.IsPathSegmentName), names.once(at, name)...)
	})...)
}

func (o operations) validateRule(at *field.Path, rule v1.RuleWithOperations) field.ErrorList {
	return slices.Concat(
		someOrAll(at.Child("operations"), rule.Operations),
		each(at.Child("operations"), rule.Operations, func(at *field.Path, operation v1.OperationType) field.ErrorList {
			return choice(at, &operation, o...)
		}),
		someOrAll(at.Child("apiGroups"), rule.APIGroups),
		someOrAll(at.Child("apiVersions"), rule.APIVersions),
		each(at.Child("apiVersions"), rule.APIVersions, func(at *field.Path, version string) field.ErrorList {
			return validate.That(version != "", field.Required(at, ""))
		}),
		validateResources(at.Child("resources"), rule.Resources),
		choice(at.Child("scope"), rule.Scope, v1.AllScopes, v1.ClusterScope, v1.NamespacedScope),
	)
}

func someOrAll[T ~string](at *field.Path, values []T) field.ErrorList {
	if len(values) == 0 {
		return field.ErrorList{field.Required(at, "")}
	}
	return validate.That(len(values) == 1 || !slices.Contains(values, "*"), field.Invalid(at, values, `"*" covers the others, and must stand alone`))
}

// validateResources refuses an entry that a wildcard covers already. As in
// Kubernetes, a wildcard for one half of resource/subresource counts only for later entries.
func validateResources(at *field.Path, resources []string) field.ErrorList {
	errs := validate.That(len(resources) > 0, field.Required(at, ""))
	all, allPlain, earlier := slices.Contains(resources, "*/*"), slices.Contains(resources, "*"), seen{}
	return append(errs, each(at, resources, func(at *field.Path, entry string) field.ErrorList {
		if entry == "" {
			return field.ErrorList{field.Required(at, "")}
		}
		resource, subresource, isSubresource := strings.Cut(entry, "/")
		covered := all && entry != "*/*" || allPlain && !isSubresource && entry != "*" ||
			isSubresource && (earlier[resource+"/*"] || earlier["*/"+subresource])
		earlier[entry] = true
		return validate.That(!covered, field.Invalid(at, entry, "a wildcard in this list covers it already"))
	})...)
}
