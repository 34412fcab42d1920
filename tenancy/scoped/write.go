package scoped

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/store"
)

// Create stores a new object.
func (s *Storage) Create(ctx context.Context, key string, object, out runtime.Object, ttl uint64) error {
	t, err := s.locateOne(ctx, key)
	if err != nil {
		return err
	}
	if version, err := versioner.ObjectResourceVersion(object); err == nil && version != 0 {
		return storage.ErrResourceVersionSetOnCreate
	}
	var stored runtime.Object
	revision, err := s.Store.Do(ctx, func(txn *store.Txn) (err error) {
		if txn.Get(t.key) != nil {
			return storage.NewKeyExistsError(key, 0)
		}
		attempt := object
		if s.Commit != nil {
			attempt = object.DeepCopyObject() // a retry must not see what Commit did
		}
		stored, err = s.put(ctx, txn, t, attempt, nil, ttl)
		return err
	})
	if err != nil || out == nil {
		return err
	}
	assign(out, stored)
	return versioner.UpdateObject(out, uint64(revision))
}

// put adds an object to the transaction and returns it as it will be read.
func (s *Storage) put(ctx context.Context, txn *store.Txn, t target, object, old runtime.Object, ttl uint64) (runtime.Object, error) {
	if old == nil && t.GuardCreate != nil {
		if err := t.GuardCreate(txn, store.PlaceOf(t.key)); err != nil {
			return nil, err
		}
	}
	reserve := s.reserveFor(txn.Get(t.key), object, old)
	if s.Commit != nil {
		if err := s.Commit(ctx, txn, object, old); err != nil {
			return nil, err
		}
	}
	if err := t.CheckWrite(s.Store.Bindings(t.cluster), object); err != nil {
		return nil, err
	}
	if err := versioner.PrepareObjectForStorage(object); err != nil {
		return nil, err
	}
	encode := func() (value []byte, noRoom, err error) {
		value, err = runtime.Encode(s.Codec, object)
		return value, s.Store.GuardGrowth(t.cluster, len(t.key)+len(value)-txn.Get(t.key).Size()), err
	}
	value, noRoom, err := encode()
	// Freeing space and taking back a grant always fit. But a client can fill the managedFields, so those get no reserve.
	if err == nil && reserve == store.ForRelease && (noRoom != nil || len(value) > store.MaxValueBytes) {
		object.(metav1.Object).SetManagedFields(old.(metav1.Object).GetManagedFields())
		value, _, err = encode()
	}
	if reserve == store.NoReserve {
		err = cmp.Or(err, noRoom)
	}
	if err != nil {
		return nil, err
	}
	if err := txn.PutWith(reserve, t.key, value, time.Duration(ttl)*time.Second); err != nil {
		return nil, err
	}
	return s.readBack(t.cluster, value, txn.Get(t.key))
}

// reserveFor says what room a write may use beyond the limits.
func (s *Storage) reserveFor(stored *store.Record, object, old runtime.Object) store.Reserve {
	if old == nil {
		return store.NoReserve
	}
	if object.(metav1.Object).GetDeletionTimestamp() != nil {
		// The registry marks old itself, so only the record can tell whether this write does.
		if before, err := stored.Metadata(); err != nil || before.DeletionTimestamp == nil || stored.Unreadable() {
			return store.ForDeletion
		}
	}
	if s.Releases != nil && s.Releases(object, old) {
		return store.ForRelease
	}
	return store.NoReserve
}

// GuaranteedUpdate applies update to the current object until that succeeds.
// It has no use for a suggestion, because the current object is in memory.
func (s *Storage) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, update storage.UpdateFunc, _ runtime.Object,
) error {
	t, err := s.locateOne(ctx, key)
	if err != nil {
		return err
	}
	var stored runtime.Object
	var version int64
	revision, err := s.Store.Do(ctx, func(txn *store.Txn) error {
		record := txn.Get(t.key)
		old, err := s.visible(ctx, t, record)
		if err != nil {
			return err
		}
		current := s.New()
		switch {
		case old != nil:
			current, version = old, record.Revision
			if s.Commit != nil {
				current = old.DeepCopyObject() // update may change its argument
			}
		case !ignoreNotFound:
			return storage.NewKeyNotFoundError(key, 0)
		case record != nil: // hidden from this view, and not for it to replace
			return status.Forbidden("%s %q lies outside what this virtual workspace may see", t.Collection.Resource(), store.PlaceOf(t.key).Name)
		default:
			version = 0
		}
		if err := preconditions.Check(key, current); err != nil {
			return err
		}
		updated, ttl, err := update(current, storage.ResponseMeta{ResourceVersion: uint64(version)})
		if err != nil {
			return err
		}
		if stored, err = s.put(ctx, txn, t, updated, old, ptr.Deref(ttl, 0)); err == nil && txn.Writes(t.key) {
			version = 0
		}
		return err
	})
	if err != nil {
		return err
	}
	if version == 0 {
		version = revision
	}
	assign(out, stored)
	return versioner.UpdateObject(out, uint64(version))
}

// Delete removes an object, or marks it if it is a container.
func (s *Storage) Delete(ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, _ runtime.Object, _ storage.DeleteOptions,
) error {
	if s.Container {
		return s.GuaranteedUpdate(ctx, key, out, false, preconditions, storage.SimpleUpdate(func(object runtime.Object) (runtime.Object, error) {
			accessor, err := meta.Accessor(object)
			if err != nil {
				return nil, err
			}
			if err := validate(ctx, object); err != nil {
				return nil, err
			}
			store.MarkDeleted(accessor)
			return object, nil
		}), nil)
	}

	t, err := s.locateOne(ctx, key)
	if err != nil {
		return err
	}
	var object runtime.Object
	revision, err := s.Store.Do(ctx, func(txn *store.Txn) (err error) {
		if object, err = s.visible(ctx, t, txn.Get(t.key)); err != nil {
			return err
		}
		if object == nil {
			return storage.NewKeyNotFoundError(key, 0)
		}
		if err := preconditions.Check(key, object); err != nil {
			return err
		}
		txn.Delete(t.key)
		return validate(ctx, object)
	})
	if err != nil {
		return err
	}
	assign(out, object)
	return versioner.UpdateObject(out, uint64(revision))
}
