package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/warren-gateway/warren/test/testserver"
)

const (
	// pace keeps the history small enough to check, and leaves the servers some of the machine.
	pace = 15 * time.Millisecond
	// patience is a client's, and shorter than a server's with etcd so that clients move on.
	patience = 2 * time.Second
)

// workload is the clients, each of which picks a replica at random for every request.
type workload struct {
	*deployment
	history
	judge
	parts      map[string]part
	clients    []client
	began      time.Time
	configMaps map[string][]corev1client.ConfigMapInterface
	serial     atomic.Int64
	// acknowledged counts the history's writes that succeeded.
	acknowledged atomic.Int64
}

// A part is some clients with workspaces of their own.
type part interface {
	// finish checks what they have left, once they have stopped and all faults have healed.
	finish(t *testing.T)
}

// client takes one step after another, each with a deadline.
type client struct {
	every time.Duration
	step  func(context.Context, *rand.Rand)
}

// startWorkload runs clients until stop is called.
func startWorkload(t *testing.T, d *deployment, seed uint64) (w *workload, stop func()) {
	t.Helper()
	w = &workload{deployment: d, judge: judge{t: t, judged: map[promise]int{}}, began: time.Now(), configMaps: map[string][]corev1client.ConfigMapInterface{}}
	w.workspaces, w.final = map[string]*workspaceRecord{}, map[object]string{}
	w.parts = map[string]part{
		"registers": startRegisters(t, w), "workspaces": startChurn(t, w), "views": startViews(t, w),
		"grants": startGrants(t, w), "owners": startOwners(t, w), "ballast": startBallast(t, w), "trees": startTrees(t, w),
	}

	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	for i, c := range w.clients {
		random := rand.New(rand.NewPCG(seed, uint64(i+1)))
		running.Go(func() {
			for tick := time.Tick(c.every); ctx.Err() == nil; <-tick {
				ctx, cancel := context.WithTimeout(ctx, patience)
				c.step(ctx, random)
				cancel()
			}
		})
	}
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return w, stop
}

// repeat adds a client, which starts when all parts are set up.
func (w *workload) repeat(every time.Duration, step func(context.Context, *rand.Rand)) {
	w.clients = append(w.clients, client{every, step})
}

func (w *workload) root() *testserver.Workspace { return w.replicas[0].Root() }

// typed, dynamic and configMapsAt return the admin's client at a path, for each replica.
func (w *workload) typed(t *testing.T, path string) (clients []*kubernetes.Clientset) {
	for _, r := range w.replicas {
		clients = append(clients, r.At(path).Typed(t))
	}
	return clients
}

func (w *workload) dynamic(t *testing.T, path string) (clients []*dynamic.DynamicClient) {
	for _, r := range w.replicas {
		clients = append(clients, r.At(path).Dynamic(t))
	}
	return clients
}

func (w *workload) configMapsAt(t *testing.T, path string) (clients []corev1client.ConfigMapInterface) {
	for _, typed := range w.typed(t, path) {
		clients = append(clients, typed.CoreV1().ConfigMaps("default"))
	}
	return clients
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func configMap(name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"value": value}}
}

func revisionOf(resourceVersion string) int64 {
	revision, _ := strconv.ParseInt(resourceVersion, 10, 64) // zero, which counts as no answer
	return revision
}

func (w *workload) next(prefix string) string { return prefix + strconv.FormatInt(w.serial.Add(1), 10) }

func (w *workload) now() int64 { return int64(time.Since(w.began)) }

// awaitProgress returns once more writes have been acknowledged.
func (w *workload) awaitProgress(t testing.TB) {
	t.Helper()
	target := w.acknowledged.Load() + 10
	testserver.Eventually(t, "writes succeed", func() error {
		if missing := target - w.acknowledged.Load(); missing > 0 {
			return fmt.Errorf("%d more are wanted", missing)
		}
		return nil
	})
}
