// Package kinds describes the form of the control plane's kinds: their names,
// spellings, defaults, validation and columns. It reads no other object. What
// the kinds do is added by the workspace and export packages.
//
// It is not for use outside warren.
package kinds

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/registry"
	"github.com/warren-gateway/warren/tenancy/store"
)

// kcpDev is the older spelling of apis.kcp.io/v1alpha1.
var kcpDev = schema.GroupVersion{Group: "apis.kcp.dev", Version: "v1alpha1"}

// reservedGroups are those that warren serves, or keeps for later. No CRD or schema may use one.
var reservedGroups = []string{
	"", "apis.kcp.io", kcpDev.Group, "core.kcp.io", "tenancy.kcp.io", "admissionregistration.k8s.io", "apiextensions.k8s.io",
	"authentication.k8s.io", "authorization.k8s.io", "coordination.k8s.io", "discovery.k8s.io", "events.k8s.io", rbacv1.GroupName,
}

// IsReservedGroup reports whether only built-in kinds can be in a group.
func IsReservedGroup(group string) bool { return slices.Contains(reservedGroups, group) }

func validateGroup(group string) field.ErrorList {
	if IsReservedGroup(group) {
		return field.ErrorList{field.Invalid(field.NewPath("spec", "group"), group, "warren itself serves this group; use a domain of your own")}
	}
	return nil
}

// kcpKind starts a kind that behaves as it does in kcp, where it is a custom resource.
func kcpKind[T store.Object](version schema.GroupVersion, resource string, list runtime.Object) *registry.Kind[T] {
	return &registry.Kind[T]{
		Resource: version.WithResource(resource), List: list, Categories: []string{"kcp"}, CountsGenerations: true, RequireVersion: true,
		BareFinalizers: true,
	}
}

// check is one error unless ok.
func check(ok bool, otherwise *field.Error) field.ErrorList {
	if ok {
		return nil
	}
	return field.ErrorList{otherwise}
}

// validateReference checks a name in a workspace, whose path may be left out.
func validateReference(at *field.Path, path, nameField, name string) field.ErrorList {
	errs := check(name != "", field.Required(at.Child(nameField), ""))
	errs = append(errs, check(name == "" || tenancy.IsSegment(name), field.Invalid(at.Child(nameField), name, "is not the name of an object"))...)
	if _, err := tenancy.ParsePath(path); path != "" && err != nil {
		errs = append(errs, field.Invalid(at.Child("path"), path, err.Error()))
	}
	return errs
}

// ValidateRules checks RBAC rules. Those of a namespace cannot name URLs.
func ValidateRules(at *field.Path, rules []rbacv1.PolicyRule, namespaced bool) field.ErrorList {
	var errs field.ErrorList
	for i, rule := range rules {
		at := at.Index(i)
		errs = append(errs, check(len(rule.Verbs) > 0, field.Required(at.Child("verbs"), "a rule needs a verb"))...)
		if urls := rule.NonResourceURLs; len(urls) > 0 {
			errs = slices.Concat(errs,
				check(!namespaced, field.Invalid(at.Child("nonResourceURLs"), urls, "only a ClusterRole can name URLs")),
				check(len(rule.APIGroups)+len(rule.Resources)+len(rule.ResourceNames) == 0,
					field.Invalid(at.Child("nonResourceURLs"), urls, "one rule cannot name both URLs and resources")))
			continue
		}
		errs = slices.Concat(errs,
			check(len(rule.APIGroups) > 0, field.Required(at.Child("apiGroups"), `a rule on resources needs a group; "" is the core group`)),
			check(len(rule.Resources) > 0, field.Required(at.Child("resources"), "a rule needs a resource or a URL")))
	}
	return errs
}
