// Package fairness shares the server between tenants: it queues their requests
// fairly, and caps how much each, and all together, may hold. It keeps nothing for a tenant
// that has no request in hand.
package fairness

import (
	"context"
	"hash/maphash"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing"
	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing/eventclock"
	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing/queueset"
	"k8s.io/apiserver/pkg/util/flowcontrol/metrics"
	flowrequest "k8s.io/apiserver/pkg/util/flowcontrol/request"
)

const (
	// Each tenant is dealt a few of the queues, so that two seldom share them all.
	queues, handSize = 128, 3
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

// Queue orders requests.
type Queue struct {
	set      fairqueuing.QueueSet
	seed     maphash.Seed
	metrics  Metrics
	rejected prometheus.Counter
	shape    fairqueuing.QueuingConfig

	// narrow and wide are the seats that one request takes.
	narrow, wide int
	idle         atomic.Int64

	mu    sync.Mutex
	seats int
	// The latest request that was not part of a flood.
	calmTenant string
	calmAt     time.Time
}

// NewQueue returns a Queue in which each tenant can have at least length requests waiting.
func NewQueue(measured Metrics, length int) (*Queue, error) {
	// Go reads the network promptly only while a CPU is idle, and a request that has
	// not been read cannot overtake. So wide requests run on all CPUs but one. They must
	// fill the seats exactly, or the library takes their tenant to be owed the rest.
	cpus := runtime.GOMAXPROCS(0)
	narrowAtOnce, wideAtOnce := seatsPerCPU*cpus, max(cpus-1, 1)
	q := &Queue{
		metrics: measured, rejected: measured.rejections("queue"),
		seed: maphash.MakeSeed(), seats: narrowAtOnce * wideAtOnce, narrow: wideAtOnce, wide: narrowAtOnce,
		shape: fairqueuing.QueuingConfig{Name: "workspaces", DesiredNumQueues: queues, HandSize: handSize, QueueLengthLimit: length},
	}
	completer, err := queueset.NewQueueSetFactory(eventclock.Real{}).BeginConstruction(q.shape,
		metrics.RatioedGaugePair{RequestsWaiting: noGauge{}, RequestsExecuting: noGauge{}}, noGauge{}, noGauge{})
	if err != nil {
		return nil, err
	}
	q.set = completer.Complete(fairqueuing.DispatchingConfig{ConcurrencyLimit: q.seats, ConcurrencyDenominator: q.seats})
	return q, nil
}

// Request is what the Queue needs to know of one.
type Request struct {
	Tenant string
	// Open counts the tenant's requests, queued or running.
	Open int64
	// Reads keep a CPU busy throughout, while writes mostly wait for the disk.
	Reads bool
}

// Run calls serve when it is a request's turn, or else refuses the request. serve may call idle when it
// begins to wait, so that others run meanwhile and more writes share a commit. A flood that must give way keeps its seats.
func (q *Queue) Run(ctx context.Context, r Request, serve func(idle func()) error) error {
	seats, rest := q.terms(r)
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	arrived := time.Now()
	q.metrics.waiting.Inc()
	var served bool
	var err error
	if request, _ := q.set.StartRequest(ctx, &flowrequest.WorkEstimate{InitialSeats: uint64(seats)}, maphash.String(q.seed, r.Tenant), "", "", nil, nil, nil); request != nil {
		request.Finish(func() {
			// The library cannot take a seat back, so a slow request is made up for with more.
			t := &turn{queue: q, seats: seats}
			t.overdue = time.AfterFunc(seatTime, func() { q.addSeats(+seats) })
			defer t.end()
			time.Sleep(rest)
			q.metrics.waiting.Dec()
			q.metrics.waits.Observe(time.Since(arrived).Seconds())
			served, err = true, serve(t.idle)
		})
	}
	if !served {
		q.metrics.waiting.Dec()
		q.rejected.Inc()
		return apierrors.NewTooManyRequests("too many of this workspace's requests are waiting for their turn; send fewer at once", retryAfterSeconds)
	}
	return err
}

// turn is a request that is being served.
type turn struct {
	queue   *Queue
	seats   int
	overdue *time.Timer
	// mu is needed because a write that has timed out goes on after its turn.
	mu     sync.Mutex
	isIdle bool
}

func (t *turn) idle() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if q := t.queue; t.seats == q.narrow && q.idle.Load() < maxIdle && t.overdue.Stop() {
		t.isIdle = true
		q.idle.Add(1)
		q.addSeats(+t.seats)
	}
}

func (t *turn) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isIdle {
		t.queue.idle.Add(-1)
	}
	if !t.overdue.Stop() {
		t.queue.addSeats(-t.seats)
	}
}

// Start is [Queue.Run] for a request that stays open, whose turn lasts until it calls started.
func (q *Queue) Start(ctx context.Context, r Request) (started func(), err error) {
	turn, over := make(chan error, 2), make(chan struct{})
	go func() {
		turn <- q.Run(ctx, r, func(func()) error {
			turn <- nil
			<-over
			return nil
		})
	}()
	return sync.OnceFunc(func() { close(over) }), <-turn
}

func (q *Queue) terms(r Request) (seats int, rest time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case r.Open <= crowd:
		q.calmTenant, q.calmAt = r.Tenant, time.Now()
	case q.calmTenant != r.Tenant && time.Since(q.calmAt) < courtesyTime:
		return q.wide, restTime
	case r.Reads:
		return q.wide, 0
	}
	return q.narrow, 0
}

func (q *Queue) addSeats(n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.seats += n
	completer, _ := q.set.BeginConfigChange(q.shape) // NewQueue has checked the shape
	seats := max(q.seats, 1)                         // a request can end just before its timer adds the seat
	completer.Complete(fairqueuing.DispatchingConfig{ConcurrencyLimit: seats, ConcurrencyDenominator: seats})
}

type noGauge struct{}

func (noGauge) Set(float64)            {}
func (noGauge) Inc()                   {}
func (noGauge) Dec()                   {}
func (noGauge) Add(float64)            {}
func (noGauge) SetToCurrentTime()      {}
func (noGauge) SetDenominator(float64) {}
