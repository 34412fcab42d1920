package kinds

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// namespaces describes Namespaces.
func (s Server) namespaces() *registry.Kind[*corev1.Namespace] {
	// Admission rules and network policies select by labels, so the right to a subresource does not reach those.
	allButLabels := []string{"annotations", "finalizers"}
	status := registry.Status[*corev1.Namespace](allButLabels...)
	status.Validate = func(_ context.Context, namespace, _ *corev1.Namespace) field.ErrorList {
		return validate.OneOf(field.NewPath("status", "phase"), namespace.Status.Phase, phaseOf(namespace))
	}
	finalize := registry.Subresource[*corev1.Namespace]{
		Name:     "finalize",
		Metadata: allButLabels,
		Take:     func(into, from *corev1.Namespace) { into.Spec.Finalizers = from.Spec.Finalizers },
		Validate: validateNamespace,
	}
	return &registry.Kind[*corev1.Namespace]{
		Resource:     corev1.SchemeGroupVersion.WithResource("namespaces"),
		List:         &corev1.NamespaceList{},
		ShortNames:   []string{"ns"},
		Verbs:        []string{"create", "delete", "get", "list", "patch", "update", "watch"},
		Subresources: []registry.Subresource[*corev1.Namespace]{status, finalize},
		Container:    true,
		ValidName:    apivalidation.ValidateNamespaceName,
		Default: func(namespace *corev1.Namespace) {
			if namespace.Name != "" { // or else it is generated, and then labelled
				metav1.SetMetaDataLabel(&namespace.ObjectMeta, corev1.LabelMetadataName, namespace.Name)
			}
			if namespace.Status.Phase == "" {
				namespace.Status.Phase = corev1.NamespaceActive
			}
		},
		Prepare:  prepareNamespace,
		Validate: validateNamespace,
		CheckDelete: func(_ context.Context, namespace *corev1.Namespace) error {
			if namespace.Name == metav1.NamespaceDefault || namespace.Name == metav1.NamespaceSystem {
				return apierrors.NewForbidden(storage.Namespaces.Resource(), namespace.Name, errors.New("it lasts as long as its workspace and may not be deleted"))
			}
			return nil
		},
		Commit: func(_ context.Context, txn *storage.Txn, namespace, old *corev1.Namespace) error {
			registry.MarkPlainly(namespace, old)
			if namespace.Status.Phase = phaseOf(namespace); old == nil && s.NamespaceDefaults {
				txn.Then(func(ctx context.Context) error {
					_ = s.addDefaults(ctx, tenancy.ClusterFrom(ctx), namespace.Name) // the namespace is made, and a controller tries again
					return nil
				})
			}
			return nil
		},
		Marked:      func(namespace *corev1.Namespace) { namespace.Status.Phase = phaseOf(namespace) },
		Controllers: s.defaultsControllers(),
		Fields: func(namespace *corev1.Namespace) fields.Set {
			return fields.Set{"status.phase": string(namespace.Status.Phase)}
		},
		Columns: []registry.Column[*corev1.Namespace]{
			{Name: "Status", Text: func(namespace *corev1.Namespace) string { return string(namespace.Status.Phase) }},
		},
	}
}

func phaseOf(namespace *corev1.Namespace) corev1.NamespacePhase {
	if namespace.DeletionTimestamp != nil {
		return corev1.NamespaceTerminating
	}
	return corev1.NamespaceActive
}

func prepareNamespace(_ context.Context, namespace, old *corev1.Namespace) {
	metav1.SetMetaDataLabel(&namespace.ObjectMeta, corev1.LabelMetadataName, namespace.Name)
	if old != nil {
		namespace.Spec.Finalizers = old.Spec.Finalizers
		return
	}
	namespace.Status.Phase = corev1.NamespaceActive
	if !slices.Contains(namespace.Spec.Finalizers, corev1.FinalizerKubernetes) {
		namespace.Spec.Finalizers = append(namespace.Spec.Finalizers, corev1.FinalizerKubernetes)
	}
}

func validateNamespace(_ context.Context, namespace, _ *corev1.Namespace) field.ErrorList {
	var errs field.ErrorList
	for i, name := range namespace.Spec.Finalizers {
		path := field.NewPath("spec", "finalizers").Index(i)
		errs = append(errs, apivalidation.ValidateFinalizerName(string(name), path)...)
		if name != corev1.FinalizerKubernetes && !strings.Contains(string(name), "/") {
			errs = append(errs, field.Invalid(path, name, "needs a domain, as in example.com/cleanup"))
		}
	}
	return errs
}
