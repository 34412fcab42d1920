package faults

import (
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.uber.org/zap"

	"github.com/warren-gateway/warren/test/testserver"
)

func example(t *testing.T, name string) testserver.YAML {
	t.Helper()
	content, err := os.ReadFile(testserver.RepositoryPath(t, "config/examples/"+name))
	must(t, err)
	return testserver.YAML(content)
}

func TestReplicasActAsOne(t *testing.T) {
	t.Parallel()
	d := startReplicas(t, 1)
	actAsOne(t, d, d.members[0].kill, d.members[0].start)
}

func TestAnotherProgramsKeysHoldNoRequestUp(t *testing.T) {
	t.Parallel()
	r, m := startLoneReplica(t)
	_, err := m.dial(t).Put(t.Context(), "/other/key", "value")
	must(t, err)
	r.Root().Get(t, testserver.WorkspacesPath).Expect(t, http.StatusOK)
}

func actAsOne(t *testing.T, d *deployment, killDatabase func(), startDatabase func(testing.TB)) {
	a, b := d.replicas[0], d.replicas[1]
	const provider, consumer = "/clusters/root:provider", "/clusters/root:consumer"

	t.Run("what one makes the other can use at once", func(t *testing.T) {
		a.Root().NewWorkspace(t, "provider")
		b.At(provider).Create(t, "/apis/apis.kcp.io/v1alpha1/apiresourceschemas", example(t, "schema.yaml"))
		a.At(provider).Create(t, "/apis/apis.kcp.io/v1alpha2/apiexports", example(t, "export.yaml"))
		b.Root().NewWorkspace(t, "consumer")
		bound := a.At(consumer).Create(t, "/apis/apis.kcp.io/v1alpha2/apibindings", example(t, "binding.yaml"))
		if phase := bound.Field(t, "status", "phase"); phase != "Bound" {
			t.Errorf("the binding is %q", phase)
		}
		b.At(consumer).Kubectl().Apply(t, example(t, "database.yaml"))
		for i := range 50 {
			b.At(consumer).Get(t, (&testserver.Workspace{Client: a.At(consumer)}).CreateConfigMap(t, fmt.Sprint("c", i))).Expect(t, http.StatusOK)
		}
	})
	t.Run("a token that one signs the other accepts", func(t *testing.T) {
		const accounts = "/api/v1/namespaces/default/serviceaccounts"
		a.At(consumer).Create(t, accounts, testserver.YAML("metadata: {name: robot}"))
		token := a.At(consumer).Create(t, accounts+"/robot/token", testserver.YAML("spec: {}")).Field(t, "status", "token")
		b.At(consumer).WithToken(token).Get(t, "/apis").Expect(t, http.StatusOK)
		a.At(consumer).Do(t, http.MethodDelete, accounts+"/robot", nil).Expect(t, http.StatusOK)
		b.At(consumer).WithToken(token).Get(t, "/apis").Expect(t, http.StatusUnauthorized)
	})
	t.Run("without the database they say so, and then recover", func(t *testing.T) {
		killDatabase()
		b.At(consumer).Do(t, http.MethodPost, testserver.ConfigMapsPath, configMap("lost", "")).Expect(t, http.StatusServiceUnavailable, http.StatusGatewayTimeout)
		if why := a.Get(t, "/readyz").Expect(t, http.StatusServiceUnavailable); !strings.Contains(string(why.Body), d.database()) {
			t.Errorf("readiness does not say why: %v", why)
		}
		a.Get(t, "/livez").Expect(t, http.StatusOK)
		startDatabase(t)
		a.Await(t, consumer+testserver.ConfigMapsPath, http.StatusOK)
		b.Await(t, "/readyz", http.StatusOK)
	})
	t.Run("the other takes the controllers over", func(t *testing.T) {
		leader, other := d.leader(t), a
		if leader == a {
			other = b
		}
		if code := leader.process.Stop(t, syscall.SIGTERM); code != 0 {
			t.Errorf("the leader exited with %d:\n%s", code, leader.process.Output(t))
		}
		other.Root().Do(t, http.MethodDelete, testserver.WorkspacesPath+"/consumer", nil).Expect(t, http.StatusOK)
		other.Root().Await(t, testserver.WorkspacesPath+"/consumer", http.StatusNotFound)
	})
}

func TestAReplicaUsesTLSToEtcd(t *testing.T) {
	t.Parallel()
	// etcd's own self-signed certificate serves as the CA, and as both sides' identity.
	files, err := transport.SelfCert(zap.NewNop(), t.TempDir(), []string{"127.0.0.1:0"}, 1, x509.ExtKeyUsageClientAuth)
	must(t, err)
	member := startEtcd(t, 1, "https", fmt.Sprintf(
		"client-transport-security: {cert-file: %[1]q, key-file: %[2]q, trusted-ca-file: %[1]q, client-cert-auth: true}", files.CertFile, files.KeyFile))[0]
	r := newReplica(t, "--etcd-servers=https://"+member.address, "--etcd-cafile="+files.CertFile, "--etcd-certfile="+files.CertFile, "--etcd-keyfile="+files.KeyFile)
	r.launch(t)
	r.connect(t)
	r.Root().NewWorkspace(t, "safe").CreateConfigMap(t, "plans")
	if _, err := os.Stat(filepath.Join(r.dir, "etcd")); !os.IsNotExist(err) {
		t.Errorf("a replica has an etcd of its own: %v", err)
	}
}
