package storage_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/test/testetcd"
)

func TestValuesBeyondTheCacheComeFromTheBackend(t *testing.T) {
	t.Parallel()
	database := &link{Backend: testetcd.Start(t)}
	data := openWith(t, database, smallest)
	valueFor := func(i int) []byte { return bytes.Repeat([]byte{byte('a' + i)}, 200<<10) }
	for i := range 20 {
		put(t, data, secretKey(strconv.Itoa(i)), valueFor(i))
	}
	replaced := data.Get(secretKey("0"))
	put(t, data, secretKey("0"), valueFor(21))
	if got := valueOf(t, replaced); got != string(valueFor(0)) {
		t.Errorf("a replaced record holds %.5q", got)
	}

	must(t, data.Compact(t.Context(), data.Revision())) // past the revision of each record
	for i := 1; i < 20; i++ {
		if got := valueOf(t, data.Get(secretKey(strconv.Itoa(i)))); got != string(valueFor(i)) {
			t.Errorf("record %d holds %.5q", i, got)
		}
		if size := data.CacheBytes(); size > smallest.CacheBytes {
			t.Fatalf("the cache holds %d bytes", size)
		}
	}
	if _, err := replaced.Value(); !errors.Is(err, storage.ErrReplaced) {
		t.Errorf("a replaced record after compaction: %v", err)
	}

	database.down.Store(true)
	var failed int
	for _, record := range data.Scan(storage.Range{Prefix: storage.Secrets.Prefix("home", "")}) {
		if record.InMemory() {
			continue
		}
		if _, err := record.Metadata(); !storage.IsUnavailable(err) || storage.IsUnreadable(err) || record.Unreadable() {
			t.Errorf("while the backend is away: %v", err)
		}
		failed++
	}
	if failed < 15 {
		t.Errorf("only %d values were not in memory", failed)
	}
}

func TestReplacedValuesPushOutFewOthers(t *testing.T) {
	t.Parallel()
	data := openWith(t, testetcd.Start(t), storage.Options{CacheBytes: 8 << 20})
	for i := range 40 {
		put(t, data, secretKey(strconv.Itoa(i)), make([]byte, 100<<10))
	}
	for i := range 100 {
		put(t, data, storage.Secrets.Key("busy", "default", "churn"), bytes.Repeat([]byte{byte(i)}, 200<<10))
	}
	for _, record := range data.Scan(storage.Range{Prefix: storage.Secrets.Prefix("home", "")}) {
		if !record.InMemory() {
			t.Errorf("%s has been evicted", record.Key)
		}
	}
}

func TestASnapshotNeverChanges(t *testing.T) {
	t.Parallel()
	data := open(t, testetcd.Start(t))
	put(t, data, secretKey("a"), []byte("old"))
	ctx := data.Pin(t.Context())
	put(t, data, secretKey("a"), []byte("new"))
	put(t, data, secretKey("b"), []byte("new"))
	look := func() string {
		snapshot := data.For(ctx).Snapshot()
		return fmt.Sprint(valueOf(t, snapshot.Get(secretKey("a"))), snapshot.Count(storage.Range{Prefix: storage.Secrets.Prefix("home", "")}))
	}
	pinned := look()
	if storage.Unpin(ctx); pinned != "old1" || look() != "new2" {
		t.Errorf("the request saw %s, and once unpinned %s", pinned, look())
	}
}

func TestOnlyObjectsWithOwnersAreIndexed(t *testing.T) {
	t.Parallel()
	data := open(t, testetcd.Start(t))
	for _, owners := range [][]string{nil, {"a", "b", "b"}, {"b"}, nil, {"c"}} {
		secret := &corev1.Secret{}
		for _, name := range owners {
			secret.OwnerReferences = append(secret.OwnerReferences, metav1.OwnerReference{APIVersion: "v1", Kind: "Secret", Name: name})
		}
		value, err := secret.Marshal()
		must(t, err)
		put(t, data, secretKey("dependent"), value)
		var got []string
		for found := range data.Snapshot().Dependencies("home", "") {
			got = append(got, found.Name)
		}
		if !slices.Equal(got, slices.Compact(owners)) || data.Snapshot().HasOwner(secretKey("dependent")) != (owners != nil) {
			t.Errorf("with the owners %q, the index has %q", owners, got)
		}
	}
	remove(t, data, secretKey("dependent"))
	if left := slices.Collect(data.Snapshot().Dependencies("home", "c")); left != nil {
		t.Errorf("a deleted object leaves %v", left)
	}
}

// meddled calls a function before each read of values.
type meddled struct {
	backend.Backend
	before func() error
}

func (m *meddled) Read(ctx context.Context, versions []backend.Version) ([]backend.Entry, error) {
	if err := m.before(); err != nil {
		return nil, err
	}
	return m.Backend.Read(ctx, versions)
}

func TestAReadThatCannotSucceedEndsAsUnavailable(t *testing.T) {
	t.Parallel()
	database := &meddled{Backend: testetcd.Start(t), before: func() error { return nil }}
	data := openWith(t, database, smallest)
	put(t, data, secretKey("a"), make([]byte, 500_000)) // too large to be kept once it is replaced
	old := data.Get(secretKey("a"))
	put(t, data, secretKey("a"), []byte("new"))
	must(t, data.Compact(t.Context(), data.Revision()))

	var reads int
	database.before = func() error {
		if reads++; reads < 20 {
			put(t, data, secretKey(strconv.Itoa(reads)), []byte("a busy server"))
		}
		return nil
	}
	if _, err := old.Value(); !errors.Is(err, storage.ErrReplaced) || reads > 2 {
		t.Errorf("after %d reads: %v", reads, err)
	}
	for _, cause := range []error{backend.ErrFuture, errors.New("one that nobody knows")} {
		database.before = func() error { return cause }
		if _, err := old.Value(); !storage.IsUnavailable(err) {
			t.Errorf("%v became %v", cause, err)
		}
	}
}
