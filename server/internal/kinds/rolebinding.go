package kinds

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// roleBindings describes RoleBindings.
func (s Server) roleBindings() *registry.Kind[*rbacv1.RoleBinding] {
	kind := bindingKind(s, "rolebindings", true, func(b *rbacv1.RoleBinding) (*rbacv1.RoleRef, []rbacv1.Subject) { return &b.RoleRef, b.Subjects })
	kind.List = &rbacv1.RoleBindingList{}
	return kind
}

// clusterRoleBindings describes ClusterRoleBindings.
func (s Server) clusterRoleBindings() *registry.Kind[*rbacv1.ClusterRoleBinding] {
	kind := bindingKind(s, "clusterrolebindings", false, func(b *rbacv1.ClusterRoleBinding) (*rbacv1.RoleRef, []rbacv1.Subject) { return &b.RoleRef, b.Subjects })
	kind.List = &rbacv1.ClusterRoleBindingList{}
	checkHere, authorized := kind.Check, kind.Authorized
	kind.Check = func(ctx context.Context, binding, old *rbacv1.ClusterRoleBinding) error {
		if err := checkHere(ctx, binding, old); err != nil || !treeapi.IsInherited(binding) || old != nil && treeapi.IsInherited(old) && same(binding.Subjects, old.Subjects) {
			return err
		}
		return s.checkInheritedBinding(ctx, binding)
	}
	kind.Authorized = func(ctx context.Context, binding *rbacv1.ClusterRoleBinding) registry.Values {
		values := authorized(ctx, binding)
		values["the annotation "+treeapi.InheritAnnotation] = treeapi.IsInherited(binding)
		return values
	}
	kind.Warn = func(_ context.Context, binding, _ *rbacv1.ClusterRoleBinding) []string {
		if treeapi.IsInherited(binding) && !s.Authorizer.InheritAccess {
			return []string{"the annotation " + treeapi.InheritAnnotation + " has no effect: the server runs without --enable-inherited-access"}
		}
		return tenancy.WarnOfFlag(binding, treeapi.InheritAnnotation)
	}
	return kind
}

func bindingKind[T storage.Object](s Server, resource string, namespaced bool, parts func(T) (*rbacv1.RoleRef, []rbacv1.Subject)) *registry.Kind[T] {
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
				errs = append(errs, validate.Unchanged(field.NewPath("roleRef"), role, oldRole)...)
			}
			return errs
		},
		Check: func(ctx context.Context, binding, old T) error {
			var none T
			role, subjects := parts(binding)
			if old != none {
				if _, before := parts(old); same(subjects, before) {
					return nil
				}
			}
			return s.checkBinding(ctx, resource, binding, *role)
		},
		Authorized: func(_ context.Context, binding T) registry.Values {
			role, subjects := parts(binding)
			return registry.Values{"roleRef": role, "subjects": subjects}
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
	return slices.Concat(validate.OneOf(at.Child("apiGroup"), role.APIGroup, rbacv1.GroupName), validate.OneOf(at.Child("kind"), role.Kind, roleKinds...),
		validate.Required(at.Child("name"), role.Name), validate.Complaints(at.Child("name"), role.Name, pathSegmentName(role.Name, false)))
}

func validateSubject(at *field.Path, subject rbacv1.Subject, namespaced bool) field.ErrorList {
	errs := append(validate.Required(at.Child("name"), subject.Name), validate.OneOf(at.Child("kind"), subject.Kind, rbacv1.ServiceAccountKind, rbacv1.UserKind, rbacv1.GroupKind)...)
	switch {
	case len(errs) > 0:
		return errs
	case subject.Kind != rbacv1.ServiceAccountKind:
		return validate.OneOf(at.Child("apiGroup"), subject.APIGroup, rbacv1.GroupName)
	case !namespaced:
		errs = validate.Required(at.Child("namespace"), subject.Namespace)
	}
	return slices.Concat(errs, validate.OneOf(at.Child("apiGroup"), subject.APIGroup, ""),
		validate.Complaints(at.Child("name"), subject.Name, apivalidation.ValidateServiceAccountName(subject.Name, false)))
}
