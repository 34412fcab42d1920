// Package validate has the checks that the kinds' validations share. Each returns no errors for a valid value.
//
// It is not for use outside warren.
package validate

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy"
)

// That is one error unless ok.
func That(ok bool, otherwise *field.Error) field.ErrorList {
	if ok {
		return nil
	}
	return field.ErrorList{otherwise}
}

// Complaints turns those of a library's check into errors about one field.
func Complaints(at *field.Path, value string, complaints []string) field.ErrorList {
	var errs field.ErrorList
	for _, complaint := range complaints {
		errs = append(errs, field.Invalid(at, value, complaint))
	}
	return errs
}

// Required refuses an empty value.
func Required(at *field.Path, value string) field.ErrorList {
	return That(value != "", field.Required(at, ""))
}

// OneOf refuses a value that is not listed.
func OneOf[T ~string](at *field.Path, value T, allowed ...T) field.ErrorList {
	if slices.Contains(allowed, value) {
		return nil
	}
	return field.ErrorList{field.NotSupported(at, value, allowed)}
}

// Unchanged is for values that are safe to repeat in a message.
func Unchanged[T any](at *field.Path, value, old T) field.ErrorList {
	return apivalidation.ValidateImmutableField(value, old, at)
}

// Count limits the length of a list. One that is stored over the limit may stay as long as it was.
func Count(at *field.Path, now, before, most int) field.ErrorList {
	return That(now <= max(most, before), field.TooMany(at, now, most))
}

// Bytes is [Count] for a size.
func Bytes(at *field.Path, now, before, most int) field.ErrorList {
	return That(now <= max(most, before), field.TooLong(at, "", most))
}

// Seen finds the duplicates in a list.
type Seen[K comparable] map[K]bool

// First reports whether it is shown a key for the first time.
func (s Seen[K]) First(key K) bool {
	defer func() { s[key] = true }()
	return !s[key]
}

// Reference checks a name in a workspace, whose path may be left out.
func Reference(at *field.Path, path, nameField, name string) field.ErrorList {
	errs := That(name != "", field.Required(at.Child(nameField), ""))
	errs = append(errs, That(name == "" || tenancy.IsSegment(name), field.Invalid(at.Child(nameField), name, "is not the name of an object"))...)
	if _, err := tenancy.ParsePath(path); path != "" && err != nil {
		errs = append(errs, field.Invalid(at.Child("path"), path, err.Error()))
	}
	return errs
}

// Rules checks RBAC rules. Those of a namespace cannot name URLs.
func Rules(at *field.Path, rules []rbacv1.PolicyRule, namespaced bool) field.ErrorList {
	var errs field.ErrorList
	for i, rule := range rules {
		at := at.Index(i)
		errs = append(errs, That(len(rule.Verbs) > 0, field.Required(at.Child("verbs"), "a rule needs a verb"))...)
		if urls := rule.NonResourceURLs; len(urls) > 0 {
			errs = slices.Concat(errs,
				That(!namespaced, field.Invalid(at.Child("nonResourceURLs"), urls, "only a ClusterRole can name URLs")),
				That(len(rule.APIGroups)+len(rule.Resources)+len(rule.ResourceNames) == 0,
					field.Invalid(at.Child("nonResourceURLs"), urls, "one rule cannot name both URLs and resources")))
			continue
		}
		errs = slices.Concat(errs,
			That(len(rule.APIGroups) > 0, field.Required(at.Child("apiGroups"), `a rule on resources needs a group; "" is the core group`)),
			That(len(rule.Resources) > 0, field.Required(at.Child("resources"), "a rule needs a resource or a URL")))
	}
	return errs
}
