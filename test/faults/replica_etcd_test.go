package faults

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"

	"github.com/warren-gateway/warren/test/testserver"
)

// startLeaderAndStandby returns once both stand for election.
func startLeaderAndStandby(t *testing.T) (leader, standby *replica, m *member) {
	t.Helper()
	leader, m = startLoneReplica(t)
	leader.awaitMetric(t, "warren_leader 1")
	standby = startReplicaOn(t, m.address)
	awaitTwoCandidates(t, m.dial(t))
	return leader, standby, m
}

func awaitTwoCandidates(t *testing.T, client *clientv3.Client) {
	t.Helper()
	testserver.Eventually(t, "both are candidates", func() error {
		candidates, err := client.Get(t.Context(), "/warren/system/leader/", clientv3.WithPrefix())
		if err == nil && candidates.Count != 2 {
			err = fmt.Errorf("%d are", candidates.Count)
		}
		return err
	})
}

func TestAStandbyKeepsUpWithAnotherProgramsWrites(t *testing.T) {
	t.Parallel()
	leader, standby, m := startLeaderAndStandby(t)
	other := m.dial(t)
	write := func() {
		_, err := other.Put(t.Context(), "/other/key", "value")
		must(t, err)
	}
	for i := range 5 {
		write()
		standby.Get(t, "/readyz").Expect(t, http.StatusOK)
		write()
		path := standby.Root().CreateConfigMap(t, fmt.Sprint("c", i))
		write()
		leader.Root().Get(t, path).Expect(t, http.StatusOK)
	}

	// With no request to hurry it, it must still not seem to lag, which is an alert.
	write()
	standby.awaitMetric(t, "warren_storage_lag_revisions 0")
	standby.awaitMetric(t, "warren_storage_reloads_total 0")
}

func (m *member) saveSnapshot(t *testing.T) (file string) {
	t.Helper()
	stream, err := m.dial(t).SnapshotWithVersion(t.Context())
	must(t, err)
	defer stream.Snapshot.Close()
	content, err := io.ReadAll(stream.Snapshot)
	must(t, err)
	file = filepath.Join(t.TempDir(), "snapshot")
	must(t, os.WriteFile(file, content, 0o600))
	return file
}

// restoreSnapshot does as `etcdutl snapshot restore` does without --bump-revision.
func (m *member) restoreSnapshot(t *testing.T, file string) {
	t.Helper()
	m.kill()
	must(t, os.RemoveAll(m.dataDir))
	must(t, snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath: file, OutputDataDir: m.dataDir, Name: m.name, PeerURLs: []string{m.peerURL}, InitialCluster: m.name + "=" + m.peerURL,
	}))
	m.start(t)
}

func TestReplicasNoticeThatEtcdWasRestored(t *testing.T) {
	t.Parallel()
	const events = "/api/v1/namespaces/default/events"
	event := testserver.YAML("{metadata: {generateName: e}, involvedObject: {namespace: default}}")
	leader, standby, m := startLeaderAndStandby(t)
	kept := leader.Root().CreateConfigMap(t, "kept")
	backup := m.saveSnapshot(t)
	var lost string
	for i := range 30 {
		lost = leader.Root().CreateConfigMap(t, fmt.Sprint("lost", i))
	}
	standby.Root().Create(t, events, event) // under a lease that the backup lacks
	resume := testserver.ConfigMapsPath + "?watch=true&resourceVersion=" + standby.Root().Get(t, lost).Field(t, "metadata", "resourceVersion")
	open := standby.Root().Watch(t, resume)

	m.restoreSnapshot(t, backup)
	wantExpired(t, open.Next(t)) // with no request to make it look
	for _, r := range []*replica{leader, standby} {
		r.process.AwaitOutput(t, "revision has gone back")
		r.Await(t, "/readyz", http.StatusOK)
		r.Root().Get(t, lost).Expect(t, http.StatusNotFound)
		r.Root().Get(t, kept).Expect(t, http.StatusOK)
	}
	wantExpired(t, standby.Root().Watch(t, resume).Next(t))
	leader.Root().Get(t, standby.Root().CreateConfigMap(t, "new")).Expect(t, http.StatusOK)
	standby.Root().Create(t, events, event)
}

func TestAStandbyTakesOverAfterARestore(t *testing.T) {
	t.Parallel()
	first, second, m := startLeaderAndStandby(t)
	third := startReplicaOn(t, m.address)
	third.Root().CreateConfigMap(t, "kept")
	backup := m.saveSnapshot(t)
	for i := range 30 {
		first.Root().CreateConfigMap(t, fmt.Sprint("lost", i))
	}
	// The third now waits for the second, from a revision that the backup has not reached.
	first.process.Stop(t, syscall.SIGTERM)
	second.awaitMetric(t, "warren_leader 1")

	m.restoreSnapshot(t, backup)
	second.process.AwaitOutput(t, "revision has gone back")
	second.process.Stop(t, syscall.SIGTERM)
	third.awaitMetric(t, "warren_leader 1")
}

func TestCompactRecoversAFullEtcdThoughAMemberIsAway(t *testing.T) {
	t.Parallel()
	m := startLoneMember(t, "quota-backend-bytes: 8000000")
	absent := freeAddress(t)
	r, other := startReplicaOn(t, absent+",http://"+m.address), m.dial(t)
	kept := r.Root().CreateConfigMap(t, "kept")
	var err error
	for i := 0; i < 200 && err == nil; i++ {
		_, err = other.Put(t.Context(), "/other/key", strings.Repeat("x", 500_000))
	}
	if !errors.Is(err, rpctypes.ErrNoSpace) {
		t.Fatalf("filling etcd: %v", err)
	}
	refusal := r.Root().Do(t, http.MethodPost, testserver.ConfigMapsPath, configMapOfSize("refused", 1)).Expect(t, http.StatusInsufficientStorage)
	if !strings.Contains(refusal.Status(t).Message, "warren compact") {
		t.Errorf("the refusal names no remedy: %v", refusal)
	}
	r.Root().Get(t, kept).Expect(t, http.StatusOK)

	compact := testserver.Launch(t, r.dir, "compact", "--root-directory="+r.dir)
	if code, output := compact.Wait(t), compact.Output(t); code != 1 || !strings.Contains(output, "defragmenting http://"+absent) {
		t.Errorf("compact ended with %d, and must name the member that is away:\n%s", code, output)
	}
	r.Root().CreateConfigMap(t, "after")
}
