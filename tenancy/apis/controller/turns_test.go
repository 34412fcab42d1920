package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy/storage"
)

func keyIn(cluster logicalcluster.Name, n int) string {
	return storage.Namespaces.Key(cluster, "", fmt.Sprint(n))
}

// start runs a loop until the test ends.
func start(t *testing.T, workers int, reconcile func(ctx context.Context, key string) error) *loop {
	l := NewRunner(nil, func(string) klog.Logger { return klog.Background() }, nil).newLoop(Controller{Workers: workers, Reconcile: func(ctx context.Context, key string, _ Await) error { return reconcile(ctx, key) }})
	t.Cleanup(l.queue.ShutDown)
	for range workers {
		go l.work(t.Context())
	}
	return l
}

func TestWorkspacesTakeTurns(t *testing.T) {
	queue := newTurns(1, func(cluster logicalcluster.Name) logicalcluster.Name { return cluster }, prometheus.NewGauge(prometheus.GaugeOpts{}))
	defer queue.ShutDown()
	for _, key := range []string{keyIn("busy", 1), keyIn("busy", 2), keyIn("busy", 1), keyIn("busy", 3), keyIn("quiet", 1), keyIn("quiet", 2)} {
		queue.Add(key)
	}
	var got []string
	for queue.Len() > 0 {
		key, _ := queue.Get()
		got = append(got, key)
		queue.Done(key)
	}
	if want := []string{keyIn("busy", 1), keyIn("quiet", 1), keyIn("busy", 2), keyIn("quiet", 2), keyIn("busy", 3)}; !slices.Equal(got, want) {
		t.Errorf("the order is %v, want %v", got, want)
	}
	if len(queue.lanes)+len(queue.waiting)+len(queue.laneOf) > 0 {
		t.Errorf("an empty queue keeps %v and %v", queue.lanes, queue.waiting)
	}
}

func TestOneWorkspaceHoldsHalfOfTheWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stuck, served atomic.Int64
		l := start(t, 8, func(ctx context.Context, key string) error {
			if storage.PlaceOf(key).Cluster == "quiet" {
				served.Add(1)
				return nil
			}
			stuck.Add(1)
			<-ctx.Done()
			return nil
		})
		for n := range 1000 {
			l.queue.Add(keyIn("busy", n))
		}
		l.queue.Add(keyIn("quiet", 1))
		synctest.Wait()
		if stuck.Load() != 4 || served.Load() != 1 {
			t.Errorf("the busy workspace holds %d workers, and the quiet one was served %d times", stuck.Load(), served.Load())
		}
	})
}

func TestFailuresDelayNobodyElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries atomic.Int64
		l := start(t, 1, func(_ context.Context, key string) error {
			if storage.PlaceOf(key).Cluster == "broken" {
				return errors.New("it always fails")
			}
			if tries.Add(1) == 1 {
				panic("so does this, once")
			}
			return nil
		})
		for n := range 120 {
			l.queue.Add(keyIn("broken", n))
		}
		synctest.Wait()
		l.queue.Add(keyIn("quiet", 1))
		time.Sleep(6 * time.Millisecond)
		if tries.Load() != 2 {
			t.Errorf("it was tried %d times, want a second try after 5 ms", tries.Load())
		}
	})
}

func TestLongWorkGivesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var written, writtenFirst atomic.Int64
		l := start(t, 1, func(ctx context.Context, key string) error {
			if storage.PlaceOf(key).Cluster == "quiet" {
				writtenFirst.Store(written.Load())
				return nil
			}
			for written.Load() < 100 {
				time.Sleep(turnTime / 10)
				written.Add(1)
				if err := Wrote(ctx); err != nil {
					return err
				}
			}
			return nil
		})
		l.queue.Add(keyIn("busy", 1))
		l.queue.Add(keyIn("quiet", 1))
		time.Sleep(time.Minute)
		if written.Load() != 100 || writtenFirst.Load() != 12 {
			t.Errorf("%d writes were made, %d of them before the other's turn; want 100 and 12", written.Load(), writtenFirst.Load())
		}
	})
}
