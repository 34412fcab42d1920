package storage

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/warren-gateway/warren/tenancy"
)

// growthOnDecoding is about how much larger a built-in object is than its value.
const growthOnDecoding = 4

// Object is a pointer to an API type.
type Object interface {
	comparable
	runtime.Object
	metav1.Object
}

// New returns an empty object.
func New[T Object]() T {
	return reflect.New(reflect.TypeFor[T]().Elem()).Interface().(T)
}

// Reader is the [Store], a [Snapshot], or a [Txn] that is to depend on what it reads.
type Reader interface {
	Get(key string) *Record
}

// Table is the server's own access to one built-in resource. It passes no
// authorization, admission or validation.
type Table[T Object] struct {
	Collection
}

// TableOf returns the table of a built-in resource.
func TableOf[T Object](group, resource string) Table[T] {
	return Table[T]{Builtin(schema.GroupResource{Group: group, Resource: resource})}
}

// Decode returns a new copy of a record's object, or nil for a nil record.
func (Table[T]) Decode(record *Record) (T, error) {
	var none T
	if record == nil {
		return none, nil
	}
	object := New[T]()
	if err := record.Read(func(value []byte) error { return decodeAfresh(value, object) }); err != nil {
		return none, err
	}
	object.SetResourceVersion(strconv.FormatInt(record.Revision, 10))
	return object, nil
}

// Get returns an object, or nil if there is none.
func (t Table[T]) Get(from Reader, cluster logicalcluster.Name, namespace, name string) (T, error) {
	key := t.Key(cluster, namespace, name)
	object, err := t.Decode(from.Get(key))
	if errors.Is(err, ErrReplaced) {
		return t.Decode(from.Get(key))
	}
	return object, err
}

// GetOften is [Table.Get] for an object that is read far more often than it is written. It keeps the object decoded.
func (t Table[T]) GetOften(from Reader, cluster logicalcluster.Name, namespace, name string) (T, error) {
	if record := from.Get(t.Key(cluster, namespace, name)); record != nil {
		if kept, err := Derive(record, Form{Name: "object"}, func() (T, int, error) {
			object, err := t.Decode(record)
			return object, growthOnDecoding * record.Size(), err
		}); err == nil {
			return kept.DeepCopyObject().(T), nil
		}
	}
	return t.Get(from, cluster, namespace, name)
}

// List returns a workspace's objects, or those in one of its namespaces.
func (t Table[T]) List(from Source, cluster logicalcluster.Name, namespace string) ([]T, error) {
	var objects []T
	for record := range Prefetched(slices.Collect(from.Snapshot().Scan(Range{Prefix: t.Prefix(cluster, namespace)}))) {
		object, err := t.Decode(record)
		if err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
	return objects, nil
}

// Put creates or replaces an object, and fills in the metadata that every object has.
func (t Table[T]) Put(txn *Txn, cluster logicalcluster.Name, object T) error {
	if object.GetUID() == "" {
		object.SetUID(uuid.NewUUID())
		object.SetCreationTimestamp(metav1.Now())
	}
	object.SetResourceVersion("")
	tenancy.Annotate(object, logicalcluster.AnnotationKey, cluster.String())
	value, err := runtime.Encode(Codec{}, object)
	if err != nil {
		return err
	}
	var ttl time.Duration
	if t.Collection == Events {
		ttl = EventTTL
	}
	return txn.PutWith(reserveOf(object), t.Key(cluster, object.GetNamespace(), object.GetName()), value, ttl)
}

// Add creates an object unless there is one of that name.
func (t Table[T]) Add(txn *Txn, cluster logicalcluster.Name, object T) error {
	if txn.Get(t.Key(cluster, object.GetNamespace(), object.GetName())) != nil {
		return nil
	}
	return t.Put(txn, cluster, object)
}

// Update lets edit change the object at a key, if there is one, and add to the
// transaction. Nothing is written if nothing changes. The object grows only while its workspace has room.
func (t Table[T]) Update(ctx context.Context, s *Store, key string, edit func(*Txn, T) error) error {
	_, err := s.Do(ctx, func(txn *Txn) error {
		record := txn.Get(key)
		if record == nil {
			return nil
		}
		object, err := t.Decode(record)
		if err != nil {
			return err
		}
		if err := edit(txn, object); err != nil || txn.Writes(key) {
			return err
		}
		if err := t.Put(txn, record.Cluster, object); err != nil || !txn.Writes(key) || object.GetDeletionTimestamp() != nil {
			return err
		}
		return s.GuardUpkeep(record, len(txn.writes[len(txn.writes)-1].Value))
	})
	return err
}

// MarkDeleted records that an object is being deleted, unless that is known.
func MarkDeleted(object metav1.Object) {
	if object.GetDeletionTimestamp() != nil {
		return
	}
	object.SetDeletionTimestamp(new(metav1.Now()))
	object.SetDeletionGracePeriodSeconds(new(int64))
	if generation := object.GetGeneration(); generation > 0 {
		object.SetGeneration(generation + 1)
	}
}
