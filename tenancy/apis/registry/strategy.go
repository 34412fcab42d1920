package registry

import (
	"context"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage/names"

	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// strategy is a Kind, or one of its subresources, as the stock registry asks about it.
type strategy[T storage.Object] struct {
	runtime.ObjectTyper
	names.NameGenerator
	kind *Kind[T]
	sub  *Subresource[T]
}

func (s strategy[T]) NamespaceScoped() bool { return s.kind.Namespaced }

func (s strategy[T]) AllowCreateOnUpdate(context.Context) bool {
	return s.kind.CreateOnUpdate && s.sub == nil
}

func (s strategy[T]) AllowUnconditionalUpdate(context.Context) bool { return !s.kind.RequireVersion }

func (s strategy[T]) Canonicalize(runtime.Object) {}

func (k *Kind[T]) hasStatus() bool {
	return slices.ContainsFunc(k.Subresources, func(sub Subresource[T]) bool { return sub.Name == "status" })
}

func statusOf(object runtime.Object) reflect.Value {
	return reflect.ValueOf(object).Elem().FieldByName("Status")
}

// Status is the usual status subresource, which takes T's Status field and the named fields of its metadata.
func Status[T storage.Object](metadata ...string) Subresource[T] {
	return Subresource[T]{Name: "status", Metadata: metadata, Take: func(into, from T) { statusOf(into).Set(statusOf(from)) }}
}

func (s strategy[T]) PrepareForCreate(ctx context.Context, created runtime.Object) {
	var none T
	object := created.(T)
	if s.kind.hasStatus() {
		statusOf(object).SetZero()
	}
	if s.kind.CountsGenerations {
		object.SetGeneration(1)
	}
	if s.kind.Prepare != nil {
		s.kind.Prepare(ctx, object, none)
	}
}

func (s strategy[T]) PrepareForUpdate(ctx context.Context, updated, stored runtime.Object) {
	object, old := updated.(T), stored.(T)
	// The libraries expect a stored type of its own, which names no kind. Ours is also the served one, so converting
	// sets its kind in place. The registry would then take an apply that changes nothing for a change.
	object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	old.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	if s.sub != nil {
		result := old.DeepCopyObject().(T)
		takeMetadata(result, object, s.sub.Metadata)
		s.sub.Take(result, object)
		reflect.ValueOf(object).Elem().Set(reflect.ValueOf(result).Elem())
		return
	}
	if s.kind.hasStatus() {
		statusOf(object).Set(statusOf(old.DeepCopyObject()))
	}
	if s.kind.Prepare != nil {
		s.kind.Prepare(ctx, object, old)
	}
	if s.kind.CountsGenerations && IntentDiffers(object, old) {
		object.SetGeneration(old.GetGeneration() + 1)
	}
}

func takeMetadata(into, from metav1.Object, fields []string) {
	into.SetManagedFields(from.GetManagedFields())
	for _, name := range fields {
		switch name {
		case "annotations":
			into.SetAnnotations(from.GetAnnotations())
		case "finalizers":
			into.SetFinalizers(from.GetFinalizers())
		case "labels":
			into.SetLabels(from.GetLabels())
		}
	}
}

// MarkPlainly is for the Commit of a Namespace or CRD, whose delete in Kubernetes sets no grace period and begins no generation.
func MarkPlainly[T storage.Object](object, old T) {
	var none T
	if old != none && old.GetDeletionTimestamp() == nil && object.GetDeletionTimestamp() != nil {
		object.SetDeletionGracePeriodSeconds(nil)
		object.SetGeneration(old.GetGeneration())
	}
}

// IntentDiffers reports whether two objects of one type differ in anything but metadata and status.
func IntentDiffers(a, b runtime.Object) bool {
	left, right := reflect.ValueOf(a).Elem(), reflect.ValueOf(b).Elem()
	for i := range left.NumField() {
		if !slices.Contains([]string{"TypeMeta", "ObjectMeta", "Status"}, left.Type().Field(i).Name) &&
			!equality.Semantic.DeepEqual(left.Field(i).Interface(), right.Field(i).Interface()) {
			return true
		}
	}
	return false
}

func (s strategy[T]) Validate(ctx context.Context, created runtime.Object) field.ErrorList {
	var none T
	object, validName := created.(T), s.kind.ValidName
	if validName == nil {
		validName = apivalidation.NameIsDNSSubdomain
	}
	errs := apivalidation.ValidateObjectMetaAccessor(object, s.kind.Namespaced, validName, field.NewPath("metadata"))
	return bounds.Errors(append(errs, s.validate(ctx, object, none)...))
}

// ValidateUpdate leaves the metadata to the stock registry.
func (s strategy[T]) ValidateUpdate(ctx context.Context, object, old runtime.Object) field.ErrorList {
	return bounds.Errors(s.validate(ctx, object.(T), old.(T)))
}

func (s strategy[T]) validate(ctx context.Context, object, old T) field.ErrorList {
	validate := s.kind.Validate
	if s.sub != nil {
		validate = s.sub.Validate
	}
	var errs field.ErrorList
	if !s.kind.BareFinalizers {
		errs = ValidateFinalizers(object)
	}
	if validate == nil {
		return errs
	}
	return append(errs, validate(ctx, object, old)...)
}

// ValidateFinalizers refuses those that have no domain, but for Kubernetes' own.
func ValidateFinalizers(object metav1.Object) field.ErrorList {
	var errs field.ErrorList
	standard := []string{string(corev1.FinalizerKubernetes), metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents}
	for i, name := range object.GetFinalizers() {
		if !strings.Contains(name, "/") && !slices.Contains(standard, name) {
			errs = append(errs, field.Invalid(field.NewPath("metadata", "finalizers").Index(i), name, "needs a domain, as in example.com/cleanup"))
		}
	}
	return errs
}

func (s strategy[T]) WarningsOnCreate(ctx context.Context, object runtime.Object) []string {
	var none T
	return s.WarningsOnUpdate(ctx, object, none)
}

func (s strategy[T]) WarningsOnUpdate(ctx context.Context, object, old runtime.Object) []string {
	if s.kind.Warn == nil || s.sub != nil {
		return nil
	}
	return s.kind.Warn(ctx, object.(T), old.(T))
}

// checking puts a kind's own checks in front of validating admission.
func (s strategy[T]) checking(next rest.ValidateObjectUpdateFunc) rest.ValidateObjectUpdateFunc {
	check := s.kind.Check
	if s.sub != nil {
		check = s.sub.Check
	}
	if check == nil {
		return next
	}
	return func(ctx context.Context, object, stored runtime.Object) error {
		old, _ := stored.(T)
		if err := check(ctx, object.(T), old); err != nil {
			return err
		}
		return next(ctx, object, stored)
	}
}

func (s strategy[T]) checkingCreate(next rest.ValidateObjectFunc) rest.ValidateObjectFunc {
	check := s.checking(func(ctx context.Context, object, _ runtime.Object) error { return next(ctx, object) })
	return func(ctx context.Context, object runtime.Object) error { return check(ctx, object, nil) }
}

func (s strategy[T]) checkingDelete(next rest.ValidateObjectFunc) rest.ValidateObjectFunc {
	if s.kind.CheckDelete == nil {
		return next
	}
	return func(ctx context.Context, object runtime.Object) error {
		if err := s.kind.CheckDelete(ctx, object.(T)); err != nil {
			return err
		}
		return next(ctx, object)
	}
}

// ServerStatus is a status subresource that clients can only read.
func ServerStatus[T storage.Object]() Subresource[T] {
	sub := Status[T]()
	sub.Check = func(_ context.Context, object, _ T) error {
		return status.Forbidden("the status of %s %q is written by the server alone", kindOf(object), object.GetName())
	}
	return sub
}
