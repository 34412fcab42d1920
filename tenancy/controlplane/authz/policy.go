package authz

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/storage"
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
	rules     *ruleSet
	// inherited says that it holds in all descendants too.
	inherited bool
	// source names the binding and its role, as the audit log does.
	source string
}

type granted struct {
	subject
	grant
}

func (s subject) String() string {
	if s.group {
		return fmt.Sprintf("Group %q", s.name)
	}
	if namespace, name, err := serviceaccount.SplitUsername(s.name); err == nil {
		return fmt.Sprintf("ServiceAccount %q", name+"/"+namespace)
	}
	return fmt.Sprintf("User %q", s.name)
}

// Rough sizes, by which the cache counts a policy.
const (
	bytesPerPolicy = 500
	bytesPerGrant  = 200
	bytesPerRule   = 250
	bytesPerPart   = 24
)

var (
	everyone     = subject{name: user.AllAuthenticated, group: true}
	everyones    = grant{rules: &ruleSet{[][]rbacv1.PolicyRule{everyoneMay}}}
	everyoneRoot = grant{rules: &ruleSet{[][]rbacv1.PolicyRule{everyoneMayInRoot}}}
)

func compile(data *storage.Snapshot, cluster logicalcluster.Name) (compiled policy, bytes int, err error) {
	roles, made := loadRoles(data, cluster), sets.New[granted]()
	compiled = policy{everyone: {everyones}}
	add := func(binding, namespace string, role rbacv1.RoleRef, subjects []rbacv1.Subject, inherited bool) {
		rules := roles.find(namespace, role)
		if rules == nil {
			return
		}
		source := fmt.Sprintf("%s of %s %.300q", binding, role.Kind, role.Name)
		for _, s := range subjects {
			next := granted{subject{name: s.Name, group: s.Kind == rbacv1.GroupKind}, grant{namespace: namespace, rules: rules, inherited: inherited}}
			if s.Kind == rbacv1.ServiceAccountKind {
				next.name = serviceaccount.MakeUsername(cmp.Or(s.Namespace, namespace), s.Name)
			}
			if !made.Has(next) {
				made.Insert(next)
				next.source = source
				compiled[next.subject] = append(compiled[next.subject], next.grant)
			}
		}
	}
	for _, binding := range readable(roles, storage.ClusterRoleBindings) {
		add(fmt.Sprintf("ClusterRoleBinding %.300q", binding.Name), "", binding.RoleRef, binding.Subjects, treeapi.IsInherited(binding))
	}
	for _, binding := range readable(roles, storage.RoleBindings) {
		add(fmt.Sprintf("RoleBinding %.300q", binding.Name+"/"+binding.Namespace), binding.Namespace, binding.RoleRef, binding.Subjects, false)
	}
	if cluster == tenancy.Root {
		compiled[everyone] = append(compiled[everyone], everyoneRoot)
	}
	if roles.failure != nil {
		return nil, 0, roles.failure
	}
	if roles.exhausted() {
		klog.ErrorS(errTooManySteps, "Some aggregating ClusterRoles grant less than they select", "cluster", cluster)
	}
	return compiled, bytesPerPolicy + bytesPerGrant*len(made) + sizeOf(roles.resolved), nil
}

func sizeOf(resolved map[roleName]*ruleSet) (bytes int) {
	counted := visited[*rbacv1.PolicyRule]{}
	for _, rules := range resolved {
		if rules == nil {
			continue
		}
		for _, part := range rules.parts {
			if bytes += bytesPerPart; counted.first(&part[0]) {
				bytes += bytesPerRule * len(part)
			}
		}
	}
	return bytes
}

type visited[T comparable] map[T]struct{}

// first reports whether it is shown a value for the first time.
func (v visited[T]) first(value T) bool {
	before := len(v)
	v[value] = struct{}{}
	return len(v) > before
}

// rules yields the rules that hold for someone in a namespace: those of each
// role once, however many groups, bindings and aggregating roles lead to it.
func (p policy) rules(who identity, namespace string) iter.Seq2[granted, []rbacv1.PolicyRule] {
	return func(yield func(granted, []rbacv1.PolicyRule) bool) {
		subjects, roles, parts := visited[subject]{}, visited[*ruleSet]{}, visited[*rbacv1.PolicyRule]{}
		for i, name := range slices.Concat(who.names, who.groups) {
			as := subject{name: name, group: i >= len(who.names)}
			grants := p[as]
			if len(grants) == 0 || !subjects.first(as) {
				continue
			}
			for _, g := range grants {
				if g.namespace != "" && g.namespace != namespace || who.below && !g.inherited || !roles.first(g.rules) {
					continue
				}
				for _, part := range g.rules.parts {
					if parts.first(&part[0]) && !yield(granted{as, g}, part) {
						return
					}
				}
			}
		}
	}
}

func (p policy) allows(who identity, request authorizer.Attributes) bool {
	_, found := p.allowedBy(who, request)
	return found
}

func (p policy) allowedBy(who identity, request authorizer.Attributes) (by granted, found bool) {
	for by, rules := range p.rules(who, request.GetNamespace()) {
		if Permit(rules, request) {
			return by, true
		}
	}
	return by, false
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
