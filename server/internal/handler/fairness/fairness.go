// Package fairness shares the server between tenants: it queues their requests
// fairly, and caps how much each, and all together, may hold. It keeps nothing for a tenant
// that has no request in hand.
package fairness

import (
	"container/list"
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// seatsPerCPU is low, because a request that is running competes with every
	// other, and only one that is queued can be overtaken. Above one, it lets
	// writes share a sync to disk.
	seatsPerCPU = 3
	// A tenant with more than crowd requests open is flooding.
	crowd = 32
	// For courtesyTime after another tenant's request, a flood's requests rest in their
	// seats first. A small one costs most on the wire, where no queue can hold it back.
	courtesyTime = time.Second
	restTime     = 500 * time.Microsecond
	// seatTime is how long a request counts against the seats. By then it is likely to be
	// waiting, for a webhook or a slow client, and must not keep others out.
	seatTime = 50 * time.Millisecond
	// maxIdle is how many requests can have given up their seats before that, to wait for the database.
	maxIdle = 64
	maxWait = 15 * time.Second

	retryAfterSeconds = 1
)

// Queue orders requests. Kubernetes' own hashes tenants into a fixed number of queues, so it cannot share by groups.
type Queue struct {
	metrics  Metrics
	rejected prometheus.Counter
	// narrow and wide are the seats that one request takes.
	narrow, wide int

	mu sync.Mutex
	// free is below zero while narrow turns run beside wide ones, which hold flooded.
	free, flooded, idle int
	all                 queueShare
	// seated has the turns that hold seats, oldest first. While another waits, the alarm is set for when that one is overdue.
	seated list.List
	alarm  *time.Timer
	// calm has the latest request that was not part of a flood, and the latest of any other tenant. A flood has such requests too.
	calm [2]arrival
}

type arrival struct {
	tenant string
	at     time.Time
}

// NewQueue returns a Queue of any length, as the caps on requests bound it.
func NewQueue(metrics Metrics) *Queue {
	// Go reads the network promptly only while a CPU is idle, and a request that has
	// not been read cannot overtake. So wide requests run on all CPUs but one.
	cpus := runtime.GOMAXPROCS(0)
	narrowAtOnce, wideAtOnce := seatsPerCPU*cpus, max(cpus-1, 1)
	q := &Queue{metrics: metrics, rejected: metrics.rejections("queue"), free: narrowAtOnce * wideAtOnce, narrow: wideAtOnce, wide: narrowAtOnce}
	q.alarm = time.AfterFunc(seatTime, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.dispatch()
	})
	q.alarm.Stop()
	return q
}

// Request is what the Queue needs to know of one.
type Request struct {
	Tenant string
	// Groups are those that the tenant is in, outermost first. More tenants in a group get it no more turns.
	// No name may be both a group and a tenant in the same place.
	Groups []string
	// Open counts the tenant's requests, queued or running.
	Open int64
	// Reads keep a CPU busy throughout, while writes mostly wait for the disk.
	Reads bool
}

// turn is a request in the Queue. The Queue's mutex guards its fields.
type turn struct {
	seats int
	// share and ready are nil for one that has not had to wait.
	share *queueShare
	ready chan struct{}
	// waiting and seated are its places in those lists, while it is in them.
	waiting, seated *list.Element
	since           time.Time
	isIdle          bool
}

// Run calls serve when it is a request's turn, or else refuses the request. serve may call idle when it
// begins to wait, so that others run meanwhile and more writes share a commit. A flood that must give way keeps its seats.
func (q *Queue) Run(ctx context.Context, r Request, serve func(idle func()) error) error {
	t, err := q.await(ctx, r)
	if err != nil {
		return err
	}
	defer q.end(t)
	return serve(func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if t.seated != nil && t.seats == q.narrow && q.idle < maxIdle {
			t.isIdle = true
			q.idle++
			q.unseat(t)
			q.dispatch()
		}
	})
}

// Start is [Queue.Run] for a request that stays open, whose turn lasts until it calls started.
func (q *Queue) Start(ctx context.Context, r Request) (started func(), err error) {
	t, err := q.await(ctx, r)
	return func() { q.end(t) }, err
}

func (q *Queue) await(ctx context.Context, r Request) (*turn, error) {
	arrived := time.Now()
	t, besideOthers := q.enter(r, arrived)
	if t.ready != nil {
		q.metrics.waiting.Inc()
		defer q.metrics.waiting.Dec()
		ctx, cancel := context.WithTimeout(ctx, maxWait)
		defer cancel()
		select {
		case <-t.ready:
		case <-ctx.Done():
			q.end(t)
			q.rejected.Inc()
			return t, apierrors.NewTooManyRequests("too many requests are waiting for their turn, in this workspace's tree or in the whole server; send fewer at once", retryAfterSeconds)
		}
	}
	if besideOthers && r.Open > crowd {
		time.Sleep(restTime)
	} else if besideOthers && t.ready == nil {
		// Small requests that never block would run one after the other, and their flood would wait
		// uncounted in the sockets. This lets those that are ready come in and be counted.
		runtime.Gosched()
	}
	q.metrics.waits.Observe(time.Since(arrived).Seconds())
	return t, nil
}

func (q *Queue) enter(r Request, now time.Time) (t *turn, besideOthers bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	t = &turn{seats: q.narrow}
	other := q.calm[0]
	if other.tenant == r.Tenant {
		other = q.calm[1]
	}
	if besideOthers = now.Sub(other.at) < courtesyTime; r.Open <= crowd {
		q.calm = [2]arrival{{r.Tenant, now}, other}
	} else if besideOthers || r.Reads {
		t.seats = q.wide
	}
	if q.fits(t) && (len(q.all.backlog) == 0 || r.Open <= crowd && q.flooded > 0) {
		q.seat(t)
		return t, besideOthers
	}
	t.share, t.ready = q.all.join(append(slices.Clip(r.Groups), r.Tenant)), make(chan struct{})
	t.waiting = t.share.enqueue(t)
	q.dispatch()
	return t, besideOthers
}

// end may be called more than once.
func (q *Queue) end(t *turn) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case t.seated != nil:
		q.unseat(t)
	case t.waiting != nil:
		t.share.dequeue(t.waiting)
		t.share.leave()
		t.waiting = nil
	case t.isIdle:
		t.isIdle = false
		q.idle--
	}
	q.dispatch()
}

// fits lets no narrow turn wait for a wide one, which may use its seats only to wait for its client.
func (q *Queue) fits(t *turn) bool {
	return t.seats <= q.free || t.seats == q.narrow && t.seats <= q.free+q.flooded
}

func (q *Queue) seat(t *turn) {
	if q.free -= t.seats; t.seats == q.wide {
		q.flooded += t.seats
	}
	t.seated, t.since = q.seated.PushBack(t), time.Now()
}

func (q *Queue) unseat(t *turn) {
	if q.free += t.seats; t.seats == q.wide {
		q.flooded -= t.seats
	}
	q.seated.Remove(t.seated)
	if t.seated = nil; t.share != nil {
		t.share.charge(time.Duration(t.seats) * min(time.Since(t.since), seatTime))
		t.share.leave()
	}
}

// dispatch seats the turns that are due. None overtakes a wide one that waits for narrow ones, as that would never find its seats free.
func (q *Queue) dispatch() {
	for t := q.all.next(); t != nil; t = q.all.next() {
		if q.fits(t) {
			t.share.dequeue(t.waiting)
			t.share.charge(1) // so that its equals go before its next
			t.waiting = nil
			q.seat(t)
			close(t.ready)
			continue
		}
		oldest := q.seated.Front().Value.(*turn)
		if left := seatTime - time.Since(oldest.since); left > 0 {
			q.alarm.Reset(left)
			return
		}
		q.unseat(oldest)
	}
}
