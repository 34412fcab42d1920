package faults

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/warren-gateway/warren/test/testserver"
)

// rotation is two replicas that read one encryption configuration, each when it starts.
type rotation struct {
	file     string
	replicas [2]*replica
	etcd     *clientv3.Client
	secrets  int
}

func startRotation(t *testing.T) *rotation {
	t.Helper()
	m := startLoneMember(t, "")
	r := &rotation{file: filepath.Join(t.TempDir(), "encryption.yaml"), etcd: m.dial(t)}
	r.configure(t, "old")
	for i := range r.replicas {
		r.replicas[i] = startReplicaOn(t, m.address, "--encryption-provider-config="+r.file)
	}
	r.expectAllServe(t)
	return r
}

func (r *rotation) configure(t *testing.T, names ...string) {
	t.Helper()
	keys := make([]string, len(names))
	for i, name := range names {
		keys[i] = fmt.Sprintf("{name: %s, secret: %s}", name, base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%-32s", name)))
	}
	must(t, os.WriteFile(r.file, fmt.Appendf(nil, `
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{secretbox: {keys: [%s]}}]}]`, strings.Join(keys, ", ")), 0o600))
}

func (r *rotation) restart(t *testing.T, i int) {
	t.Helper()
	if code := r.replicas[i].process.Stop(t, syscall.SIGTERM); code != 0 {
		t.Fatalf("a replica exited with %d:\n%s", code, r.replicas[i].process.Output(t))
	}
	r.replicas[i].launch(t)
	r.replicas[i].connect(t)
}

// expectAllServe has each replica write a Secret, and then read all that either has written.
func (r *rotation) expectAllServe(t *testing.T) {
	t.Helper()
	const secrets = "/api/v1/namespaces/default/secrets"
	for _, writer := range r.replicas {
		r.secrets++
		writer.Root().Create(t, secrets, fmt.Sprintf(`{"metadata": {"name": "s%d"}, "stringData": {"a": "hunter2"}}`, r.secrets))
	}
	for _, reader := range r.replicas {
		reader.Get(t, "/readyz").Expect(t, http.StatusOK)
		list := reader.Root().Get(t, secrets).Expect(t, http.StatusOK)
		if got := bytes.Count(list.Body, base64.StdEncoding.AppendEncode(nil, []byte("hunter2"))); got != r.secrets {
			t.Fatalf("a replica reads %d of %d Secrets: %v", got, r.secrets, list)
		}
	}
}

// under counts the values in etcd that a key has encrypted.
func (r *rotation) under(t *testing.T, key string) (count int) {
	t.Helper()
	stored, err := r.etcd.Get(t.Context(), "/warren/", clientv3.WithPrefix())
	must(t, err)
	for _, kv := range stored.Kvs {
		if bytes.HasPrefix(kv.Value, []byte("k8s:enc:secretbox:v1:"+key+":")) {
			count++
		}
	}
	return count
}

func (r *rotation) roll(t *testing.T, keys ...string) {
	t.Helper()
	r.configure(t, keys...)
	for i := range r.replicas {
		r.restart(t, i)
		r.expectAllServe(t)
	}
}

func TestKeysRotateWhileReplicasServe(t *testing.T) {
	t.Parallel()
	r := startRotation(t)
	r.roll(t, "old", "new")
	if count := r.under(t, "new"); count != 0 {
		t.Errorf("%d values are under a key that is only listed second", count)
	}
	r.roll(t, "new", "old")
	for _, replica := range r.replicas {
		replica.awaitMetric(t, "warren_stale_encrypted_values 0")
	}
	if old, current := r.under(t, "old"), r.under(t, "new"); old != 0 || current < r.secrets {
		t.Fatalf("of %d Secrets, %d values are under the old key and %d under the new", r.secrets, old, current)
	}
	r.roll(t, "new")
}

func TestAReplicaRewritesNothingWithAKeyThatAnotherLacks(t *testing.T) {
	t.Parallel()
	r := startRotation(t)
	awaitTwoCandidates(t, r.etcd) // which is how each learns of the other's configuration
	r.configure(t, "new", "old")
	r.restart(t, 0)
	if count := r.under(t, "new"); count != 0 {
		t.Errorf("%d values are under the new key", count)
	}
	r.replicas[0].awaitMetric(t, `warren_stale_encrypted_values [1-9]\d*`)
	r.replicas[1].Root().Get(t, testserver.WorkspacesPath).Expect(t, http.StatusOK)

	// Once the other has gone, the rewrite needs no further start.
	r.replicas[1].process.Stop(t, syscall.SIGTERM)
	r.replicas[0].awaitMetric(t, "warren_stale_encrypted_values 0")
	if count := r.under(t, "old"); count != 0 {
		t.Errorf("%d values are still under the old key", count)
	}
}
