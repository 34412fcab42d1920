package storage

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
)

// fullHistory is a history with its holdings, and no backend.
type fullHistory struct {
	store    *Store
	history  history
	revision int64
}

func historyFor(changes int64) *fullHistory {
	return &fullHistory{store: &Store{options: Options{CacheBytes: changes * bytesPerChange * historyShare}, holdings: newHoldings()}, history: newHistory()}
}

// write makes changes in a workspace, and returns the revision before them.
func (f *fullHistory) write(tenant, cluster logicalcluster.Name, count int) (before int64) {
	before = f.revision
	for range count {
		f.revision++
		f.history.add(&Change{New: &Record{Key: Secrets.Key(cluster, "default", "a"), Cluster: cluster}, Revision: f.revision, collection: Secrets.Collection})
		f.store.holdings.add(tenant, cluster, 1, f.revision)
		f.store.trimHistory(&f.history)
	}
	return before
}

func (f *fullHistory) holds(cluster logicalcluster.Name, after int64) bool {
	return f.history.holds(Interest{Collection: Secrets.Collection, Cluster: cluster}, after)
}

func numbered(i int) logicalcluster.Name { return logicalcluster.Name(strconv.Itoa(i)) }

func TestWhoLosesChangesWhenTheHistoryIsFull(t *testing.T) {
	t.Parallel()
	const room, modest = 6400, 6400/modestShare - 40
	idle := func(tenant logicalcluster.Name) func(*fullHistory) {
		return func(f *fullHistory) {
			for i := range room {
				f.write(cmp.Or(tenant, numbered(i)), numbered(i), 1)
			}
		}
	}
	busy := func(tenant logicalcluster.Name) func(*fullHistory) {
		return func(f *fullHistory) { f.write(tenant, "busy", 2*room) }
	}
	compacted := func(fill func(*fullHistory)) func(*fullHistory) {
		return func(f *fullHistory) {
			fill(f)
			f.store.space.compacted.Store(f.revision)
		}
	}
	nothing := func(*fullHistory) {}
	for _, tc := range []struct {
		name          string
		before, after func(*fullHistory)
		changes       int
		kept          bool
	}{
		{"beside a busy tenant", nothing, busy("other"), modest, true},
		{"beside a busy sibling", nothing, busy("mine"), modest, true},
		{"beside another tenant's many workspaces", nothing, idle("other"), modest, true},
		{"after many idle tenants", idle(""), nothing, modest / 2, true},
		{"after many idle siblings", idle("mine"), nothing, modest / 2, true},
		{"much, after many idle tenants", idle(""), nothing, room / 2, false},
		{"much, after many idle tenants that have been compacted", compacted(idle("")), nothing, room / 2, true},
		{"before as many changes of others as fit", nothing, idle(""), 1, false},
	} {
		f := historyFor(room)
		tc.before(f)
		start := f.write("mine", "home", tc.changes)
		if tc.after(f); f.holds("home", start) != tc.kept {
			t.Errorf("%s: kept is %t, want %t", tc.name, !tc.kept, tc.kept)
		}
	}
}

func TestHoldingsAgreeWithTheHistory(t *testing.T) {
	t.Parallel()
	random, f := rand.New(rand.NewPCG(1, 0)), historyFor(minHistory)
	h, tenantOf := &f.store.holdings, map[logicalcluster.Name]logicalcluster.Name{}
	for range 2000 {
		cluster := numbered(random.IntN(1 + random.IntN(600)))
		if tenantOf[cluster] == "" || random.IntN(10) == 0 { // it is new, or has moved
			tenantOf[cluster] = numbered(random.IntN(300))
		}
		f.write(tenantOf[cluster], cluster, 1+random.IntN(3))

		type holding struct {
			weight int
			oldest int64
		}
		workspaces, tenants := map[logicalcluster.Name]holding{}, map[logicalcluster.Name]holding{}
		var first holding
		f.history.byCollection.Scan(func(change *Change) bool {
			with := func(held holding) holding { return holding{held.weight + 1, cmp.Or(held.oldest, change.Revision)} }
			of := change.Record().Cluster
			workspaces[of], tenants[tenantOf[of]], first = with(workspaces[of]), with(tenants[tenantOf[of]]), with(first)
			return true
		})
		same := func(want holding, got *holder) bool { return want == holding{got.weight, got.oldest} }
		if !maps.EqualFunc(workspaces, h.workspaces, same) || !maps.EqualFunc(tenants, h.tenants, same) ||
			first != (holding{h.all.weight, h.all.byAge[0].members.byAge[0].oldest}) || h.weight() > minHistory {
			t.Fatalf("at revision %d the holdings are not %v", f.revision, workspaces)
		}
		for _, tenant := range h.tenants {
			if tenant.weight > h.all.byWeight[0].weight {
				t.Fatalf("at revision %d the tenant %s has more than the first", f.revision, tenant.cluster)
			}
		}
	}
}

func TestFloorsAreSweptAFewAtATime(t *testing.T) {
	t.Parallel()
	const surplus, compacted, step = 1000, 5000, 100
	h := newHistory()
	interest := func(i int) Interest {
		return Interest{Collection: Secrets.Collection, Cluster: numbered(i)}
	}
	for i := range maxFloors + surplus {
		h.floors.Set(interest(i).floorKey(), int64(i+1))
	}
	for range (maxFloors + surplus) / step {
		before := h.floors.Len()
		if h.sweepFloors(step, compacted); before-h.floors.Len() > step {
			t.Fatalf("one sweep took %d floors", before-h.floors.Len())
		}
	}
	if left := h.floors.Len(); left > maxFloors || left <= maxFloors-step {
		t.Errorf("%d floors are left, want about %d", left, maxFloors)
	}
	for i := range maxFloors + surplus {
		if floor := int64(i + 1); h.holds(interest(i), floor-1) || !h.holds(interest(i), max(floor, compacted)) {
			t.Fatalf("the floor at %d has moved; that for all is %d", floor, h.floor)
		}
	}
}

// A change must cost about the same however many workspaces share a full history.
func BenchmarkAChangeInAFullHistory(b *testing.B) {
	for _, workspaces := range []int{10, 100_000} {
		b.Run(fmt.Sprint(workspaces, " workspaces"), func(b *testing.B) {
			const room = 200_000
			f := historyFor(room)
			change := func() {
				cluster := numbered(rand.IntN(workspaces))
				f.write(cluster, cluster, 1)
			}
			for range room {
				change()
			}
			for b.Loop() {
				change()
			}
		})
	}
}
