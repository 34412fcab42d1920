package authz

import (
	"iter"
	"maps"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// source is a policy that holds in some workspace, and who the caller is to it.
type source struct {
	policy policy
	who    identity
	// from is the ancestor that it comes from, or empty for the workspace's own.
	from logicalcluster.Name
}

// sources yields a workspace's own policy, and then those that it inherits from. It ends after an error.
func (a *Authorizer) sources(cluster logicalcluster.Name, caller user.Info) iter.Seq2[source, error] {
	return func(yield func(source, error) bool) {
		own, err := a.policyOf(cluster)
		if !yield(source{policy: own, who: identityIn(cluster, caller)}, err) || err != nil || !a.InheritAccess {
			return
		}
		for _, ancestor := range a.directory.Lineage(cluster).Ancestors() {
			if !ancestor.PassesGrants() {
				continue
			}
			passed, err := a.policyOf(ancestor.ID)
			if !yield(source{policy: passed, who: identityAbove(ancestor.ID, cluster, caller), from: ancestor.ID}, err) || err != nil {
				return
			}
		}
	}
}

// RulesBelow returns the rules that a caller has in all of a workspace's descendants, whatever those grant.
func (a *Authorizer) RulesBelow(cluster logicalcluster.Name, caller user.Info) (all []rbacv1.PolicyRule, err error) {
	for from, err := range a.sources(cluster, caller) {
		if err != nil {
			return nil, err
		}
		from.who.below = true
		for _, rules := range from.policy.rules(from.who, "") {
			all = append(all, rules...)
		}
	}
	return all, nil
}

// PassesDown reports whether a workspace's descendants may get the rules of one of its ClusterRoles.
func (a *Authorizer) PassesDown(cluster logicalcluster.Name, role *rbacv1.ClusterRole) (bool, error) {
	passed := a.directory.Passed(cluster, storage.ClusterRoleBindings.Collection)
	if !a.InheritAccess || len(passed) == 0 {
		return false, nil
	}
	for record := range storage.Prefetched(passed) {
		if binding, err := storage.ClusterRoleBindings.Decode(record); err != nil || binding.RoleRef.Name == role.Name {
			return true, err
		}
	}
	aggregating, err := a.AggregationLabels(cluster)
	return aggregating.HasAny(slices.Collect(maps.Keys(role.Labels))...), err
}

// Reach returns the workspaces in which a caller who is no server admin may have a right that is not limited to a
// namespace. It goes by an index of subjects, and may name some in which RBAC then allows nothing.
func (a *Authorizer) Reach(caller user.Info) (sets.Set[logicalcluster.Name], error) {
	who := identityIn("", caller)
	reach := a.directory.Mentioning(slices.Concat(who.names, who.groups)).Insert(tenancy.Root)
	if home := a.directory.Cluster(Home(caller)); home != nil {
		reach.Insert(home.ID)
	}
	covered := sets.New[logicalcluster.Name]()
	for _, id := range reach.UnsortedList() {
		cluster := a.directory.Cluster(id)
		if cluster == nil {
			reach.Delete(id)
		}
		if cluster == nil || !a.InheritAccess || !cluster.PassesGrants() || covered.Has(id) {
			continue
		}
		rules, err := a.RulesBelow(id, caller)
		if err != nil {
			return nil, err
		}
		if len(rules) > 0 {
			for _, below := range a.directory.Tree(cluster) {
				reach.Insert(below.ID)
				covered.Insert(below.ID)
			}
		}
	}
	return reach, nil
}
