package storage

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"

	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// maxReplayed bounds the revisions that a start goes through to rebuild the history.
const maxReplayed = 200_000

// catchUp loads the oldest revision that the backend has, and applies all since. That
// gives the history back, so that watches resume across a restart and on another replica.
func (s *Store) catchUp(ctx context.Context) error {
	status, err := s.refreshStatus(ctx)
	if err != nil {
		return err
	}
	s.loadedThrough = status.Revision
	if oldest := max(status.Compacted, status.Revision-maxReplayed, 1); oldest < status.Revision {
		if err = s.load(ctx, oldest); err == nil {
			err = s.replay(ctx, status.Revision)
		}
		if err == nil || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		}
		// It may have been compacted meanwhile, or hold values whose key has been retired.
		klog.V(1).InfoS("The history cannot be read, so watches will list again", "cause", err)
	}
	return s.load(ctx, 0)
}

func (s *Store) replay(ctx context.Context, through int64) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var follower sync.WaitGroup
	apply := func(revisions []backend.Revision) error {
		if s.Revision() >= through { // this snapshot is to be served, so a batch that fails must leave it whole
			return s.apply(revisions)
		}
		return s.applyTo(s.Snapshot().takeOver(), revisions)
	}
	follower.Go(func() { cancel(s.backend.Follow(ctx, s.Revision(), apply)) })
	defer follower.Wait()
	defer cancel(nil)
	if s.Wait(ctx, through) != nil {
		return context.Cause(ctx)
	}
	return nil
}

// load makes the mirror equal to a revision, or to the latest if that is zero. Observers
// get the difference, but the steps in between are unknown, so the history starts anew.
func (s *Store) load(ctx context.Context, revision int64) (err error) {
	old, next := s.Snapshot(), s.emptySnapshot()
	defer func() { // so that the cache lets go of whichever records are not kept
		dropped := old
		if err != nil {
			dropped = next
		}
		for record := range dropped.Scan(Range{Prefix: AllKeys}) {
			s.cache.replace(record, max(dropped.revision, record.Revision))
		}
	}()
	next.revision = revision
	for _, part := range loadOrder(s.options.Index.First()) {
		part.Revision = next.revision
		for page, err := range backend.Ahead(s.pages(ctx, part)) {
			if err != nil {
				return err
			}
			next.revision = page.Revision
			changes := make([]*Change, 0, len(page.Entries))
			for _, entry := range page.Entries {
				record, err := s.newRecord(ctx, entry)
				if err != nil {
					return err
				}
				changes = append(changes, &Change{New: record, Revision: page.Revision})
				next.takeKey(changes[len(changes)-1])
			}
			together(len(changes), func() {
				for _, change := range changes {
					next.takeRest(change)
				}
			}, func() { next.index.Take(changes) })
			for _, change := range changes {
				s.cache.add(change.New.cached.Load())
			}
		}
	}
	next.history.floor, next.history.lost = next.revision, old.history.lost
	if next.revision < old.revision {
		next.history.lost = old.revision
	}
	s.holdings = newHoldings()
	var changes []*Change
	if len(*s.observers.Load()) > 0 {
		changes = difference(old, next)
	}
	s.publish(next, changes)
	return nil
}

// loadOrder cuts all keys into ranges: those of some prefixes, and then what lies around them.
func loadOrder(first []string) (parts []backend.Query) {
	for _, prefix := range first {
		parts = append(parts, backend.Query{Start: prefix, End: backend.PrefixEnd(prefix)})
	}
	start := AllKeys
	for _, prefix := range slices.Sorted(slices.Values(first)) {
		parts, start = append(parts, backend.Query{Start: start, End: prefix}), backend.PrefixEnd(prefix)
	}
	return append(parts, backend.Query{Start: start, End: backend.PrefixEnd(AllKeys)})
}

func difference(old, next *Snapshot) (changes []*Change) {
	for record := range old.Scan(Range{Prefix: AllKeys}) {
		if next.Get(record.Key) == nil {
			changes = append(changes, &Change{Old: record, Revision: next.revision})
		}
	}
	for record := range next.Scan(Range{Prefix: AllKeys}) {
		if before := old.Get(record.Key); before == nil || before.Revision != record.Revision || next.revision < old.revision {
			changes = append(changes, &Change{Old: before, New: record, Revision: next.revision})
		}
	}
	return changes
}

// pages reads a range from the backend. Errors are API statuses.
func (s *Store) pages(ctx context.Context, query backend.Query) iter.Seq2[backend.Page, error] {
	return func(yield func(backend.Page, error) bool) {
		for page, err := range backend.Pages(ctx, s.backend, query) {
			if !yield(page, s.explain(err, s.unreachable)) {
				return
			}
		}
	}
}
