package authz

import (
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy"
)

const (
	read  = "get list watch"
	write = "create delete deletecollection patch update"
)

func rule(verbs, group, resources string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Fields(verbs), APIGroups: []string{group}, Resources: strings.Fields(resources), ResourceNames: names}
}

func urlRule(verb string, urls ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: []string{verb}, NonResourceURLs: urls}
}

// Everything is the rules of cluster-admin.
var Everything = []rbacv1.PolicyRule{rule("*", "*", "*"), urlRule("*", "*")}

// everyoneMay holds for whoever has access to a workspace.
var everyoneMay = []rbacv1.PolicyRule{
	rule("create", "authorization.k8s.io", "selfsubjectaccessreviews selfsubjectrulesreviews"),
	rule("create", "authentication.k8s.io", "selfsubjectreviews"),
	rule("create", "tenancy.warren.dev", "workspacemoves"), // which asks for the rights that its steps need
	urlRule("get", "/", "/api", "/api/*", "/apis", "/apis/*", "/openapi", "/openapi/*", "/version"),
}

// everyoneMayInRoot leaves out listing workspaces, which would name every tenant.
var everyoneMayInRoot = []rbacv1.PolicyRule{
	urlRule("access", "/"),
	rule(read, "tenancy.kcp.io", "workspacetypes"),
	rule("use", "tenancy.kcp.io", "workspacetypes", "universal", "organization", "team"),
	rule("get", "tenancy.kcp.io", "workspaces", "~"),
	rule("get list", "tenancy.warren.dev", "accessibleworkspaces availableexports"),
}

// bootstrapRoles are held once, and every workspace can bind them.
var bootstrapRoles = []*rbacv1.ClusterRole{
	role("cluster-admin", "", Everything...),
	role("system:kcp:workspace:access", "", urlRule("access", "/")),
	role("system:kcp:tenancy:reader", "", rule(read, "tenancy.kcp.io", "workspaces workspacetypes"),
		rule(read, "tenancy.warren.dev", "deletedworkspaces inheritedbindings workspacequotas workspaceusages")),
	role("system:kcp:metrics-reader", "", urlRule("get", "/metrics")),
	role("system:auth-delegator", "", rule("create", "authentication.k8s.io", "tokenreviews"), rule("create", "authorization.k8s.io", "subjectaccessreviews")),

	aggregating("view", "edit"),
	aggregating("edit", "admin"),
	aggregating("admin", ""),
	role("system:aggregate-to-view", "view",
		rule(read, "", "configmaps events namespaces namespaces/status resourcequotas resourcequotas/status serviceaccounts services services/status"),
		rule(read, "events.k8s.io", "events"),
		rule(read, "discovery.k8s.io", "endpointslices")),
	role("system:aggregate-to-edit", "edit",
		rule(read, "", "secrets services/proxy"),
		rule(write, "", "configmaps events secrets serviceaccounts services services/proxy"),
		rule(write, "events.k8s.io", "events"),
		rule("create", "", "serviceaccounts/token"),
		rule("impersonate", "", "serviceaccounts"),
		rule(read+" "+write, "coordination.k8s.io", "leases")),
	role("system:aggregate-to-admin", "admin",
		rule(read+" "+write, rbacv1.GroupName, "roles rolebindings"),
		rule("create", "authorization.k8s.io", "localsubjectaccessreviews")),
}

func partOf(aggregate string) map[string]string {
	if aggregate == "" {
		return nil
	}
	return map[string]string{rbacv1.GroupName + "/aggregate-to-" + aggregate: "true"}
}

func role(name, aggregate string, rules ...rbacv1.PolicyRule) *rbacv1.ClusterRole {
	return &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: partOf(aggregate)}, Rules: rules}
}

func aggregating(name, aggregate string) *rbacv1.ClusterRole {
	result := role(name, aggregate)
	result.AggregationRule = &rbacv1.AggregationRule{ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: partOf(name)}}}
	return result
}

// rolesOfBindings adds the kinds of the bindings that ask for it to view and edit, and so to admin. They have no names, so nothing can bind them alone.
func rolesOfBindings(bindings []*tenancy.Binding) []*rbacv1.ClusterRole {
	var reads, writes []rbacv1.PolicyRule
	for _, binding := range bindings {
		if !binding.InRoles {
			continue
		}
		for _, bound := range binding.Resources {
			name := bound.Resource
			if reads = append(reads, rule(read, bound.Group, name+" "+name+"/status "+name+"/scale")); !bound.Catalogue {
				writes = append(writes, rule(write, bound.Group, name+" "+name+"/scale"))
			}
		}
		for _, action := range binding.Actions { // even a get may open a console
			writes = append(writes, rule("get "+write, action.Of.Group, action.Of.Resource+"/"+action.Name))
		}
	}
	if reads == nil {
		return nil
	}
	return []*rbacv1.ClusterRole{role("", "view", reads...), role("", "edit", writes...)}
}
