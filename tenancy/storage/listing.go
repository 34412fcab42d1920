package storage

import (
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// Listing is a range as it was at one revision. A past one is the snapshot with the
// history's changes undone, or if those are gone, whatever the backend still has.
type Listing struct {
	store    *Store
	snapshot *Snapshot
	keys     Range
	revision int64
	// undone has what the keys that have changed since held then, which is nil for a new one.
	undone      map[string]*Record
	fromBackend bool
}

// List returns a range, within an interest, as of a revision no later than a snapshot's.
func (s *Store) List(snapshot *Snapshot, interest Interest, keys Range, revision int64) Listing {
	l := Listing{store: s, snapshot: snapshot, keys: keys, revision: revision}
	if revision == snapshot.revision {
		return l
	}
	if l.fromBackend = revision > snapshot.revision || revision < s.Compacted() || !snapshot.history.holds(interest, revision); l.fromBackend {
		return l
	}
	l.undone = map[string]*Record{}
	for change := range snapshot.history.since(interest, revision) {
		if key := change.Record().Key; keys.Holds(key) {
			if _, known := l.undone[key]; !known {
				l.undone[key] = change.Old
			}
		}
	}
	return l
}

// Records yields the records, sorted by key, and ends after an error.
func (l Listing) Records(ctx context.Context) iter.Seq2[*Record, error] {
	if l.fromBackend {
		return l.fetched(ctx)
	}
	return func(yield func(*Record, error) bool) {
		changed := slices.Sorted(maps.Keys(l.undone))
		yieldChanged := func() bool {
			record := l.undone[changed[0]]
			changed = changed[1:]
			return record == nil || yield(record, nil)
		}
		for record := range l.snapshot.Scan(l.keys) {
			for len(changed) > 0 && changed[0] <= record.Key {
				if !yieldChanged() {
					return
				}
			}
			if record.Revision <= l.revision && !yield(record, nil) {
				return
			}
		}
		for len(changed) > 0 {
			if !yieldChanged() {
				return
			}
		}
	}
}

func (l Listing) fetched(ctx context.Context) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		start, end := l.keys.bounds()
		for page, err := range l.store.pages(ctx, backend.Query{Start: start, End: end, Revision: l.revision}) {
			if err != nil {
				yield(nil, err)
				return
			}
			for _, entry := range page.Entries {
				record := l.snapshot.Get(entry.Key) // which may have been checked already
				if record == nil || record.Revision != entry.Revision {
					if record, err = l.store.newRecord(ctx, entry); err != nil {
						yield(nil, err)
						return
					}
					record.until.Store(l.revision)
					l.store.cache.add(record.cached.Load())
				}
				if !yield(record, nil) {
					return
				}
			}
		}
	}
}

// CountFrom returns the number of records from a key onwards, if that is known without reading them.
func (l Listing) CountFrom(key string) (count int, known bool) {
	count = l.snapshot.Count(Range{Prefix: l.keys.Prefix, From: key})
	for changed, old := range l.undone {
		if changed < key {
			continue
		}
		if l.snapshot.Get(changed) != nil {
			count--
		}
		if old != nil {
			count++
		}
	}
	return count, !l.fromBackend
}
