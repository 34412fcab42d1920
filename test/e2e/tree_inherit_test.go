package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

const treeCentre = `validations: [{expression: "object.metadata.?labels.centre.hasValue()", message: name a centre}]`

func TestNoDescendantEscapesAnInheritedPolicy(t *testing.T) {
	t.Parallel()
	org := treeServer(t).NewTenant(t)
	team := treeTeam(t, org, "team")
	deep := team.NewWorkspace(t, "deep")
	rule := admissionRule("", "v1", "configmaps")
	admissionPolicy(t, org, "unmarked", rule, `validations: [{expression: "false"}]`, "validationActions: [Deny]")
	treePolicy(t, org, "centre", rule, treeCentre, "")
	admissionPolicy(t, team, "centre", rule, `validations: [{expression: "true"}]`, "validationActions: [Deny]")

	for _, at := range []*testserver.Workspace{team, deep} {
		apiRefused(t, at.Do(t, http.MethodPost, accessMaps, accessMap("bare")), http.StatusUnprocessableEntity, "name a centre", "inherited from workspace "+org.Path)
		at.Create(t, accessMaps, accessMap("good, labels: {centre: seven}"))
	}
	wantText(t, deep.Kubectl().Fail(t, "create", "configmap", "bare"), "inherited from workspace "+org.Path)
	wantText(t, deep.Kubectl().Run(t, "get", "inheritedbindings"), "01.rule.centre", org.Path, "Deny: name a centre")
	kcpAnnotate(t, org.Client, admissionPath("ValidatingAdmissionPolicyBinding")+"/centre", treeInherit, "null").Expect(t, http.StatusOK)
	deep.Create(t, accessMaps, accessMap("bare"))
}

func TestAnInheritedPolicyReadsItsOwnWorkspace(t *testing.T) {
	t.Parallel()
	org := treeServer(t).NewTenant(t)
	team := treeTeam(t, org, "team")
	org.Create(t, accessMaps, accessObject("v1", "ConfigMap", "rules", "data: {prefix: org-}"))
	team.Create(t, accessMaps, accessObject("v1", "ConfigMap", "rules", `data: {prefix: ""}`))
	treePolicy(t, org, "names", admissionRule("", "v1", "secrets"), `paramKind: {apiVersion: v1, kind: ConfigMap}, validations: [{expression: "`+
		`object.metadata.name.startsWith(params.data.prefix) || authorizer.group('').resource('secrets').check('bypass').allowed() || `+
		`request.userInfo.username in ['bob', 'system:serviceaccount:default:robot']"}]`,
		"paramRef: {name: rules, namespace: default, parameterNotFoundAction: Deny}")
	accessBindRole(t, team, "bob", "cluster-admin")
	for who, client := range map[string]*testserver.Client{"the team's admin": team.Client, "a namesake": kcpTenantAdmin(t, team), "one who impersonates": accessAs(team.Client, "bob")} {
		if answer := client.Do(t, http.MethodPost, accessSecrets, marketSecret("mine", "x")); answer.Code != http.StatusUnprocessableEntity {
			t.Errorf("%s has escaped: %v", who, answer)
		}
	}
	team.Create(t, accessSecrets, marketSecret("org-mine", "x"))
	team.As("bob").Create(t, accessSecrets, marketSecret("bobs", "x"))
}

func TestMarksThatMayDisappointGetAWarning(t *testing.T) {
	t.Parallel()
	org, rule := shared.Server(t).NewTenant(t), admissionRule("", "v1", "secrets")
	kcpWarned(t, treePolicy(t, org, "labelled", rule, treeCentre, "matchResources: {namespaceSelector: {matchLabels: {tier: gold}}}"), "labels that tenants below can change")
	if answer := treePolicy(t, org, "named", rule, treeCentre, "matchResources: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}}"); answer.Header.Get("Warning") != "" {
		t.Errorf("a namespace's name is warned of: %s", answer.Header.Get("Warning"))
	}
	kcpWarned(t, accessPatch(t, org.Client, admissionPath("ValidatingAdmissionPolicy")+"/named", "spec: {matchConstraints: {objectSelector: {matchLabels: {a: b}}}}"), "objectSelector of this policy")
	grant := accessBindRole(t, org, "bob", "view")
	kcpWarned(t, kcpAnnotate(t, org.Client, grant, treeInherit, `"yes"`), "its value is not")
	kcpWarned(t, kcpAnnotate(t, org.Client, grant, treeInherit, `"true"`), "without --enable-inherited-access")
	kcpWarned(t, kcpAnnotate(t, org.Client, org.CreateConfigMap(t, "plain"), treeInherit, `"true"`), "read only on clusterrolebindings")
	accessBindRole(t, org, "bob", "system:kcp:workspace:access")
	accessAs(org.NewWorkspace(t, "team").Client, "bob").Get(t, accessMaps).Expect(t, http.StatusForbidden)
}

func TestAnInheritedGrant(t *testing.T) {
	t.Parallel()
	s := treeServer(t)
	org := s.NewTenant(t)
	team := treeTeam(t, org, "team")
	deep := team.NewWorkspace(t, "deep")
	org.Create(t, accessRoles, accessRole("ClusterRole", "auditor", accessEntry, accessRule("get, list, watch", "", "configmaps")))
	grant := treeGrantBelow(t, org, "Group/audit", "auditor")

	t.Run("has the role as defined above", func(t *testing.T) {
		deep.Create(t, accessRoles, accessRole("ClusterRole", "auditor", accessRule(`"*"`, "", "secrets")))
		deep.As("carol").Get(t, accessMaps).Expect(t, http.StatusOK)
		deep.As("carol").Get(t, accessSecrets).Expect(t, http.StatusForbidden)
		apiRefused(t, s.NewTenant(t).As("carol").Get(t, accessMaps), http.StatusForbidden, accessClosed)
		wantText(t, deep.Kubectl().Run(t, "get", "inheritedbindings"), "auditor", "granted to Group audit")
	})
	t.Run("is for the account above, and no namesake", func(t *testing.T) {
		saCreateRobot(t, org)
		saCreateRobot(t, deep)
		treeGrantBelow(t, org, "ServiceAccount/robot", "cluster-admin")
		treeGrantBelow(t, org, "Group/system:serviceaccounts", "cluster-admin")
		deep.WithToken(saToken(t, org, "")).Get(t, accessSecrets).Expect(t, http.StatusOK)
		deep.WithToken(saToken(t, deep, "")).Get(t, accessSecrets).Expect(t, http.StatusForbidden)
	})
	t.Run("from root reaches no home", func(t *testing.T) {
		treeGrantBelow(t, s.Root(), "dora", "cluster-admin")
		s.Root().As("bob").Get(t, treeChild("~")).Expect(t, http.StatusOK)
		accessAs(deep.WithToken(s.RESTConfig().BearerToken), "dora").Get(t, accessSecrets).Expect(t, http.StatusOK)
		accessAs(s.At("/clusters/user:bob"), "dora").Get(t, accessSecrets).Expect(t, http.StatusForbidden)
	})
	t.Run("cannot be made from rights that hold only above", func(t *testing.T) {
		accessGrant(t, org, "bob", accessEntry, accessRule(`"*"`, "", "secrets"), accessRule("get, list, watch", "", "configmaps"),
			accessRule("create, patch", "rbac.authorization.k8s.io", "clusterroles, clusterrolebindings"))
		bob := treeAs(org, "bob")
		own := accessGrant(t, bob, "bob", accessEntry, accessRule("get", "", "secrets"))
		apiRefused(t, kcpAnnotate(t, bob.Client, own, treeInherit, `"true"`), http.StatusForbidden, "descendants inherit it")
		apiRefused(t, accessPatch(t, bob.Client, accessRoles+"/auditor", "rules: ["+accessRule("get", "", "secrets")+"]"), http.StatusForbidden, "descendants inherit it")
	})
	t.Run("ends with its binding", func(t *testing.T) {
		accessDelete(t, org.Client, grant)
		deep.As("carol").Get(t, accessMaps).Expect(t, http.StatusForbidden)
	})
}

func TestPeopleFindOnlyWhatIsOpenToThem(t *testing.T) {
	t.Parallel()
	s := treeServer(t)
	org := s.Root().NewWorkspace(t, "org")
	team := treeTeam(t, org, "team")
	deep, closed := team.NewWorkspace(t, "deep"), org.NewWorkspace(t, "closed")
	treeGrantBelow(t, org, "Group/audit", "system:kcp:workspace:access")
	accessBindRole(t, closed, "alice", "view") // which does not let her in
	saCreateRobot(t, deep)
	paths := func(c *testserver.Client) string { return treeField(t, c.Get(t, treeAccessible), "spec", "path") }

	apiEqual(t, "alice's", paths(s.Root().As("alice")), "root root:org:team root:org:team:deep")
	apiEqual(t, "bob's", paths(s.Root().As("bob")), "root")
	apiEqual(t, "the auditor's", paths(s.Root().As("carol")), "root root:org root:org:closed root:org:team root:org:team:deep")
	apiEqual(t, "the admin's", paths(s.Root().Client), paths(s.Root().As("carol")))
	apiEqual(t, "an account's", paths(s.Root().WithToken(saToken(t, deep, ""))), "root root:org:team:deep")
	apiEqual(t, "the rows, a page at a time", strings.Count(s.Root().As("carol").Kubectl().Run(t, "get", "accessibleworkspaces", "--chunk-size=2"), "Ready"), 5)
	s.Root().As("alice").Get(t, treeAccessible+"/"+team.ID).Expect(t, http.StatusOK)
	s.Root().As("alice").Get(t, treeAccessible+"/"+closed.ID).Expect(t, http.StatusNotFound)
	kcpWarned(t, team.Get(t, treeAccessible), "ask at /clusters/root")
	s.At("/clusters/*").Get(t, treeAccessible).Expect(t, http.StatusNotFound)

	newMarket(t, closed, "secret", marketWidget)
	newMarket(t, closed, "widgets", marketWidget, `permissionClaims: [{resource: secrets, verbs: [get]}]`)
	accessGrant(t, closed, "bob", accessRule("bind", "apis.kcp.io", "apiexports", "widgets"))
	apiEqual(t, "bob's exports", treeField(t, s.Root().As("bob").Get(t, treeAvailable), "spec", "name"), "widgets")
	apiEqual(t, "alice's exports", treeField(t, s.Root().As("alice").Get(t, treeAvailable), "spec", "name"), "")
	wantText(t, s.Root().As("bob").Kubectl().Run(t, "get", "availableexports"), "root:org:closed", "Widget.market.dev", "secrets")
	wantText(t, closed.Kubectl().Run(t, "get", "apiexports"), "RESOURCES", "widgets.market.dev", "secrets")

	kcpAnnotate(t, s.Root().Client, treeChild("org"), treeSuspended, `"unpaid"`).Expect(t, http.StatusOK)
	apiEqual(t, "alice's while suspended", paths(s.Root().As("alice")), "root")
	apiEqual(t, "bob's exports while suspended", treeField(t, s.Root().As("bob").Get(t, treeAvailable), "spec", "name"), "")
}

func TestAnInheritedPolicyJudgesADescendantsRules(t *testing.T) {
	t.Parallel()
	org := treeServer(t).NewTenant(t)
	team, rule := treeTeam(t, org, "team"), admissionRule("admissionregistration.k8s.io", "v1", "validatingadmissionpolicies")
	const refuseAll, policies = `validations: [{expression: "false", message: not here}]`, "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
	treePolicy(t, org, "no-policies", rule, refuseAll, "")
	own := accessObject("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", "own", "spec: {matchConstraints: {resourceRules: ["+rule+"]}, "+refuseAll+"}")
	apiRefused(t, team.Do(t, http.MethodPost, policies, own), http.StatusUnprocessableEntity, "not here")
	org.Create(t, policies, own)
	kcpWarned(t, treePolicy(t, org, "no-bindings", admissionRule("apis.kcp.io", "v1alpha2", "apibindings"), refuseAll, ""), "a type of their own")
}
