package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/warren-gateway/warren/test/testserver"
)

// Both tenants use the same names, so that a leak between them would show.
var tenants = []string{"left", "right"}

const (
	register = "register"
	// pace keeps the history small enough to check, and leaves the servers some of the machine.
	pace = 15 * time.Millisecond
	// patience is a client's, and shorter than a server's with etcd so that clients move on.
	patience = 2 * time.Second
)

// workload is the clients, each of which picks a replica at random for every request.
type workload struct {
	history
	began      time.Time
	configMaps map[string][]corev1client.ConfigMapInterface
	children   []dynamic.ResourceInterface
	serial     atomic.Int64
	// acknowledged counts the writes that succeeded.
	acknowledged atomic.Int64
}

// startWorkload runs clients until stop is called.
func startWorkload(t *testing.T, d *deployment, seed uint64) (w *workload, stop func()) {
	t.Helper()
	w = &workload{began: time.Now(), configMaps: map[string][]corev1client.ConfigMapInterface{}}
	w.workspaces, w.final = map[string]*workspaceRecord{}, map[object]string{}
	root := d.replicas[0].Root()
	root.NewWorkspace(t, "churn")
	for _, tenant := range tenants {
		root.NewWorkspace(t, tenant).Create(t, testserver.ConfigMapsPath, configMap(register, ""))
	}
	for _, r := range d.replicas {
		for _, tenant := range tenants {
			w.configMaps[tenant] = append(w.configMaps[tenant], r.At("/clusters/root:"+tenant).Typed(t).CoreV1().ConfigMaps("default"))
		}
		w.children = append(w.children, r.At("/clusters/root:churn").Dynamic(t).Resource(
			schema.GroupVersionResource{Group: "tenancy.kcp.io", Version: "v1alpha1", Resource: "workspaces"}))
	}

	ctx, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	repeat := func(every time.Duration, step func(context.Context, *rand.Rand)) {
		seed++
		random := rand.New(rand.NewPCG(seed, 0))
		clients.Go(func() {
			for tick := time.Tick(every); ctx.Err() == nil; <-tick {
				ctx, cancel := context.WithTimeout(ctx, patience)
				step(ctx, random)
				cancel()
			}
		})
	}
	for _, tenant := range tenants {
		for range 2 {
			repeat(2*pace, func(ctx context.Context, random *rand.Rand) { w.useRegister(ctx, random, tenant) })
		}
		repeat(10*pace, func(ctx context.Context, random *rand.Rand) { w.write(ctx, random, object{tenant, w.next("added-")}) })
		repeat(pace, (&watcher{workload: w, tenant: tenant}).resume)
	}
	repeat(10*pace, w.churn)
	stop = func() { cancel(); clients.Wait() }
	t.Cleanup(stop)
	return w, stop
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

func (w *workload) record(op operation) {
	op.end = w.now()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.operations = append(w.operations, op)
}

func (w *workload) useRegister(ctx context.Context, random *rand.Rand, tenant string) {
	op := operation{object: object{tenant, register}, start: w.now()}
	if random.IntN(2) == 0 {
		w.write(ctx, random, op.object)
	} else if got, err := pick(random, w.configMaps[tenant]).Get(ctx, register, metav1.GetOptions{}); err == nil {
		op.value = got.Data["value"]
		w.record(op)
	}
}

func (w *workload) write(ctx context.Context, random *rand.Rand, name object) {
	op := operation{object: name, write: true, value: w.next(name.tenant + "/"), start: w.now()}
	client := pick(random, w.configMaps[name.tenant])
	var stored *corev1.ConfigMap
	var err error
	if name.name == register {
		stored, err = client.Update(ctx, configMap(name.name, op.value), metav1.UpdateOptions{})
	} else {
		stored, err = client.Create(ctx, configMap(name.name, op.value), metav1.CreateOptions{})
	}
	if err == nil {
		op.revision = revisionOf(stored.ResourceVersion)
		w.acknowledged.Add(1)
	}
	if !errors.Is(err, syscall.ECONNREFUSED) {
		w.record(op)
	}
}

// watcher follows one tenant's ConfigMaps as an informer would, moving between replicas.
type watcher struct {
	*workload
	tenant  string
	segment *segment
	latest  string
}

func (w *watcher) resume(ctx context.Context, random *rand.Rand) {
	client := pick(random, w.configMaps[w.tenant])
	if w.segment == nil {
		list, err := client.List(ctx, metav1.ListOptions{Limit: 1})
		if err != nil {
			return
		}
		w.segment, w.latest = &segment{tenant: w.tenant, from: revisionOf(list.ResourceVersion)}, list.ResourceVersion
		w.mu.Lock()
		w.watches = append(w.watches, w.segment)
		w.mu.Unlock()
	}
	stream, err := client.Watch(ctx, metav1.ListOptions{ResourceVersion: w.latest})
	if err != nil {
		return
	}
	defer stream.Stop()
	for received := range stream.ResultChan() {
		if received.Type == watch.Error {
			if apierrors.IsResourceExpired(apierrors.FromObject(received.Object)) {
				w.segment = nil
			}
			return
		}
		seen := received.Object.(*corev1.ConfigMap)
		w.latest = seen.ResourceVersion
		w.segment.events = append(w.segment.events, event{revisionOf(seen.ResourceVersion), seen.Data["value"]})
	}
}

// churn creates a workspace, and deletes most of them again. It alone writes w.workspaces.
func (w *workload) churn(ctx context.Context, random *rand.Rand) {
	name, record := w.next("w"), &workspaceRecord{}
	w.workspaces[name] = record
	child := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "tenancy.kcp.io/v1alpha1", "kind": "Workspace"}}
	child.SetName(name)
	_, err := pick(random, w.children).Create(ctx, child, metav1.CreateOptions{})
	if record.created = err == nil; record.created && random.IntN(4) > 0 {
		record.deleteSent = true
		record.deleted = pick(random, w.children).Delete(ctx, name, metav1.DeleteOptions{}) == nil
	}
}

// awaitProgress returns once more writes have been acknowledged.
func (w *workload) awaitProgress(t testing.TB) {
	t.Helper()
	target := w.acknowledged.Load() + 20
	testserver.Eventually(t, "writes succeed", func() error {
		if missing := target - w.acknowledged.Load(); missing > 0 {
			return fmt.Errorf("%d more are wanted", missing)
		}
		return nil
	})
}

// readFinal completes the history. Controllers get time to finish what a crash interrupted.
func (w *workload) readFinal(t testing.TB, server *testserver.Client) {
	t.Helper()
	for _, tenant := range tenants {
		for _, item := range server.At("/clusters/root:"+tenant).Await(t, testserver.ConfigMapsPath, http.StatusOK).Items(t) {
			w.final[object{tenant, item.GetName()}], _, _ = unstructured.NestedString(item.Object, "data", "value")
		}
	}
	testserver.Eventually(t, "no workspace is half made", func() error {
		for _, record := range w.workspaces {
			record.listed = false
		}
		children := server.At("/clusters/root:churn").Await(t, testserver.WorkspacesPath, http.StatusOK).Items(t)
		for _, child := range children {
			record, inside := w.workspaces[child.GetName()], server.At("/clusters/root:churn:"+child.GetName())
			record.listed = true
			record.whole = child.GetDeletionTimestamp() == nil &&
				inside.Get(t, "/api/v1/namespaces/default").Code == http.StatusOK && inside.Get(t, "/api/v1/namespaces/kube-system").Code == http.StatusOK
		}
		const rootAndChurn = 2
		clusters := server.At("/clusters/*").Await(t, "/apis/core.kcp.io/v1alpha1/logicalclusters", http.StatusOK).Items(t)
		w.strays = len(clusters) - rootAndChurn - len(tenants) - len(children)
		return w.checkWorkspaces()
	})
}
