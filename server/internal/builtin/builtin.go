// Package builtin describes the ordinary Kubernetes kinds that every workspace
// serves. Their rules live in k8s.io/kubernetes, which cannot be imported, so
// they are stated again here.
package builtin

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// invalid turns the complaints of a library check into errors about one field.
func invalid(path *field.Path, value string, complaints []string) field.ErrorList {
	var errs field.ErrorList
	for _, complaint := range complaints {
		errs = append(errs, field.Invalid(path, value, complaint))
	}
	return errs
}

func required(path *field.Path, value string) field.ErrorList {
	if value == "" {
		return field.ErrorList{field.Required(path, "")}
	}
	return nil
}

func oneOf[T ~string](path *field.Path, value T, allowed ...T) field.ErrorList {
	if slices.Contains(allowed, value) {
		return nil
	}
	return field.ErrorList{field.NotSupported(path, value, allowed)}
}

// unchanged is for values that are safe to repeat in a message.
func unchanged[T any](path *field.Path, value, old T) field.ErrorList {
	return apivalidation.ValidateImmutableField(value, old, path)
}

// frozen is for the fields of an immutable ConfigMap or Secret, whose values it never repeats.
func frozen[T any](name string, value, old T) field.ErrorList {
	if equality.Semantic.DeepEqual(value, old) {
		return nil
	}
	return field.ErrorList{field.Forbidden(field.NewPath(name), "cannot change, because the object is immutable")}
}

func orNone(text string) string { return cmp.Or(text, "<none>") }
