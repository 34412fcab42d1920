package controller

import (
	"context"
	"hash/maphash"
	"strconv"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/workqueue"

	"github.com/warren-gateway/warren/tenancy/storage"
)

// turnTime is how long a Reconcile may go on writing before others get a turn.
const turnTime = 250 * time.Millisecond

const manyKeys = 1000

// turns is a queue of keys in which workspaces take turns. Each has a few
// lanes, which wait in the embedded queue, and that gives a lane to one worker
// at a time. A key is always in the same lane, so no two workers have it at once.
type turns struct {
	workqueue.TypedInterface[string]
	lanesEach uint64
	// holderOf names who has the lanes of a workspace's keys.
	holderOf func(logicalcluster.Name) logicalcluster.Name
	seed     maphash.Seed
	depth    prometheus.Gauge

	mu      sync.Mutex
	lanes   map[string][]string
	waiting map[string]bool
	// laneOf remembers the lane of a key that waits or is in hand, as its holder can change meanwhile.
	laneOf map[string]*lane
	grown  bool
}

type lane struct {
	name  string
	users int
}

func newTurns(lanesEach int, holderOf func(logicalcluster.Name) logicalcluster.Name, depth prometheus.Gauge) *turns {
	return &turns{
		TypedInterface: workqueue.NewTyped[string](), lanesEach: uint64(lanesEach), holderOf: holderOf, seed: maphash.MakeSeed(),
		lanes: map[string][]string{}, waiting: map[string]bool{}, laneOf: map[string]*lane{}, depth: depth,
	}
}

func (t *turns) Add(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waiting[key] {
		return
	}
	t.depth.Inc()
	if t.laneOf[key] == nil {
		t.laneOf[key] = &lane{name: t.holderOf(storage.PlaceOf(key).Cluster).String() + "/" + strconv.FormatUint(maphash.String(t.seed, key)%t.lanesEach, 10)}
	}
	t.laneOf[key].users++
	t.grown = t.grown || len(t.laneOf) > manyKeys
	lane := t.laneOf[key].name
	// A lane that has keys is queued already, or is about to be by Get.
	if t.waiting[key], t.lanes[lane] = true, append(t.lanes[lane], key); len(t.lanes[lane]) == 1 {
		t.TypedInterface.Add(lane)
	}
}

func (t *turns) Get() (key string, stopped bool) {
	lane, stopped := t.TypedInterface.Get()
	if stopped {
		return "", true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.depth.Dec()
	key, t.lanes[lane] = t.lanes[lane][0], t.lanes[lane][1:]
	if delete(t.waiting, key); len(t.lanes[lane]) == 0 {
		delete(t.lanes, lane)
	} else {
		t.TypedInterface.Add(lane) // it goes to the back once the key is done
	}
	return key, false
}

func (t *turns) Done(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	used := t.laneOf[key]
	if used.users--; used.users == 0 {
		delete(t.laneOf, key)
	}
	if len(t.laneOf) == 0 && t.grown { // a map never shrinks, and a start fills these with every key
		t.lanes, t.waiting, t.laneOf, t.grown = map[string][]string{}, map[string]bool{}, map[string]*lane{}, false
	}
	t.TypedInterface.Done(used.name)
}

func (t *turns) isShort() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !t.grown || len(t.laneOf) < manyKeys/10
}

// turn is one call of Reconcile.
type turn struct {
	began, firstWrite time.Time
	queue             workqueue.TypedInterface[string]
}

type turnKey struct{}

// Also has the controller that is running reconcile another key, in a turn of its own.
func Also(ctx context.Context, key string) { ctx.Value(turnKey{}).(*turn).queue.Add(key) }

// Wrote is for a Reconcile that may make very many writes to call after each.
// It returns [Again] once others are due a turn. That is no sooner than reading
// has taken, so starting over at most doubles the work.
func Wrote(ctx context.Context) error {
	t, _ := ctx.Value(turnKey{}).(*turn)
	switch {
	case t == nil:
	case t.firstWrite.IsZero():
		t.firstWrite = time.Now()
	case time.Since(t.firstWrite) > max(turnTime, t.firstWrite.Sub(t.began)):
		return Again(0)
	}
	return nil
}
