package authz

import (
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/warren-gateway/warren/tenancy/controller"
	"github.com/warren-gateway/warren/tenancy/store"
)

// roles are those that one workspace's bindings can name.
type roles struct {
	store   *store.Store
	cluster logicalcluster.Name
	// clusterRoles are the workspace's own and the bootstrap ones. One of each may
	// share a name, and then both count: no tenant can hollow out cluster-admin.
	clusterRoles []*rbacv1.ClusterRole
	resolved     map[roleName][]rbacv1.PolicyRule
}

type roleName struct{ namespace, name string }

func loadRoles(data *store.Store, cluster logicalcluster.Name) (*roles, error) {
	own, err := store.ClusterRoles.List(data, cluster, "")
	return &roles{store: data, cluster: cluster, clusterRoles: append(own, bootstrapRoles...), resolved: map[roleName][]rbacv1.PolicyRule{}}, err
}

// find returns the rules of the role that a binding in a namespace names, and whether there is one.
func (r *roles) find(namespace string, reference rbacv1.RoleRef) ([]rbacv1.PolicyRule, bool) {
	name := roleName{name: reference.Name}
	if reference.Kind == "Role" {
		name.namespace = namespace
	}
	if rules, ok := r.resolved[name]; ok {
		return rules, true
	}
	if reference.Kind == "Role" {
		role, _ := store.Roles.Get(r.store, r.cluster, namespace, reference.Name) // an unreadable role grants nothing
		if role == nil {
			return nil, false
		}
		r.resolved[name] = role.Rules
		return role.Rules, true
	}
	named := slices.DeleteFunc(slices.Clone(r.clusterRoles), func(role *rbacv1.ClusterRole) bool { return role.Name != reference.Name })
	if len(named) == 0 {
		return nil, false
	}
	r.resolved[name] = r.gather(named...)
	return r.resolved[name], true
}

// gather returns the rules of some roles. Those of an aggregating role are
// derived here, and not read from it, so that they never lag behind.
func (r *roles) gather(pending ...*rbacv1.ClusterRole) []rbacv1.PolicyRule {
	var rules []rbacv1.PolicyRule
	unselected := slices.DeleteFunc(slices.Clone(r.clusterRoles), func(role *rbacv1.ClusterRole) bool { return slices.Contains(pending, role) })
	for i := 0; i < len(pending); i++ {
		if pending[i].AggregationRule == nil {
			rules = append(rules, pending[i].Rules...)
			continue
		}
		for _, wanted := range pending[i].AggregationRule.ClusterRoleSelectors {
			selector, err := metav1.LabelSelectorAsSelector(&wanted)
			if err != nil {
				continue // validation refuses it
			}
			unselected = slices.DeleteFunc(unselected, func(role *rbacv1.ClusterRole) bool {
				selected := selector.Matches(labels.Set(role.Labels))
				if selected {
					pending = append(pending, role)
				}
				return selected
			})
		}
	}
	return rules
}

// RoleRules returns the rules that a binding in a namespace would grant, and whether its role exists.
func (a *Authorizer) RoleRules(cluster logicalcluster.Name, namespace string, reference rbacv1.RoleRef) ([]rbacv1.PolicyRule, bool, error) {
	all, err := loadRoles(a.store, cluster)
	rules, found := all.find(namespace, reference)
	return rules, found, err
}

// Aggregate writes an aggregating ClusterRole's rules into it, for clients to read.
func (a *Authorizer) Aggregate(_ *store.Txn, cluster logicalcluster.Name, role *rbacv1.ClusterRole, await controller.Await) error {
	if role.AggregationRule == nil {
		return nil
	}
	await(store.ClusterRoles.Prefix(cluster, ""))
	all, err := loadRoles(a.store, cluster)
	if err != nil {
		return err
	}
	all.clusterRoles = slices.DeleteFunc(all.clusterRoles, func(stored *rbacv1.ClusterRole) bool { return stored.UID == role.UID })
	role.Rules = all.gather(role)
	return nil
}
