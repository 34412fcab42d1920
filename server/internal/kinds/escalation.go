package kinds

import (
	"context"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/destination"
	"github.com/warren-gateway/warren/tenancy/status"
)

// same tells an update that grants nothing new, such as one that clears a finalizer, which is not checked.
var same = equality.Semantic.DeepEqual

// held returns the rules that the caller can pass on in the request's
// workspace. An export's virtual workspace lends a provider none.
func (s Server) held(ctx context.Context, namespace string) ([]rbacv1.PolicyRule, error) {
	if lender, ok := destination.From(ctx).(destination.Lender); ok {
		return lender.Lends(namespace)
	}
	caller, _ := request.UserFrom(ctx)
	return s.Authorizer.Rules(tenancy.ClusterFrom(ctx), caller, namespace)
}

func exempt(held []rbacv1.PolicyRule, verb, resource, name string) bool {
	return authz.Permit(held, authorizer.AttributesRecord{Verb: verb, APIGroup: rbacv1.GroupName, Resource: resource, Name: name, ResourceRequest: true})
}

// exemptByWebhook is for the workspace's own roles and bindings. A webhook says nothing of its descendants, and adds nothing to rights that are lent.
func (s Server) exemptByWebhook(ctx context.Context, verb, resource, namespace, name string) bool {
	caller, _ := request.UserFrom(ctx)
	asked := authz.Question(caller, verb, rbacv1.Resource(resource), name)
	asked.Namespace = namespace
	return tenancy.AddressFrom(ctx).Service == tenancy.WorkspaceService && s.Authorizer.WebhookAllows(tenancy.ClusterFrom(ctx), asked)
}

func (s Server) checkRole(ctx context.Context, resource string, role metav1.Object, rules []rbacv1.PolicyRule) error {
	held, err := s.held(ctx, role.GetNamespace())
	if err != nil || exempt(held, "escalate", resource, role.GetName()) {
		return err
	}
	if refusal := checkCovered(ctx, resource, role.GetName(), held, rules); refusal != nil && !s.exemptByWebhook(ctx, "escalate", resource, role.GetNamespace(), role.GetName()) {
		return refusal
	}
	return nil
}

func (s Server) checkBinding(ctx context.Context, resource string, binding metav1.Object, role rbacv1.RoleRef) error {
	roleResource := "clusterroles"
	if role.Kind == "Role" {
		roleResource = "roles"
	}
	held, err := s.held(ctx, binding.GetNamespace())
	if err != nil || exempt(held, "bind", roleResource, role.Name) {
		return err
	}
	rules, found, err := s.Authorizer.RoleRules(tenancy.ClusterFrom(ctx), binding.GetNamespace(), role)
	if err != nil {
		return err
	}
	var refusal error = apierrors.NewNotFound(rbacv1.Resource(roleResource), role.Name)
	if found {
		refusal = checkCovered(ctx, resource, binding.GetName(), held, rules)
	}
	if refusal != nil && !s.exemptByWebhook(ctx, "bind", roleResource, binding.GetNamespace(), role.Name) {
		return refusal
	}
	return nil
}

// checkInheritedBinding is for one that grants in descendants too, where to hold the rules here is not enough.
func (s Server) checkInheritedBinding(ctx context.Context, binding *rbacv1.ClusterRoleBinding) error {
	rules, _, err := s.Authorizer.RoleRules(tenancy.ClusterFrom(ctx), "", binding.RoleRef)
	if err != nil {
		return err
	}
	return s.checkHeldBelow(ctx, "clusterrolebindings", binding.Name, "bind", binding.RoleRef.Name, rules)
}

func (s Server) checkInheritedRole(ctx context.Context, role *rbacv1.ClusterRole) error {
	if passes, err := s.Authorizer.PassesDown(tenancy.ClusterFrom(ctx), role); !passes || err != nil {
		return err
	}
	return s.checkHeldBelow(ctx, "clusterroles", role.Name, "escalate", role.Name, role.Rules)
}

func (s Server) checkHeldBelow(ctx context.Context, resource, name, verb, role string, wanted []rbacv1.PolicyRule) error {
	held, err := s.held(ctx, "")
	if err != nil || exempt(held, verb, "clusterroles", role) {
		return err
	}
	caller, _ := request.UserFrom(ctx)
	if held, err = s.Authorizer.RulesBelow(tenancy.ClusterFrom(ctx), caller); err != nil {
		return err
	}
	if checkCovered(ctx, resource, name, held, wanted) != nil {
		return apierrors.NewForbidden(rbacv1.Resource(resource), name,
			fmt.Errorf("descendants inherit it, so user %q needs the verb %s on ClusterRole %q, or to have inherited all that it grants", caller.GetName(), verb, role))
	}
	return nil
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
