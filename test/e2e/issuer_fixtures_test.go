package e2e

import (
	"crypto/ecdsa"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"k8s.io/client-go/util/cert"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

const issuerConfigurations = "/apis/tenancy.kcp.io/v1alpha1/workspaceauthenticationconfigurations"

var issuerOnLoopback = testserver.WithOptions(func(o *server.Options) { o.EgressAllow = []string{"127.0.0.0/8"} })

// testIssuer signs whatever a test claims. Each path below its URL is an issuer too.
type testIssuer struct {
	*httptest.Server
	key   atomic.Pointer[ecdsa.PrivateKey]
	calls atomic.Int64
	// fault, if set, answers in its place.
	fault atomic.Pointer[http.HandlerFunc]
}

func newTestIssuer(t *testing.T) *testIssuer {
	i := &testIssuer{}
	i.key.Store(signinKey())
	i.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if i.calls.Add(1); i.fault.Load() != nil {
			(*i.fault.Load())(w, r)
			return
		}
		// One document serves as both the discovery and the key set.
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(authnMust(json.Marshal(map[string]any{
			"issuer": "https://" + r.Host + strings.TrimSuffix(r.URL.Path, "/.well-known/openid-configuration"), "jwks_uri": "https://" + r.Host + "/keys",
			"keys": []jose.JSONWebKey{{Key: i.key.Load().Public()}},
		})))
	}))
	t.Cleanup(i.Close)
	return i
}

func (i *testIssuer) sign(key *ecdsa.PrivateKey, changes map[string]any) string {
	claims := map[string]any{"iss": i.URL, "aud": "warren", "sub": "ann", "groups": []string{"dev"}, "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	return authnMust(jwt.Signed(authnMust(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil))).Claims(claims).Serialize())
}

func (i *testIssuer) token(user string, groups ...string) string {
	return i.sign(i.key.Load(), map[string]any{"sub": user, "groups": append([]string{}, groups...)})
}

const issuerMappings = `claimMappings: {username: {claim: sub, prefix: ""}, groups: {claim: groups, prefix: ""}, uid: {claim: sub}}`

// configuration trusts the issuer at a path below its URL.
func (i *testIssuer) configuration(name, path, rest string) testserver.YAML {
	return accessObject("tenancy.kcp.io/v1alpha1", "WorkspaceAuthenticationConfiguration", name, fmt.Sprintf(
		"spec: {jwt: [{issuer: {url: %q, audiences: [warren], certificateAuthority: %q}, %s}]}", i.URL+path, authnMust(cert.EncodeCertificates(i.Certificate())), rest))
}

// trustIn gives a workspace the type partner, which names the issuer.
func (i *testIssuer) trustIn(t *testing.T, org *testserver.Workspace) {
	t.Helper()
	org.Create(t, issuerConfigurations, i.configuration("partner", "", issuerMappings))
	org.Create(t, accessTypes, issuerType("partner"))
}

func issuerType(name string) testserver.YAML {
	return accessObject("tenancy.kcp.io/v1alpha1", "WorkspaceType", name, "spec: {extend: {with: [{path: root, name: universal}]}, authenticationConfigurations: [{name: "+name+"}]}")
}

// issuerChild makes a workspace of the type partner that org holds.
func issuerChild(t *testing.T, parent, org *testserver.Workspace, name string) *testserver.Workspace {
	t.Helper()
	made := parent.Create(t, testserver.WorkspacesPath, accessWorkspace(name, fmt.Sprintf("type: {path: %q, name: partner}", org.Path)))
	path := parent.Path + ":" + name
	return &testserver.Workspace{Client: parent.At("/clusters/" + path), Path: path, ID: made.Field(t, "spec", "cluster")}
}

// issuedName is what all but its own workspace call a user of org's issuer.
func issuedName(org *testserver.Workspace, user string) string {
	return "system:warren:user:" + org.ID + ":" + user
}

func issuedGroup(org *testserver.Workspace, group string) string {
	return "system:warren:group:" + org.ID + ":" + group
}
