package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/warren-gateway/warren/test/testserver"
)

// contents has the resource version of each object, by workspace and name.
type contents map[string]string

func clusterOf(object *unstructured.Unstructured) string {
	return object.GetAnnotations()["kcp.io/cluster"]
}

func keyOf(object *unstructured.Unstructured) string {
	return clusterOf(object) + "/" + object.GetName()
}

func contentsOf(items []unstructured.Unstructured) contents {
	all := contents{}
	for _, item := range items {
		all[keyOf(&item)] = item.GetResourceVersion()
	}
	return all
}

// mirror follows one kind in all consumers as a provider's informer would, moving between replicas.
//
// A later event or a 410 would hide an event that was lost, so it does not wait for the end to compare. It takes
// a list between two watches, and must then pass through that state before it gets an event from after the list.
type mirror struct {
	*workload
	promise promise
	clients []dynamic.ResourceInterface

	// objects is nil when it has to list.
	objects contents
	// latest is where to resume. The events of a bind or unbind set it back, but not furthest.
	latest   string
	furthest int64
	// due is the list to pass through, if any, and dueAt its revision.
	due   contents
	dueAt int64

	lists, resumptions, events int
}

func (m *mirror) resume(ctx context.Context, random *rand.Rand) {
	if m.due == nil {
		list, err := pick(random, m.clients).List(ctx, metav1.ListOptions{})
		if err != nil {
			return
		}
		if m.objects == nil {
			m.objects, m.latest, m.furthest = contentsOf(list.Items), list.GetResourceVersion(), revisionOf(list.GetResourceVersion())
			m.lists++
		} else {
			m.due, m.dueAt = contentsOf(list.Items), revisionOf(list.GetResourceVersion())
			m.compare(0)
		}
	}
	began := m.furthest
	m.follow(ctx, pick(random, m.clients), func(kind watch.EventType) bool {
		// Leaving among the events of a bind or unbind is the hard case. Leaving only after some news ensures progress.
		return m.furthest > began && (kind == watch.Added || kind == watch.Deleted) && random.IntN(8) == 0
	})
}

// follow applies events until the watch ends, or leave says so.
func (m *mirror) follow(ctx context.Context, client dynamic.ResourceInterface, leave func(watch.EventType) bool) {
	stream, err := client.Watch(ctx, metav1.ListOptions{ResourceVersion: m.latest, AllowWatchBookmarks: true})
	if err != nil {
		m.failed(err)
		return
	}
	defer stream.Stop()
	m.resumptions++
	for received := range stream.ResultChan() {
		if received.Type == watch.Error {
			m.failed(apierrors.FromObject(received.Object))
			return
		}
		seen := received.Object.(*unstructured.Unstructured)
		revision := revisionOf(seen.GetResourceVersion())
		if m.compare(revision); m.objects == nil {
			return
		}
		switch received.Type {
		case watch.Added, watch.Modified:
			m.objects[keyOf(seen)] = seen.GetResourceVersion()
		case watch.Deleted:
			delete(m.objects, keyOf(seen))
		}
		m.latest, m.furthest, m.events = seen.GetResourceVersion(), max(m.furthest, revision), m.events+1
		if m.compare(0); leave(received.Type) {
			return
		}
	}
}

func (m *mirror) failed(err error) {
	if apierrors.IsResourceExpired(err) {
		m.objects, m.due = nil, nil
	}
}

// compare settles the list that is due, if the mirror equals it or the next event's revision is past it.
func (m *mirror) compare(next int64) {
	if equal := maps.Equal(m.objects, m.due); m.due != nil && (equal || next > m.dueAt) {
		m.expect(m.promise, equal, "between revisions %s and %d the watch has\n%v, but the list at %d has\n%v", m.latest, next, m.objects, m.dueAt, m.due)
		if m.due = nil; !equal {
			m.objects = nil
		}
	}
}

// finish waits until the mirror, and a list on each replica, have what the consumers show the provider.
func (m *mirror) finish(t *testing.T, shown func() contents) {
	random := rand.New(rand.NewPCG(*faultSeed, 0))
	testserver.Eventually(t, string(m.promise), func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		m.resume(ctx, random)
		want := shown()
		var errs []error
		if !maps.Equal(m.objects, want) {
			errs = append(errs, fmt.Errorf("the watch has %v, and the consumers %v", m.objects, want))
		}
		for i, client := range m.clients {
			list, err := client.List(t.Context(), metav1.ListOptions{})
			if err == nil && !maps.Equal(contentsOf(list.Items), want) {
				err = fmt.Errorf("replica %d lists %v, and the consumers have %v", i, contentsOf(list.Items), want)
			}
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	})
	t.Logf("%s: %d events in %d watches, after %d lists", m.promise, m.events, m.resumptions, m.lists)
}
