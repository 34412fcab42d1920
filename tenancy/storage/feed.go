package storage

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// batchSize is about as many changes as a feed reads at once.
const batchSize = 256

// Subscription says what a [Feed] reads.
type Subscription struct {
	Interest
	// Keys narrows the Interest to a prefix or one key, as [Range] matches them.
	Keys string
	// WithBindings adds the changes to the same workspaces' APIBindings.
	WithBindings bool
	// Causes are further keys or prefixes, whose changes only make the Feed ready.
	Causes []string
}

// Feed reads the changes to some keys. It has no queue, only a position in the
// history, so a reader that stalls costs nothing and delays no one.
type Feed struct {
	Subscription
	store    *Store
	prefixes []string
	ready    chan struct{}
	// after is the revision up to which all has been read.
	after     int64
	followers int
	// behind is set if a change may be unread, and clean is then the last revision before it. The feeds' lock guards both.
	behind bool
	clean  int64
}

// feeds wakes those that follow a changed key. That is the dispatcher's work and not
// the applier's, because a tenant decides how many there are.
type feeds struct {
	wake chan struct{}
	// announced is what the applier has left for the dispatcher.
	announcing sync.Mutex
	announced  []*Change
	latest     *Snapshot

	mu       sync.Mutex
	byPrefix map[string]map[*Feed]struct{}
	// through is the revision up to which feeds have been told, and floor that history's.
	through, floor int64
}

func (f *feeds) announce(changes []*Change, latest *Snapshot) {
	f.announcing.Lock()
	f.announced, f.latest = append(f.announced, changes...), latest
	f.announcing.Unlock()
	signal(f.wake)
}

func signal(ready chan<- struct{}) {
	select {
	case ready <- struct{}{}:
	default:
	}
}

func (s *Store) dispatch() {
	for f := &s.feeds; ; {
		select {
		case <-f.wake:
		case <-s.life.Done():
			return
		}
		f.announcing.Lock()
		changes, latest := f.announced, f.latest
		f.announced = nil
		f.announcing.Unlock()
		f.tell(changes, latest)
	}
}

func (f *feeds) tell(changes []*Change, latest *Snapshot) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if latest.history.floor != f.floor && latest.history.floor > f.through || latest.revision < f.through { // all keys have been loaded again
		for _, following := range f.byPrefix {
			for feed := range following {
				feed.mark(0)
			}
		}
	}
	for _, change := range changes {
		for prefix := range Prefixes(change.Record().Key) {
			for feed := range f.byPrefix[prefix] {
				feed.mark(change.Revision - 1)
			}
		}
	}
	f.through, f.floor = latest.revision, latest.history.floor
}

func (f *Feed) mark(clean int64) {
	if !f.behind {
		f.behind, f.clean = true, clean
	}
	signal(f.ready)
}

// Subscribe follows the changes after a revision.
func (s *Store) Subscribe(after int64, wanted Subscription) *Feed {
	feed := &Feed{Subscription: wanted, store: s, after: after, ready: make(chan struct{}, 1), prefixes: append([]string{wanted.Keys}, wanted.Causes...)}
	if wanted.WithBindings {
		feed.prefixes = append(feed.prefixes, Bindings.Prefix(wanted.Cluster, ""))
	}
	s.metrics.watches.Inc()
	f := &s.feeds
	f.mu.Lock()
	defer f.mu.Unlock()
	feed.mark(after)
	if f.byPrefix == nil {
		f.byPrefix = map[string]map[*Feed]struct{}{}
	}
	for _, prefix := range feed.prefixes {
		if f.byPrefix[prefix] == nil {
			f.byPrefix[prefix] = map[*Feed]struct{}{}
		}
		f.byPrefix[prefix][feed] = struct{}{}
	}
	return feed
}

// Ready receives when [Feed.Next] may have something new.
func (f *Feed) Ready() <-chan struct{} { return f.ready }

// Followers is how many feeds had the very same keys at the last [Feed.Next].
func (f *Feed) Followers() int { return f.followers }

// Next returns some unread changes, in order, and never blocks. If they are the last, complete is
// a revision up to which nothing is unread; otherwise it is zero. It fails with a 410 if a change
// that it would have returned may be gone. Only one goroutine may call it.
func (f *Feed) Next() (changes []*Change, complete int64, err error) {
	all := &f.store.feeds
	all.mu.Lock()
	if !f.behind {
		f.clean = all.through
	}
	f.behind, f.after, f.followers = false, max(f.after, f.clean), len(all.byPrefix[f.Keys])
	all.mu.Unlock()

	snapshot := f.store.Snapshot()
	interests := []Interest{f.Interest}
	if f.WithBindings && f.Collection != Bindings.Collection {
		interests = append(interests, Interest{Collection: Bindings.Collection, Cluster: f.Cluster, Export: f.Export})
	}
	through := snapshot.revision
	for _, interest := range interests {
		if !snapshot.history.holds(interest, f.after) || f.after > snapshot.revision && f.after <= snapshot.history.lost {
			f.store.metrics.expirations.Inc()
			return nil, 0, apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d (%d); list again", f.after, snapshot.revision))
		}
		var read int
		for change := range snapshot.history.since(interest, f.after) {
			if change.Revision > through {
				break
			}
			if change.collection != interest.Collection || interest == f.Interest && !f.wants(change) {
				continue
			}
			if changes, read = append(changes, change), read+1; read == batchSize {
				through = change.Revision // whose other changes still come with it
			}
		}
	}
	changes = slices.DeleteFunc(changes, func(change *Change) bool { return change.Revision > through })
	slices.SortStableFunc(changes, func(a, b *Change) int { return cmp.Compare(a.Revision, b.Revision) })
	f.store.metrics.events.Add(float64(len(changes)))
	if f.after = max(f.after, through); through == snapshot.revision {
		return changes, f.after, nil
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	f.behind = false
	f.mark(through)
	return changes, 0, nil
}

func (f *Feed) wants(change *Change) bool {
	return Range{Prefix: f.Keys}.Holds(change.Record().Key) || f.WithBindings && change.collection == Bindings.Collection
}

// Close ends the subscription.
func (f *Feed) Close() {
	f.store.metrics.watches.Dec()
	all := &f.store.feeds
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, prefix := range f.prefixes {
		if delete(all.byPrefix[prefix], f); len(all.byPrefix[prefix]) == 0 {
			delete(all.byPrefix, prefix)
		}
	}
}
