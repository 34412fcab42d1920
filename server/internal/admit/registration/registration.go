// Package registration describes the kinds of admissionregistration.k8s.io:
// their defaults, their validation and who may write them. What they do to
// other requests is the business of package admit.
package registration

import (
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy/registry"
	"github.com/warren-gateway/warren/tenancy/store"
)

// The tables of the kinds.
var (
	ValidatingPolicies = store.TableOf[*v1.ValidatingAdmissionPolicy](v1.GroupName, "validatingadmissionpolicies")
	ValidatingBindings = store.TableOf[*v1.ValidatingAdmissionPolicyBinding](v1.GroupName, "validatingadmissionpolicybindings")
	MutatingPolicies   = store.TableOf[*v1.MutatingAdmissionPolicy](v1.GroupName, "mutatingadmissionpolicies")
	MutatingBindings   = store.TableOf[*v1.MutatingAdmissionPolicyBinding](v1.GroupName, "mutatingadmissionpolicybindings")
	ValidatingWebhooks = store.TableOf[*v1.ValidatingWebhookConfiguration](v1.GroupName, "validatingwebhookconfigurations")
	MutatingWebhooks   = store.TableOf[*v1.MutatingWebhookConfiguration](v1.GroupName, "mutatingwebhookconfigurations")
)

// APIs describes the kinds.
func APIs(data *store.Store) []registry.API {
	return []registry.API{
		validatingPolicies(data), validatingBindings(data),
		mutatingPolicies(data), mutatingBindings(data),
		validatingWebhooks(data), mutatingWebhooks(data),
	}
}

func newKind[T store.Object](data *store.Store, table store.Table[T], list runtime.Object, validate func(T) field.ErrorList) *registry.Kind[T] {
	return &registry.Kind[T]{
		Resource: table.Resource().WithVersion(v1.SchemeGroupVersion.Version), List: list,
		Categories: []string{"api-extensions"}, CountsGenerations: true, RequireVersion: true,
		Prepare: recordAuthor[T],
		Validate: func(ctx context.Context, object, old T) field.ErrorList {
			if !rewrites(object, old) {
				return nil // it may be over a limit that came later, and must be able to lose its finalizers
			}
			if over := checkLimits(ctx, data, table, object); over != nil {
				return field.ErrorList{over}
			}
			return validate(object)
		},
	}
}

// rewrites reports whether a write makes a rule or changes what it does.
func rewrites[T store.Object](object, old T) bool {
	var none T
	return old == none || registry.IntentDiffers(object, old)
}

func setDefault[T any](value **T, otherwise T) {
	if *value == nil {
		*value = &otherwise
	}
}

// unless is one error unless ok.
func unless(ok bool, otherwise *field.Error) field.ErrorList {
	if ok {
		return nil
	}
	return field.ErrorList{otherwise}
}

// named checks a name that is required, by one of the library's rules.
func named(at *field.Path, name string, rule func(string) []string) field.ErrorList {
	if name == "" {
		return field.ErrorList{field.Required(at, "")}
	}
	complaints := rule(name)
	return unless(len(complaints) == 0, field.Invalid(at, name, strings.Join(complaints, "; ")))
}

// choice checks a field that must hold one of a few values.
func choice[T ~string](at *field.Path, value *T, allowed ...T) field.ErrorList {
	if value == nil || *value == "" {
		return field.ErrorList{field.Required(at, "")}
	}
	return unless(slices.Contains(allowed, *value), field.NotSupported(at, *value, allowed))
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
type seen map[string]bool

func (s seen) once(at *field.Path, value string) field.ErrorList {
	repeated := s[value]
	s[value] = true
	return unless(!repeated, field.Duplicate(at, value))
}
