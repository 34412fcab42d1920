package faults

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/warren-gateway/warren/test/testpostgres"
	"github.com/warren-gateway/warren/test/testserver"
)

// pair is a PostgreSQL and its standby. They keep two ports between them, which the replicas' URLs name.
type pair struct {
	primary, standby *testpostgres.Server
	replication      link
}

func startPair(t *testing.T, synchronous bool) *pair {
	t.Helper()
	p := &pair{primary: testpostgres.Start(t, testserver.FreePort(t), "max_wal_size = 128MB", "wal_keep_size = 128MB", "wal_retrieve_retry_interval = 50ms")}
	p.addStandby(t, testserver.FreePort(t))
	if synchronous {
		for _, server := range []*testpostgres.Server{p.primary, p.standby} {
			must(t, testpostgres.Exec(server.AdminURL(), "ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()"))
		}
		testserver.Eventually(t, "the standby is synchronous", func() error {
			if !testpostgres.Value[bool](t, p.primary.AdminURL(), "SELECT count(*) > 0 FROM pg_stat_replication WHERE sync_state = 'sync'") {
				return errors.New("it is not")
			}
			return nil
		})
	}
	return p
}

func (p *pair) addStandby(t *testing.T, port string) {
	t.Helper()
	standby, err := p.primary.Standby(port, p.replication.to(t, p.primary.Address()))
	must(t, err)
	t.Cleanup(standby.Remove)
	p.standby = standby
}

func (p *pair) startPrimary(t testing.TB) {
	t.Helper()
	testserver.Eventually(t, "the old processes have gone", p.primary.Start)
}

// failOver loses the primary, and whatever is still on its way to the standby after some time without replication.
func (p *pair) failOver(t *testing.T, meanwhile func()) {
	t.Helper()
	func() {
		p.replication.cut()
		defer p.replication.mend()
		meanwhile()
		p.primary.Remove()
		p.replication.sever()
	}()
	must(t, testpostgres.Exec(p.standby.AdminURL(), "SELECT pg_promote()"))
	free := p.primary.Port()
	p.primary = p.standby
	p.addStandby(t, free)
}

// newReplica launches one that reaches both servers over its link.
func (p *pair) newReplica(t *testing.T, flags ...string) *replica {
	t.Helper()
	r := newReplica(t, flags...)
	r.args = append(r.args, "--postgres-url="+testpostgres.URLAt(r.link.to(t, p.primary.Address()), r.link.to(t, p.standby.Address())))
	r.launch(t)
	return r
}

// startOnPostgres launches two replicas at once, so that they race to make the tables.
func startOnPostgres(t *testing.T, synchronous bool, flags ...string) *deployment {
	t.Helper()
	p := startPair(t, synchronous)
	testserver.Warren.Path(t) // built before anything waits on it
	d := &deployment{postgres: p, replicas: []*replica{p.newReplica(t, flags...), p.newReplica(t, flags...)}}
	for _, r := range d.replicas {
		r.connect(t)
	}
	return d
}

// awaitWaitingCommit needs the replication to be cut.
func (p *pair) awaitWaitingCommit(t *testing.T) {
	t.Helper()
	testserver.Eventually(t, "a commit waits for the standby", func() error {
		if !testpostgres.Value[bool](t, p.primary.AdminURL(), "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'") {
			return errors.New("none does")
		}
		return nil
	})
}

// inMidCommit does something once a commit is on the primary's disk, and has not been answered.
func (p *pair) inMidCommit(t *testing.T, do func()) {
	t.Helper()
	p.replication.cut()
	defer p.replication.mend()
	p.awaitWaitingCommit(t)
	do()
}

var postgresFaults = []fault{
	{"kill PostgreSQL", 3, func(t *testing.T, d *deployment, _ *workload, _ *rand.Rand) {
		d.postgres.primary.Kill(t)
		d.postgres.startPrimary(t)
	}},
	{"end PostgreSQL's sessions in mid-commit", 4, func(t *testing.T, d *deployment, _ *workload, _ *rand.Rand) {
		d.postgres.inMidCommit(t, func() {
			must(t, testpostgres.Exec(d.postgres.primary.AdminURL(), "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'warren'"))
		})
	}},
	{"close the replicas' connections in mid-commit", 4, func(t *testing.T, d *deployment, _ *workload, _ *rand.Rand) {
		d.postgres.inMidCommit(t, func() {
			for _, r := range d.replicas {
				r.link.sever()
			}
		})
	}},
	{"promote the standby", 2, func(t *testing.T, d *deployment, _ *workload, _ *rand.Rand) {
		d.postgres.failOver(t, func() { d.postgres.awaitWaitingCommit(t) })
	}},
	{"promote the standby after commits have timed out", 1, func(t *testing.T, d *deployment, _ *workload, _ *rand.Rand) {
		d.postgres.failOver(t, func() { time.Sleep(5 * time.Second) })
	}},
}

func TestPostgreSQLHoldsTheGuarantees(t *testing.T) {
	t.Parallel()
	kinds := slices.Concat(replicaFaults, postgresFaults)
	endure(t, startOnPostgres(t, true, enduranceFlags(t)...), kinds, max(*faultCount, len(kinds)))
}
