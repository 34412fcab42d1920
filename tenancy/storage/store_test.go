package storage_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/test/testetcd"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, etcd *clientv3.Client) *storage.Store {
	t.Helper()
	data, err := storage.Open(t.Context(), etcd)
	must(t, err)
	t.Cleanup(data.Close)
	return data
}

func secretKey(name string) string { return storage.Secrets.Key("home", "default", name) }

func put(t *testing.T, data *storage.Store, key string, value []byte) int64 {
	t.Helper()
	revision, err := data.Do(t.Context(), func(txn *storage.Txn) error { return txn.Put(key, value, 0) })
	must(t, err)
	return revision
}

func subscribe(t *testing.T, data *storage.Store, prefix string) *storage.Feed {
	t.Helper()
	feed, err := data.Subscribe(data.Revision(), prefix)
	must(t, err)
	t.Cleanup(feed.Close)
	return feed
}

func TestAFeedThatFallsBehindExpiresAlone(t *testing.T) {
	t.Parallel()
	data := open(t, testetcd.Start(t))
	start, busy, quiet := data.Revision(), secretKey("busy"), secretKey("quiet")
	stalled, reading, idle := subscribe(t, data, busy), subscribe(t, data, busy), subscribe(t, data, quiet)

	const writesToFillTheHistory = 45
	for i := range writesToFillTheHistory {
		revision := put(t, data, busy, bytes.Repeat([]byte{byte(i)}, storage.MaxValueBytes))
		if changes, complete, err := reading.Next(); err != nil || len(changes) != 1 || complete != revision {
			t.Fatalf("a feed that keeps up read %d changes up to %d of %d: %v", len(changes), complete, revision, err)
		}
	}
	if changes, _, err := stalled.Next(); !apierrors.IsResourceExpired(err) {
		t.Errorf("the stalled feed read %d changes, with error %v", len(changes), err)
	}
	if _, err := data.Subscribe(start, busy); !apierrors.IsResourceExpired(err) {
		t.Errorf("subscribing from before the history: %v", err)
	}
	put(t, data, quiet, []byte("news"))
	if changes, _, err := idle.Next(); err != nil || len(changes) != 1 {
		t.Errorf("a feed that missed nothing read %d changes, with error %v", len(changes), err)
	}
}

// lateWatcher starts no watch until it is connected, like a link to etcd that is down.
type lateWatcher struct {
	clientv3.Watcher
	connected chan struct{}
}

func (w lateWatcher) Watch(ctx context.Context, key string, options ...clientv3.OpOption) clientv3.WatchChan {
	select {
	case <-w.connected:
	case <-ctx.Done():
	}
	return w.Watcher.Watch(ctx, key, options...)
}

func TestAStoreThatMissedCompactedRevisionsReloads(t *testing.T) {
	t.Parallel()
	etcd := testetcd.Start(t)
	writer := open(t, etcd)
	for _, name := range []string{"a-deleted", "changed", "kept", "z-deleted"} {
		put(t, writer, secretKey(name), []byte("old"))
	}
	link := lateWatcher{etcd.Watcher, make(chan struct{})}
	data := open(t, &clientv3.Client{KV: etcd.KV, Lease: etcd.Lease, Watcher: link})
	feed := subscribe(t, data, storage.Secrets.Prefix("home", ""))
	var told []string
	data.Observe(storage.AllKeys, func(changes []*storage.Change) {
		told = nil
		for _, change := range changes {
			told = append(told, fmt.Sprintf("%s %t→%t", storage.PlaceOf(change.Record().Key).Name, change.Old != nil, change.New != nil))
		}
	})

	for _, name := range []string{"a-deleted", "z-deleted"} {
		_, err := etcd.Delete(t.Context(), secretKey(name))
		must(t, err)
	}
	put(t, writer, secretKey("changed"), []byte("new"))
	last := put(t, writer, secretKey("made"), []byte("new"))
	_, err := etcd.Compact(t.Context(), last, clientv3.WithCompactPhysical())
	must(t, err)
	close(link.connected)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, data.Wait(ctx, last))

	var held []string
	for _, record := range data.InCluster("home") {
		held = append(held, storage.PlaceOf(record.Key).Name+"="+string(record.Value))
	}
	if want := []string{"changed=new", "kept=old", "made=new"}; !slices.Equal(held, want) {
		t.Errorf("the mirror holds %q, want %q", held, want)
	}
	if want := []string{"a-deleted true→false", "changed true→true", "made false→true", "z-deleted true→false"}; !slices.Equal(told, want) {
		t.Errorf("the observer was told %q, want %q", told, want)
	}
	if _, _, err := feed.Next(); !apierrors.IsResourceExpired(err) {
		t.Errorf("a feed that missed changes gives %v", err)
	}
	feed = subscribe(t, data, secretKey("later"))
	put(t, data, secretKey("later"), []byte("new"))
	if changes, _, err := feed.Next(); err != nil || len(changes) != 1 {
		t.Errorf("after the reload a feed read %d changes, with error %v", len(changes), err)
	}
}

func TestDataOfAnotherFormatIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	const key = "/warren/system/format"
	etcd := testetcd.Start(t)
	if record := open(t, etcd).Get(key); record == nil || string(record.Value) != "1" {
		t.Fatalf("new data is marked %+v", record)
	}
	marked, err := etcd.Put(t.Context(), key, "2")
	must(t, err)
	if _, err := storage.Open(t.Context(), etcd); err == nil || !strings.Contains(err.Error(), `format "2"`) {
		t.Errorf("opening data of format 2: %v", err)
	}
	after, err := etcd.Get(t.Context(), key)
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
			if count, err = strconv.Atoi(string(record.Value)); err != nil {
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
	if got := string(open(t, etcd).Get(key).Value); got != strconv.Itoa(writers*rounds) {
		t.Errorf("%d increments came to %s", writers*rounds, got)
	}
}
