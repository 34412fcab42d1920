package controller

import (
	"context"
	"hash/maphash"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/workqueue"

	"github.com/warren-gateway/warren/tenancy/storage"
)

// turnTime is how long a Reconcile may go on writing before others get a turn.
const turnTime = 250 * time.Millisecond

// turns is a queue of keys in which workspaces take turns. Each has a few
// lanes, which wait in the embedded queue, and that gives a lane to one worker
// at a time. A key is always in the same lane, so no two workers have it at once.
type turns struct {
	workqueue.TypedInterface[string]
	lanesEach uint64
	seed      maphash.Seed
	depth     prometheus.Gauge

	mu      sync.Mutex
	lanes   map[string][]string
	waiting map[string]bool
}

// newTurns returns a queue in which one workspace can keep half of the workers busy.
func newTurns(workers int, depth prometheus.Gauge) *turns {
	return &turns{
		TypedInterface: workqueue.NewTyped[string](), lanesEach: uint64(max(workers/2, 1)), seed: maphash.MakeSeed(),
		lanes: map[string][]string{}, waiting: map[string]bool{}, depth: depth,
	}
}

func (t *turns) laneOf(key string) string {
	return storage.PlaceOf(key).Cluster.String() + "/" + strconv.FormatUint(maphash.String(t.seed, key)%t.lanesEach, 10)
}

func (t *turns) Add(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waiting[key] {
		return
	}
	t.depth.Inc()
	lane := t.laneOf(key)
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

func (t *turns) Done(key string) { t.TypedInterface.Done(t.laneOf(key)) }

// turn is one call of Reconcile.
type turn struct{ began, firstWrite time.Time }

type turnKey struct{}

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
