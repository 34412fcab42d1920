package mount

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/test/testetcd"
)

// bench is a prober with a real store, and with the test in place of the controller, clock and network.
type bench struct {
	*prober
	t     *testing.T
	clock time.Time
	paths map[logicalcluster.Name]logicalcluster.Path
}

func newBench(t *testing.T, examine func(context.Context, subject) verdict) *bench {
	t.Helper()
	data, err := storage.Open(t.Context(), testetcd.Start(t), storage.Options{})
	if err != nil {
		t.Fatal(err)
	}
	b := &bench{prober: New(data, nil, nil, nil).prober, t: t, paths: map[logicalcluster.Name]logicalcluster.Path{}}
	b.examine, b.now = examine, func() time.Time { return b.clock }
	b.pathOf = func(id logicalcluster.Name) logicalcluster.Path { return b.paths[id] }
	t.Cleanup(data.Close)
	t.Cleanup(b.running.Wait)
	return b
}

func (b *bench) write(build func(*storage.Txn) error) {
	b.t.Helper()
	if _, err := b.store.Do(b.t.Context(), build); err != nil {
		b.t.Fatal(err)
	}
}

// mount stores a mount, and returns its key.
func (b *bench) mount(parent logicalcluster.Name, name string) string {
	b.write(func(txn *storage.Txn) error {
		return storage.Workspaces.Put(txn, parent, &tenancyv1alpha1.Workspace{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: tenancyv1alpha1.WorkspaceSpec{
			Mount: &tenancyv1alpha1.Mount{Reference: tenancyv1alpha1.ObjectReference{Namespace: "default", Name: "prod"}},
		}})
	})
	return storage.Workspaces.Key(parent, "", name)
}

// look reconciles a mount, and returns when that asks to be repeated.
func (b *bench) look(key string) time.Duration {
	b.t.Helper()
	err := b.reconcile(b.t.Context(), key, controller.Never)
	again, ok := errors.AsType[controller.Again](err)
	if !ok {
		b.t.Fatalf("reconciling %s: %v", key, err)
	}
	return time.Duration(again)
}

func TestAMountIsProbedWhenDueOrWhenItsSecretChanges(t *testing.T) {
	t.Parallel()
	probes := 0
	b := newBench(t, func(context.Context, subject) verdict {
		probes++
		return verdict{"TargetUnreachable", fmt.Sprint("cause ", probes)}
	})
	key := b.mount("acme", "prod")
	writes, revision := 0, b.store.Get(key).Revision
	expect := func(after time.Duration, wantProbes, wantWrites int) {
		t.Helper()
		b.clock = b.clock.Add(after)
		b.look(key)
		b.running.Wait()
		if current := b.store.Get(key).Revision; current != revision {
			writes, revision = writes+1, current
		}
		if probes != wantProbes || writes != wantWrites {
			t.Fatalf("there were %d probes and %d writes, want %d and %d", probes, writes, wantProbes, wantWrites)
		}
	}
	expect(0, 1, 1)
	expect(0, 1, 1)
	expect(probeInterval, 2, 1)
	expect(probeInterval, 2, 1)
	expect(probeInterval, 3, 1)
	b.write(func(txn *storage.Txn) error {
		return storage.Secrets.Put(txn, "acme", &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "prod"}})
	})
	expect(0, 4, 2)

	b.write(func(txn *storage.Txn) error {
		return storage.Workspaces.Put(txn, "acme", &tenancyv1alpha1.Workspace{ObjectMeta: metav1.ObjectMeta{Name: "prod"}})
	})
	if err := b.reconcile(t.Context(), key, controller.Never); err != nil || len(b.schedules)+len(b.slots.trees)+len(b.slots.workspaces) > 0 {
		t.Errorf("with no mount left, %v and %+v are kept: %v", b.schedules, b.slots, err)
	}
}

func TestSlowMountsHoldOnlyTheirOwnTenantsSlots(t *testing.T) {
	t.Parallel()
	answer, reached := make(chan struct{}), make(chan struct{})
	release := sync.OnceFunc(func() { close(answer) })
	defer release()
	b := newBench(t, func(_ context.Context, about subject) verdict {
		if about.parent == "other" {
			close(reached)
		}
		<-answer
		return verdict{}
	})
	var waiting []string
	for i := range maxProbesPerTree/maxProbesPerWorkspace + 1 {
		id := logicalcluster.Name(fmt.Sprint("slow", i))
		b.paths[id] = logicalcluster.NewPath("user:mallory").Join(id.String())
		for j := range maxProbesPerWorkspace + 1 {
			key := b.mount(id, fmt.Sprint("prod", j))
			started := b.look(key) == probeInterval
			if want := i < maxProbesPerTree/maxProbesPerWorkspace && j < maxProbesPerWorkspace; started != want {
				t.Fatalf("the probe of %s started: %t", key, started)
			} else if !started {
				waiting = append(waiting, key)
			}
		}
	}
	b.paths["other"] = logicalcluster.NewPath("user:alice")
	if b.look(b.mount("other", "prod")) != probeInterval {
		t.Fatal("another tenant's probe has to wait")
	}
	<-reached
	release()
	for _, key := range waiting {
		if b.running.Wait(); b.look(key) != probeInterval {
			t.Errorf("%s does not get its turn", key)
		}
	}
}

func TestProbesAreBoundedInTotal(t *testing.T) {
	t.Parallel()
	s := newSlots()
	for i := range maxProbes + 1 {
		if got := s.take(logicalcluster.NewPath(fmt.Sprint("root:tenant", i))); got != (i < maxProbes) {
			t.Fatalf("probe %d started: %t", i, got)
		}
	}
}
