package builtin

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/kinds"
	"github.com/warren-gateway/warren/tenancy/registry"
	"github.com/warren-gateway/warren/tenancy/store"
)

// pathSegmentName allows names such as system:reader.
func pathSegmentName(name string, prefix bool) []string {
	if prefix {
		return content.IsPathSegmentPrefix(name)
	}
	return content.IsPathSegmentName(name)
}

// Roles describes Roles.
func Roles() *registry.Kind[*rbacv1.Role] {
	return &registry.Kind[*rbacv1.Role]{
		Resource: rbacv1.SchemeGroupVersion.WithResource("roles"), List: &rbacv1.RoleList{},
		Namespaced: true, CreateOnUpdate: true, ValidName: pathSegmentName,
		Validate: func(_ context.Context, role, _ *rbacv1.Role) field.ErrorList {
			return kinds.ValidateRules(field.NewPath("rules"), role.Rules, true)
		},
	}
}

// ClusterRoles describes ClusterRoles.
func ClusterRoles() *registry.Kind[*rbacv1.ClusterRole] {
	return &registry.Kind[*rbacv1.ClusterRole]{
		Resource: rbacv1.SchemeGroupVersion.WithResource("clusterroles"), List: &rbacv1.ClusterRoleList{},
		CreateOnUpdate: true, ValidName: pathSegmentName,
		Validate: func(_ context.Context, role, old *rbacv1.ClusterRole) field.ErrorList {
			errs := kinds.ValidateRules(field.NewPath("rules"), role.Rules, false)
			if role.AggregationRule == nil || old != nil && equality.Semantic.DeepEqual(role.AggregationRule, old.AggregationRule) {
				return errs
			}
			return append(errs, validateAggregation(field.NewPath("aggregationRule", "clusterRoleSelectors"), role.AggregationRule.ClusterRoleSelectors)...)
		},
	}
}

// maxAggregationSelectors bounds work, as each is tried on every ClusterRole.
const maxAggregationSelectors = 256

func validateAggregation(at *field.Path, selectors []metav1.LabelSelector) (errs field.ErrorList) {
	switch {
	case len(selectors) == 0:
		return field.ErrorList{field.Required(at, "an aggregation rule needs a selector")}
	case len(selectors) > maxAggregationSelectors:
		return field.ErrorList{field.TooMany(at, len(selectors), maxAggregationSelectors)}
	}
	for i, selector := range selectors {
		if err := bounds.CheckSelector(&selector); err != nil {
			return append(errs, field.Forbidden(at.Index(i), err.Error()))
		}
		errs = append(errs, metavalidation.ValidateLabelSelector(&selector, metavalidation.LabelSelectorValidationOptions{}, at.Index(i))...)
	}
	return errs
}

// RoleBindings describes RoleBindings.
func RoleBindings() *registry.Kind[*rbacv1.RoleBinding] {
	kind := bindingKind("rolebindings", true, func(b *rbacv1.RoleBinding) (*rbacv1.RoleRef, []rbacv1.Subject) { return &b.RoleRef, b.Subjects })
	kind.List = &rbacv1.RoleBindingList{}
	return kind
}

// ClusterRoleBindings describes ClusterRoleBindings.
func ClusterRoleBindings() *registry.Kind[*rbacv1.ClusterRoleBinding] {
	kind := bindingKind("clusterrolebindings", false, func(b *rbacv1.ClusterRoleBinding) (*rbacv1.RoleRef, []rbacv1.Subject) { return &b.RoleRef, b.Subjects })
	kind.List = &rbacv1.ClusterRoleBindingList{}
	return kind
}

func bindingKind[T store.Object](resource string, namespaced bool, parts func(T) (*rbacv1.RoleRef, []rbacv1.Subject)) *registry.Kind[T] {
	subjectColumn := func(name, kind string) registry.Column[T] {
		return registry.Column[T]{Name: name, Wide: true, Text: func(binding T) string {
			var names []string
			_, subjects := parts(binding)
			for _, subject := range subjects {
				if subject.Kind == kind {
					names = append(names, path.Join(subject.Namespace, subject.Name))
				}
			}
			return strings.Join(names, ", ")
		}}
	}
	return &registry.Kind[T]{
		Resource: rbacv1.SchemeGroupVersion.WithResource(resource), Namespaced: namespaced, CreateOnUpdate: true, ValidName: pathSegmentName,
		Default: func(binding T) {
			role, subjects := parts(binding)
			role.APIGroup = cmp.Or(role.APIGroup, rbacv1.GroupName)
			for i, subject := range subjects {
				if subject.Kind == rbacv1.UserKind || subject.Kind == rbacv1.GroupKind {
					subjects[i].APIGroup = cmp.Or(subject.APIGroup, rbacv1.GroupName)
				}
			}
		},
		Validate: func(_ context.Context, binding, old T) field.ErrorList {
			var none T
			role, subjects := parts(binding)
			errs := validateRoleRef(*role, namespaced)
			for i, subject := range subjects {
				errs = append(errs, validateSubject(field.NewPath("subjects").Index(i), subject, namespaced)...)
			}
			if old != none {
				oldRole, _ := parts(old)
				errs = append(errs, unchanged(field.NewPath("roleRef"), role, oldRole)...)
			}
			return errs
		},
		Columns: []registry.Column[T]{
			{Name: "Role", Text: func(binding T) string {
				role, _ := parts(binding)
				return role.Kind + "/" + role.Name
			}},
			subjectColumn("Users", rbacv1.UserKind), subjectColumn("Groups", rbacv1.GroupKind), subjectColumn("ServiceAccounts", rbacv1.ServiceAccountKind),
		},
	}
}

func validateRoleRef(role rbacv1.RoleRef, namespaced bool) field.ErrorList {
	at, roleKinds := field.NewPath("roleRef"), []string{"ClusterRole"}
	if namespaced {
		roleKinds = append(roleKinds, "Role")
	}
	return slices.Concat(oneOf(at.Child("apiGroup"), role.APIGroup, rbacv1.GroupName), oneOf(at.Child("kind"), role.Kind, roleKinds...),
		required(at.Child("name"), role.Name), invalid(at.Child("name"), role.Name, pathSegmentName(role.Name, false)))
}

func validateSubject(at *field.Path, subject rbacv1.Subject, namespaced bool) field.ErrorList {
	errs := append(required(at.Child("name"), subject.Name), oneOf(at.Child("kind"), subject.Kind, rbacv1.ServiceAccountKind, rbacv1.UserKind, rbacv1.GroupKind)...)
	switch {
	case len(errs) > 0:
		return errs
	case subject.Kind != rbacv1.ServiceAccountKind:
		return oneOf(at.Child("apiGroup"), subject.APIGroup, rbacv1.GroupName)
	case !namespaced:
		errs = required(at.Child("namespace"), subject.Namespace)
	}
	return slices.Concat(errs, oneOf(at.Child("apiGroup"), subject.APIGroup, ""),
		invalid(at.Child("name"), subject.Name, apivalidation.ValidateServiceAccountName(subject.Name, false)))
}
