package cleanup

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/controller"
	"github.com/warren-gateway/warren/tenancy/store"
)

// containers are removed only once they have been emptied.
var containers = []store.Collection{
	store.Workspaces.Collection, store.LogicalClusters.Collection, store.Namespaces.Collection, store.CRDs.Collection, store.Bindings.Collection,
}

// object is a stored object of any kind, with a copy of its metadata to edit.
type object struct {
	*metav1.ObjectMeta
	record *store.Record
	place  store.Place
}

// read returns the object at a key, or nil.
func read(from store.Reader, key string) (*object, error) {
	record := from.Get(key)
	if record == nil {
		return nil, nil
	}
	metadata, err := record.Metadata()
	if err != nil {
		return nil, err
	}
	return &object{ObjectMeta: metadata, record: record, place: store.PlaceOf(key)}, nil
}

// unlessUnreadable is for work that passes over an unreadable object. That is
// never collected, and holds up no other, but it still keeps its dependents.
func unlessUnreadable(err error) error {
	if store.IsUnreadable(err) {
		return nil
	}
	return err
}

// edit runs one transaction for each of the keys that holds a readable object.
func edit(ctx context.Context, data *store.Store, keys []string, change func(*store.Txn, *object) error) error {
	for _, key := range keys {
		revision, err := data.Do(ctx, func(txn *store.Txn) error {
			current, err := read(txn, key)
			if current == nil {
				return unlessUnreadable(err)
			}
			return change(txn, current)
		})
		if err == nil && revision != 0 {
			err = controller.Wrote(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// save writes the metadata, or removes the object if it is marked and nothing holds it.
func (o *object) save(txn *store.Txn) error {
	if o.DeletionTimestamp != nil && len(o.Finalizers) == 0 && !slices.Contains(containers, o.place.Collection) {
		txn.Delete(o.record.Key)
		return nil
	}
	return txn.PutMetadata(o.record, *o.ObjectMeta)
}

// permanent objects last as long as their workspace.
func (o *object) permanent() bool {
	return o.place.Collection == store.LogicalClusters.Collection ||
		o.place.Collection == store.Namespaces.Collection && (o.Name == metav1.NamespaceDefault || o.Name == metav1.NamespaceSystem)
}

// finalizing reports whether the object is marked and held by a finalizer. o may be nil.
func (o *object) finalizing(finalizer string) bool {
	return o != nil && o.DeletionTimestamp != nil && slices.Contains(o.Finalizers, finalizer)
}

// waitsForDependents reports whether the object is being deleted in the foreground. o may be nil.
func (o *object) waitsForDependents() bool { return o.finalizing(metav1.FinalizerDeleteDependents) }

func (o *object) dropFinalizer(finalizer string) {
	o.Finalizers = slices.DeleteFunc(o.Finalizers, func(name string) bool { return name == finalizer })
}
