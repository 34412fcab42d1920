package faults

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	// Together these are twenty times the cache.
	ballastObjects, ballastBytes = 160, 128 << 10
	// plainText is all over the ballast, and must be nowhere in the database.
	plainText = "for-the-tenant-alone"
)

// ballast is data that is read all the time, and so pushes the other clients' out of the cache.
type ballast struct {
	*workload
	clients []corev1client.ConfigMapInterface
}

func ballastName(i int) string { return fmt.Sprintf("ballast-%03d", i) }

func ballastValue(name string) string {
	return strings.Repeat(name+plainText, ballastBytes/len(name+plainText)+1)
}

func startBallast(t *testing.T, w *workload) *ballast {
	t.Helper()
	w.root().NewWorkspace(t, "ballast")
	b := &ballast{workload: w, clients: w.configMapsAt(t, "/clusters/root:ballast")}
	for i := range ballastObjects {
		_, err := b.clients[0].Create(t.Context(), configMap(ballastName(i), ballastValue(ballastName(i))), metav1.CreateOptions{})
		must(t, err)
	}
	w.repeat(10*pace, func(ctx context.Context, random *rand.Rand) {
		name := ballastName(random.IntN(ballastObjects))
		if got, err := pick(random, b.clients).Get(ctx, name, metav1.GetOptions{}); gone(err) {
			b.expect(ballastIntact, err == nil && got.Data["value"] == ballastValue(name), "%s differs, or: %v", name, err)
		}
	})
	return b
}

func (b *ballast) finish(t *testing.T) {
	for i, r := range b.replicas {
		list, err := b.clients[i].List(t.Context(), metav1.ListOptions{})
		must(t, err)
		values := map[string]string{}
		for _, item := range list.Items {
			values[item.Name] = item.Data["value"]
		}
		for n := range ballastObjects {
			b.expect(ballastIntact, values[ballastName(n)] == ballastValue(ballastName(n)), "%s differs in the list of replica %d", ballastName(n), i)
		}
		r.awaitMetric(t, `warren_storage_cache_misses_total [1-9].*`)
	}
	stored := b.stored(t)
	if encrypted, plain := bytes.Contains(stored, []byte("k8s:enc:aesgcm:")), bytes.Contains(stored, []byte(plainText)); !encrypted || plain {
		t.Errorf("the database holds encrypted values: %t, and plain ones: %t", encrypted, plain)
	}
}

// enduranceFlags encrypt everything, make the cache as small as it can be, and let the visitor sign in.
func enduranceFlags(t *testing.T) []string {
	t.Helper()
	encryption, tokens := filepath.Join(t.TempDir(), "encryption.yaml"), filepath.Join(t.TempDir(), "tokens.csv")
	must(t, os.WriteFile(encryption, []byte(`
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: ["*.*"]
  providers: [{aesgcm: {keys: [{name: one, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}}]`), 0o600))
	must(t, os.WriteFile(tokens, fmt.Appendf(nil, "%s,%s,1\n", testserver.Token(visitor), visitor), 0o600))
	return []string{"--cache-size=1Mi", "--deleted-workspace-retention=24h", "--encryption-provider-config=" + encryption, "--token-auth-file=" + tokens}
}
