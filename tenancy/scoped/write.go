package scoped

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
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
	var value []byte
	revision, err := s.Store.Do(ctx, func(txn *store.Txn) (err error) {
		if txn.Get(t.key) != nil {
			return storage.NewKeyExistsError(key, 0)
		}
		attempt := object
		if s.Commit != nil {
			attempt = object.DeepCopyObject() // a retry must not see what Commit did
		}
		value, err = s.put(ctx, txn, t, attempt, nil, ttl)
		return err
	})
	if err != nil || out == nil {
		return err
	}
	return s.decodeInto(out, t.cluster, value, revision)
}

// put adds an object to the transaction and returns its stored form.
func (s *Storage) put(ctx context.Context, txn *store.Txn, t target, object, old runtime.Object, ttl uint64) ([]byte, error) {
	if old == nil && t.GuardCreate != nil {
		if err := t.GuardCreate(txn, store.PlaceOf(t.key)); err != nil {
			return nil, err
		}
	}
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
	value, err := runtime.Encode(s.Codec, object)
	if err != nil {
		return nil, err
	}
	// Marking an object for deletion is how space is freed, so that always fits.
	if growth := len(t.key) + len(value) - txn.Get(t.key).Size(); growth > 0 && t.GuardGrowth != nil && !marks(txn.Get(t.key), object) {
		if err := t.GuardGrowth(t.cluster, growth); err != nil {
			return nil, err
		}
	}
	return value, txn.Put(t.key, value, time.Duration(ttl)*time.Second)
}

// marks reports whether storing an object is what begins its deletion.
func marks(stored *store.Record, object runtime.Object) bool {
	if accessor, err := meta.Accessor(object); err != nil || stored == nil || accessor.GetDeletionTimestamp() == nil {
		return false
	}
	before, err := stored.Metadata()
	return err == nil && before.DeletionTimestamp == nil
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
	var value []byte
	var version int64
	revision, err := s.Store.Do(ctx, func(txn *store.Txn) error {
		record := txn.Get(t.key)
		old, err := s.visible(t, record)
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
		if value, err = s.put(ctx, txn, t, updated, old, ptr.Deref(ttl, 0)); err == nil && txn.Writes(t.key) {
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
	assign(out, s.New())
	return s.decodeInto(out, t.cluster, value, version)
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
		if object, err = s.visible(t, txn.Get(t.key)); err != nil {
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
