package e2e

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	actionLogs    = ranchCowboys + "/joe/logs"
	actionServers = "/apis/wildwest.dev/v1/servers"
	actionStorage = "storage: {virtual: {reference: {apiGroup: wildwest.dev, kind: Server, name: main}}}"
)

func (r ranch) offerLogs(t *testing.T, endpoint string) {
	t.Helper()
	r.provider.Create(t, ranchCRDs, catalogueCRD("Server"))
	r.provider.Create(t, actionServers, accessObject("wildwest.dev/v1", "Server", "main", "status: {endpoints: ["+endpoint+"]}"))
	r.provider.Create(t, accessSchemas, catalogueSchema("Log"))
	rolloutUnwarned(t, accessPatch(t, r.provider.Client, rolloutExport,
		"spec: {resources: [{name: cowboys/logs, group: wildwest.dev, schema: today.logs.wildwest.dev, "+actionStorage+"}, "+catalogueOwn+"]}"))
	rolloutAwaitSchema(t, r.consumer, "today.logs")
	r.consumer.Create(t, ranchCowboys, ranchCowboy("joe", ""))
}

// newAction is a ranch whose consumer has the cowboy joe, and whose provider answers cowboys/logs.
func newAction(t *testing.T, handler http.HandlerFunc) ranch {
	t.Helper()
	backend := httptest.NewServer(handler)
	t.Cleanup(backend.Close)
	r := newRanch(t)
	r.offerLogs(t, `{url: "`+backend.URL+`/base/"}`)
	return r
}

func TestAnActionReachesItsProviderSigned(t *testing.T) {
	t.Parallel()
	r := newAction(t, proxyEcho)
	accessGrant(t, r.consumer, "alice", accessEntry, accessRule("create", "wildwest.dev", "cowboys/logs"))
	alice := r.consumer.As("alice").WithHeader("X-Remote-Group", "forged").WithHeader("X-Remote-Signature", "forged")
	seen := proxySaw(t, alice.Do(t, http.MethodPost, actionLogs+"/a%20b/?x=1", "body"))
	below := "/clusters/" + r.consumer.ID + actionLogs + "/a%20b/"
	apiEqual(t, "the request", seen.Target+" "+seen.Body, "/base"+below+"?x=1 body")
	apiEqual(t, "the caller", fmt.Sprint(seen.Header["X-Remote-User"], seen.Header["X-Remote-Group"], seen.Header["Authorization"]), "[alice] [system:authenticated] []")

	var keys jose.JSONWebKeySet
	r.provider.Get(t, "/actions/jwks").Expect(t, http.StatusOK).Into(t, &keys)
	var claims struct {
		jwt.Claims
		Cluster string `json:"cluster"`
		Method  string `json:"method"`
		Path    string `json:"path"`
	}
	signature := seen.Header.Get("X-Remote-Signature")
	if err := authnMust(jwt.ParseSigned(signature, []jose.SignatureAlgorithm{jose.ES256})).Claims(keys, &claims); err != nil || !keys.Keys[0].IsPublic() {
		t.Fatalf("%v, with the keys %v", err, keys)
	}
	apiEqual(t, "what is signed", fmt.Sprintln(claims.Subject, claims.Audience, claims.Cluster, claims.Method, claims.Path, claims.Expiry.Time().Sub(claims.IssuedAt.Time())),
		fmt.Sprintln("alice", []string{r.provider.ID + ":wildwest"}, r.consumer.ID, "POST", below, time.Minute))
	r.consumer.WithToken(signature).Get(t, "/api").Expect(t, http.StatusUnauthorized)

	alice.Get(t, actionLogs).Expect(t, http.StatusForbidden)
	apiRefused(t, r.consumer.Get(t, ranchCowboys+"/jim/logs"), http.StatusNotFound, `"jim" not found`)
	apiRefused(t, r.consumer.Get(t, ranchCowboys+"/joe/other"), http.StatusNotFound, "served subresources: status, logs")
	for _, rest := range []string{"/../../jim/console", "/%2e%2e/console", "/a%2F..%2F..%2Fconsole", "/..;/console", "/%252e%252e/console", "/a%5C..%5Cb"} {
		r.consumer.Get(t, actionLogs+rest).Expect(t, http.StatusBadRequest)
	}
	wantText(t, string(r.consumer.Get(t, "/apis/wildwest.dev/v1").Body), `"name":"cowboys/logs"`, `"kind":"Log"`)
	wantText(t, string(r.consumer.Get(t, "/openapi/v2").Body), "/cowboys/{name}/logs")
}

func TestAnActionsProviderIsNotToldANamesake(t *testing.T) {
	t.Parallel()
	r := newAction(t, proxyEcho)
	saCreateRobot(t, r.consumer)
	accessBindRole(t, r.consumer, "ServiceAccount/robot", "cluster-admin")
	accessBindRole(t, r.consumer, "bob", "cluster-admin")
	robot := r.consumer.WithToken(saToken(t, r.consumer, ""))
	apiEqual(t, "a service account", proxySaw(t, robot.Get(t, actionLogs)).Header.Get("X-Remote-User"), "system:kcp:serviceaccount:"+r.consumer.ID+":default:robot")
	apiEqual(t, "someone whom a tenant plays", proxySaw(t, accessAs(robot, "bob").Get(t, actionLogs)).Header.Get("X-Remote-User"), "system:anonymous")
}

func TestAnActionStreamsAndUpgrades(t *testing.T) {
	t.Parallel()
	r := newAction(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != "" {
			proxyUpgradedEcho(w, r)
			return
		}
		fmt.Fprint(w, "first line")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	proxyExpectUpgrades(t, r.consumer.Client, actionLogs)
	grant := accessGrant(t, r.consumer, "alice", accessEntry, accessRule("get", "wildwest.dev", "cowboys/logs"))
	stream := r.consumer.As("alice").Open(t, http.MethodGet, actionLogs+"?timeout=1ns", nil) // which only a stream outlasts
	defer stream.Body.Close()
	proxyReceive(t, stream.Body, "first line")
	accessDelete(t, r.consumer.Client, grant)
	if _, err := io.ReadAll(stream.Body); err == nil || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("after the grant was revoked, the stream ended with %v", err)
	}
}

func TestAnActionPassesRulesInAnyVersion(t *testing.T) {
	t.Parallel()
	r := newAction(t, proxyEcho)
	r.provider.Create(t, accessSchemas, evolutionSchema("both", "cowboys", "Cowboy", "Namespaced", "v1", "v2"))
	kcpAnnotate(t, r.provider.Client, rolloutExport, rolloutSchemas, `"both.cowboys.wildwest.dev"`).Expect(t, http.StatusOK)
	kcpAnnotate(t, r.provider.Client, rolloutExport, rolloutChosen, `"`+r.consumer.ID+`"`).Expect(t, http.StatusOK)
	r.consumer.Await(t, evolutionV2+"/joe/logs", http.StatusOK)
	for at, path := range map[*testserver.Workspace]string{r.consumer: "/mine", r.provider: "/theirs"} {
		admissionPolicy(t, at, "paths", "{operations: [CONNECT], apiGroups: [wildwest.dev], apiVersions: [v1], resources: [cowboys/logs]}",
			`validations: [{expression: "object.?path.orValue('') != '`+path+`'", message: closed}]`, "validationActions: [Deny]")
		for _, version := range []string{ranchCowboys, evolutionV2} {
			admissionRefused(t, r.consumer.Get(t, version+"/joe/logs"+path), http.StatusUnprocessableEntity, "closed")
		}
	}
	r.consumer.Get(t, actionLogs).Expect(t, http.StatusOK)
}

func TestAnActionCanBeClaimed(t *testing.T) {
	t.Parallel()
	r := newAction(t, proxyEcho)
	r.consumer.Create(t, ranchCowboys, testserver.YAML("{apiVersion: wildwest.dev/v1, kind: Cowboy, metadata: {name: jim, labels: {open: x}}}"))
	claim := `group: wildwest.dev, resource: cowboys/logs, verbs: [get], identityHash: "` + r.provider.Get(t, rolloutExport).Field(t, "status", "identityHash") + `"`
	claimer := shared.Server(t).NewTenant(t)
	claimer.Create(t, accessExports, accessObject("apis.kcp.io/v1alpha2", "APIExport", "shipper", "spec: {permissionClaims: [{"+claim+"}]}"))
	view := claimer.At("/services/apiexport/" + claimer.ID + "/shipper/clusters/" + r.consumer.ID)
	r.consumer.Create(t, accessBindings, accessBinding(claimer.Path, "shipper"))
	view.Get(t, ranchCowboys+"/jim/logs").Expect(t, http.StatusNotFound)

	accessPatch(t, r.consumer.Client, accessBindings+"/shipper", "spec: {permissionClaims: [{"+claim+", state: Accepted, selector: {matchLabels: {open: x}}}]}").Expect(t, http.StatusOK)
	apiEqual(t, "the request", proxySaw(t, view.Get(t, ranchCowboys+"/jim/logs")).Target, "/base/clusters/"+r.consumer.ID+ranchCowboys+"/jim/logs")
	view.Get(t, actionLogs).Expect(t, http.StatusNotFound)
	view.Do(t, http.MethodPost, ranchCowboys+"/jim/logs", "{}").Expect(t, http.StatusMethodNotAllowed)
	view.Get(t, ranchCowboys+"/jim").Expect(t, http.StatusMethodNotAllowed)
	view.Get(t, "/openapi/v2").Expect(t, http.StatusOK)
}

func TestAnActionsEndpoint(t *testing.T) {
	t.Parallel()
	backend := httptest.NewTLSServer(http.HandlerFunc(proxyEcho))
	t.Cleanup(backend.Close)
	r := newRanch(t)
	r.offerLogs(t, `{url: "`+backend.URL+`"}`)
	apiRefused(t, r.consumer.Get(t, actionLogs), http.StatusBadGateway, "certificate")
	publish := func(endpoint string) *testserver.Response {
		accessPatch(t, r.provider.Client, actionServers+"/main", "status: {endpoints: ["+endpoint+"]}").Expect(t, http.StatusOK)
		return r.consumer.Get(t, actionLogs)
	}
	bundle := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: backend.Certificate().Raw}))
	apiEqual(t, "the request", proxySaw(t, publish(`{url: "`+backend.URL+`", caBundle: `+bundle+"}")).Target, "/clusters/"+r.consumer.ID+actionLogs)
	apiRefused(t, publish(""), http.StatusServiceUnavailable, "status.endpoints[0].url of Server main")
	apiRefused(t, publish("{url: 5}"), http.StatusServiceUnavailable, "cannot be read")

	r.evolve(t, "", "today.cowboys").Expect(t, http.StatusOK)
	r.consumer.Await(t, actionLogs, http.StatusNotFound)
	for entry, cause := range map[string]string{
		"name: cowboys/logs, schema: today.logs.wildwest.dev":                       "storage.virtual: Required",
		"name: horses/logs, schema: today.logs.wildwest.dev, " + actionStorage:      "must also have the resource horses",
		"name: cowboys/status, schema: today.status.wildwest.dev, " + actionStorage: "none of status, scale",
		"name: cowboys/logs, schema: today.cowboys.wildwest.dev, " + actionStorage:  "naming this resource",
	} {
		apiRefused(t, accessPatch(t, r.provider.Client, rolloutExport, "spec: {resources: ["+catalogueOwn+", {group: wildwest.dev, "+entry+"}]}"), http.StatusUnprocessableEntity, cause)
	}
}

func TestAnActionPassesTheEgressGuard(t *testing.T) {
	t.Parallel()
	backend := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a private address was reached") }))
	t.Cleanup(backend.Close)
	provider := accessProvider(t, testserver.Start(t), "")
	r := ranch{provider, accessConsumer(t, provider)}
	r.offerLogs(t, `{url: "`+backend.URL+`"}`)
	apiRefused(t, r.consumer.Get(t, actionLogs), http.StatusForbidden, "cannot be proxied to")
}

func TestAnExportSaysWhenAnActionsServerIsNotNamed(t *testing.T) {
	t.Parallel()
	r := newAction(t, proxyEcho)
	accessDelete(t, r.provider.Client, actionServers+"/main")
	rolloutSays(t, r.provider.Client, rolloutExport, "ResourcesValid", "there is no cluster-scoped Server main")
}
