package controller

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy/storage"
)

// sumDelay is how far a sum trails what it sums up.
const sumDelay = time.Second

// Runner runs the controllers of one server.
type Runner struct {
	// OnlyStatus, if set, picks the changes for which nothing awaits. It must be set before Run.
	OnlyStatus func(*storage.Change) bool
	// CaughtUp, likewise, is called once in each Run, when the keys that were there at its start are nearly all done.
	CaughtUp func()

	store *storage.Store
	// logger returns one that names the workspace and object at a key.
	logger func(key string) klog.Logger

	leading   prometheus.Gauge
	queued    *prometheus.GaugeVec
	failures  *prometheus.CounterVec
	durations *prometheus.HistogramVec
}

// NewRunner registers the controllers' metrics, unless registry is nil.
func NewRunner(data *storage.Store, logger func(key string) klog.Logger, registry prometheus.Registerer) *Runner {
	add, label := promauto.With(registry), []string{"controller"}
	return &Runner{
		store: data, logger: logger,
		leading:  add.NewGauge(prometheus.GaugeOpts{Name: "warren_leader", Help: "1 while this server runs the controllers."}),
		queued:   add.NewGaugeVec(prometheus.GaugeOpts{Name: "warren_controller_queue_depth", Help: "Keys that wait for a worker."}, label),
		failures: add.NewCounterVec(prometheus.CounterOpts{Name: "warren_controller_errors_total", Help: "Reconciles that failed. The log names each."}, label),
		durations: add.NewHistogramVec(prometheus.HistogramOpts{
			Name: "warren_controller_reconcile_duration_seconds", Help: "Time to reconcile one key.", Buckets: prometheus.ExponentialBuckets(0.001, 10, 5),
		}, label),
	}
}

// Run runs the controllers, and returns when ctx has ended and they have stopped.
func (r *Runner) Run(ctx context.Context, controllers ...Controller) {
	r.leading.Set(1)
	defer r.leading.Set(0)
	defer r.queued.Reset()
	var workers sync.WaitGroup
	var queues []*turns
	for _, c := range controllers {
		l := r.newLoop(c)
		queues = append(queues, l.turns)
		defer r.store.Observe(c.Prefix, l.observe)()
		context.AfterFunc(ctx, l.queue.ShutDown)
		for range max(c.Workers, 1) {
			workers.Go(func() { l.work(ctx) })
		}
	}
	if r.CaughtUp != nil && wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) {
		queues = slices.DeleteFunc(queues, (*turns).isShort)
		return len(queues) == 0, nil
	}) == nil {
		r.CaughtUp()
	}
	workers.Wait()
}

type loop struct {
	Controller
	onlyStatus func(*storage.Change) bool
	queue      workqueue.TypedRateLimitingInterface[string]
	turns      *turns
	logger     func(key string) klog.Logger
	failures   prometheus.Counter
	durations  prometheus.Observer

	mu      sync.Mutex
	waiting map[string]sets.Set[string] // the keys that await each cause
	causes  map[string][]string         // the reverse
}

func (r *Runner) newLoop(c Controller) *loop {
	lanes, holderOf := max(c.Workers/2, 1), func(cluster logicalcluster.Name) logicalcluster.Name { return cluster }
	if c.PerTree > 0 {
		lanes, holderOf = c.PerTree, func(cluster logicalcluster.Name) logicalcluster.Name {
			return r.store.Snapshot().Index().Tenant(cluster)
		}
	}
	turns := newTurns(lanes, holderOf, r.queued.WithLabelValues(c.Name))
	delayed := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[string]{Queue: turns})
	// Each key backs off by itself. The default also has one rate for all, which a tenant's failures would use up.
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](5*time.Millisecond, 15*time.Minute)
	return &loop{
		Controller: c,
		turns:      turns,
		onlyStatus: r.OnlyStatus,
		logger:     r.logger,
		failures:   r.failures.WithLabelValues(c.Name),
		durations:  r.durations.WithLabelValues(c.Name),
		queue:      workqueue.NewTypedRateLimitingQueueWithConfig(backoff, workqueue.TypedRateLimitingQueueConfig[string]{DelayingQueue: delayed}),
		waiting:    map[string]sets.Set[string]{},
		causes:     map[string][]string{},
	}
}

func (l *loop) observe(changes []*storage.Change) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, change := range changes {
		record := change.Record()
		if (storage.Range{Prefix: l.Prefix}).Holds(record.Key) && (l.Wants == nil || l.Wants(change)) {
			l.queue.Add(record.Key)
		}
		if l.Sums != nil {
			if key := l.Sums(change); key != "" {
				l.queue.AddAfter(key, sumDelay)
			}
		}
		if len(l.waiting) == 0 || l.onlyStatus != nil && l.onlyStatus(change) {
			continue
		}
		l.wake(AnythingIn(record.Cluster))
		for prefix := range storage.Prefixes(record.Key) {
			l.wake(prefix)
		}
	}
}

func (l *loop) wake(cause string) {
	for key := range l.waiting[cause] {
		l.queue.Add(key)
	}
	delete(l.waiting, cause)
}

func (l *loop) await(key, cause string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting[cause] == nil {
		l.waiting[cause] = sets.New[string]()
	}
	if !l.waiting[cause].Has(key) {
		l.waiting[cause].Insert(key)
		l.causes[key] = append(l.causes[key], cause)
	}
}

func (l *loop) forgetCauses(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, cause := range l.causes[key] {
		if l.waiting[cause].Delete(key).Len() == 0 {
			delete(l.waiting, cause)
		}
	}
	delete(l.causes, key)
}

func (l *loop) work(ctx context.Context) {
	for {
		key, stopped := l.queue.Get()
		if stopped || ctx.Err() != nil {
			return
		}
		l.forgetCauses(key)
		if err := l.reconcile(ctx, key); err == nil {
			l.queue.Forget(key)
		} else if again, ok := errors.AsType[Again](err); ok {
			l.queue.Forget(key)
			l.queue.AddAfter(key, time.Duration(again))
		} else if errors.As(err, new(Refused)) || storage.IsOverLimit(err) {
			l.logger(key).V(2).Info("Refused; trying again", "controller", l.Name, "err", err)
			l.queue.AddRateLimited(key)
		} else if ctx.Err() == nil {
			l.failures.Inc()
			l.logger(key).Error(err, "Reconciling failed; trying again", "controller", l.Name)
			l.queue.AddRateLimited(key)
		}
		l.queue.Done(key)
	}
}

// reconcile turns a panic into an error. The object that caused it is stored, and would stop every start.
func (l *loop) reconcile(ctx context.Context, key string) (err error) {
	defer prometheus.NewTimer(l.durations).ObserveDuration()
	defer func() {
		if reason := recover(); reason != nil {
			err = fmt.Errorf("panic: %v\n%s", reason, debug.Stack())
		}
	}()
	return l.Reconcile(context.WithValue(ctx, turnKey{}, &turn{began: time.Now(), queue: l.queue}), key, func(cause string) { l.await(key, cause) })
}
