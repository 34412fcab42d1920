package kinds

import (
	"cmp"
	"context"
	"maps"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// roles describes Roles.
func (s Server) roles() *registry.Kind[*rbacv1.Role] {
	return &registry.Kind[*rbacv1.Role]{
		Resource: rbacv1.SchemeGroupVersion.WithResource("roles"), List: &rbacv1.RoleList{},
		Namespaced: true, CreateOnUpdate: true, ValidName: pathSegmentName,
		Validate: func(_ context.Context, role, _ *rbacv1.Role) field.ErrorList {
			return validate.Rules(field.NewPath("rules"), role.Rules, true)
		},
		Check: func(ctx context.Context, role, old *rbacv1.Role) error {
			if old != nil && same(role.Rules, old.Rules) {
				return nil
			}
			return s.checkRole(ctx, "roles", role, role.Rules)
		},
		Authorized: func(_ context.Context, role *rbacv1.Role) registry.Values {
			return registry.Values{"metadata.name": role.Name, "rules": role.Rules}
		},
	}
}

// clusterRoles describes ClusterRoles.
func (s Server) clusterRoles() *registry.Kind[*rbacv1.ClusterRole] {
	return &registry.Kind[*rbacv1.ClusterRole]{
		Resource: rbacv1.SchemeGroupVersion.WithResource("clusterroles"), List: &rbacv1.ClusterRoleList{},
		CreateOnUpdate: true, ValidName: pathSegmentName,
		Validate: func(_ context.Context, role, old *rbacv1.ClusterRole) field.ErrorList {
			errs := validate.Rules(field.NewPath("rules"), role.Rules, false)
			if role.AggregationRule == nil || old != nil && equality.Semantic.DeepEqual(role.AggregationRule, old.AggregationRule) {
				return errs
			}
			return append(errs, validateAggregation(field.NewPath("aggregationRule", "clusterRoleSelectors"), role.AggregationRule.ClusterRoleSelectors)...)
		},
		Check: func(ctx context.Context, role, old *rbacv1.ClusterRole) error {
			// Labels count, because they put a role's rules into others.
			if old != nil && same(role.Rules, old.Rules) && same(role.AggregationRule, old.AggregationRule) && maps.Equal(role.Labels, old.Labels) {
				return nil
			}
			if role.AggregationRule != nil || old != nil && old.AggregationRule != nil {
				return s.checkRole(ctx, "clusterroles", role, authz.Everything) // it can come to hold anything
			}
			return cmp.Or(s.checkRole(ctx, "clusterroles", role, role.Rules), s.checkInheritedRole(ctx, role))
		},
		Authorized: func(ctx context.Context, role *rbacv1.ClusterRole) registry.Values {
			labels := maps.Clone(role.Labels)
			if aggregating, err := s.Authorizer.AggregationLabels(tenancy.ClusterFrom(ctx)); err == nil { // or else any may be one
				maps.DeleteFunc(labels, func(key, _ string) bool { return !aggregating.Has(key) })
			}
			return registry.Values{
				"metadata.name": role.Name, "rules": role.Rules, "aggregationRule": role.AggregationRule, "a label by which ClusterRoles are aggregated": labels,
			}
		},
		Commit:      controller.OnCommit(s.Authorizer.Aggregate),
		Controllers: []controller.Controller{controller.For(s.Store, storage.ClusterRoles, s.Authorizer.Aggregate)},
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

// pathSegmentName allows names such as system:reader.
func pathSegmentName(name string, prefix bool) []string {
	if prefix {
		return content.IsPathSegmentPrefix(name)
	}
	return content.IsPathSegmentName(name)
}
