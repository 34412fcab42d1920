package storage_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/test/testetcd"
)

// smallest has room for about a thousand changes.
var smallest = storage.Options{CacheBytes: 1 << 20}

func subscribe(t *testing.T, data *storage.Store, cluster logicalcluster.Name, after int64) *storage.Feed {
	t.Helper()
	feed := data.Subscribe(after, storage.Subscription{
		Interest: storage.Interest{Collection: storage.Secrets.Collection, Cluster: cluster}, Keys: storage.Secrets.Prefix(cluster, ""),
	})
	t.Cleanup(feed.Close)
	return feed
}

// drain returns all that a feed has, as old value→new value.
func drain(t *testing.T, feed *storage.Feed) (steps []string, err error) {
	t.Helper()
	text := func(record *storage.Record) string {
		if record == nil {
			return ""
		}
		return valueOf(t, record)
	}
	for complete := int64(0); complete == 0 && err == nil; {
		var changes []*storage.Change
		changes, complete, err = feed.Next()
		for _, change := range changes {
			steps = append(steps, text(change.Old)+"→"+text(change.New))
		}
	}
	return steps, err
}

// churn makes many changes in one workspace.
func churn(t *testing.T, data *storage.Store, cluster logicalcluster.Name, count int) {
	t.Helper()
	const lanes = 20
	var all sync.WaitGroup
	for lane := range lanes {
		all.Go(func() {
			for i := range count / lanes {
				if _, err := data.Do(t.Context(), func(txn *storage.Txn) error {
					return txn.Put(storage.Secrets.Key(cluster, "default", strconv.Itoa(lane)), []byte(strconv.Itoa(i)), 0)
				}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
}

func TestABusyWorkspaceEvictsOnlyItsOwnChanges(t *testing.T) {
	t.Parallel()
	data := openWith(t, testetcd.Start(t), smallest)
	start := data.Revision()
	put(t, data, secretKey("news"), []byte("a"))
	put(t, data, secretKey("news"), []byte("b"))
	churn(t, data, "busy", 1500)

	for _, tc := range []struct {
		name    string
		cluster logicalcluster.Name
		after   int64
		want    int // or -1 for a 410
	}{
		{"the quiet one", "home", start, 2},
		{"one without changes", "idle", start, 0},
		{"the busy one", "busy", start, -1},
		{"the busy one's latest", "busy", data.Revision() - 600, 600},
		{"all together", tenancy.Wildcard, start, -1},
		{"the latest of all", tenancy.Wildcard, data.Revision() - 600, 600},
	} {
		steps, err := drain(t, subscribe(t, data, tc.cluster, tc.after))
		if tc.want < 0 && !apierrors.IsResourceExpired(err) || tc.want >= 0 && (err != nil || len(steps) != tc.want) {
			t.Errorf("%s: %d changes and error %v, want %d", tc.name, len(steps), err, tc.want)
		}
	}
	ofProvider := data.Subscribe(start, storage.Subscription{
		Interest: storage.Interest{Collection: storage.Secrets.Collection, Cluster: tenancy.Wildcard, Export: tenancy.ExportID{Cluster: "provider", Name: "unbound"}},
		Keys:     string(storage.Secrets.Collection), WithBindings: true,
	})
	defer ofProvider.Close()
	if _, err := drain(t, ofProvider); err != nil {
		t.Errorf("a provider of which the busy one is no consumer: %v", err)
	}
}

func TestTheHistoryOutlivesARestartButNotACompaction(t *testing.T) {
	t.Parallel()
	database := testetcd.Start(t)
	data := open(t, database)
	early := data.Revision()
	put(t, data, secretKey("a"), []byte("1"))
	kept := put(t, data, secretKey("a"), []byte("2"))
	put(t, data, secretKey("a"), []byte("3"))
	remove(t, data, secretKey("a"))
	must(t, data.Compact(t.Context(), kept))
	data.Close()

	data = open(t, database)
	if steps, err := drain(t, subscribe(t, data, "home", kept)); err != nil || !slices.Equal(steps, []string{"2→3", "3→"}) {
		t.Errorf("from a revision that the backend has: %q, %v", steps, err)
	}
	if _, err := drain(t, subscribe(t, data, "home", early)); !apierrors.IsResourceExpired(err) {
		t.Errorf("from a compacted revision: %v", err)
	}
}

// The history's own answer and the backend's must both be what was there.
func TestAListingOfThePastIsWhatWasThere(t *testing.T) {
	t.Parallel()
	data, random := openWith(t, testetcd.Start(t), smallest), rand.New(rand.NewPCG(1, 0))
	state, states := map[string]string{}, map[int64]map[string]string{}
	for i := range 80 {
		if key := secretKey(strconv.Itoa(random.IntN(12))); random.IntN(3) > 0 {
			state[key] = strconv.Itoa(i)
			put(t, data, key, []byte(state[key]))
		} else {
			delete(state, key)
			remove(t, data, key)
		}
		states[data.Revision()] = maps.Clone(state)
	}
	check := func(fromHistory bool) {
		for revision, want := range states {
			listing := data.List(data.Snapshot(), storage.Interest{Collection: storage.Secrets.Collection, Cluster: "home"},
				storage.Range{Prefix: storage.Secrets.Prefix("home", "")}, revision)
			got, keys := map[string]string{}, []string{}
			for record, err := range listing.Records(t.Context()) {
				must(t, err)
				got[record.Key], keys = valueOf(t, record), append(keys, record.Key)
			}
			count, known := listing.CountFrom("")
			if !maps.Equal(got, want) || !slices.IsSorted(keys) || len(keys) != len(want) || known != fromHistory || known && count != len(want) {
				t.Fatalf("at %d: %v, counted %d (%t), want %v", revision, got, count, known, want)
			}
		}
	}
	check(true)
	churn(t, data, "home", 1200)
	check(false)
}

func TestALargeBindingTakesMoreOfTheHistory(t *testing.T) {
	t.Parallel()
	data := openWith(t, testetcd.Start(t), smallest)
	start := data.Revision()
	for i := range 10 {
		put(t, data, storage.Bindings.Key("home", "", "large"), fmt.Appendf(nil, `{"metadata":{"name":"large","annotations":{"a":"%0100000d"}}}`, i))
	}
	feed := data.Subscribe(start, storage.Subscription{
		Interest: storage.Interest{Collection: storage.Bindings.Collection, Cluster: "home"}, Keys: storage.Bindings.Prefix("home", ""),
	})
	defer feed.Close()
	if changes, _, err := feed.Next(); !apierrors.IsResourceExpired(err) {
		t.Errorf("the history of a 1 MiB cache still holds %d versions of 100 kB: %v", len(changes), err)
	}
}
