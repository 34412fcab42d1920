package authz

import (
	"fmt"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

const (
	// maxAggregationSteps bounds one reading of a workspace's roles. A step tries one term of a selector on one role.
	maxAggregationSteps = 20_000_000
	// stepsPerPart is charged for each role that is selected, which takes memory too.
	stepsPerPart = 20
	// maxAggregatedBytes is the most that aggregation makes of a stored role.
	maxAggregatedBytes = 1 << 20
	// aggregationAnnotation says why an aggregating role shows no rules.
	aggregationAnnotation = "warren.dev/aggregation"
)

var errTooManySteps = status.Forbidden("the workspace's aggregating ClusterRoles take more than %d steps to resolve; use fewer roles or selectors", maxAggregationSteps)

// ruleSet is what one role grants: its own rules, or those of each role that it
// aggregates. Sets share their parts, and no part is empty.
type ruleSet struct{ parts [][]rbacv1.PolicyRule }

func (s *ruleSet) add(rules []rbacv1.PolicyRule) {
	if len(rules) > 0 {
		s.parts = append(s.parts, rules)
	}
}

// roles are those that one workspace's bindings can name.
type roles struct {
	store   *storage.Snapshot
	cluster logicalcluster.Name
	// clusterRoles are the workspace's own and the bootstrap ones. One of each may
	// share a name, and then both count: no tenant can hollow out cluster-admin.
	clusterRoles []*rbacv1.ClusterRole
	byName       map[string][]*rbacv1.ClusterRole
	resolved     map[roleName]*ruleSet
	steps        int
	// failure is set if an object could not be had, and then nothing that was found counts.
	failure error
}

type roleName struct{ namespace, name string }

// readable returns a workspace's objects but for those that are damaged, which grant nothing.
func readable[T storage.Object](r *roles, table storage.Table[T]) (objects []T) {
	for record := range storage.Prefetched(slices.Collect(r.store.Scan(storage.Range{Prefix: table.Prefix(r.cluster, "")}))) {
		object, err := table.Decode(record)
		if r.note(err); r.failure != nil {
			return nil
		}
		if err == nil {
			objects = append(objects, object)
		}
	}
	return objects
}

func (r *roles) note(err error) {
	if r.failure == nil && !storage.IsUnreadable(err) {
		r.failure = err
	}
}

func loadRoles(data *storage.Snapshot, cluster logicalcluster.Name) *roles {
	r := &roles{
		store: data, cluster: cluster, byName: map[string][]*rbacv1.ClusterRole{}, resolved: map[roleName]*ruleSet{},
	}
	r.clusterRoles = slices.Concat(readable(r, storage.ClusterRoles), bootstrapRoles, rolesOfBindings(data.Index().Bindings(cluster)))
	for _, role := range r.clusterRoles {
		r.byName[role.Name] = append(r.byName[role.Name], role)
	}
	return r
}

// exhausted says that some aggregating role has been given less than it selects.
func (r *roles) exhausted() bool { return r.steps > maxAggregationSteps }

// find returns the rules of the role that a binding in a namespace names, or nil if there is none.
func (r *roles) find(namespace string, reference rbacv1.RoleRef) *ruleSet {
	name := roleName{name: reference.Name}
	if reference.Kind == "Role" {
		name.namespace = namespace
	}
	rules, known := r.resolved[name]
	switch {
	case known:
	case reference.Kind == "Role":
		role, err := storage.Roles.Get(r.store, r.cluster, namespace, reference.Name)
		if r.note(err); role != nil {
			rules = &ruleSet{}
			rules.add(role.Rules)
		}
	case len(r.byName[reference.Name]) > 0:
		rules = r.gather(slices.Clone(r.byName[reference.Name])...)
	}
	r.resolved[name] = rules
	return rules
}

// gather returns the rules of some roles. Those of an aggregating role are
// derived here, and not read from it, so that they never lag behind.
func (r *roles) gather(pending ...*rbacv1.ClusterRole) *ruleSet {
	rules, selected := &ruleSet{}, sets.New(pending...)
	for i := 0; i < len(pending); i++ {
		if pending[i].AggregationRule == nil {
			rules.add(pending[i].Rules)
			continue
		}
		for _, wanted := range pending[i].AggregationRule.ClusterRoleSelectors {
			if r.steps += terms(wanted) * len(r.clusterRoles); r.exhausted() {
				break
			}
			selector, err := metav1.LabelSelectorAsSelector(&wanted)
			if err != nil {
				continue // validation refuses it
			}
			for _, role := range r.clusterRoles {
				if selector.Matches(labels.Set(role.Labels)) && !selected.Has(role) {
					selected.Insert(role)
					pending, r.steps = append(pending, role), r.steps+stepsPerPart
				}
			}
		}
	}
	return rules
}

func terms(selector metav1.LabelSelector) int {
	count := len(selector.MatchLabels)
	for _, expression := range selector.MatchExpressions {
		count += max(len(expression.Values), 1)
	}
	return max(count, 1)
}

// RoleRules returns the rules that a binding in a namespace would grant, and whether its role exists.
func (a *Authorizer) RoleRules(cluster logicalcluster.Name, namespace string, reference rbacv1.RoleRef) ([]rbacv1.PolicyRule, bool, error) {
	all := loadRoles(a.directory.Snapshot(), cluster)
	rules := all.find(namespace, reference)
	switch {
	case all.failure != nil:
		return nil, false, all.failure
	case all.exhausted():
		return nil, false, errTooManySteps
	case rules == nil:
		return nil, false, nil
	}
	return slices.Concat(rules.parts...), true, nil
}

// AggregationLabels returns the keys of the labels that decide which of a workspace's ClusterRoles are aggregated.
func (a *Authorizer) AggregationLabels(cluster logicalcluster.Name) (sets.Set[string], error) {
	keys, all := sets.New[string](), loadRoles(a.directory.Snapshot(), cluster)
	for _, role := range all.clusterRoles {
		if role.AggregationRule == nil {
			continue
		}
		for _, selector := range role.AggregationRule.ClusterRoleSelectors {
			for key := range selector.MatchLabels {
				keys.Insert(key)
			}
			for _, expression := range selector.MatchExpressions {
				keys.Insert(expression.Key)
			}
		}
	}
	return keys, all.failure
}

// Aggregate writes an aggregating ClusterRole's rules into it, for clients to
// read. If they are too many it writes none, and an annotation that says so.
func (a *Authorizer) Aggregate(_ *storage.Txn, cluster logicalcluster.Name, role *rbacv1.ClusterRole, await controller.Await) error {
	if role.AggregationRule == nil {
		return nil
	}
	await(storage.ClusterRoles.Prefix(cluster, ""))
	await(storage.Bindings.Prefix(cluster, ""))
	all := loadRoles(a.directory.Snapshot(), cluster)
	all.clusterRoles = slices.DeleteFunc(all.clusterRoles, func(stored *rbacv1.ClusterRole) bool { return stored.UID == role.UID })
	if all.failure != nil {
		return all.failure
	}
	parts := all.gather(role).parts

	role.Rules = nil
	tenancy.Annotate(role, aggregationAnnotation, "")
	size := role.Size()
	for _, part := range parts {
		size += (&rbacv1.ClusterRole{Rules: part}).Size()
	}
	switch {
	case all.exhausted():
		tenancy.Annotate(role, aggregationAnnotation, errTooManySteps.Error())
	case size > maxAggregatedBytes:
		tenancy.Annotate(role, aggregationAnnotation, fmt.Sprintf("the rules are in force, but not shown: they take more than %d bytes", maxAggregatedBytes))
	default:
		role.Rules = slices.Concat(parts...)
	}
	return nil
}
