// Package access is the part of the API that is about rights: the RBAC kinds
// with their escalation checks, the access reviews, and impersonation.
package access

import (
	"context"
	"fmt"
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/warren-gateway/warren/server/internal/builtin"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/authz"
	"github.com/warren-gateway/warren/tenancy/controller"
	"github.com/warren-gateway/warren/tenancy/directory"
	"github.com/warren-gateway/warren/tenancy/registry"
	"github.com/warren-gateway/warren/tenancy/site"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/store"
)

// Rights serves the package's kinds.
type Rights struct {
	Store      *store.Store
	Directory  *directory.Directory
	Authorizer *authz.Authorizer
}

// APIs returns the RBAC kinds and the reviews.
func (r *Rights) APIs() []registry.API { return append(r.rbacKinds(), r.reviews()...) }

// Controllers returns the loop that keeps aggregated ClusterRoles readable.
func (r *Rights) Controllers() []controller.Controller {
	return []controller.Controller{controller.Settling(r.Store, store.ClusterRoles, r.Authorizer.Aggregate)}
}

// rbacKinds let nobody grant what they do not hold. An update that grants
// nothing new, such as one that clears a finalizer, is not checked.
func (r *Rights) rbacKinds() []registry.API {
	same := equality.Semantic.DeepEqual
	roles, clusterRoles, bindings, clusterBindings := builtin.Roles(), builtin.ClusterRoles(), builtin.RoleBindings(), builtin.ClusterRoleBindings()
	roles.Admit = func(ctx context.Context, role, old *rbacv1.Role) error {
		if old != nil && same(role.Rules, old.Rules) {
			return nil
		}
		return r.checkRole(ctx, "roles", role, role.Rules)
	}
	clusterRoles.Commit = controller.OnCommit(r.Authorizer.Aggregate)
	clusterRoles.Admit = func(ctx context.Context, role, old *rbacv1.ClusterRole) error {
		// Labels count, because they put a role's rules into others.
		if old != nil && same(role.Rules, old.Rules) && same(role.AggregationRule, old.AggregationRule) && maps.Equal(role.Labels, old.Labels) {
			return nil
		}
		if role.AggregationRule != nil || old != nil && old.AggregationRule != nil {
			return r.checkRole(ctx, "clusterroles", role, authz.Everything) // it can come to hold anything
		}
		return r.checkRole(ctx, "clusterroles", role, role.Rules)
	}
	bindings.Admit = func(ctx context.Context, binding, old *rbacv1.RoleBinding) error {
		if old != nil && same(binding.Subjects, old.Subjects) {
			return nil
		}
		return r.checkBinding(ctx, "rolebindings", binding, binding.RoleRef)
	}
	clusterBindings.Admit = func(ctx context.Context, binding, old *rbacv1.ClusterRoleBinding) error {
		if old != nil && same(binding.Subjects, old.Subjects) {
			return nil
		}
		return r.checkBinding(ctx, "clusterrolebindings", binding, binding.RoleRef)
	}
	return []registry.API{roles, clusterRoles, bindings, clusterBindings}
}

// held returns the rules that the caller can pass on in the request's
// workspace. An export's view lends a provider none.
func (r *Rights) held(ctx context.Context, namespace string) []rbacv1.PolicyRule {
	if lender, ok := site.From(ctx).(site.Lender); ok {
		return lender.Lends(namespace)
	}
	caller, _ := request.UserFrom(ctx)
	return r.Authorizer.Rules(tenancy.ClusterFrom(ctx), caller, namespace)
}

func exempt(held []rbacv1.PolicyRule, verb, resource, name string) bool {
	return authz.Permit(held, authorizer.AttributesRecord{Verb: verb, APIGroup: rbacv1.GroupName, Resource: resource, Name: name, ResourceRequest: true})
}

func (r *Rights) checkRole(ctx context.Context, resource string, role metav1.Object, rules []rbacv1.PolicyRule) error {
	held := r.held(ctx, role.GetNamespace())
	if exempt(held, "escalate", resource, role.GetName()) {
		return nil
	}
	return checkCovered(ctx, resource, role.GetName(), held, rules)
}

func (r *Rights) checkBinding(ctx context.Context, resource string, binding metav1.Object, role rbacv1.RoleRef) error {
	held, roleResource := r.held(ctx, binding.GetNamespace()), "clusterroles"
	if role.Kind == "Role" {
		roleResource = "roles"
	}
	if exempt(held, "bind", roleResource, role.Name) {
		return nil
	}
	rules, found, err := r.Authorizer.RoleRules(tenancy.ClusterFrom(ctx), binding.GetNamespace(), role)
	if err != nil {
		return err
	}
	if !found {
		return apierrors.NewNotFound(rbacv1.Resource(roleResource), role.Name)
	}
	return checkCovered(ctx, resource, binding.GetName(), held, rules)
}

// The check spells a rule out as every combination of its lists, and tries each on every word of the rules that are held.
const (
	maxPermissions = 100_000
	maxComparisons = 100_000_000
)

func checkCovered(ctx context.Context, resource, name string, held, wanted []rbacv1.PolicyRule) error {
	caller, _ := request.UserFrom(ctx)
	permissions := 0.0
	for _, rule := range wanted {
		permissions += float64(len(rule.Verbs)) * float64(len(rule.APIGroups)*len(rule.Resources)*max(len(rule.ResourceNames), 1)+len(rule.NonResourceURLs))
	}
	if permissions > maxPermissions {
		return apierrors.NewForbidden(rbacv1.Resource(resource), name, fmt.Errorf("it grants more than %d permissions, too many to check; that needs the verb escalate or bind", maxPermissions))
	}
	words := 0
	for _, rule := range held {
		words += len(rule.Verbs) + len(rule.APIGroups) + len(rule.Resources) + len(rule.ResourceNames) + len(rule.NonResourceURLs)
	}
	if permissions*float64(words) > maxComparisons {
		return apierrors.NewForbidden(rbacv1.Resource(resource), name,
			fmt.Errorf("it grants %.0f permissions, too many to check against the %d rules that user %q holds; that needs the verb escalate or bind", permissions, len(held), caller.GetName()))
	}
	covered, missing := validation.Covers(held, wanted)
	if covered {
		return nil
	}
	names := make([]string, len(missing))
	for i, rule := range missing {
		names[i] = fmt.Sprint(slices.Concat(rule.Verbs, rule.APIGroups, rule.Resources, rule.ResourceNames, rule.NonResourceURLs))
	}
	return apierrors.NewForbidden(rbacv1.Resource(resource), name,
		fmt.Errorf("user %q would grant permissions not currently held: %s", caller.GetName(), status.List(names)))
}
