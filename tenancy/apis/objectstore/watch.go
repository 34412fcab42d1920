package objectstore

import (
	"cmp"
	"context"
	"errors"
	"runtime/debug"
	"time"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/util/flowcontrol"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/storage"
)

const (
	recheckInterval  = 10 * time.Second
	bookmarkInterval = time.Minute
	// lastBookmarkLead is how long before its deadline a watch says where to resume.
	lastBookmarkLead = 2 * time.Second
)

type watcher struct {
	storage   *Storage
	location  location
	predicate apistorage.SelectionPredicate
	events    chan watch.Event
	stop      context.CancelFunc
}

func (w *watcher) ResultChan() <-chan watch.Event { return w.events }

func (w *watcher) Stop() { w.stop() }

// Watch streams the changes to the objects that match.
func (s *Storage) Watch(ctx context.Context, key string, options apistorage.ListOptions) (watch.Interface, error) {
	t, err := s.locate(ctx, key, options.Recursive)
	if err != nil {
		return nil, err
	}
	version, err := parseVersion(options.ResourceVersion)
	if err != nil {
		return nil, err
	}

	// Where the watch starts is fixed now, so that it misses no write made after this returns.
	after := int64(version)
	var initial []*storage.Record
	var startErr error
	if ptr.Deref(options.SendInitialEvents, version == 0) {
		startErr = s.await(ctx, version)
		initial, after = s.Store.Scan(storage.Range{Prefix: t.key})
	} else if version == 0 {
		after = s.Store.Revision()
	}
	var feed *storage.Feed
	if startErr == nil {
		prefixes := append([]string{t.key, storage.LogicalClusters.Key(t.cluster, "", corev1alpha1.LogicalClusterName)}, t.Causes...)
		if t.Filter != nil {
			prefixes = append(prefixes, storage.Bindings.Prefix(t.cluster, ""))
		}
		feed, startErr = s.Store.Subscribe(after, prefixes...)
	}

	w := &watcher{storage: s, location: t, predicate: options.Predicate, events: make(chan watch.Event, 10)}
	ctx, w.stop = context.WithCancel(ctx)
	go func() {
		defer close(w.events)
		defer w.stop()
		err := startErr
		if err == nil {
			defer feed.Close()
			err = surviving(func() error {
				if err := w.sendInitial(ctx, initial, after, ptr.Deref(options.SendInitialEvents, false)); err != nil {
					return err
				}
				return w.follow(ctx, feed)
			})
		}
		if ctx.Err() == nil {
			_ = w.send(ctx, watch.Error, responsewriters.ErrorToAPIStatus(err)) // it fails only if the client has left
		}
	}()
	return w, nil
}

// surviving turns a panic into an error, as the server does for a request's own goroutine.
func surviving(work func() error) (err error) {
	defer func() {
		if reason := recover(); reason != nil {
			err = apierrors.NewInternalError(errors.New("the watch has failed; the server's log says why"))
			klog.ErrorS(nil, "A watch panicked", "reason", reason, "stack", string(debug.Stack()))
		}
	}()
	return work()
}

// match passes over what cannot be read, as a list does.
func (w *watcher) match(record *storage.Record, by consent) (runtime.Object, error) {
	object, err := w.storage.match(w.location, w.predicate, record, by)
	if storage.IsUnreadable(err) {
		return nil, nil
	}
	return object, err
}

func (w *watcher) send(ctx context.Context, kind watch.EventType, object runtime.Object) error {
	select {
	case w.events <- watch.Event{Type: kind, Object: object}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (w *watcher) sendInitial(ctx context.Context, records []*storage.Record, revision int64, markEnd bool) error {
	granted := consentAt{storage: w.storage, location: w.location, revision: revision}
	for _, record := range records {
		by, err := granted.in(ctx, record.Cluster)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		object, err := w.match(record, by)
		if err == nil && object != nil {
			err = w.send(ctx, watch.Added, object)
		}
		if err != nil {
			return err
		}
	}
	if !markEnd || !w.predicate.AllowWatchBookmarks {
		return nil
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

func (w *watcher) bookmark(revision int64) (runtime.Object, error) {
	bookmark := w.storage.New()
	return bookmark, versioner.UpdateObject(bookmark, uint64(revision))
}

// follow sends changes until there is a reason to stop, which it returns.
func (w *watcher) follow(ctx context.Context, feed *storage.Feed) error {
	bookmarkDue := nextBookmark(ctx)
	timer := time.NewTimer(0)
	defer timer.Stop()
	recheck, _ := ctx.Value(recheckKey{}).(func() error)
	var ended error
	for {
		changes, complete, err := feed.Next()
		if err != nil {
			return err
		}
		// Asked after reading, so that no change is sent under a schema older than itself.
		endedBefore := ended != nil
		if !endedBefore && recheck != nil {
			if ended = recheck(); apierrors.IsResourceExpired(ended) {
				return ended
			}
		}
		for _, change := range changes {
			// What led to the end is still news, above all a deletion; what came after is not.
			if ended != nil && !w.leadsToEnd(change) {
				return expired(ended)
			}
			if err := w.deliver(ctx, change); err != nil {
				return err
			}
		}
		if endedBefore && complete != 0 {
			return expired(ended)
		}
		if complete == 0 || ended != nil {
			continue
		}

		if !time.Now().Before(bookmarkDue) {
			bookmarkDue = nextBookmark(ctx)
			if err := w.sendBookmark(ctx, complete); err != nil {
				return err
			}
		}
		flowcontrol.WatchInitialized(ctx) // it has caught up, which ends its turn in the fair queue
		timer.Reset(min(recheckInterval, time.Until(bookmarkDue)))
		select {
		case <-feed.Ready():
		case <-timer.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// expired makes the client list again, and so meet the cause itself.
func expired(cause error) error {
	return apierrors.NewResourceExpired("the watch has ended; list again: " + cause.Error())
}

// leadsToEnd reports whether a change may still be sent by a watch that is
// ending: a deletion, or one that only woke the watch.
func (w *watcher) leadsToEnd(change *storage.Change) bool {
	return change.New == nil || !w.watches(change)
}

func (w *watcher) watches(change *storage.Change) bool {
	return storage.Range{Prefix: w.location.key}.Holds(change.Record().Key)
}

func (w *watcher) sendBookmark(ctx context.Context, revision int64) error {
	if !w.predicate.AllowWatchBookmarks {
		return nil
	}
	bookmark, err := w.bookmark(revision)
	if err != nil {
		return err
	}
	return w.send(ctx, watch.Bookmark, bookmark)
}

func nextBookmark(ctx context.Context) time.Time {
	due := time.Now().Add(bookmarkInterval)
	if deadline, ok := ctx.Deadline(); ok {
		if last := deadline.Add(-lastBookmarkLead); last.After(time.Now()) && last.Before(due) {
			return last
		}
	}
	return due
}

func (w *watcher) deliver(ctx context.Context, change *storage.Change) error {
	if err := w.checkShift(ctx, change); err != nil || !w.watches(change) {
		return err
	}
	now, err := w.match(change.New, consent{change.After})
	if err != nil {
		return err
	}
	if now != nil && change.Old != nil && !change.Old.Unreadable() && w.location.Filter == nil && w.predicate.Empty() {
		return w.send(ctx, watch.Modified, now) // nothing filters, so the old object matched too
	}
	before, err := w.match(change.Old, consent{change.Before})
	switch {
	case err != nil:
		return err
	case now != nil && before != nil:
		return w.send(ctx, watch.Modified, now)
	case now != nil:
		return w.send(ctx, watch.Added, now)
	case before != nil:
		if err := versioner.UpdateObject(before, uint64(change.Revision)); err != nil {
			return err
		}
		return w.send(ctx, watch.Deleted, before)
	}
	return nil
}

// checkShift ends the watch if a binding has shown or hidden objects that exist.
// No event of their own would tell the client.
func (w *watcher) checkShift(ctx context.Context, change *storage.Change) error {
	t, place := w.location, storage.PlaceOf(change.Record().Key)
	if t.Filter == nil || place.Collection != storage.Bindings.Collection || !t.Filter.Shifts(change.Before, change.After) {
		return nil
	}
	affected := storage.Range{Prefix: t.key}
	if t.cluster == tenancy.Wildcard {
		affected.Prefix = t.Collection.Prefix(place.Cluster, t.namespace)
	}
	held, err := w.storage.Store.ScanAt(ctx, affected, change.Revision-1, 1)
	if err != nil || len(held.Records) == 0 {
		return err
	}
	return apierrors.NewResourceExpired("an APIBinding has changed what this virtual workspace sees; list again")
}
