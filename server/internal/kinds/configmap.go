package kinds

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
)

// configMaps describes ConfigMaps.
func configMaps() *registry.Kind[*corev1.ConfigMap] {
	return &registry.Kind[*corev1.ConfigMap]{
		Resource:   corev1.SchemeGroupVersion.WithResource("configmaps"),
		List:       &corev1.ConfigMapList{},
		Namespaced: true,
		ShortNames: []string{"cm"},
		Validate:   validateConfigMap,
		Columns: []registry.Column[*corev1.ConfigMap]{
			{Name: "Data", Count: func(c *corev1.ConfigMap) int { return len(c.Data) + len(c.BinaryData) }},
		},
	}
}

func validateConfigMap(_ context.Context, c, old *corev1.ConfigMap) field.ErrorList {
	textErrs, textSize := validateEntries(field.NewPath("data"), c.Data)
	binaryErrs, binarySize := validateEntries(field.NewPath("binaryData"), c.BinaryData)
	errs := slices.Concat(textErrs, binaryErrs, withinSize(textSize+binarySize))
	for key := range c.BinaryData {
		if _, both := c.Data[key]; both {
			errs = append(errs, field.Invalid(field.NewPath("data").Key(key), key, "duplicate of a key in binaryData"))
		}
	}
	if old != nil && ptr.Deref(old.Immutable, false) {
		errs = slices.Concat(errs, frozen("immutable", c.Immutable, old.Immutable), frozen("data", c.Data, old.Data), frozen("binaryData", c.BinaryData, old.BinaryData))
	}
	return errs
}

func validateEntries[V string | []byte](path *field.Path, entries map[string]V) (errs field.ErrorList, size int) {
	for key, value := range entries {
		errs = append(errs, validate.Complaints(path.Key(key), key, validation.IsConfigMapKey(key))...)
		size += len(value)
	}
	return errs, size
}

func withinSize(size int) field.ErrorList {
	if size > corev1.MaxSecretSize {
		return field.ErrorList{field.TooLong(field.NewPath("data"), "", corev1.MaxSecretSize)}
	}
	return nil
}

// frozen is for the fields of an immutable ConfigMap or Secret, whose values it never repeats.
func frozen[T any](name string, value, old T) field.ErrorList {
	if equality.Semantic.DeepEqual(value, old) {
		return nil
	}
	return field.ErrorList{field.Forbidden(field.NewPath(name), "cannot change, because the object is immutable")}
}
