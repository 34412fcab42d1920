package faults

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/keyutil"

	"github.com/warren-gateway/warren/test/testserver"
)

// restartWith stops a replica as an operator would, and starts it with more flags than base.
func (r *replica) restartWith(t *testing.T, base []string, flags ...string) {
	t.Helper()
	r.process.Stop(t, syscall.SIGTERM)
	r.args = slices.Concat(base, flags)
	r.launch(t)
	r.connect(t)
}

func (r *replica) file(t *testing.T, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(r.dir, name))
	must(t, err)
	return content
}

// withCredentialsOf reaches a replica with another's CA and token, as through a load balancer.
func (r *replica) withCredentialsOf(t *testing.T, other *replica) *testserver.Client {
	config := other.RESTConfig()
	config.Host = r.RESTConfig().Host
	return testserver.FromRESTConfig(t, config)
}

func TestReplicasThatStartTogetherShareOneIdentity(t *testing.T) {
	t.Parallel()
	d := startReplicas(t, 1, "--shared-identity")
	a, b := d.replicas[0], d.replicas[1]
	old := b.withCredentialsOf(t, a).Root()
	watch := old.Watch(t, testserver.ConfigMapsPath+"?watch=true")
	kubeconfig, err := clientcmd.Load(b.file(t, "admin.kubeconfig"))
	must(t, err)
	if got := kubeconfig.Clusters[kubeconfig.Contexts["external"].Cluster].Server; got != "https://warren.example/clusters/root" {
		t.Errorf("the context external leads to %s", got)
	}

	if command := testserver.Launch(t, a.dir, "admin", "rotate-token", "--root-directory="+a.dir); command.Wait(t) != 0 {
		t.Fatal(command.Output(t))
	}
	old.Get(t, "/api").Expect(t, http.StatusUnauthorized)
	a.connect(t)
	b.withCredentialsOf(t, a).Root().CreateConfigMap(t, "unseen")
	for _, event := range watch.Rest(t) {
		if event.Type != "ERROR" {
			t.Errorf("the old token's watch got %v", event)
		}
	}
	testserver.Eventually(t, "the other replica's files have the new token", func() error {
		token := a.file(t, "admin.token")
		if !bytes.Equal(b.file(t, "admin.token"), token) || !bytes.Contains(b.file(t, "admin.kubeconfig"), bytes.TrimSpace(token)) {
			return os.ErrNotExist
		}
		return nil
	})

	// A replica that has lost its directory is the same again.
	b.process.Stop(t, os.Kill)
	must(t, os.RemoveAll(b.dir))
	must(t, os.Mkdir(b.dir, 0o700))
	b.launch(t)
	b.process.AwaitReady(t)
	b.withCredentialsOf(t, a).Root().Get(t, "/api").Expect(t, http.StatusOK)
}

func TestReplicasKeepTheirOwnIdentitiesUntilTold(t *testing.T) {
	t.Parallel()
	d := startReplicas(t, 1)
	a, b := d.replicas[0], d.replicas[1]
	b.WithToken(a.RESTConfig().BearerToken).Root().Get(t, "/api").Expect(t, http.StatusUnauthorized)
	first, former := &replica{Client: a.Client}, b.file(t, "ca.key")
	for _, r := range d.replicas {
		r.restartWith(t, r.args, "--shared-identity")
		r.withCredentialsOf(t, first).Root().Get(t, "/api").Expect(t, http.StatusOK)
	}
	if !bytes.Contains(b.file(t, "ca.former.pem"), former) {
		t.Error("the CA that was replaced is lost")
	}
}

// The steps are those of the guide. After each restart, each replica signs a token, and all tokens so far work at both.
func TestTheServiceAccountKeyRotatesWithoutA401(t *testing.T) {
	t.Parallel()
	d := startReplicas(t, 1)
	const accounts = "/api/v1/namespaces/default/serviceaccounts"
	d.replicas[0].Root().Create(t, accounts, testserver.YAML("metadata: {name: robot}"))
	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	must(t, err)
	file := filepath.Join(t.TempDir(), "new.pem")
	must(t, os.WriteFile(file, key, 0o600))

	var tokens []string
	check := func(when string) {
		t.Helper()
		for _, r := range d.replicas {
			tokens = append(tokens, r.Root().Create(t, accounts+"/robot/token", testserver.YAML("spec: {}")).Field(t, "status", "token"))
		}
		for i, r := range d.replicas {
			for n, token := range tokens {
				if got := r.Root().WithToken(token).Get(t, "/api"); got.Code != http.StatusOK {
					t.Errorf("%s, token %d at replica %d: %v", when, n, i, got)
				}
			}
		}
	}
	bases := [][]string{d.replicas[0].args, d.replicas[1].args}
	roll := func(flags ...string) {
		for i, r := range d.replicas {
			r.restartWith(t, bases[i], flags...)
			check(fmt.Sprintf("once replica %d has %v", i, flags))
		}
	}
	check("at first")
	roll("--service-account-key-file=" + file)
	roll("--service-account-signing-key-file=" + file)
	oldest := tokens[0]
	tokens = tokens[len(tokens)-2:] // the others have had time to expire
	roll("--service-account-signing-key-file="+file, "--service-account-delete-generated-key")
	for _, r := range d.replicas {
		r.Root().WithToken(oldest).Get(t, "/api").Expect(t, http.StatusUnauthorized)
	}
}
