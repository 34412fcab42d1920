package faults

import (
	"flag"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
)

var (
	faultCount = flag.Int("faults", 8, "how many faults to inject, a quarter of them with the embedded etcd")
	faultSeed  = flag.Uint64("seed", 1, "seed of the order of faults and of the clients' choices")
)

// A fault breaks something, lets the clients meet that, and mends it.
type fault struct {
	name   string
	inject func(t *testing.T, d *deployment, w *workload, random *rand.Rand)
}

var killReplica = fault{"kill a server", func(t *testing.T, d *deployment, _ *workload, random *rand.Rand) {
	pick(random, d.replicas).crash(t)
}}

var replicaFaults = []fault{
	killReplica,
	{"kill the leading replica", func(t *testing.T, d *deployment, _ *workload, _ *rand.Rand) { d.leader(t).crash(t) }},
	{"kill an etcd member", func(t *testing.T, d *deployment, w *workload, random *rand.Rand) {
		doWithout(t, w, pick(random, d.members))
	}},
	{"kill etcd's leader", func(t *testing.T, d *deployment, w *workload, _ *rand.Rand) {
		// During an election none leads, and any will do.
		doWithout(t, w, d.members[max(0, slices.IndexFunc(d.members, func(m *member) bool { return m.leads(t) }))])
	}},
	{"cut a replica off from etcd", func(t *testing.T, d *deployment, _ *workload, random *rand.Rand) {
		r := pick(random, d.replicas)
		func() {
			r.link.cut()
			defer r.link.mend()
			if refusal := r.Root().Get(t, "/api/v1/namespaces").Expect(t, http.StatusServiceUnavailable).Status(t); !strings.Contains(refusal.Message, "etcd") {
				t.Errorf("the refusal does not name etcd: %s", refusal.Message)
			}
		}()
		r.Await(t, "/readyz", http.StatusOK)
	}},
}

func doWithout(t *testing.T, w *workload, m *member) {
	m.kill()
	w.awaitProgress(t)
	m.start(t)
	m.leads(t)
}

func TestReplicasKeepTheGuarantees(t *testing.T) {
	t.Parallel()
	endure(t, startReplicas(t, 3), replicaFaults, *faultCount-*faultCount/4)
}

func TestTheEmbeddedEtcdKeepsTheGuarantees(t *testing.T) {
	t.Parallel()
	endure(t, startEmbedded(t), []fault{killReplica}, *faultCount/4)
}

// endure injects each kind of fault in turn, in a seeded order, and then checks the history.
func endure(t *testing.T, d *deployment, kinds []fault, count int) {
	random := rand.New(rand.NewPCG(*faultSeed, 0))
	w, stop := startWorkload(t, d, *faultSeed)
	w.awaitProgress(t)
	var order []int
	for range count {
		if len(order) == 0 {
			order = random.Perm(len(kinds))
		}
		t.Log(kinds[order[0]].name)
		kinds[order[0]].inject(t, d, w, random)
		order = order[1:]
		w.awaitProgress(t)
	}
	stop()
	w.readFinal(t, d.replicas[0].Client)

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
