package objectstore

import (
	"context"
	"path"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/warren-gateway/warren/tenancy/storage"
)

// Gets, lists and watches of the objects that a [Subset] picks by their keys. A list has one page.

// maxPickedBytes bounds a list, which is not streamed. A workspace can bind any number of large schemas.
const maxPickedBytes = 32 << 20

func (s *Storage) decodePicked(record *storage.Record) (runtime.Object, error) {
	object, err := s.decode(record)
	if err == nil {
		object.(metav1.Object).SetUID(types.UID(path.Base(record.Key)))
	}
	return object, err
}

func pickedRecords(snapshot *storage.Snapshot, t location) (records []*storage.Record) {
	for _, key := range t.Picks(snapshot.Index().Bindings(t.cluster)) {
		if record := snapshot.Get(key); record != nil {
			records = append(records, record)
		}
	}
	return records
}

// getPicked takes the first that has the name.
func (s *Storage) getPicked(ctx context.Context, snapshot *storage.Snapshot, t location, out runtime.Object) error {
	for record := range storage.Prefetched(pickedRecords(snapshot, t)) {
		if err := hold(ctx, record.Size()*growthOnDecoding); err != nil {
			return err
		}
		object, err := s.decodePicked(record)
		if err != nil {
			return err
		}
		if object.(metav1.Object).GetName() == storage.PlaceOf(t.key).Name {
			assign(out, object)
			return nil
		}
	}
	return apistorage.NewKeyNotFoundError(t.key, 0)
}

func (s *Storage) listPicked(ctx context.Context, snapshot *storage.Snapshot, t location, predicate apistorage.SelectionPredicate, list runtime.Object) error {
	records, bytes := pickedRecords(snapshot, t), 0
	for _, record := range records {
		bytes += record.Size()
	}
	if bytes > maxPickedBytes {
		return apierrors.NewRequestEntityTooLargeError("the objects are too large to be listed together; watch them, or get them by name")
	}
	if err := hold(ctx, bytes*growthOnDecoding); err != nil {
		return err
	}
	var objects []runtime.Object
	for record := range storage.Prefetched(records) {
		object, err := s.decodePicked(record)
		if err != nil {
			return err
		}
		if matches, _ := predicate.Matches(object); matches { // it has metadata, and so attributes
			objects = append(objects, object)
		}
	}
	if err := setItems(list, objects); err != nil {
		return err
	}
	return versioner.UpdateList(list, uint64(snapshot.Revision()), "", nil)
}

// deliverPicks gives its events the revision before, so that a client that is cut off among them gets them all again.
func (w *watcher) deliverPicks(ctx context.Context, changes []*storage.Change) error {
	before, after := w.Picks(changes[0].Before), w.Picks(changes[0].After)
	if slices.Equal(before, after) {
		return nil
	}
	without := func(keys, others []string) []string {
		return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { _, found := slices.BinarySearch(others, key); return found })
	}
	revision := changes[0].Revision
	if err := w.sendPicked(ctx, watch.Deleted, without(before, after), revision-1); err != nil {
		return err
	}
	if err := w.sendPicked(ctx, watch.Added, without(after, before), revision-1); err != nil {
		return err
	}
	return w.sendBookmark(ctx, revision)
}

func (w *watcher) sendPicked(ctx context.Context, kind watch.EventType, keys []string, revision int64) error {
	for _, key := range keys {
		record := w.storage.Store.Get(key)
		if record == nil {
			return apierrors.NewResourceExpired("an object is gone that the watch had yet to tell of; list again")
		}
		if err := w.sendOnePicked(ctx, kind, record, revision); err != nil {
			return err
		}
	}
	return nil
}

func (w *watcher) sendOnePicked(ctx context.Context, kind watch.EventType, record *storage.Record, revision int64) error {
	release, err := borrow(ctx, record.Size()*growthOnDecoding)
	if err != nil {
		return err
	}
	defer release()
	object, err := w.storage.decodePicked(record)
	if err != nil {
		return err
	}
	if matches, _ := w.predicate.Matches(object); !matches { // it has metadata, and so attributes
		return nil
	}
	if err := versioner.UpdateObject(object, uint64(revision)); err != nil {
		return err
	}
	return w.send(ctx, kind, object)
}
