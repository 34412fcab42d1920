// Package controller runs the loops that repair and follow up. Each is one
// work queue of storage keys, in which all workspaces take turns. It acts on current
// state and sees every key again at start, so a repeat or a crash is harmless.
//
// It is not for use outside warren.
package controller

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/store"
)

// Await asks for the key in hand to be reconciled again when a cause changes:
// a key, a key prefix, or [AnythingIn] a workspace. Call it before reading the
// cause. It holds until the key is next reconciled.
type Await func(cause string)

// Never is the Await of work done for a request, which a controller will repeat.
func Never(string) {}

// AnythingIn is the cause that every change in a workspace triggers.
func AnythingIn(cluster logicalcluster.Name) string { return cluster.String() }

// Again is what Reconcile returns to succeed and be called again after a while,
// for a state that changes outside the store.
type Again time.Duration

func (a Again) Error() string { return "reconcile again in " + time.Duration(a).String() }

// Controller is one loop.
type Controller struct {
	Name string
	// Prefix matches the keys to reconcile when they change.
	Prefix string
	// Wants, if set, narrows those changes. It runs while the store is locked.
	Wants func(*store.Change) bool
	// Workers is one unless set. A workspace gets half of them, or one.
	Workers   int
	Reconcile func(ctx context.Context, key string, await Await) error
}

// Run runs the controllers, and returns when ctx has ended and they have stopped.
func Run(ctx context.Context, data *store.Store, controllers ...Controller) {
	var workers sync.WaitGroup
	for _, c := range controllers {
		l := newLoop(c)
		defer data.Observe(c.Prefix, l.observe)()
		context.AfterFunc(ctx, l.queue.ShutDown)
		for range max(c.Workers, 1) {
			workers.Go(func() { l.work(ctx) })
		}
	}
	workers.Wait()
}

type loop struct {
	Controller
	queue workqueue.TypedRateLimitingInterface[string]

	mu      sync.Mutex
	waiting map[string]sets.Set[string] // the keys that await each cause
	causes  map[string][]string         // the reverse
}

func newLoop(c Controller) *loop {
	delayed := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[string]{Queue: newTurns(c.Workers)})
	// Each key backs off by itself. The default also has one rate for all, which a tenant's failures would use up.
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](5*time.Millisecond, 15*time.Minute)
	return &loop{
		Controller: c,
		queue:      workqueue.NewTypedRateLimitingQueueWithConfig(backoff, workqueue.TypedRateLimitingQueueConfig[string]{DelayingQueue: delayed}),
		waiting:    map[string]sets.Set[string]{},
		causes:     map[string][]string{},
	}
}

func (l *loop) observe(changes []*store.Change) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, change := range changes {
		record := change.Record()
		if (store.Range{Prefix: l.Prefix}).Holds(record.Key) && (l.Wants == nil || l.Wants(change)) {
			l.queue.Add(record.Key)
		}
		if len(l.waiting) == 0 {
			continue
		}
		l.wake(AnythingIn(record.Cluster))
		for prefix := range store.Prefixes(record.Key) {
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
		} else if ctx.Err() == nil {
			klog.ErrorS(err, "Reconciling failed; trying again", "controller", l.Name, "key", key)
			l.queue.AddRateLimited(key)
		}
		l.queue.Done(key)
	}
}

// reconcile turns a panic into an error. The object that caused it is stored, and would stop every start.
func (l *loop) reconcile(ctx context.Context, key string) (err error) {
	defer func() {
		if reason := recover(); reason != nil {
			err = fmt.Errorf("panic: %v\n%s", reason, debug.Stack())
		}
	}()
	return l.Reconcile(context.WithValue(ctx, turnKey{}, &turn{began: time.Now()}), key, func(cause string) { l.await(key, cause) })
}

// Settle brings an object's server-owned parts up to date, and may add to the
// transaction. One such function serves both a request, so that what it made is
// usable on return, and the controller that keeps it so.
type Settle[T store.Object] func(txn *store.Txn, cluster logicalcluster.Name, object T, await Await) error

// Settling returns the controller that keeps every object of a table settled.
func Settling[T store.Object](data *store.Store, table store.Table[T], settle Settle[T]) Controller {
	return Controller{
		Name:    table.Resource().String(),
		Prefix:  string(table.Collection),
		Workers: 2,
		Reconcile: func(ctx context.Context, key string, await Await) error {
			err := table.Update(ctx, data, key, func(txn *store.Txn, object T) error {
				return settle(txn, store.PlaceOf(key).Cluster, object, await)
			})
			if damage, ok := errors.AsType[*store.UnreadableError](err); ok {
				await(damage.Key) // trying again is no use before that has changed
				if record := data.Get(damage.Key); record != nil && record.Unreadable() {
					return nil
				}
			}
			return err
		},
	}
}

// OnCommit returns settle as a kind's Commit function.
func OnCommit[T store.Object](settle Settle[T]) func(context.Context, *store.Txn, T, T) error {
	return func(ctx context.Context, txn *store.Txn, object, _ T) error {
		return settle(txn, tenancy.ClusterFrom(ctx), object, Never)
	}
}
