package clients

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	dex "github.com/dexidp/dex/server"
	dexstorage "github.com/dexidp/dex/storage"
	"github.com/dexidp/dex/storage/memory"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/sirupsen/logrus"
	"golang.org/x/oauth2"
	"k8s.io/client-go/util/cert"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

const dexClient, dexSecret, dexCallback = "kubectl", "not-a-secret", "https://kubectl.invalid/callback"

// startDex runs Dex with its connector that signs in one fixed user, of the group authors.
func startDex(t *testing.T) *httptest.Server {
	t.Helper()
	source, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "github.com/dexidp/dex").Output()
	must(t, err)
	logger := logrus.New()
	logger.SetOutput(io.Discard)
	stored := memory.New(logger)
	must(t, stored.CreateConnector(dexstorage.Connector{ID: "mock", Type: "mockCallback", Name: "Mock"}))
	must(t, stored.CreateClient(dexstorage.Client{ID: dexClient, Secret: dexSecret, RedirectURIs: []string{dexCallback}}))
	front := httptest.NewUnstartedServer(nil)
	front.Config.Handler, err = dex.NewServer(t.Context(), dex.Config{
		Issuer: "https://" + front.Listener.Addr().String(), Storage: stored, SkipApprovalScreen: true, Logger: logger, PrometheusRegistry: prometheus.NewRegistry(),
		Web: dex.WebConfig{Dir: filepath.Join(strings.TrimSpace(string(source)), "web")},
	})
	must(t, err)
	front.StartTLS()
	t.Cleanup(front.Close)
	return front
}

// signInAtDex does what a browser and a login plugin do together, and returns the ID token.
func signInAtDex(t *testing.T, front *httptest.Server) string {
	t.Helper()
	login := oauth2.Config{
		ClientID: dexClient, ClientSecret: dexSecret, RedirectURL: dexCallback, Scopes: []string{"openid", "email", "groups"},
		Endpoint: oauth2.Endpoint{AuthURL: front.URL + "/auth", TokenURL: front.URL + "/token"},
	}
	var code string
	browser := front.Client()
	browser.CheckRedirect = func(next *http.Request, _ []*http.Request) error {
		if strings.HasPrefix(next.URL.String(), dexCallback) {
			code = next.URL.Query().Get("code")
			return http.ErrUseLastResponse
		}
		return nil
	}
	page, err := browser.Get(login.AuthCodeURL("state"))
	must(t, err)
	must(t, page.Body.Close())
	tokens, err := login.Exchange(context.WithValue(t.Context(), oauth2.HTTPClient, browser), code)
	must(t, err)
	return fmt.Sprint(tokens.Extra("id_token"))
}

func TestATenantSignsInThroughDex(t *testing.T) {
	t.Parallel()
	front := startDex(t)
	org := testserver.Start(t, testserver.WithOptions(func(o *server.Options) { o.EgressAllow = []string{"127.0.0.0/8"} })).NewTenant(t)
	authority, err := cert.EncodeCertificates(front.Certificate())
	must(t, err)
	org.Kubectl().Apply(t, testserver.YAML(fmt.Sprintf(`
apiVersion: tenancy.kcp.io/v1alpha1
kind: WorkspaceAuthenticationConfiguration
metadata: {name: dex}
spec:
  jwt:
  - issuer: {url: %q, audiences: [%s], certificateAuthority: %q}
    claimMappings: {username: {claim: email, prefix: "dex:"}, groups: {claim: groups, prefix: "dex:"}}
---
apiVersion: tenancy.kcp.io/v1alpha1
kind: WorkspaceType
metadata: {name: team}
spec: {extend: {with: [{path: root, name: universal}]}, authenticationConfigurations: [{name: dex}]}
---
apiVersion: tenancy.kcp.io/v1alpha1
kind: Workspace
metadata: {name: books}
spec: {type: {name: team}}
`, front.URL, dexClient, authority)))
	books := org.At("/clusters/" + org.Path + ":books")
	books.Kubectl().Run(t, "create", "clusterrolebinding", "authors", "--clusterrole=cluster-admin", "--group=dex:authors")

	token := signInAtDex(t, front)
	if who := books.WithToken(token).Kubectl().Run(t, "auth", "whoami"); !strings.Contains(who, " dex:kilgore@") {
		t.Errorf("kubectl says:\n%s", who)
	}
	books.WithToken(token).Kubectl().Run(t, "create", "configmap", "draft")
	org.WithToken(token).Get(t, "/api").Expect(t, http.StatusUnauthorized)
}
