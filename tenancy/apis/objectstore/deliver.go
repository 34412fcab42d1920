package objectstore

import (
	"cmp"
	"context"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// sight is a record that a watch sees, with its object if that had to be decoded.
type sight struct {
	record *storage.Record
	object runtime.Object
}

// sees returns nil for what the watch does not have, and passes over what is damaged, as a list does.
// It makes sure that the value can be had, because once an event is being encoded it is too late for a 410.
func (w *watcher) sees(ctx context.Context, record *storage.Record, by consent) (*sight, error) {
	if !w.reaches(record, by) {
		return nil, nil
	}
	if w.keeps && w.all() && record.Sound() && record.InMemory() {
		return &sight{record: record}, nil
	}
	release, err := borrow(ctx, w.storage.sizeOf(record)*growthOfJSON)
	if err != nil {
		return nil, err
	}
	defer release()
	matches, object, err := w.match(record, by)
	switch {
	case !matches || object != nil:
	case w.keeps && record.Sound():
		_, err = record.Value()
	default:
		object, err = w.storage.decode(record)
	}
	switch {
	case storage.IsUnreadable(err):
		return nil, nil
	case err != nil || !matches:
		return nil, err
	case w.keeps:
		return &sight{record: record}, nil
	}
	return &sight{record, object}, nil
}

// show sends an object with a resource version.
func (w *watcher) show(ctx context.Context, kind watch.EventType, seen *sight, revision int64) error {
	if seen.object == nil {
		return w.send(ctx, kind, &event{ctx: ctx, storage: w.storage, record: seen.record, revision: revision})
	}
	if err := versioner.UpdateObject(seen.object, uint64(revision)); err != nil {
		return err
	}
	return w.send(ctx, kind, w.adopt(ctx, seen.object))
}

// each visits the records of a range as of a revision, a few at a time, so that a slow client keeps no snapshot alive.
func (w *watcher) each(ctx context.Context, interest storage.Interest, keys storage.Range, revision int64, visit func(*storage.Record, consent) error) error {
	for more := true; more; {
		var records []*storage.Record
		var consents []consent
		snapshot := w.storage.Store.Snapshot()
		granted := consentAt{store: w.storage.Store, snapshot: snapshot, location: w.location, revision: revision}
		more = false
		for record, err := range w.storage.Store.List(snapshot, interest, keys, revision).Records(ctx) {
			var by consent
			if err == nil {
				by, err = granted.in(ctx, record.Cluster)
			}
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
			if interest.Cluster != tenancy.Wildcard || w.reaches(record, by) {
				records, consents = append(records, record), append(consents, by)
			}
			if more = len(records) == 4*recordsAtOnce; more {
				keys.From = record.Key + "\x00"
				break
			}
		}
		var i int
		for record := range storage.Prefetched(records) {
			if err := visit(record, consents[i]); err != nil {
				return err
			}
			i++
		}
	}
	return nil
}

func (w *watcher) sendInitial(ctx context.Context, revision int64, picked []string, markEnd bool) (err error) {
	if w.Picks != nil {
		err = w.sendPicked(ctx, watch.Added, picked, revision)
	} else {
		err = w.each(ctx, w.interest(), storage.Range{Prefix: w.key}, revision, func(record *storage.Record, by consent) error {
			seen, err := w.sees(ctx, record, by)
			if seen == nil {
				return err
			}
			return w.show(ctx, watch.Added, seen, record.Revision)
		})
	}
	if err != nil || !markEnd || !w.predicate.AllowWatchBookmarks {
		return err
	}
	bookmark, err := w.bookmark(revision)
	if err != nil {
		return err
	}
	if err := apistorage.AnnotateInitialEventsEndBookmark(bookmark); err != nil {
		return err
	}
	return w.send(ctx, watch.Bookmark, bookmark)
}

// deliver sends what the changes of one revision mean to the watch.
func (w *watcher) deliver(ctx context.Context, changes []*storage.Change) error {
	if w.Picks != nil {
		return w.deliverPicks(ctx, changes)
	}
	var shifted bool
	for _, change := range changes {
		if place := storage.PlaceOf(change.Record().Key); w.Filter != nil && place.Collection == storage.Bindings.Collection && w.Filter.Shifts(change.Before, change.After) {
			sent, err := w.deliverShift(ctx, place.Cluster, change)
			if shifted = shifted || sent; err != nil {
				return err
			}
		}
	}
	for _, change := range changes {
		if w.watches(change) {
			if err := w.deliverChange(ctx, change); err != nil {
				return err
			}
		}
	}
	if shifted {
		return w.sendBookmark(ctx, changes[0].Revision)
	}
	return nil
}

func (w *watcher) deliverChange(ctx context.Context, change *storage.Change) error {
	now, err := w.sees(ctx, change.New, consent{change.After})
	if err != nil {
		return err
	}
	if now != nil && change.Old != nil && !change.Old.Unreadable() && w.all() {
		return w.show(ctx, watch.Modified, now, change.Revision) // nothing filters, so the old object matched too
	}
	before, err := w.sees(ctx, change.Old, consent{change.Before})
	switch {
	case err != nil:
		return err
	case now != nil && before != nil:
		return w.show(ctx, watch.Modified, now, change.Revision)
	case now != nil:
		return w.show(ctx, watch.Added, now, change.Revision)
	case before != nil:
		return w.show(ctx, watch.Deleted, before, change.Revision)
	}
	return nil
}

// deliverShift sends the objects that a binding has shown or hidden, which have no change of their own.
//
// Each has a resource version from before the binding's, so a client that is cut off among them resumes
// before it, and gets them all again. An added one has its own, as the client may write it back.
func (w *watcher) deliverShift(ctx context.Context, cluster logicalcluster.Name, change *storage.Change) (sent bool, err error) {
	affected := storage.Range{Prefix: w.key}
	if w.cluster == tenancy.Wildcard {
		affected.Prefix = w.Collection.Prefix(cluster, w.namespace)
	}
	err = w.each(ctx, storage.Interest{Collection: w.Collection, Cluster: cluster}, affected, change.Revision, func(record *storage.Record, _ consent) error {
		if record.Revision == change.Revision {
			return nil // it has a change of its own
		}
		now, err := w.sees(ctx, record, consent{change.After})
		if err != nil {
			return err
		}
		switch before, err := w.sees(ctx, record, consent{change.Before}); {
		case err != nil || (now == nil) == (before == nil):
			return err
		case now != nil:
			sent = true
			return w.show(ctx, watch.Added, now, record.Revision)
		default:
			sent = true
			return w.show(ctx, watch.Deleted, before, change.Revision-1)
		}
	})
	return sent, err
}
