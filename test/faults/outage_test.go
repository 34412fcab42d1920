package faults

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/warren-gateway/warren/test/testserver"
)

// loneElection spares a test the second that a member waits before it first leads.
const loneElection = "heartbeat-interval: 10\nelection-timeout: 100\n"

// startLoneMember runs a cluster of one. extra is added to its configuration file.
func startLoneMember(t *testing.T, extra string) *member {
	t.Helper()
	testserver.Warren.Path(t) // built before anything waits on it
	m := startEtcd(t, 1, "http", loneElection+extra)[0]
	m.leads(t)
	return m
}

// startReplicaOn runs a replica that reaches etcd at an address.
func startReplicaOn(t *testing.T, address string, flags ...string) *replica {
	t.Helper()
	r := newReplica(t, append(flags, "--etcd-servers=http://"+address)...)
	r.launch(t)
	r.connect(t)
	return r
}

func startLoneReplica(t *testing.T, flags ...string) (*replica, *member) {
	t.Helper()
	m := startLoneMember(t, "")
	r := startReplicaOn(t, m.address, flags...)
	r.Get(t, "/readyz").Expect(t, http.StatusOK)
	return r, m
}

// awaitLine waits until what read returns has a line that matches a pattern.
func awaitLine(t *testing.T, pattern string, read func() []byte) {
	t.Helper()
	testserver.Eventually(t, "there is a line "+pattern, func() error {
		if text := read(); !regexp.MustCompile(`(?m)^` + pattern + `$`).Match(text) {
			return fmt.Errorf("there is only:\n%s", text)
		}
		return nil
	})
}

func (r *replica) awaitMetric(t *testing.T, pattern string) {
	t.Helper()
	name := pattern[:strings.IndexAny(pattern, `\ `)]
	samples := regexp.MustCompile(`(?m)^` + name + `.*\n`) // or a failure would print every metric
	awaitLine(t, pattern, func() []byte {
		return bytes.Join(samples.FindAll(r.Get(t, "/metrics").Expect(t, http.StatusOK).Body, -1), nil)
	})
}

func TestAnOutageOfEtcdCanBeSeen(t *testing.T) {
	t.Parallel()
	policy, auditLog := filepath.Join(t.TempDir(), "policy"), filepath.Join(t.TempDir(), "audit")
	must(t, os.WriteFile(policy, []byte("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata}]"), 0o600))
	r, m := startLoneReplica(t, "--audit-policy-file="+policy, "--audit-log-path="+auditLog, "--logging-format=json")
	home := r.Root().NewWorkspace(t, "home")
	r.awaitMetric(t, "warren_storage_up 1")
	m.kill()

	var asking sync.WaitGroup // together, as each waits for etcd
	var known, unknown, ready *testserver.Response
	asking.Go(func() { known = home.Get(t, testserver.ConfigMapsPath) })
	asking.Go(func() { unknown = home.WithToken("new").Get(t, testserver.ConfigMapsPath) })
	asking.Go(func() { ready = r.Get(t, "/readyz") })
	r.awaitMetric(t, "warren_storage_up 0")
	asking.Wait()
	if ready.Code != http.StatusServiceUnavailable || !strings.Contains(string(ready.Body), "does not answer") {
		t.Errorf("readiness: %v", ready)
	}
	for _, answer := range []*testserver.Response{known, unknown} {
		id := answer.Expect(t, http.StatusServiceUnavailable).Header.Get("Audit-Id")
		awaitLine(t, `.*"auditID":"`+id+`".*"code":503.*"kcp.io/path":"root:home".*`, func() []byte {
			content, err := os.ReadFile(auditLog)
			must(t, err)
			return content
		})
	}
	r.awaitMetric(t, `apiserver_request_total\{code="503",group="",resource="configmaps",verb="LIST"\} 2`)
	if top := r.Get(t, "/debug/top").Expect(t, http.StatusOK); !strings.Contains(string(top.Body), home.Path) {
		t.Errorf("the workspace is missing: %v", top)
	}
	r.Get(t, "/livez").Expect(t, http.StatusOK)

	m.start(t)
	r.Await(t, "/readyz", http.StatusOK)
	r.awaitMetric(t, "warren_storage_up 1")

	// etcd's client and gRPC have loggers of their own.
	r.process.Stop(t, syscall.SIGTERM)
	_, afterGreeting, _ := strings.Cut(r.process.Output(t), "get workspaces\n\n")
	for line := range strings.Lines(afterGreeting) {
		if !json.Valid([]byte(line)) {
			t.Errorf("a line of the log is not JSON: %s", line)
		}
	}
}

func TestAReplicaThatCannotFollowEtcdIsNotReady(t *testing.T) {
	t.Parallel()
	r, m := startLoneReplica(t)
	r.Root().CreateConfigMap(t, "sealed")
	client := m.dial(t)
	stored, err := client.Get(t.Context(), "/warren/", clientv3.WithPrefix(), clientv3.WithKeysOnly())
	must(t, err)
	for _, kv := range stored.Kvs {
		if key := string(kv.Key); strings.HasSuffix(key, "/sealed") { // as if a replica with a newer key had written it
			_, err = client.Put(t.Context(), key, "k8s:enc:aesgcm:v1:newer:unreadable")
			must(t, err)
		}
	}

	if why := r.Get(t, "/readyz").Expect(t, http.StatusServiceUnavailable); !strings.Contains(string(why.Body), "lost track") {
		t.Errorf("readiness does not say why: %v", why)
	}
	r.process.AwaitOutput(t, "cannot decrypt")
	r.awaitMetric(t, "warren_storage_up 1")
	r.awaitMetric(t, `warren_storage_lag_revisions [1-9]\d*`)
	r.Get(t, "/livez").Expect(t, http.StatusOK)
}
