package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/warren-gateway/warren/tenancy/storage"
)

// traced is a loop that notes when it reconciles. It is for a bubble, whose clock makes that exact.
type traced struct {
	*loop
	logger  klog.Logger
	metrics *prometheus.Registry

	mu    sync.Mutex
	times []time.Duration
}

// trace runs a loop until the test ends. reconcile is told how many calls came before.
func trace(t *testing.T, c Controller, reconcile func(call int, await Await) error) *traced {
	l, began := &traced{logger: ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true))), metrics: prometheus.NewRegistry()}, time.Now()
	c.Reconcile = func(_ context.Context, _ string, await Await) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.times = append(l.times, time.Since(began))
		return reconcile(len(l.times)-1, await)
	}
	l.loop = NewRunner(nil, func(string) klog.Logger { return l.logger }, l.metrics).newLoop(c)
	t.Cleanup(l.queue.ShutDown)
	go l.work(t.Context())
	return l
}

func (l *traced) calls() []time.Duration {
	synctest.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.times)
}

// change reports a write, and waits for what follows from it at once.
func (l *traced) change(key string) {
	l.observe([]*storage.Change{{New: &storage.Record{Key: key, Cluster: storage.PlaceOf(key).Cluster}}})
	synctest.Wait()
}

func (l *traced) failed(t *testing.T) int {
	t.Helper()
	families, err := l.metrics.Gather()
	for _, family := range families {
		if family.GetName() == "warren_controller_errors_total" {
			return int(family.GetMetric()[0].GetCounter().GetValue())
		}
	}
	t.Fatalf("failures are not counted: %v", err)
	return 0
}

var namespaces = Controller{Prefix: string(storage.Namespaces.Collection)}

func TestWhatWakesAKey(t *testing.T) {
	own, secret := keyIn("farm", 1), storage.Secrets.Key("shop", "default", "key")
	for _, tc := range []struct {
		name string
		// awaits has the cause of each call, as far as it goes.
		awaits, changes []string
		again           int
	}{
		{"its own change", nil, []string{own}, 1},
		{"nothing awaited", nil, []string{secret}, 0},
		{"a key", []string{secret}, []string{secret}, 1},
		{"a longer key", []string{secret}, []string{secret + "s"}, 0},
		{"a prefix", []string{storage.Secrets.Prefix("shop", "")}, []string{secret}, 1},
		{"another namespace's prefix", []string{storage.Secrets.Prefix("shop", "other")}, []string{secret}, 0},
		{"anything in a workspace", []string{AnythingIn("shop")}, []string{secret}, 1},
		{"anything in another workspace", []string{AnythingIn("farm")}, []string{secret}, 0},
		{"awaited once", []string{secret}, []string{secret, secret}, 1},
		{"awaited anew", []string{secret, secret}, []string{secret, secret}, 2},
		{"awaited before the last call", []string{secret}, []string{own, secret}, 1},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := trace(t, namespaces, func(call int, await Await) error {
					if call < len(tc.awaits) {
						await(tc.awaits[call])
					}
					return nil
				})
				for _, key := range append([]string{own}, tc.changes...) {
					l.change(key)
				}
				if got := len(l.calls()) - 1; got != tc.again {
					t.Errorf("it was reconciled again %d times, want %d", got, tc.again)
				}
				if l.change(own); len(l.waiting)+len(l.causes) > 0 {
					t.Errorf("a loop that awaits nothing keeps %v and %v", l.waiting, l.causes)
				}
			})
		})
	}
}

func TestAChangeDuringTheCallIsNotLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		secret, changed := storage.Secrets.Key("shop", "default", "key"), make(chan struct{})
		l := trace(t, namespaces, func(_ int, await Await) error {
			await(secret)
			<-changed
			return nil
		})
		l.change(keyIn("farm", 1))
		l.change(secret)
		close(changed)
		if got := len(l.calls()); got != 2 {
			t.Errorf("it was reconciled %d times, want 2", got)
		}
	})
}

func TestWantsNarrowsChangesButNotCauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, wanted, unwanted := namespaces, keyIn("farm", 1), keyIn("farm", 2)
		c.Wants = func(change *storage.Change) bool { return change.Record().Key == wanted }
		l := trace(t, c, func(_ int, await Await) error {
			await(unwanted)
			return nil
		})
		for want, key := range []string{unwanted, wanted, unwanted} {
			if l.change(key); len(l.calls()) != want {
				t.Errorf("after %s there were %d calls, want %d", key, len(l.calls()), want)
			}
		}
	})
}

func TestWhenAKeyIsTriedAgain(t *testing.T) {
	const ms = time.Millisecond
	fails, panics := errors.New("it fails"), errors.New("it panics")
	for _, tc := range []struct {
		name string
		// results are those of the first calls. Later ones succeed.
		results  []error
		want     []time.Duration
		failures int
		logs     string
	}{
		{"a success", nil, []time.Duration{0}, 0, ""},
		{"Again", []error{Again(time.Second)}, []time.Duration{0, time.Second}, 0, ""},
		{"a wrapped Again", []error{fmt.Errorf("probing: %w", Again(time.Second))}, []time.Duration{0, time.Second}, 0, ""},
		{"failures", []error{fails, fails, fails}, []time.Duration{0, 5 * ms, 15 * ms, 35 * ms}, 3, "it fails"},
		{"Again between failures", []error{fails, fails, Again(100 * ms), fails}, []time.Duration{0, 5 * ms, 15 * ms, 115 * ms, 120 * ms}, 3, "it fails"},
		{"panics", []error{panics, panics}, []time.Duration{0, 5 * ms, 15 * ms}, 2, "panic: it panics"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := trace(t, namespaces, func(call int, _ Await) error {
					if call >= len(tc.results) {
						return nil
					}
					if errors.Is(tc.results[call], panics) {
						panic(panics)
					}
					return tc.results[call]
				})
				l.change(keyIn("farm", 1))
				time.Sleep(time.Hour)
				if got, failures := l.calls(), l.failed(t); !slices.Equal(got, tc.want) || failures != tc.failures {
					t.Errorf("it was called at %v with %d failures, want %v and %d", got, failures, tc.want, tc.failures)
				}
				if log := l.logger.GetSink().(ktesting.Underlier).GetBuffer().String(); (log == "") != (tc.logs == "") || !strings.Contains(log, tc.logs) {
					t.Errorf("the log is %q, want %q in it", log, tc.logs)
				}
			})
		})
	}
}

func TestBackOffHasACeilingAndEndsWithASuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const success = 25
		l := trace(t, namespaces, func(call int, _ Await) error {
			if call == success || call > success+1 {
				return nil
			}
			return errors.New("it fails")
		})
		for range 2 {
			l.change(keyIn("farm", 1))
			time.Sleep(3 * time.Hour)
		}
		at := l.calls()
		if len(at) != success+3 {
			t.Fatalf("it was called at %v, want %d calls", at, success+3)
		}
		if longest, afresh := at[success]-at[success-1], at[success+2]-at[success+1]; longest != 15*time.Minute || afresh != 5*time.Millisecond {
			t.Errorf("it waited %v at most, and %v after a success; want 15m and 5ms", longest, afresh)
		}
	})
}
