package objectstore

import (
	"context"
	"errors"
	"runtime/debug"
	"slices"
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

	"github.com/warren-gateway/warren/tenancy/storage"
)

const (
	recheckInterval  = 10 * time.Second
	bookmarkInterval = time.Minute
	// lastBookmarkLead is how long before its deadline a watch says where to resume.
	lastBookmarkLead = 2 * time.Second
	// A watch that is one of a crowd rests after it has sent, so that what follows goes out together. Each sending costs more than its events.
	crowd, restTime = 32, 10 * time.Millisecond
)

type watcher struct {
	selection
	events chan watch.Event
	stop   context.CancelFunc
}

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
	after, initial := int64(version), ptr.Deref(options.SendInitialEvents, version == 0)
	var startErr error
	if initial {
		startErr = s.await(ctx, version)
	} else {
		startErr = t.checkSince(after)
	}
	snapshot := s.Store.Snapshot()
	if initial || version == 0 {
		after = snapshot.Revision()
	}
	var picked []string
	if t.Picks != nil {
		picked = t.Picks(snapshot.Index().Bindings(t.cluster))
	}
	feed := s.Store.Subscribe(after, storage.Subscription{
		Interest: t.interest(), Keys: t.key, WithBindings: t.Filter != nil || t.Picks != nil,
		Causes: append([]string{storage.LogicalClusters.Key(t.cluster, "", corev1alpha1.LogicalClusterName)}, t.Causes...),
	})
	w := &watcher{selection: s.selecting(ctx, t, options.Predicate)}
	if w.events = make(chan watch.Event); w.keeps && t.Picks == nil { // then a waiting event holds no object
		w.events = make(chan watch.Event, 10)
	}
	ctx, w.stop = context.WithCancel(ctx)
	go func() {
		defer close(w.events)
		defer w.stop()
		defer feed.Close()
		err := surviving(func() error {
			if startErr == nil && initial {
				startErr = w.sendInitial(ctx, after, picked, ptr.Deref(options.SendInitialEvents, false))
			}
			if startErr != nil {
				return startErr
			}
			return w.follow(ctx, feed)
		})
		if ctx.Err() == nil {
			_ = w.send(ctx, watch.Error, responsewriters.ErrorToAPIStatus(err)) // it fails only if the client has left
		}
	}()
	return w, nil
}

func (w *watcher) ResultChan() <-chan watch.Event { return w.events }

func (w *watcher) Stop() { w.stop() }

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

func (w *watcher) send(ctx context.Context, kind watch.EventType, object runtime.Object) error {
	select {
	case w.events <- watch.Event{Type: kind, Object: object}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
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
		rests := len(changes) > 0 && feed.Followers() >= crowd
		for len(changes) > 0 {
			n := 1
			for n < len(changes) && changes[n].Revision == changes[0].Revision {
				n++
			}
			// What led to the end is still news, above all a deletion; what came after is not.
			if ended != nil && slices.ContainsFunc(changes[:n], func(change *storage.Change) bool { return !w.leadsToEnd(change) }) {
				return expired(ended)
			}
			if err := w.deliver(ctx, changes[:n]); err != nil {
				return err
			}
			changes = changes[n:]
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
		if rests {
			time.Sleep(restTime)
		}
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
	return storage.Range{Prefix: w.key}.Holds(change.Record().Key)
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
