package cleanup

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// containers are removed only once they have been emptied.
var containers = []storage.Collection{
	storage.Workspaces.Collection, treeapi.Deleted.Collection, storage.LogicalClusters.Collection, storage.Namespaces.Collection, storage.CRDs.Collection, storage.Bindings.Collection,
}

// object is a stored object of any kind, with a copy of its metadata to edit.
type object struct {
	*metav1.ObjectMeta
	record *storage.Record
	place  storage.Place
}

// read returns the object at a key, or nil.
func read(from storage.Reader, key string) (*object, error) {
	record := from.Get(key)
	if record == nil {
		return nil, nil
	}
	metadata, err := record.Metadata()
	if err != nil {
		return nil, err
	}
	return &object{ObjectMeta: metadata, record: record, place: storage.PlaceOf(key)}, nil
}

// unlessUnreadable is for work that passes over an unreadable object. That is
// never collected, and holds up no other, but it still keeps its dependents.
func unlessUnreadable(err error) error {
	if storage.IsUnreadable(err) {
		return nil
	}
	return err
}

// edit runs one transaction for each of the keys that holds a readable object.
func edit(ctx context.Context, data *storage.Store, keys []string, change func(*storage.Txn, *object) error) error {
	for _, key := range keys {
		revision, err := data.Do(ctx, func(txn *storage.Txn) error {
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
func (o *object) save(txn *storage.Txn) error {
	if o.DeletionTimestamp != nil && len(o.Finalizers) == 0 && !slices.Contains(containers, o.place.Collection) {
		txn.Delete(o.record.Key)
		return nil
	}
	return txn.PutMetadata(o.record, *o.ObjectMeta)
}

// permanent objects last as long as their workspace.
func (o *object) permanent() bool {
	return o.place.Collection == storage.LogicalClusters.Collection ||
		o.place.Collection == storage.Namespaces.Collection && (o.Name == metav1.NamespaceDefault || o.Name == metav1.NamespaceSystem)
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
