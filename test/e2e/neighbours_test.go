package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"k8s.io/client-go/util/cert"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

// What programs around a Kubernetes API server expect of it.

const neighbourKeys, neighbourIssuer = "/openid/v1/jwks", "/.well-known/openid-configuration"

func TestAVerifierOutsideTellsNamesakesApart(t *testing.T) {
	t.Parallel()
	top := shared.Server(t).At("")
	top.WithToken("").Get(t, neighbourKeys).Expect(t, http.StatusUnauthorized)
	var keys jose.JSONWebKeySet
	top.Get(t, neighbourKeys).Expect(t, http.StatusOK).Into(t, &keys)
	discovery := top.Get(t, neighbourIssuer)
	apiEqual(t, "the keys' URL", discovery.Field(t, "jwks_uri"), top.URL()+neighbourKeys)
	for range 2 {
		home := shared.Server(t).NewTenant(t)
		saCreateRobot(t, home)
		var claims jwt.Claims
		authnMust(0, authnMust(jwt.ParseSigned(saToken(t, home, ""), []jose.SignatureAlgorithm{jose.ES256, jose.RS256})).Claims(keys, &claims))
		apiEqual(t, "the issuer", claims.Issuer, discovery.Field(t, "issuer"))
		apiEqual(t, "the subject", claims.Subject, "system:kcp:serviceaccount:"+home.ID+":default:robot")
	}
}

func TestTokensWithLocalSubjectsStayValidAndHaveNoPublishedKeys(t *testing.T) {
	t.Parallel()
	running := testserver.Start(t, testserver.WithOptions(func(o *server.Options) { o.ServiceAccountLocalSubjects = true }))
	saCreateRobot(t, running.Root())
	token := saToken(t, running.Root(), "")
	if refusal := running.At("").Get(t, neighbourKeys).Status(t); !strings.Contains(refusal.Message, "--service-account-local-subjects") {
		t.Errorf("the keys are refused with %q", refusal.Message)
	}
	running.Restart(t, testserver.WithOptions(func(o *server.Options) { o.ServiceAccountLocalSubjects = false }))
	saExpect(t, running.Root(), "an older token", token, true)
}

func TestAConfigurationOpensOnlyThePathsThatItLists(t *testing.T) {
	t.Parallel()
	opening := func(paths string) string {
		return authnFile(t, signinConfiguration("anonymous: {enabled: true, conditions: ["+paths+"]}"))
	}
	running := testserver.Start(t, testserver.WithOptions(func(o *server.Options) {
		o.AuthenticationConfig = opening("{path: /livez}, {path: /readyz}, {path: /healthz}, {path: " + neighbourKeys + "}")
	}))
	anyone := running.At("").WithToken("")
	anyone.Get(t, neighbourKeys).Expect(t, http.StatusOK)
	for _, path := range []string{neighbourIssuer, "/metrics", "/clusters/root/api", "/clusters/root" + neighbourKeys} {
		anyone.Get(t, path).Expect(t, http.StatusUnauthorized)
	}
	apiEqual(t, "the checks", string(anyone.Get(t, "/readyz?verbose&exclude=etcd").Body), "[+]ping ok\n[+]shutdown ok\n[+]etcd excluded: ok\nreadyz check passed\n")

	var options server.Options
	options.AuthenticationConfig = opening("{path: /api}")
	if got := authnStartError(t, options); !strings.Contains(got, `conditions[0].path is "/api"`) {
		t.Errorf("opening /api fails with %q", got)
	}
}

func TestOIDCFlags(t *testing.T) {
	t.Parallel()
	issuer := newTestIssuer(t)
	_, admin := testserver.StartProcess(t, t.TempDir(), "--oidc-issuer-url="+issuer.URL, "--oidc-client-id=warren", "--oidc-signing-algs=ES256", "--oidc-required-claim=jti=ours",
		"--oidc-ca-file="+authnFile(t, string(authnMust(cert.EncodeCertificates(issuer.Certificate())))))
	sign := func(id string) string { return issuer.sign(issuer.key.Load(), map[string]any{"jti": id}) }
	admin.Root().WithToken(sign("ours")).Await(t, "/api", http.StatusOK)
	apiEqual(t, "the user", saReview(t, admin.Root(), sign("ours")).User.Username, issuer.URL+"#ann")
	saExpect(t, admin.Root(), "without the required claim", sign("theirs"), false)
}

func TestNamespaceDefaultsAreMadeAndRepaired(t *testing.T) {
	t.Parallel()
	const account, authority = saAccounts + "/default", testserver.ConfigMapsPath + "/kube-root-ca.crt"
	running := testserver.Start(t)
	running.Root().Get(t, account).Expect(t, http.StatusNotFound)
	running.Restart(t, testserver.WithOptions(func(o *server.Options) { o.NamespaceDefaults = true }))
	root := running.Root()
	for _, path := range []string{account, authority} {
		root.Await(t, path, http.StatusOK)
		root.Do(t, http.MethodDelete, path, nil).Expect(t, http.StatusOK)
		root.Await(t, path, http.StatusOK)
	}
	admissionNamespace(t, root, "new", "")
	apiEqual(t, "the CA", root.Get(t, "/api/v1/namespaces/new/configmaps/kube-root-ca.crt").Field(t, "data", "ca.crt"), string(running.RESTConfig().CAData))
	root.Do(t, http.MethodDelete, "/api/v1/namespaces/new", nil).Expect(t, http.StatusOK)
	root.Await(t, "/api/v1/namespaces/new", http.StatusNotFound)
}

func TestTheAuditLogHasEachDecision(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "audit.log")
	running := testserver.Start(t, testserver.WithUser("alice"), testserver.WithOptions(func(o *server.Options) { o.AuditPolicyFile, o.AuditLogPath = authnFile(t, auditEverything), path }))
	home := running.NewTenant(t)
	want := map[*testserver.Response]string{
		kcpTenantAdmin(t, home).Get(t, saSecrets): `"allow","authorization.k8s.io/reason":"RBAC: allowed by ClusterRoleBinding \"robot\" of ClusterRole \"cluster-admin\"`,
		home.As("alice").Get(t, saSecrets):        `"forbid"`,
	}
	running.Stop(t)
	log := authnMust(os.ReadFile(path))
	for answer, decision := range want {
		if !regexp.MustCompile(answer.Header.Get("Audit-Id") + `.*"authorization.k8s.io/decision":` + regexp.QuoteMeta(decision)).Match(log) {
			t.Errorf("no event has the decision %s for %v", decision, answer)
		}
	}
}

func TestABrowserIsSentToTheProxysFinalSlash(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	proxyBackend(t, home, proxyEcho)
	base := "/clusters/" + home.Path + proxyURL
	apiEqual(t, "the location", home.WithHeader("Accept", "text/html").Get(t, proxyURL+"?a=1").Expect(t, http.StatusMovedPermanently).Header.Get("Location"), base+"/?a=1")
	proxySaw(t, home.Get(t, proxyURL))
	apiEqual(t, "X-Forwarded-Uri", proxySaw(t, home.WithHeader("X-Forwarded-Uri", "/forged").Get(t, proxyURL+"/page")).Header.Get("X-Forwarded-Uri"), base+"/page")
}

func TestACRDWaitsForItsCABundle(t *testing.T) {
	t.Parallel()
	home, hook := shared.Server(t).NewTenant(t), webhookReviewer(t)
	conversion := "\n  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: " + hook.URL + ", caBundle: Cg==}}}"
	marketExpectCondition(t, home.Create(t, marketCRDs, marketWidget.crd()+testserver.YAML(conversion)), "Established", "False/InvalidCABundle")
	injected := home.Do(t, http.MethodPatch, marketCRDs+"/widgets.market.dev", `{"spec":{"conversion":{"webhook":{"clientConfig":{"caBundle":"`+hook.caBundle+`"}}}}}`)
	marketExpectCondition(t, injected, "Established", "True")
}

func TestAQuotaCountsWhatServicesAskFor(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	home.Create(t, "/api/v1/namespaces/default/resourcequotas", marketObject("v1", "ResourceQuota", "few", "hard: {services.nodeports: 2, services.loadbalancers: 0}"))
	home.Create(t, proxyServicesPath, marketObject("v1", "Service", "two", "type: NodePort, ports: [{name: a, port: 1}, {name: b, port: 2}]"))
	home.Create(t, proxyServicesPath, marketObject("v1", "Service", "inner", "ports: [{port: 1}]"))
	apiRefused(t, home.Do(t, http.MethodPatch, proxyServicesPath+"/inner", `{"spec":{"type":"NodePort"}}`), http.StatusForbidden, "services.nodeports")
	apiRefused(t, home.Do(t, http.MethodPatch, proxyServicesPath+"/two?dryRun=All", `{"spec":{"type":"LoadBalancer"}}`), http.StatusForbidden, "services.loadbalancers")
}

func TestAStatusTakesNoOwnerAndNoLabelOfANamespace(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	admissionNamespace(t, home, "kept", "")
	written := home.Do(t, http.MethodPatch, "/api/v1/namespaces/kept/status",
		`{"metadata":{"annotations":{"note":"taken"},"labels":{"tier":"forged"},"ownerReferences":[{"apiVersion":"v1","kind":"Namespace","name":"gone","uid":"1"}]}}`)
	apiHolds(t, written, "metadata.annotations.note", "taken")
	apiHolds(t, written, "metadata.labels.tier", "null")
	apiHolds(t, written, "metadata.ownerReferences", "null")
}

func TestAnIdenticalApplyWritesNothing(t *testing.T) {
	t.Parallel()
	home := shared.Server(t).NewTenant(t)
	for path, manifest := range map[string]testserver.YAML{
		"/api/v1/namespaces":                       "{apiVersion: v1, kind: Namespace, metadata: {name: a, labels: {b: c}}}",
		proxyServicesPath:                          marketObject("v1", "Service", "a", "type: LoadBalancer, ports: [{port: 80}]"),
		testserver.ConfigMapsPath:                  admissionConfigMap("name: a", "key: value"),
		"/apis/tenancy.kcp.io/v1alpha1/workspaces": "{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: a, labels: {b: c}}}",
		marketExports:                              marketObject("apis.kcp.io/v1alpha2", "APIExport", "a", "permissionClaims: [{resource: secrets, verbs: [get]}]"),
	} {
		apply := func() string {
			return home.Do(t, http.MethodPatch, path+"/a?fieldManager=sync", manifest).Expect(t, http.StatusOK, http.StatusCreated).Field(t, "metadata", "resourceVersion")
		}
		apiEqual(t, "the version at "+path, apply(), apply())
	}
}
