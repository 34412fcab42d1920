package faults

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/test/testpostgres"
	"github.com/warren-gateway/warren/test/testserver"
)

// replica is one warren process, which keeps its port and directory when it is started again.
type replica struct {
	*testserver.Client
	dir     string
	args    []string
	link    link
	process *testserver.Process
}

// deployment is one server with its embedded etcd, or replicas with etcd's members or with PostgreSQL.
type deployment struct {
	replicas []*replica
	members  []*member
	postgres *pair
}

// database is its name in messages.
func (d *deployment) database() string {
	if d.postgres != nil {
		return "PostgreSQL"
	}
	return "etcd"
}

func newReplica(t *testing.T, flags ...string) *replica {
	t.Helper()
	r := &replica{dir: t.TempDir()}
	r.args = append([]string{"start", "--root-directory=" + r.dir, "--secure-port=" + testserver.FreePort(t), "--external-url=https://warren.example"}, flags...)
	return r
}

func (r *replica) launch(t testing.TB) { r.process = testserver.Launch(t, r.dir, r.args...) }

func (r *replica) connect(t testing.TB) {
	t.Helper()
	r.process.AwaitReady(t)
	r.Client = testserver.FromKubeconfig(t, filepath.Join(r.dir, "admin.kubeconfig")).At("")
}

func (r *replica) crash(t testing.TB) {
	t.Helper()
	r.process.Stop(t, os.Kill)
	r.launch(t)
	r.process.AwaitReady(t)
}

func startEmbedded(t *testing.T, flags ...string) *deployment {
	t.Helper()
	r := newReplica(t, flags...)
	r.launch(t)
	r.connect(t)
	return &deployment{replicas: []*replica{r}}
}

// quickRecovery makes etcd's elections short, and the log that a member replays when it starts.
const quickRecovery = "heartbeat-interval: 50\nelection-timeout: 500\nsnapshot-count: 200"

// startReplicas launches two replicas at once, so that they race to bootstrap.
func startReplicas(t *testing.T, members int, flags ...string) *deployment {
	t.Helper()
	testserver.Warren.Path(t) // built before anything waits on it
	d := &deployment{members: startEtcd(t, members, "http", quickRecovery), replicas: []*replica{newReplica(t, flags...), newReplica(t, flags...)}}
	d.members[0].leads(t)
	for _, r := range d.replicas {
		var urls []string
		for _, m := range d.members {
			urls = append(urls, "http://"+r.link.to(t, m.address))
		}
		r.args = append(r.args, "--etcd-servers="+strings.Join(urls, ","))
		r.launch(t)
	}
	for _, r := range d.replicas {
		r.connect(t)
	}
	return d
}

// stored returns the database's values as they lie there.
func (d *deployment) stored(t *testing.T) []byte {
	t.Helper()
	file := filepath.Join(d.replicas[0].dir, "etcd/member/snap/db")
	if d.postgres != nil {
		return testpostgres.Value[[]byte](t, d.postgres.primary.URL(), "SELECT string_agg(value, '') FROM warren_changes")
	} else if len(d.members) > 0 {
		file = filepath.Join(d.members[0].dataDir, "member/snap/db")
	}
	content, err := os.ReadFile(file)
	must(t, err)
	return content
}

// compact drops all past revisions, as an operator would beside a running server.
func (r *replica) compact(t testing.TB) {
	t.Helper()
	r.Await(t, "/readyz", http.StatusOK)
	if command := testserver.Launch(t, r.dir, "compact", "--root-directory="+r.dir); command.Wait(t) != 0 {
		t.Errorf("compacting failed: %s", command.Output(t))
	}
}

// leader waits until exactly one replica runs the controllers.
func (d *deployment) leader(t testing.TB) (leader *replica) {
	t.Helper()
	testserver.Eventually(t, "one replica leads", func() error {
		var leaders []*replica
		for _, r := range d.replicas {
			if metrics := r.Get(t, "/metrics"); metrics.Code == http.StatusOK && strings.Contains(string(metrics.Body), "\nwarren_leader 1\n") {
				leaders = append(leaders, r)
			}
		}
		if len(leaders) != 1 {
			return errors.New("none does, or several do")
		}
		leader = leaders[0]
		return nil
	})
	return leader
}
