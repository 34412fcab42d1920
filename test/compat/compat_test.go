// Package compat tests warren with other people's programs: kubectls, kcp's
// plugins, Helm and the JavaScript client in front of it, and a kube-apiserver
// behind it. `make test-compat` runs it, and `make test` leaves it out.
package compat

import (
	"fmt"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

const (
	rbacPath    = "/apis/rbac.authorization.k8s.io/v1"
	cowboysPath = "/apis/wildwest.dev/v1/namespaces/default/cowboys"

	cowboysCRD testserver.YAML = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: cowboys.wildwest.dev}
spec:
  group: wildwest.dev
  scope: Namespaced
  names: {kind: Cowboy, plural: cowboys}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec: {type: object, properties: {intent: {type: string, description: What he is up to.}}}`
)

// users are alice, whom the targets let do anything, and bob, whom they do not.
var users = []testserver.Option{testserver.WithUser("alice", "riders"), testserver.WithUser("bob")}

// startGateway runs a warren that may mount servers on loopback.
func startGateway(t *testing.T) *testserver.Server {
	t.Helper()
	loopback := testserver.WithOptions(func(o *server.Options) { o.EgressAllow = []string{"127.0.0.0/8"} })
	return testserver.Start(t, append([]testserver.Option{loopback}, users...)...)
}

// furnish gives a workspace or cluster the kind Cowboy, and makes alice its admin.
func furnish(t *testing.T, admin *testserver.Client) {
	t.Helper()
	admin.Create(t, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", cowboysCRD)
	bind(t, admin, "cluster-admin", "alice")
	// A kube-apiserver catches up with both a little later.
	admin.Await(t, "/openapi/v3/apis/wildwest.dev/v1", http.StatusOK)
	admin.WithHeader("Impersonate-User", "alice").Await(t, cowboysPath, http.StatusOK)
	testserver.Eventually(t, "OpenAPI v2 has the kind", func() error {
		if answer := admin.Get(t, "/openapi/v2"); answer.Field(t, "definitions", "dev.wildwest.v1.Cowboy", "type") == "" {
			return fmt.Errorf("%v", answer)
		}
		return nil
	})
}

func bind(t *testing.T, admin *testserver.Client, role, user string) {
	t.Helper()
	admin.Create(t, rbacPath+"/clusterrolebindings", testserver.YAML(fmt.Sprintf(`
metadata: {name: %[1]s-%[2]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]s}
subjects: [{kind: User, name: %[2]s}]`, role, user)))
}

// mount puts target below a new tenant of the gateway, lets alice and bob in,
// and returns the gateway's admin at the mount's URL.
func mount(t *testing.T, gateway *testserver.Server, target *testserver.Client) *testserver.Client {
	t.Helper()
	config := target.RESTConfig()
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"target": {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"target": {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{"target": {Cluster: "target", AuthInfo: "target"}},
		CurrentContext: "target",
	})
	must(t, err)
	parent := gateway.NewTenant(t)
	parent.Create(t, "/api/v1/namespaces/default/secrets", corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "target"}, Data: map[string][]byte{"kubeconfig": kubeconfig},
	})
	parent.Create(t, testserver.WorkspacesPath, testserver.YAML(`
apiVersion: tenancy.kcp.io/v1alpha1
kind: Workspace
metadata: {name: mounted}
spec: {mount: {ref: {apiVersion: v1, kind: Secret, namespace: default, name: target}}}`))
	parent.Create(t, rbacPath+"/clusterroles", testserver.YAML(`
metadata: {name: visitor}
rules: [{apiGroups: [tenancy.kcp.io], resources: [workspaces], resourceNames: [mounted], verbs: [access]}]`))
	bind(t, parent.Client, "visitor", "alice")
	bind(t, parent.Client, "visitor", "bob")
	mounted := gateway.At("/clusters/" + parent.Path + ":mounted")
	mounted.As("alice").Await(t, "/version", http.StatusOK)
	return mounted
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
