package compat

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testserver"
)

// withPlugins returns a kubectl that has kcp's plugins, and keeps its kubeconfig between runs.
func withPlugins(t *testing.T, caller *testserver.Client) testserver.KubectlCommand {
	t.Helper()
	return caller.Kubectl().Env("KUBECONFIG="+caller.Kubeconfig(t), "PATH="+filepath.Dir(testserver.KubectlKcp.Path(t)))
}

func TestPluginsCreateAndEnterWorkspaces(t *testing.T) {
	t.Parallel()
	server := startGateway(t)
	kubectl := withPlugins(t, server.Root().Client)
	for _, step := range []struct{ command, want string }{
		{"create workspace acme --enter", "root:acme"},
		{"create workspace web --type=team --enter", "root:acme:web"},
		{"create workspace staging", "root:acme:web"},
		{"create workspace staging --ignore-existing", "root:acme:web"},
		{"ws staging", "root:acme:web:staging"},
		{"ws ..", "root:acme:web"},
		{"ws :root", "root"},
		{"ws -", "root:acme:web"},
		{"ws ~", "user:kcp-admin"},
		{"ws :root:acme", "root:acme"},
	} {
		kubectl.Run(t, strings.Fields(step.command)...)
		expectCurrent(t, kubectl, step.want)
	}
	expectOutput(t, kubectl.Run(t, "ws", "tree"), "└── acme └── web └── staging")
	expectOutput(t, kubectl.Run(t, "ws", "tree", "--full", "--wide"), "root:acme:web:staging", "Ready")

	expectOutput(t, kubectl.Fail(t, "ws", "missing"), "missing")
	expectCurrent(t, kubectl, "root:acme")

	kubectl.Run(t, "create", "configmap", "plans")
	server.At("/clusters/root:acme").Get(t, testserver.ConfigMapsPath+"/plans").Expect(t, http.StatusOK)
}

func TestPluginsServeAUserWithOnlyAHome(t *testing.T) {
	t.Parallel()
	server := startGateway(t)
	closed := server.NewTenant(t)
	kubectl := withPlugins(t, server.Root().As("alice"))

	kubectl.Run(t, "ws", "~")
	expectCurrent(t, kubectl, "user:alice")
	kubectl.Run(t, "create", "workspace", "sandbox", "--enter")
	expectCurrent(t, kubectl, "user:alice:sandbox")
	kubectl.Run(t, "ws", "..")
	expectOutput(t, kubectl.Run(t, "ws", "tree"), "└── alice └── sandbox")
	kubectl.Run(t, "ws", ":root")
	expectOutput(t, kubectl.Fail(t, "ws", ":"+closed.Path), "denied")
	kubectl.Run(t, "ws")
	expectCurrent(t, kubectl, "user:alice")
}

func expectCurrent(t *testing.T, kubectl testserver.KubectlCommand, want string) {
	t.Helper()
	if got := strings.TrimSpace(kubectl.Run(t, "ws", "current", "--short")); got != want {
		t.Fatalf("the current workspace is %q, want %q", got, want)
	}
}

func TestPluginsTurnACRDIntoAnExportAndBindIt(t *testing.T) {
	t.Parallel()
	server := startGateway(t)
	author, provider := server.NewTenant(t), server.NewTenant(t)
	author.Kubectl().Apply(t, cowboysCRD)
	crd := author.Kubectl().Run(t, "get", "crd", "cowboys.wildwest.dev", "-o=yaml")
	provider.Kubectl().Apply(t, withPlugins(t, provider.Client).Stdin(crd).Run(t, "kcp", "crd", "snapshot", "-f", "-", "--prefix=today"))
	provider.Kubectl().Apply(t, `
apiVersion: apis.kcp.io/v1alpha2
kind: APIExport
metadata: {name: wildwest}
spec:
  resources: [{name: cowboys, group: wildwest.dev, schema: today.cowboys.wildwest.dev, storage: {crd: {}}}]
  permissionClaims: [{resource: configmaps, verbs: [get, list]}, {resource: secrets, verbs: [get, list]}]`)

	for name, tc := range map[string]struct {
		flags, secrets string
		code           int
	}{
		"all claims": {"--accept-all-permission-claims", "Accepted", http.StatusOK},
		"one claim":  {"--accept-permission-claim=configmaps.core --reject-permission-claim=secrets.core", "Rejected", http.StatusForbidden},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			consumer := server.NewTenant(t)
			kubectl := withPlugins(t, consumer.Client)
			view := server.At("/services/apiexport/" + provider.ID + "/wildwest/clusters/" + consumer.ID)

			kubectl.Run(t, strings.Fields("kcp bind apiexport "+provider.Path+":wildwest "+tc.flags)...)
			kubectl.Apply(t, cowboy("luke", "intent: ride"))
			view.Get(t, cowboysPath+"/luke").Expect(t, http.StatusOK)
			view.Get(t, testserver.ConfigMapsPath).Expect(t, http.StatusOK)
			view.Get(t, "/api/v1/secrets").Expect(t, tc.code)
			expectOutput(t, kubectl.Run(t, "kcp", "claims", "get", "apibinding"), "wildwest configmaps * Accepted", "wildwest secrets * "+tc.secrets)

			kubectl.Run(t, "kcp", "claims", "reject", "wildwest", "--resource=configmaps")
			view.Get(t, testserver.ConfigMapsPath).Expect(t, http.StatusForbidden)
			kubectl.Run(t, "kcp", "claims", "accept", "wildwest", "--resource=secrets")
			view.Get(t, "/api/v1/secrets").Expect(t, http.StatusOK)
		})
	}
}
