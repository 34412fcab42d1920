package fairness

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// load is requests that keep their turn until they are let go. Its tests run on a fake clock.
type load struct {
	started atomic.Int64
	letGo   chan struct{}
}

func startLoad(t *testing.T, q *Queue, r Request, n int) *load {
	l := &load{letGo: make(chan struct{})}
	var requests sync.WaitGroup
	for range n {
		requests.Go(func() {
			_ = q.Run(t.Context(), r, func(func()) error { // those still queued when the test ends are refused
				l.started.Add(1)
				select {
				case <-l.letGo:
				case <-t.Context().Done():
				}
				return nil
			})
		})
	}
	t.Cleanup(requests.Wait)
	synctest.Wait()
	return l
}

// newQueue returns one that must have forgotten every request when the test ends.
func newQueue(t *testing.T) *Queue {
	q := NewQueue(NewMetrics(nil))
	t.Cleanup(func() {
		synctest.Wait()
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.free != q.narrow*q.wide || q.flooded != 0 || q.idle != 0 || len(q.all.members) != 0 {
			t.Errorf("afterwards %d seats are free, %d requests are idle, and %d shares are kept", q.free, q.idle, len(q.all.members))
		}
	})
	return q
}

func TestHowManyRunAtOnce(t *testing.T) {
	cpus := runtime.GOMAXPROCS(0)
	for name, tc := range map[string]struct {
		request Request
		want    int
	}{
		"ordinary reads":   {Request{Open: crowd, Reads: true}, seatsPerCPU * cpus},
		"a flood's writes": {Request{Open: crowd + 1}, seatsPerCPU * cpus},
		"a flood's reads":  {Request{Open: crowd + 1, Reads: true}, max(cpus-1, 1)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := startLoad(t, newQueue(t), tc.request, 3*tc.want)
				if got := l.started.Load(); got != int64(tc.want) {
					t.Errorf("%d run at once, want %d", got, tc.want)
				}
				time.Sleep(seatTime)
				synctest.Wait()
				if got := l.started.Load(); got != int64(2*tc.want) {
					t.Errorf("%d run once the first are overdue, want %d", got, 2*tc.want)
				}
			})
		})
	}
}

func TestAFloodGivesWayOnlyWhileOthersAreServed(t *testing.T) {
	wide, narrow := max(runtime.GOMAXPROCS(0)-1, 1), seatsPerCPU*runtime.GOMAXPROCS(0)
	for name, tc := range map[string]struct {
		earlier []string
		pause   time.Duration
		want    int
	}{
		"just after another's request": {[]string{"quiet"}, 0, wide},
		"after a lull of its own too":  {[]string{"quiet", "noisy", "noisy"}, 0, wide},
		"long after it":                {[]string{"quiet"}, courtesyTime, narrow},
		"after its own":                {[]string{"noisy"}, 0, narrow},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q := newQueue(t)
				for _, tenant := range tc.earlier {
					close(startLoad(t, q, Request{Tenant: tenant, Open: 1}, 1).letGo)
				}
				time.Sleep(tc.pause)
				synctest.Wait()
				flood := startLoad(t, q, Request{Tenant: "noisy", Open: crowd + 1}, 2*narrow)
				time.Sleep(2 * restTime)
				if got := flood.started.Load(); got != int64(tc.want) {
					t.Errorf("%d of its writes run at once, want %d", got, tc.want)
				}
			})
		})
	}
}

func TestAWatchHoldsItsSeatUntilItHasStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, seats := newQueue(t), seatsPerCPU*runtime.GOMAXPROCS(0)
		starting := make(chan func(), seats+1)
		for range seats + 1 {
			go func() {
				if started, err := q.Start(t.Context(), Request{Open: 1}); err == nil {
					t.Cleanup(started)
					starting <- started
				}
			}()
		}
		if synctest.Wait(); len(starting) != seats {
			t.Fatalf("%d start at once, want %d", len(starting), seats)
		}
		(<-starting)()
		if synctest.Wait(); len(starting) != seats {
			t.Error("the watch that waited did not get the seat of one that has started")
		}
	})
}

func TestAQuietTenantOvertakesAFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t)
		flood := startLoad(t, q, Request{Tenant: "noisy", Open: crowd + 1, Reads: true}, 1000)
		finishOne := func() {
			time.Sleep(time.Millisecond)
			flood.letGo <- struct{}{}
			synctest.Wait()
		}
		for range 200 {
			finishOne()
		}
		quiet := startLoad(t, q, Request{Tenant: "quiet", Open: 1, Reads: true}, 1)
		for passed := 0; quiet.started.Load() == 0; passed++ {
			if passed > 10*runtime.GOMAXPROCS(0) {
				t.Fatalf("the quiet request still waits after %d of the flood's", passed)
			}
			finishOne()
		}
	})
}

func TestAQuietTenantDoesNotWaitForAFloodThatStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t)
		startLoad(t, q, Request{Tenant: "noisy", Open: crowd + 1, Reads: true}, 1000)
		for i := range 200 {
			began := time.Now()
			_ = q.Run(t.Context(), Request{Tenant: "quiet", Open: 1}, func(func()) error { time.Sleep(time.Millisecond); return nil }) // a refusal would take long too
			if took := time.Since(began); took > time.Millisecond {
				t.Fatalf("request %d took %v", i, took)
			}
		}
	})
}

func TestRequestsThatWaitForTheDatabaseLetABoundedNumberOfOthersRun(t *testing.T) {
	cpus := runtime.GOMAXPROCS(0)
	for name, tc := range map[string]struct {
		earlier string
		want    int
	}{
		"a flood alone":          {"flood", seatsPerCPU*cpus + maxIdle},
		"a flood beside another": {"quiet", max(cpus-1, 1)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q, letGo := newQueue(t), make(chan struct{})
				_ = q.Run(t.Context(), Request{Tenant: tc.earlier}, func(func()) error { return nil }) // an empty queue refuses nothing
				var started atomic.Int64
				var requests sync.WaitGroup
				for range 3 * tc.want {
					requests.Go(func() {
						_ = q.Run(t.Context(), Request{Tenant: "flood", Open: crowd + 1}, func(idle func()) error { // likewise
							started.Add(1)
							idle()
							idle() // as for a second attempt
							<-letGo
							return nil
						})
					})
					synctest.Wait()
				}
				time.Sleep(2 * restTime)
				if got := started.Load(); got != int64(tc.want) {
					t.Errorf("%d run at once, want %d", got, tc.want)
				}
				close(letGo)
				requests.Wait()
			})
		})
	}
}
