package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/warren-gateway/warren/test/testserver"
)

// Both tenants use the same names, so that a leak between them would show.
var tenants = []string{"left", "right"}

const (
	register = "register"
	// Registers take turns, because checking one takes memory by the square of its operations.
	registerCount, turnOfRegister = 8, 1000
)

func registerName(i int) string { return register + strconv.Itoa(i) }

// registers reads, writes and watches ConfigMaps, and leaves the judging to the history.
type registers struct{ *workload }

func startRegisters(t *testing.T, w *workload) registers {
	t.Helper()
	for _, tenant := range tenants {
		home := w.root().NewWorkspace(t, tenant)
		for i := range registerCount {
			home.Create(t, testserver.ConfigMapsPath, configMap(registerName(i), ""))
		}
		w.configMaps[tenant] = w.configMapsAt(t, "/clusters/"+home.Path)
		for range 2 {
			w.repeat(2*pace, func(ctx context.Context, random *rand.Rand) { w.useRegister(ctx, random, tenant) })
		}
		w.repeat(20*pace, func(ctx context.Context, random *rand.Rand) { w.write(ctx, random, object{tenant, w.next("added-")}) })
		w.repeat(pace, (&watcher{workload: w, tenant: tenant}).resume)
	}
	return registers{w}
}

func (w *workload) record(op operation) {
	op.end = w.now()
	w.history.mu.Lock()
	defer w.history.mu.Unlock()
	w.operations = append(w.operations, op)
}

func (w *workload) useRegister(ctx context.Context, random *rand.Rand, tenant string) {
	op := operation{object: object{tenant, registerName(int(w.serial.Load()) / turnOfRegister % registerCount)}, start: w.now()}
	if random.IntN(2) == 0 {
		w.write(ctx, random, op.object)
	} else if got, err := pick(random, w.configMaps[tenant]).Get(ctx, op.name, metav1.GetOptions{}); err == nil {
		op.value = got.Data["value"]
		w.record(op)
	}
}

func (w *workload) write(ctx context.Context, random *rand.Rand, name object) {
	op := operation{object: name, write: true, value: w.next(name.tenant + "/"), start: w.now()}
	client := pick(random, w.configMaps[name.tenant])
	var stored *corev1.ConfigMap
	var err error
	if strings.HasPrefix(name.name, register) {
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
		w.history.mu.Lock()
		w.watches = append(w.watches, w.segment)
		w.history.mu.Unlock()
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

func (r registers) finish(t *testing.T) {
	for _, tenant := range tenants {
		for _, item := range r.replicas[0].At("/clusters/root:"+tenant).Await(t, testserver.ConfigMapsPath, http.StatusOK).Items(t) {
			r.final[object{tenant, item.GetName()}], _, _ = unstructured.NestedString(item.Object, "data", "value")
		}
	}
}
