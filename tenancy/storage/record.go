package storage

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"iter"
	"strings"
	"sync/atomic"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// Record is one version of a key. It never changes, so readers share it. Its value is in the cache, or else in the backend.
type Record struct {
	Key string
	// Cluster is part of Key, and empty for a system key.
	Cluster  logicalcluster.Name
	Revision int64

	store *Store
	// until is the last revision at which the key had this value, or zero while it has.
	until  atomic.Int64
	cached atomic.Pointer[cached]
	size   uint32
	flags  atomic.Uint32
}

// A Hint is something that a value may hold, which is known without the value.
type Hint uint32

// The hints, which are set from a value's bytes, and the flags that only this package uses.
const (
	// CollectorFinalizer is one of the garbage collector's.
	CollectorFinalizer Hint = 1 << iota
	// AccountToken is the type of a Secret that holds a service account's token.
	AccountToken
	// Deletion is a deletionTimestamp.
	Deletion
	// Mount is that of a Workspace.
	Mount

	// stale is set if the value is not encrypted as a write would now encrypt it.
	stale
	// sound is set once clients are known to be able to parse the value. Every write checks that.
	sound
	reported
	unreadable
)

// newRecord returns a record that holds its value until it is given to the cache.
func (s *Store) newRecord(ctx context.Context, entry backend.Entry) (*Record, error) {
	value, isStale, err := s.decrypt(ctx, entry)
	if err != nil {
		return nil, err
	}
	r := &Record{Key: entry.Key, Cluster: PlaceOf(entry.Key).Cluster, Revision: entry.Revision, store: s, size: uint32(len(value))}
	r.cached.Store(newCached(r, value))
	holds := func(text string) bool { return bytes.Contains(value, []byte(text)) }
	if isStale {
		r.set(stale)
	}
	if isJSON(value) && holds("deletionTimestamp") || !isJSON(value) && hasDeletionTimestamp(value) {
		if r.set(Deletion); holds(metav1.FinalizerOrphanDependents) || holds(metav1.FinalizerDeleteDependents) {
			r.set(CollectorFinalizer)
		}
	}
	if strings.HasPrefix(r.Key, string(Secrets.Collection)) && holds(string(corev1.SecretTypeServiceAccountToken)) {
		r.set(AccountToken)
	}
	if strings.HasPrefix(r.Key, string(Workspaces.Collection)) && holds(`"mount"`) {
		r.set(Mount)
	}
	return r, nil
}

// MayHold reports whether the value may hold something. If not, it does not.
func (r *Record) MayHold(hint Hint) bool { return r.is(hint) }

func (r *Record) is(flag Hint) bool { return r != nil && Hint(r.flags.Load())&flag != 0 }

// set reports whether the flag is new.
func (r *Record) set(flag Hint) bool { return Hint(r.flags.Or(uint32(flag)))&flag == 0 }

// Size is the length of a record's key and value. The record may be nil.
func (r *Record) Size() int {
	if r == nil {
		return 0
	}
	return len(r.Key) + int(r.size)
}

// InMemory reports whether the value can be had without the backend, as of now.
func (r *Record) InMemory() bool { return r.cached.Load() != nil }

// Latest returns the record that is at the key now, or this one if there is none.
func (r *Record) Latest() *Record { return cmp.Or(r.store.Get(r.Key), r) }

// ErrReplaced is the error for a value that has been replaced, and compacted since. A newer snapshot has its successor.
var ErrReplaced = apierrors.NewResourceExpired("too old resource version: it has been compacted; list again")

// Value returns the stored value, which must not be changed. Errors are API statuses.
func (r *Record) Value() ([]byte, error) {
	held, err := r.load()
	if err != nil {
		return nil, err
	}
	return held.value, nil
}

func (r *Record) load() (*cached, error) {
	if held := r.cached.Load(); held != nil {
		held.touch()
		return held, nil
	}
	held, err := r.store.fetch([]*Record{r})
	if err != nil {
		return nil, err
	}
	return held[0], nil
}

// fetch reads values from the backend into the cache. Each of its errors is one for [IsUnavailable].
func (s *Store) fetch(records []*Record) ([]*cached, error) {
	ctx, cancel := s.bounded(s.life)
	defer cancel()
	s.metrics.misses.Add(float64(len(records)))
	now := s.Revision()
	held, err := s.readAt(ctx, records, now)
	if errors.Is(err, backend.ErrCompacted) && s.Revision() > now { // compaction may have caught up with now
		held, err = s.readAt(ctx, records, s.Revision())
	}
	switch {
	case err == nil:
		return held, nil
	case errors.Is(err, backend.ErrCompacted):
		return nil, ErrReplaced
	}
	return nil, s.unreachable(err)
}

// readAt reads current records as of now, because their own revision may have been compacted.
// The applier sets until before it publishes, so a record without it still holds then.
func (s *Store) readAt(ctx context.Context, records []*Record, now int64) ([]*cached, error) {
	versions := make([]backend.Version, len(records))
	for i, record := range records {
		versions[i] = backend.Version{Key: record.Key, At: cmp.Or(record.until.Load(), max(now, record.Revision))}
	}
	entries, err := s.backend.Read(ctx, versions)
	if err != nil {
		return nil, err
	}
	held := make([]*cached, len(records))
	for i, entry := range entries {
		if entry.Deleted || entry.Revision != records[i].Revision { // the backend has been restored
			return nil, backend.ErrCompacted
		}
		value, _, err := s.decrypt(ctx, entry)
		if err != nil {
			return nil, err
		}
		held[i] = s.cache.add(newCached(records[i], value))
	}
	return held, nil
}

// batchBytes is about as much as one read from the backend brings.
const batchBytes = 1 << 20

// Prefetched yields records, and reads the values that the cache lacks a batch at a time.
func Prefetched(records []*Record) iter.Seq[*Record] {
	return func(yield func(*Record) bool) {
		for i, fetched := 0, 0; i < len(records); i++ {
			if i >= fetched && records[i].cached.Load() == nil {
				var missing []*Record
				size := min(batchBytes, records[i].store.cache.budget/8)
				for fetched = i; fetched < len(records) && size > 0; fetched++ {
					if record := records[fetched]; record.cached.Load() == nil {
						missing, size = append(missing, record), size-int64(record.Size()+bytesPerCached)
					}
				}
				_, _ = records[i].store.fetch(missing) // whoever needs a value asks again, and gets the error
			}
			if !yield(records[i]) {
				return
			}
		}
	}
}

// Form names something that is derived from a value, such as its JSON.
type Form struct {
	// Maker tells apart those that derive the same name differently.
	Maker string
	Name  string
}

// Derive returns what build makes of a record, and keeps it with the value.
// Callers that come meanwhile share one build, and none may change the result.
func Derive[T any](r *Record, form Form, build func() (result T, bytes int, err error)) (T, error) {
	var none T
	held, err := r.load()
	if err != nil {
		return none, err
	}
	if found := held.find(form); found != nil {
		return found.result.(T), nil
	}
	held.building.Lock()
	defer held.building.Unlock()
	if found := held.find(form); found != nil {
		return found.result.(T), nil
	}
	result, bytes, err := build()
	if err == nil {
		r.store.cache.attach(held, derived{form: form, result: result, bytes: int64(bytes + bytesPerDerived)})
	}
	return result, err
}

// Kept returns what [Derive] has made of a record, if that is still in memory.
func Kept[T any](r *Record, form Form) (result T, kept bool) {
	if held := r.cached.Load(); held != nil {
		if found := held.find(form); found != nil {
			held.touch()
			return found.result.(T), true
		}
	}
	return result, false
}

// Change is one key's step from Old to New. Old is nil for a creation and New for a deletion.
type Change struct {
	Old, New *Record
	Revision int64
	// Before and After are the workspace's bindings on either side of the revision. A virtual
	// workspace judges the change by them, however late it reads it. An [Index] does not get them.
	Before, After []*tenancy.Binding

	collection Collection
}

// Record returns the latest value that the key had.
func (c *Change) Record() *Record { return cmp.Or(c.New, c.Old) }
