package faults

import (
	"flag"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warren-gateway/warren/test/testserver"
)

var (
	faultCount = flag.Int("faults", 8, "how many faults to inject: into PostgreSQL's deployment, and as many into the embedded and the external etcd's together")
	faultSeed  = flag.Uint64("seed", 1, "seed of the order of faults and of the clients' choices")
)

// A fault breaks something, lets the clients meet that, and mends it.
type fault struct {
	name string
	// weight is how often it comes in each round but the first. Those that wait out a timeout are rare.
	weight int
	inject func(t *testing.T, d *deployment, w *workload, random *rand.Rand)
}

var killReplica = fault{"kill a server", 4, func(t *testing.T, d *deployment, _ *workload, random *rand.Rand) {
	pick(random, d.replicas).crash(t)
}}

// replicaFaults are for any shared database.
var replicaFaults = []fault{
	killReplica,
	{"kill the leading replica", 1, func(t *testing.T, d *deployment, _ *workload, _ *rand.Rand) { d.leader(t).crash(t) }},
	{"cut a replica off from the database", 1, func(t *testing.T, d *deployment, _ *workload, random *rand.Rand) {
		r := pick(random, d.replicas)
		func() {
			r.link.cut()
			defer r.link.mend()
			if refusal := r.Root().Get(t, "/api/v1/namespaces").Expect(t, http.StatusServiceUnavailable).Status(t); !strings.Contains(refusal.Message, d.database()) {
				t.Errorf("the refusal does not name the database: %s", refusal.Message)
			}
		}()
		r.Await(t, "/readyz", http.StatusOK)
	}},
	{"stall a replica's link to the database", 10, func(_ *testing.T, d *deployment, _ *workload, random *rand.Rand) {
		// Too short for a timeout: the replica falls behind the other, and then its late writes land.
		r := pick(random, d.replicas)
		r.link.cut()
		defer r.link.mend()
		time.Sleep(time.Duration(100+random.IntN(300)) * time.Millisecond)
	}},
}

var etcdFaults = []fault{
	{"kill an etcd member", 3, func(t *testing.T, d *deployment, w *workload, random *rand.Rand) {
		doWithout(t, w, pick(random, d.members))
	}},
	{"kill etcd's leader", 1, func(t *testing.T, d *deployment, w *workload, _ *rand.Rand) {
		// During an election none leads, and any will do.
		doWithout(t, w, d.members[max(0, slices.IndexFunc(d.members, func(m *member) bool { return m.leads(t) }))])
	}},
}

func doWithout(t *testing.T, w *workload, m *member) {
	m.kill()
	w.awaitProgress(t)
	m.start(t)
	testserver.Eventually(t, "the member listens", func() error { // or else gRPC would rest for a second
		connection, err := net.Dial("tcp", m.address)
		if err != nil {
			return err
		}
		return connection.Close()
	})
	m.leads(t)
}

func TestReplicasKeepTheGuarantees(t *testing.T) {
	t.Parallel()
	endure(t, startReplicas(t, 3, enduranceFlags(t)...), slices.Concat(replicaFaults, etcdFaults), *faultCount-*faultCount/4)
}

func TestTheEmbeddedEtcdKeepsTheGuarantees(t *testing.T) {
	t.Parallel()
	endure(t, startEmbedded(t, enduranceFlags(t)...), []fault{killReplica}, *faultCount/4)
}

// schedule returns faults in a seeded order. It begins with one of each kind, so that a short run has them all.
func schedule(kinds []fault, count int, random *rand.Rand) (order []fault) {
	for len(order) < count {
		var round []fault
		for _, kind := range kinds {
			if len(order) == 0 {
				kind.weight = 1
			}
			round = append(round, slices.Repeat([]fault{kind}, kind.weight)...)
		}
		random.Shuffle(len(round), func(i, j int) { round[i], round[j] = round[j], round[i] })
		order = append(order, round...)
	}
	return order[:count]
}

// endure injects faults while the workload runs, and then checks what that saw and left.
func endure(t *testing.T, d *deployment, kinds []fault, count int) {
	// A server that is killed this often never lives to compact, and each start would replay the whole run.
	const faultsPerCompaction = 20
	random := rand.New(rand.NewPCG(*faultSeed, 0))
	w, stop := startWorkload(t, d, *faultSeed)
	w.awaitProgress(t)
	for i, f := range schedule(kinds, count, random) {
		began := time.Now()
		f.inject(t, d, w, random)
		w.awaitProgress(t)
		t.Logf("fault %d: %s, %v", i+1, f.name, time.Since(began).Round(time.Millisecond))
		if i%faultsPerCompaction == 0 {
			pick(random, d.replicas).compact(t)
		}
	}
	testserver.Eventually(t, "every promise has been tested", w.untested)
	stop()
	for _, r := range d.replicas {
		r.Await(t, "/readyz", http.StatusOK)
	}
	for name, p := range w.parts {
		t.Run(name, p.finish)
	}
	for _, p := range promises {
		t.Logf("%s: tested %d times", p, w.judged[p])
	}

	events := 0
	for _, s := range w.watches {
		events += len(s.events)
	}
	t.Logf("%d faults, %d operations, %d acknowledged writes, %d watch events, %d workspaces", count, len(w.operations), w.acknowledged.Load(), events, len(w.workspaces))
	if events == 0 || len(w.workspaces) == 0 {
		t.Error("the history has too little in it to prove anything")
	}
	for name, check := range guarantees {
		if err := check(&w.history); err != nil {
			t.Errorf("broken, with -seed=%d: %s: %v", *faultSeed, name, err)
		}
	}
}
