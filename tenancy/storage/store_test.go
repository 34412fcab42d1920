package storage_test

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/test/testetcd"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, database backend.Backend) *storage.Store {
	t.Helper()
	return openWith(t, database, storage.Options{})
}

func openWith(t *testing.T, database backend.Backend, options storage.Options) *storage.Store {
	t.Helper()
	data, err := storage.Open(t.Context(), database, options)
	must(t, err)
	t.Cleanup(data.Close)
	return data
}

func valueOf(t *testing.T, record *storage.Record) string {
	t.Helper()
	value, err := record.Value()
	must(t, err)
	return string(value)
}

func remove(t *testing.T, data *storage.Store, key string) int64 {
	t.Helper()
	revision, err := data.Do(t.Context(), func(txn *storage.Txn) error { txn.Delete(key); return nil })
	must(t, err)
	return revision
}

// link is a real backend behind a connection that a test can break.
type link struct {
	backend.Backend
	// down makes reads of values fail, and late keeps a Store from following until it is closed.
	down atomic.Bool
	late chan struct{}
}

func (l *link) Read(ctx context.Context, versions []backend.Version) ([]backend.Entry, error) {
	if l.down.Load() {
		return nil, backend.ErrUnavailable
	}
	return l.Backend.Read(ctx, versions)
}

func (l *link) Follow(ctx context.Context, after int64, apply func([]backend.Revision) error) error {
	if l.late != nil {
		select {
		case <-l.late:
		case <-ctx.Done():
		}
	}
	return l.Backend.Follow(ctx, after, apply)
}

func secretKey(name string) string { return storage.Secrets.Key("home", "default", name) }

func put(t *testing.T, data *storage.Store, key string, value []byte) int64 {
	t.Helper()
	revision, err := data.Do(t.Context(), func(txn *storage.Txn) error { return txn.Put(key, value, 0) })
	must(t, err)
	return revision
}

func TestAStoreThatMissedCompactedRevisionsReloads(t *testing.T) {
	t.Parallel()
	etcd := testetcd.Start(t)
	writer := open(t, etcd)
	for _, name := range []string{"a-deleted", "changed", "kept", "z-deleted"} {
		put(t, writer, secretKey(name), []byte("old"))
	}
	must(t, writer.Compact(t.Context(), writer.Revision()))
	slow := &link{Backend: etcd, late: make(chan struct{})}
	data := open(t, slow)
	feed := subscribe(t, data, "home", data.Revision())
	observed := make(chan []string, 1)
	data.Observe(storage.AllKeys+"nothing", func(changes []*storage.Change) {
		var told []string
		defer func() { observed <- slices.Sorted(slices.Values(told)) }()
		for _, change := range changes {
			told = append(told, fmt.Sprintf("%s %t→%t", storage.PlaceOf(change.Record().Key).Name, change.Old != nil, change.New != nil))
		}
	})

	for _, name := range []string{"a-deleted", "z-deleted"} {
		remove(t, writer, secretKey(name))
	}
	put(t, writer, secretKey("changed"), []byte("new"))
	last := put(t, writer, secretKey("made"), []byte("new"))
	must(t, writer.Compact(t.Context(), last))
	close(slow.late)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, data.Wait(ctx, last))

	var held []string
	for _, record := range data.Snapshot().InCluster("home") {
		held = append(held, storage.PlaceOf(record.Key).Name+"="+valueOf(t, record))
	}
	if want := []string{"changed=new", "kept=old", "made=new"}; !slices.Equal(held, want) {
		t.Errorf("the mirror holds %q, want %q", held, want)
	}
	if told, want := <-observed, []string{"a-deleted true→false", "changed true→true", "made false→true", "z-deleted true→false"}; !slices.Equal(told, want) {
		t.Errorf("the observer was told %q, want %q", told, want)
	}
	if _, _, err := feed.Next(); !apierrors.IsResourceExpired(err) {
		t.Errorf("a feed that missed changes gives %v", err)
	}
	feed = subscribe(t, data, "home", data.Revision())
	put(t, data, secretKey("later"), []byte("new"))
	if changes, _, err := feed.Next(); err != nil || len(changes) != 1 {
		t.Errorf("after the reload a feed read %d changes, with error %v", len(changes), err)
	}
}

func TestDataOfAnotherFormatIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	const key = "/warren/system/format"
	etcd := testetcd.Start(t)
	if record := open(t, etcd).Get(key); record == nil || valueOf(t, record) != "1" {
		t.Fatalf("new data is marked %+v", record)
	}
	marked, err := etcd.Client().Put(t.Context(), key, "2")
	must(t, err)
	if _, err := storage.Open(t.Context(), etcd, storage.Options{}); err == nil || !strings.Contains(err.Error(), `format "2"`) {
		t.Errorf("opening data of format 2: %v", err)
	}
	after, err := etcd.Client().Get(t.Context(), key)
	must(t, err)
	if after.Header.Revision != marked.Header.Revision {
		t.Error("the refused data was written to")
	}
}

func TestATransactionWritesOneKeyOfACollection(t *testing.T) {
	t.Parallel()
	data := open(t, testetcd.Start(t))
	for _, tc := range []struct {
		name    string
		keys    []string
		allowed bool
	}{
		{"two in a workspace", []string{secretKey("a"), secretKey("b")}, false},
		{"two workspaces, which a wildcard watch sees as one", []string{secretKey("a"), storage.Secrets.Key("away", "default", "a")}, false},
		{"two collections", []string{secretKey("c"), storage.Namespaces.Key("home", "", "c")}, true},
		{"system keys, which nobody watches", []string{storage.SystemPrefix + "a", storage.SystemPrefix + "b"}, true},
	} {
		revision, err := data.Do(t.Context(), func(txn *storage.Txn) error {
			for _, key := range tc.keys {
				must(t, txn.Put(key, []byte("value"), 0))
			}
			return nil
		})
		if (err == nil) != tc.allowed {
			t.Errorf("%s: error %v", tc.name, err)
		}
		for _, key := range tc.keys {
			if record := data.Get(key); (record != nil) != tc.allowed || record != nil && record.Revision != revision {
				t.Errorf("%s: after revision %d, %s holds %+v", tc.name, revision, key, record)
			}
		}
	}
}

func TestStoresThatShareAnEtcdLoseNoUpdate(t *testing.T) {
	t.Parallel()
	const writers, rounds = 4, 10
	etcd, key := testetcd.Start(t), secretKey("counter")
	stores := []*storage.Store{open(t, etcd), open(t, etcd)}
	increment := func(txn *storage.Txn) (err error) {
		var count int
		if record := txn.Get(key); record != nil {
			if count, err = strconv.Atoi(valueOf(t, record)); err != nil {
				return err
			}
		}
		return txn.Put(key, []byte(strconv.Itoa(count+1)), 0)
	}
	var all sync.WaitGroup
	for i := range writers {
		all.Go(func() {
			for range rounds {
				if _, err := stores[i%len(stores)].Do(t.Context(), increment); err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
	if got := valueOf(t, open(t, etcd).Get(key)); got != strconv.Itoa(writers*rounds) {
		t.Errorf("%d increments came to %s", writers*rounds, got)
	}
}

func TestAnObjectThatIsKeptDecodedIsTheCallersOwnAndCurrent(t *testing.T) {
	t.Parallel()
	data := open(t, testetcd.Start(t))
	for _, phase := range []corev1.NamespacePhase{corev1.NamespaceActive, corev1.NamespaceTerminating} {
		_, err := data.Do(t.Context(), func(txn *storage.Txn) error {
			namespace := storage.NewNamespace("shop")
			namespace.Status.Phase = phase
			return storage.Namespaces.Put(txn, "home", namespace)
		})
		must(t, err)
		want, err := storage.Namespaces.Get(data, "home", "", "shop")
		must(t, err)
		for range 2 {
			got, err := storage.Namespaces.GetOften(data, "home", "", "shop")
			if must(t, err); got.Status.Phase != phase || !reflect.DeepEqual(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
			clear(got.Labels)
		}
	}
	if got, err := storage.Namespaces.GetOften(data, "home", "", "absent"); got != nil || err != nil {
		t.Errorf("one that is absent: %v, %v", got, err)
	}
}
