package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

const issuerWhoAmI = "/apis/authentication.k8s.io/v1/selfsubjectreviews"

func TestAWorkspaceTrustsTheIssuersOfItsType(t *testing.T) {
	t.Parallel()
	issuer, org := newTestIssuer(t), testserver.Start(t, issuerOnLoopback).NewTenant(t)
	kcpWarned(t, org.Create(t, accessTypes, issuerType("partner")), "does not exist")
	inside, outside := issuerChild(t, org, org, "inside"), org.NewWorkspace(t, "outside")
	for _, in := range []*testserver.Workspace{inside, outside, org} {
		accessBindRole(t, in, "Group/dev", "cluster-admin")
	}
	key, token := issuer.key.Load(), issuer.token("dana", "dev", "system:masters")
	saExpect(t, inside, "before the configuration exists", token, false)
	org.Create(t, issuerConfigurations, issuer.configuration("partner", "", issuerMappings))
	apiEqual(t, "calls before a token needs the keys", issuer.calls.Load(), 0)

	var self authenticationv1.SelfSubjectReview
	inside.WithToken(token).Create(t, issuerWhoAmI, "{}").Into(t, &self)
	apiEqual(t, "who it is", fmt.Sprint(self.Status.UserInfo.Username, self.Status.UserInfo.Groups), "dana[dev system:authenticated]")
	apiEqual(t, "the user of a review", saReview(t, inside, token).User.Username, "dana")
	for what, refused := range map[string]string{
		"a reserved name":  issuer.token("system:admin", "dev"),
		"another audience": issuer.sign(key, map[string]any{"aud": "mail"}),
		"an expired token": issuer.sign(key, map[string]any{"exp": time.Now().Add(-time.Hour).Unix()}),
		"too many groups":  issuer.token("dana", slices.Repeat([]string{"dev"}, 1001)...),
		"groups from elsewhere": issuer.sign(key, map[string]any{
			"groups": nil, "_claim_names": map[string]string{"groups": "x"}, "_claim_sources": map[string]any{"x": map[string]string{"endpoint": issuer.URL}},
		}),
	} {
		saExpect(t, inside, what, refused, false)
	}
	apiEqual(t, "calls for all of those", issuer.calls.Load(), 2)

	// The same 401 for another key, another type, a parent, a child, a virtual workspace and nothing at all.
	want := inside.WithToken(issuer.sign(signinKey(), nil)).Get(t, accessMaps).Expect(t, http.StatusUnauthorized)
	for _, url := range []string{
		"/clusters/" + outside.Path, "/clusters/" + org.Path, "/clusters/" + inside.NewWorkspace(t, "child").Path, "/clusters/" + org.Path + ":absent",
		"/clusters/root", "/clusters/*", "/services/apiexport/" + inside.Path + "/any/clusters/" + inside.ID,
	} {
		apiEqual(t, "the answer at "+url, string(org.At(url).WithToken(token).Get(t, accessMaps).Body), string(want.Body))
	}

	issuer.key.Store(signinKey())
	saExpect(t, inside, "a token of the issuer's next key", issuer.token("dana"), true)
	saExpect(t, inside, "one of the key that it has withdrawn", token, false)

	dana := inside.WithToken(issuer.token("dana", "dev"))
	watch := dana.Watch(t, accessMaps+"?watch=true")
	accessPatch(t, org.Client, accessTypes+"/partner", "metadata: {labels: {harmless: change}}").Expect(t, http.StatusOK)
	inside.CreateConfigMap(t, "seen")
	apiEqual(t, "the event after a harmless change", watch.Next(t).Object.GetName(), "seen")
	accessPatch(t, org.Client, accessTypes+"/partner", "spec: {authenticationConfigurations: null}").Expect(t, http.StatusOK)
	dana.Get(t, accessMaps).Expect(t, http.StatusUnauthorized)
	inside.CreateConfigMap(t, "unseen")
	for _, event := range watch.Rest(t) {
		apiEqual(t, "an event after the type has dropped the issuer", event.Type, "ERROR")
	}
}

func TestATenantsAliceIsNotTheServers(t *testing.T) {
	t.Parallel()
	running, eventOf := auditedServer(t, issuerOnLoopback, testserver.WithUser("alice", "staff"),
		testserver.WithOptions(func(o *server.Options) { o.EnableInheritedAccess = true }))
	issuer, above := newTestIssuer(t), running.NewTenant(t)
	org := above.NewWorkspace(t, "org")
	issuer.trustIn(t, org)
	between := org.NewWorkspace(t, "between")
	inside := issuerChild(t, between, org, "inside")
	global, theirs, ours := issuedName(org, "alice"), inside.WithToken(issuer.token("alice", "staff")), inside.As("alice")

	for _, ancestor := range []*testserver.Workspace{above, between} {
		treeGrantBelow(t, ancestor, "alice", "cluster-admin")
		treeGrantBelow(t, ancestor, "Group/staff", "cluster-admin")
	}
	ours.Get(t, accessMaps).Expect(t, http.StatusOK)
	apiRefused(t, theirs.Get(t, accessMaps), http.StatusForbidden, accessClosed)
	treeGrantBelow(t, org, "alice", "cluster-admin")
	event := eventOf(theirs.Get(t, accessMaps).Expect(t, http.StatusOK))
	apiEqual(t, "who the audit log says it was", fmt.Sprint(event.User.Username, " ", event.User.UID, " ", event.User.Groups),
		global+" "+global+" ["+issuedGroup(org, "staff")+" system:authenticated]")

	t.Run("bind, and what a provider is told", func(t *testing.T) {
		provider := accessProvider(t, running, "maximalPermissionPolicy: {local: {}}")
		for _, subject := range []string{"alice", "Group/staff"} {
			accessBindRole(t, provider, subject, "cluster-admin")
		}
		accessBindRole(t, provider, "apis.kcp.io:binding:alice", "cluster-admin")
		theirs.Do(t, http.MethodPost, accessBindings, accessBinding(provider.Path, "wildwest")).Expect(t, http.StatusForbidden)
		accessGrant(t, provider, "Group/"+issuedGroup(org, "staff"), accessRule("bind", "apis.kcp.io", "apiexports"))
		theirs.Create(t, accessBindings, accessBinding(provider.Path, "wildwest"))

		ours.Get(t, ranchCowboys).Expect(t, http.StatusOK)
		apiRefused(t, theirs.Get(t, ranchCowboys), http.StatusForbidden, "maximal permission policy")
		accessBindRole(t, provider, "apis.kcp.io:binding:"+global, "cluster-admin")
		const tell = `validations: [{expression: "false", messageExpression: "'told of ' + request.userInfo.username + '.'"}]`
		admissionPolicy(t, provider, "tell", `{apiGroups: [wildwest.dev], apiVersions: ["*"], resources: [cowboys], operations: [CREATE]}`, tell, "validationActions: [Deny]")
		apiRefused(t, theirs.Do(t, http.MethodPost, ranchCowboys, ranchCowboy("joe", "")), http.StatusUnprocessableEntity, "told of "+global+".")
		admissionPolicy(t, inside, "tell", `{apiGroups: [""], apiVersions: ["*"], resources: [secrets], operations: [CREATE]}`, tell, "validationActions: [Deny]")
		apiRefused(t, theirs.Do(t, http.MethodPost, accessSecrets, accessObject("v1", "Secret", "x", "")), http.StatusUnprocessableEntity, "told of alice.")
	})
	t.Run("use, and the workspaces that they make", func(t *testing.T) {
		child := accessWorkspace("child", fmt.Sprintf("type: {path: %q, name: partner}", org.Path))
		apiRefused(t, theirs.Do(t, http.MethodPost, testserver.WorkspacesPath, child), http.StatusForbidden, "lacks the verb use")
		accessGrant(t, org, global, accessRule("use", "tenancy.kcp.io", "workspacetypes"))
		theirs.Create(t, testserver.WorkspacesPath, child)
		made := theirs.At("/clusters/" + inside.Path + ":child")
		apiEqual(t, "its creator", made.Get(t, accessSelf).Field(t, "spec", "createdBy", "username"), global)
		wantText(t, string(made.Get(t, accessGrants+"/workspace-admin").Body), `"name":"`+global+`"`)
	})
	t.Run("impersonation lends no global name", func(t *testing.T) {
		treeGrantBelow(t, above, "bob", "cluster-admin")
		accessAs(ours, "bob").Get(t, accessMaps).Expect(t, http.StatusOK)
		accessAs(theirs, "bob").Get(t, accessMaps).Expect(t, http.StatusForbidden)
		accessAs(ours, global).Get(t, accessMaps).Expect(t, http.StatusForbidden)
		accessAs(ours, "alice").WithHeader("Impersonate-Extra-Authentication.warren.dev%2Fissuer-cluster", org.ID).Get(t, accessMaps).Expect(t, http.StatusForbidden)
		accessAs(inside.Client, global).Get(t, accessMaps).Expect(t, http.StatusOK)
	})
	t.Run("required groups", func(t *testing.T) {
		kcpAnnotate(t, inside.Client, accessSelf, "authorization.kcp.io/required-groups", `"staff"`).Expect(t, http.StatusOK)
		ours.Get(t, accessMaps).Expect(t, http.StatusOK)
		theirs.Get(t, accessMaps).Expect(t, http.StatusForbidden)
		kcpAnnotate(t, inside.Client, accessSelf, "authorization.kcp.io/required-groups", fmt.Sprintf("%q", issuedGroup(org, "staff"))).Expect(t, http.StatusOK)
		theirs.Get(t, accessMaps).Expect(t, http.StatusOK)
	})
	t.Run("root and homes take no issuer", func(t *testing.T) {
		root := running.Root()
		root.Create(t, issuerConfigurations, issuer.configuration("partner", "", issuerMappings))
		root.As("alice").Get(t, testserver.WorkspacesPath+"/~").Expect(t, http.StatusOK)
		accessBindRole(t, root, "alice", "cluster-admin")
		apiRefused(t, accessPatch(t, root.As("alice"), accessTypes+"/universal", "spec: {authenticationConfigurations: [{name: partner}]}"), http.StatusForbidden, "only a server admin")
		for name, path := range map[string]string{"root": "root", "home": "user:alice"} {
			kcpWarned(t, accessPatch(t, root.Client, accessTypes+"/"+name, "spec: {authenticationConfigurations: [{name: partner}]}"), "has no effect")
			theirs.At("/clusters/"+path).Get(t, "/api").Expect(t, http.StatusUnauthorized)
		}
	})
	t.Run("a suspended workspace's issuer signs no one in elsewhere", func(t *testing.T) {
		far := issuerChild(t, running.NewTenant(t), org, "far")
		accessBindRole(t, far, "alice", "cluster-admin")
		theirs.At("/clusters/"+far.Path).Get(t, accessMaps).Expect(t, http.StatusOK)
		kcpAnnotate(t, above.Client, treeChild("org"), treeSuspended, `"unpaid"`).Expect(t, http.StatusOK)
		apiRefused(t, theirs.At("/clusters/"+far.Path).Get(t, accessMaps), http.StatusForbidden, "suspended")
	})
}

func TestAnIssuersFaultsShowToItsAuthorAndDelayNoOther(t *testing.T) {
	t.Parallel()
	running := testserver.Start(t, issuerOnLoopback)
	trusting := func(at *testserver.Server, fault http.HandlerFunc) (*testIssuer, *testserver.Workspace, *testserver.Workspace) {
		issuer, org := newTestIssuer(t), at.NewTenant(t)
		if issuer.trustIn(t, org); fault != nil {
			issuer.fault.Store(&fault)
		}
		return issuer, org, issuerChild(t, org, org, "inside")
	}
	saying := func(body string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			_, _ = fmt.Fprint(w, strings.ReplaceAll(body, "HOST", r.Host))
		}
	}
	for want, fault := range map[string]http.HandlerFunc{
		"status 404":            http.NotFound,
		"invalid character":     saying("<html>"),
		"too large":             saying(strings.Repeat(" ", 1<<20)),
		"is that of issuer":     saying(`{"issuer": "https://other.example"}`),
		"must start with https": saying(`{"issuer": "https://HOST", "jwks_uri": "http://HOST"}`),
		"no public key":         saying(`{"issuer": "https://HOST", "jwks_uri": "https://HOST", "keys": [{"kty": "oct", "k": "AAAA"}]}`),
		"--egress-allow":        nil,
	} {
		at := running
		if fault == nil {
			at = testserver.Start(t)
		}
		issuer, org, inside := trusting(at, fault)
		inside.WithToken(issuer.token("dana")).Get(t, "/api").Expect(t, http.StatusUnauthorized)
		wantText(t, string(org.Get(t, "/api/v1/namespaces/default/events").Body), want, "IssuerFailed")
		if fault == nil {
			apiEqual(t, "calls to an address that is not allowed", issuer.calls.Load(), 0)
			wantText(t, org.Kubectl().Run(t, "describe", "workspaceauthenticationconfiguration", "partner"), want)
			wantText(t, saReview(t, inside, issuer.token("dana")).Error, want)
			apiEqual(t, "how often it is on record", fmt.Sprint(org.Get(t, "/api/v1/namespaces/default/events").Items(t)[0].Object["count"]), "1")
		}
	}

	entered, release := make(chan struct{}, 1), make(chan struct{})
	slow, _, waiting := trusting(running, func(w http.ResponseWriter, r *http.Request) {
		entered <- struct{}{}
		<-release
		http.NotFound(w, r)
	})
	quick, _, other := trusting(running, nil)
	answered := make(chan int, 1)
	go func() { answered <- waiting.WithToken(slow.token("dana")).Get(t, "/api").Code }()
	<-entered
	saExpect(t, other, "another issuer's token", quick.token("dana"), true)
	waiting.Get(t, accessMaps).Expect(t, http.StatusOK)
	apiEqual(t, "answers while the slow issuer is silent", len(answered), 0)
	slow.fault.Store(nil)
	close(release)
	apiEqual(t, "the answer once it has failed", <-answered, http.StatusUnauthorized)
	saExpect(t, waiting, "a token once it is up", slow.token("dana"), true)
	slow.fault.Store(new(http.HandlerFunc(http.NotFound)))
	waiting.WithToken(slow.sign(signinKey(), nil)).Get(t, "/api").Expect(t, http.StatusUnauthorized)
	saExpect(t, waiting, "a token of a known key once it is down", slow.token("dana"), true)
	slow.fault.Store(new(saying(`{"issuer": "https://HOST", "jwks_uri": "https://HOST", "keys": []}`)))
	waiting.WithToken(slow.sign(signinKey(), nil)).Get(t, "/api").Expect(t, http.StatusUnauthorized)
	waiting.WithToken(slow.token("dana")).Get(t, "/api").Expect(t, http.StatusUnauthorized)
}

func TestIssuersCostNothingUntilUsedAndAreShared(t *testing.T) {
	t.Parallel()
	running, issuer := testserver.Start(t, issuerOnLoopback), newTestIssuer(t)
	const built = `warren_cache_builds_total{cache="issuers"}`
	var insides []*testserver.Workspace
	for range 20 {
		org := running.NewTenant(t)
		issuer.trustIn(t, org)
		insides = append(insides, issuerChild(t, org, org, "inside"))
	}
	apiEqual(t, "authenticators of idle tenants", metricsOf(t, running.Client)[built], 0)
	for _, inside := range insides {
		saExpect(t, inside, "a token", issuer.token("dana"), true)
	}
	apiEqual(t, "authenticators of tenants that agree", metricsOf(t, running.Client)[built], 1)
	apiEqual(t, "calls to the issuer", issuer.calls.Load(), 2)
}

func TestAnIssuersConfigurationIsCheckedAndBounded(t *testing.T) {
	t.Parallel()
	running := testserver.Start(t, issuerOnLoopback, testserver.WithOptions(func(o *server.Options) { o.APIAudiences = []string{"gateway"} }))
	issuer, org := newTestIssuer(t), running.NewTenant(t)
	for want, rest := range map[string]string{
		"spec.jwt[0].claimMappings.username": "claimMappings: {}",
		"compilation failed":                 `claimMappings: {username: {expression: "claims."}}`,
		"are the server's":                   `claimMappings: {username: {claim: sub}, extra: [{key: authentication.kcp.io/cluster-name, valueExpression: "'root'"}]}`,
		"the function join":                  `claimMappings: {username: {expression: "dyn(claims.groups).join(claims.sub)"}}`,
		"replace needs":                      `claimMappings: {username: {expression: "claims.sub.replace('a', claims.sub)"}}`,
		"matches needs":                      issuerMappings + `, claimValidationRules: [{expression: "claims.sub.matches('(a?){1000}')"}]`,
		"2 loops":                            `claimMappings: {username: {expression: "[claims.sub].map(a, a + a).map(a, a + a).map(a, a + a)[0]"}}`,
		"16 expressions":                     issuerMappings + ", claimValidationRules: [" + strings.Repeat(`{expression: "true"},`, 17) + "]",
	} {
		apiRefused(t, org.Do(t, http.MethodPost, issuerConfigurations, issuer.configuration("bad", "", rest)), http.StatusUnprocessableEntity, want)
	}
	plain := strings.Replace(string(issuer.configuration("bad", "", issuerMappings)), "https://", "http://", 1)
	apiRefused(t, org.Do(t, http.MethodPost, issuerConfigurations, testserver.YAML(plain)), http.StatusUnprocessableEntity, "https")

	org.Create(t, issuerConfigurations, issuer.configuration("partner", "",
		`claimMappings: {username: {expression: "'x:' + claims.sub.replace('@corp', '')"},
  groups: {expression: "dyn(claims.groups).filter(g, g.matches('^[a-z]+$')).map(g, 'x:' + g)"}}, claimValidationRules: [{expression: "dyn(claims.groups).all(a, dyn(claims.groups).all(b, a == b))"}]`))
	org.Create(t, accessTypes, issuerType("partner"))
	inside, both := issuerChild(t, org, org, "inside"), []string{"warren", "gateway"}
	apiEqual(t, "the user", saReview(t, inside, issuer.sign(issuer.key.Load(), map[string]any{"aud": both})).User.Username, "x:ann")
	wantText(t, saReview(t, inside, issuer.token("ann")).Error, "one of the server's audiences")
	wantText(t, saReview(t, inside, issuer.sign(issuer.key.Load(), map[string]any{"aud": both, "groups": slices.Repeat([]string{"a"}, 200)})).Error, "cost limit")
}
