package controller

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/test/testetcd"
)

func newStore(t *testing.T) *storage.Store {
	t.Helper()
	data, err := storage.Open(t.Context(), testetcd.Start(t), storage.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(data.Close)
	return data
}

func addNamespace(t *testing.T, data *storage.Store, name string) (key string) {
	t.Helper()
	if _, err := data.Do(t.Context(), func(txn *storage.Txn) error { return storage.Namespaces.Put(txn, "farm", storage.NewNamespace(name)) }); err != nil {
		t.Fatal(err)
	}
	return storage.Namespaces.Key("farm", "", name)
}

func TestATablesControllerStoresWhatSucceedsAndAwaitsWhatIsDamaged(t *testing.T) {
	data, fails := newStore(t), errors.New("it fails")
	damaged := storage.Namespaces.Key("farm", "", "damaged")
	if _, err := data.Do(t.Context(), func(txn *storage.Txn) error { return txn.Put(damaged, []byte("\xff"), 0) }); err != nil {
		t.Fatal(err)
	}
	c := For(data, storage.Namespaces, func(txn *storage.Txn, cluster logicalcluster.Name, object *corev1.Namespace, _ Await) (err error) {
		switch object.Labels = map[string]string{"in": cluster.String()}; object.Name {
		case "failing":
			err = fails
		case "dependent":
			_, err = storage.Namespaces.Get(txn, cluster, "", "damaged")
		}
		return err
	})
	for _, tc := range []struct {
		name, key, label string
		err              error
		awaits           []string
	}{
		{"a success", addNamespace(t, data, "good"), "farm", nil, nil},
		{"a failure", addNamespace(t, data, "failing"), "", fails, nil},
		{"a deleted object", storage.Namespaces.Key("farm", "", "gone"), "", nil, nil},
		{"a damaged object", damaged, "", nil, []string{damaged}},
		{"one that needs a damaged object", addNamespace(t, data, "dependent"), "", nil, []string{damaged}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var awaits []string
			err := c.Reconcile(t.Context(), tc.key, func(cause string) { awaits = append(awaits, cause) })
			var label string
			if stored, _ := storage.Namespaces.Decode(data.Get(tc.key)); stored != nil {
				label = stored.Labels["in"]
			}
			if !errors.Is(err, tc.err) || label != tc.label || !slices.Equal(awaits, tc.awaits) {
				t.Errorf("got %v, stored %q and awaits %v; want %v, %q and %v", err, label, awaits, tc.err, tc.label, tc.awaits)
			}
		})
	}
}

func TestARunnerSeesOldKeysAndNewOnesUntilItIsStopped(t *testing.T) {
	data, seen := newStore(t), make(chan string, 10)
	expect := func(want string) {
		t.Helper()
		select {
		case got := <-seen:
			if got != want {
				t.Fatalf("got %s, want %s", got, want)
			}
		case <-time.After(30 * time.Second):
			t.Fatalf("got nothing, want %s", want)
		}
	}
	c, old := namespaces, addNamespace(t, data, "old")
	// Observers hear of a write just after it returns, but before the next one is applied.
	if _, err := data.Do(t.Context(), func(txn *storage.Txn) error { return txn.Put(storage.SystemPrefix+"next", []byte("1"), 0) }); err != nil {
		t.Fatal(err)
	}
	c.Reconcile = func(_ context.Context, key string, _ Await) error {
		seen <- key
		return nil
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() {
		NewRunner(data, func(string) klog.Logger { return klog.Background() }, nil).Run(ctx, c)
		seen <- "the end"
	}()
	expect(old)
	expect(addNamespace(t, data, "new"))
	stop()
	expect("the end")
}
