// Package admissionregistration describes the kinds of admissionregistration.k8s.io:
// their defaults, their validation and who may write them. What they do to
// other requests is the business of package admission.
package admissionregistration

import (
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// The tables of the kinds.
var (
	ValidatingPolicies = storage.Policies
	ValidatingBindings = storage.PolicyBindings
	MutatingPolicies   = storage.TableOf[*v1.MutatingAdmissionPolicy](v1.GroupName, "mutatingadmissionpolicies")
	MutatingBindings   = storage.TableOf[*v1.MutatingAdmissionPolicyBinding](v1.GroupName, "mutatingadmissionpolicybindings")
	ValidatingWebhooks = storage.TableOf[*v1.ValidatingWebhookConfiguration](v1.GroupName, "validatingwebhookconfigurations")
	MutatingWebhooks   = storage.TableOf[*v1.MutatingWebhookConfiguration](v1.GroupName, "mutatingwebhookconfigurations")
)

func newKind[T storage.Object](data *storage.Store, table storage.Table[T], list runtime.Object, check func(T) field.ErrorList) *registry.Kind[T] {
	return &registry.Kind[T]{
		Resource: table.Resource().WithVersion(v1.SchemeGroupVersion.Version), List: list,
		Categories: []string{"api-extensions"}, CountsGenerations: true, RequireVersion: true, BareFinalizers: true,
		Prepare: recordAuthor[T],
		Validate: func(ctx context.Context, object, old T) field.ErrorList {
			if !rewrites(object, old) {
				return nil // it may be over a limit that came later, and must be able to lose its finalizers
			}
			if over := checkLimits(ctx, data, table, object); over != nil {
				return field.ErrorList{over}
			}
			return check(object)
		},
	}
}

// rewrites reports whether a write makes a rule or changes what it does.
func rewrites[T storage.Object](object, old T) bool {
	var none T
	return old == none || registry.IntentDiffers(object, old)
}

func setDefault[T any](value **T, otherwise T) {
	if *value == nil {
		*value = &otherwise
	}
}

// named checks a name that is required, by one of the library's rules.
func named(at *field.Path, name string, rule func(string) []string) field.ErrorList {
	if name == "" {
		return field.ErrorList{field.Required(at, "")}
	}
	complaints := rule(name)
	return validate.That(len(complaints) == 0, field.Invalid(at, name, strings.Join(complaints, "; ")))
}

// choice checks a field that must hold one of a few values.
func choice[T ~string](at *field.Path, value *T, allowed ...T) field.ErrorList {
	if value == nil || *value == "" {
		return field.ErrorList{field.Required(at, "")}
	}
	return validate.That(slices.Contains(allowed, *value), field.NotSupported(at, *value, allowed))
}

// each checks every item of a list.
func each[T any](at *field.Path, items []T, check func(*field.Path, T) field.ErrorList) field.ErrorList {
	var errs field.ErrorList
	for i, item := range items {
		errs = append(errs, check(at.Index(i), item)...)
	}
	return errs
}

// seen finds the repeats among the values that it is shown.
type seen validate.Seen[string]

func (s seen) once(at *field.Path, value string) field.ErrorList {
	return validate.That(validate.Seen[string](s).First(value), field.Duplicate(at, value))
}
