package storage

import (
	"fmt"
	"slices"
	"sort"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// The history is shared by all watches and bounded in both ways.
const (
	historyChanges = 100_000
	historyBytes   = 64 << 20
	batchSize      = 256
)

// history is the latest changes. Each has a position, which counts from 1.
type history struct {
	changes []*Change
	first   int64 // the position of changes[0]
	floor   int64 // every change after this revision is here
	bytes   int   // of the replaced values, which only the history keeps alive
	feeds   map[string]map[*Feed]struct{}
}

func newHistory() history {
	return history{first: 1, feeds: map[string]map[*Feed]struct{}{}}
}

func (h *history) end() int64 { return h.first + int64(len(h.changes)) }

func (h *history) add(change *Change) {
	for prefix := range Prefixes(change.Record().Key) {
		for feed := range h.feeds[prefix] {
			feed.notify(h.end())
		}
	}
	h.changes = append(h.changes, change)
	h.bytes += change.Old.Size()
	for len(h.changes) > historyChanges || h.bytes > historyBytes {
		oldest := h.changes[0]
		h.changes[0], h.changes = nil, h.changes[1:]
		h.first, h.floor, h.bytes = h.first+1, oldest.Revision, h.bytes-oldest.Old.Size()
	}
}

// restart forgets everything, and makes every open feed expire.
func (h *history) restart(revision int64) {
	lost := h.end()
	h.changes, h.first, h.floor, h.bytes = nil, lost+1, revision, 0
	for _, feeds := range h.feeds {
		for feed := range feeds {
			feed.notify(lost)
		}
	}
}

// Feed reads the changes to some keys. It has no queue, only a position in the
// history, so a reader that stalls costs nothing and delays no one: it expires
// when the history moves past it.
type Feed struct {
	store    *Store
	prefixes []string
	after    int64
	ready    chan struct{}
	unread   int64 // where to read on, or zero if there is nothing to read
}

// Subscribe follows the changes after a revision to the keys that match any of
// the prefixes, as [Range] matches them.
func (s *Store) Subscribe(after int64, prefixes ...string) (*Feed, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := &s.history
	if after < h.floor {
		s.metrics.expirations.Inc()
		return nil, apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d (%d); list again", after, h.floor))
	}
	feed := &Feed{store: s, prefixes: prefixes, after: after, ready: make(chan struct{}, 1)}
	if i := sort.Search(len(h.changes), func(i int) bool { return h.changes[i].Revision > after }); i < len(h.changes) {
		feed.notify(h.first + int64(i))
	}
	for _, prefix := range prefixes {
		if h.feeds[prefix] == nil {
			h.feeds[prefix] = map[*Feed]struct{}{}
		}
		h.feeds[prefix][feed] = struct{}{}
	}
	s.metrics.watches.Inc()
	return feed, nil
}

func (f *Feed) notify(position int64) {
	if f.unread == 0 {
		f.unread = position
	}
	select {
	case f.ready <- struct{}{}:
	default:
	}
}

// Ready receives when [Feed.Next] may have something new.
func (f *Feed) Ready() <-chan struct{} { return f.ready }

// Next returns some unread changes, in order, and never blocks. If they are the
// last, complete is a revision up to which nothing is unread; otherwise it is zero.
// Only one goroutine may call it.
func (f *Feed) Next() (changes []*Change, complete int64, err error) {
	f.store.mu.RLock()
	defer f.store.mu.RUnlock()
	h := &f.store.history
	if f.unread != 0 && f.unread < h.first {
		f.store.metrics.expirations.Inc()
		return nil, 0, apierrors.NewResourceExpired("too old resource version: the watch fell behind; list again")
	}
	for ; f.unread != 0 && f.unread < h.end(); f.unread++ {
		if len(changes) == batchSize {
			f.notify(f.unread)
			return changes, 0, nil
		}
		if change := h.changes[f.unread-h.first]; change.Revision > f.after && f.follows(change.Record().Key) {
			changes = append(changes, change)
			f.store.metrics.events.Inc()
		}
	}
	f.unread = 0
	return changes, max(f.store.revision, f.after), nil
}

func (f *Feed) follows(key string) bool {
	return slices.ContainsFunc(f.prefixes, func(prefix string) bool { return Range{Prefix: prefix}.Holds(key) })
}

// Close ends the subscription.
func (f *Feed) Close() {
	f.store.mu.Lock()
	defer f.store.mu.Unlock()
	f.store.metrics.watches.Dec()
	feeds := f.store.history.feeds
	for _, prefix := range f.prefixes {
		if delete(feeds[prefix], f); len(feeds[prefix]) == 0 {
			delete(feeds, prefix)
		}
	}
}
