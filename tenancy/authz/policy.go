package authz

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/store"
)

// policy is one workspace's grants, by subject.
type policy map[subject][]grant

type subject struct {
	name  string
	group bool
}

// grant holds in one namespace, or in the whole workspace if that is empty.
type grant struct {
	namespace string
	rules     []rbacv1.PolicyRule
}

// Rough sizes, by which the cache weighs a policy.
const (
	bytesPerPolicy = 500
	bytesPerGrant  = 100
	bytesPerRule   = 250
)

func compile(data *store.Store, cluster logicalcluster.Name) (compiled policy, weight int, err error) {
	roles, err := loadRoles(data, cluster)
	if err != nil {
		return nil, 0, err
	}
	clusterWide, err := store.ClusterRoleBindings.List(data, cluster, "")
	if err != nil {
		return nil, 0, err
	}
	namespaced, err := store.RoleBindings.List(data, cluster, "")
	if err != nil {
		return nil, 0, err
	}

	compiled, weight = policy{{name: user.AllAuthenticated, group: true}: {{rules: everyoneMay}}}, bytesPerPolicy
	add := func(namespace string, role rbacv1.RoleRef, subjects []rbacv1.Subject) {
		rules, _ := roles.find(namespace, role)
		for _, s := range subjects {
			key := subject{name: s.Name, group: s.Kind == rbacv1.GroupKind}
			if s.Kind == rbacv1.ServiceAccountKind {
				key.name = serviceaccount.MakeUsername(cmp.Or(s.Namespace, namespace), s.Name)
			}
			compiled[key] = append(compiled[key], grant{namespace, rules})
			weight += bytesPerGrant
		}
	}
	for _, binding := range clusterWide {
		add("", binding.RoleRef, binding.Subjects)
	}
	for _, binding := range namespaced {
		add(binding.Namespace, binding.RoleRef, binding.Subjects)
	}
	if cluster == tenancy.Root {
		everyone := subject{name: user.AllAuthenticated, group: true}
		compiled[everyone] = append(compiled[everyone], grant{rules: everyoneMayInRoot})
	}
	for _, rules := range roles.resolved {
		weight += bytesPerRule * len(rules)
	}
	return compiled, weight, nil
}

// rules yields the rules of each grant that holds for someone in a namespace.
func (p policy) rules(who identity, namespace string) iter.Seq[[]rbacv1.PolicyRule] {
	return func(yield func([]rbacv1.PolicyRule) bool) {
		for i, name := range slices.Concat(who.names, who.groups) {
			for _, g := range p[subject{name: name, group: i >= len(who.names)}] {
				if (g.namespace == "" || g.namespace == namespace) && !yield(g.rules) {
					return
				}
			}
		}
	}
}

func (p policy) allows(who identity, request authorizer.Attributes) bool {
	for rules := range p.rules(who, request.GetNamespace()) {
		if Permit(rules, request) {
			return true
		}
	}
	return false
}

// Permit reports whether any of the rules allows a request.
func Permit(rules []rbacv1.PolicyRule, request authorizer.Attributes) bool {
	listed := func(list []string, word string) bool {
		return slices.Contains(list, word) || slices.Contains(list, "*")
	}
	resource, sub := request.GetResource(), request.GetSubresource()
	if sub != "" {
		resource += "/" + sub
	}
	return slices.ContainsFunc(rules, func(rule rbacv1.PolicyRule) bool {
		if !listed(rule.Verbs, request.GetVerb()) {
			return false
		}
		if !request.IsResourceRequest() {
			return slices.ContainsFunc(rule.NonResourceURLs, func(url string) bool {
				prefix, open := strings.CutSuffix(url, "*")
				return url == request.GetPath() || open && strings.HasPrefix(request.GetPath(), prefix)
			})
		}
		return listed(rule.APIGroups, request.GetAPIGroup()) &&
			(listed(rule.Resources, resource) || sub != "" && slices.Contains(rule.Resources, "*/"+sub)) &&
			(len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, request.GetName()))
	})
}
