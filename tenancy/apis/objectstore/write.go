package objectstore

import (
	"cmp"
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/tenancy/stack"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// notNewError is the library's error for a create that has a resource version, as a 400.
type notNewError struct{ *apierrors.StatusError }

func (notNewError) Unwrap() error { return apistorage.ErrResourceVersionSetOnCreate }

// Create stores a new object.
func (s *Storage) Create(ctx context.Context, key string, object, out runtime.Object, ttl uint64) error {
	t, err := s.locateOne(ctx, key)
	if err != nil {
		return err
	}
	if version, err := versioner.ObjectResourceVersion(object); err == nil && version != 0 {
		return notNewError{apierrors.NewBadRequest("the object is not new: " + apistorage.ErrResourceVersionSetOnCreate.Error())}
	}
	var stored runtime.Object
	revision, err := s.Store.Do(ctx, func(txn *storage.Txn) (err error) {
		if txn.Get(t.key) != nil {
			return apistorage.NewKeyExistsError(key, 0)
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
func (s *Storage) put(ctx context.Context, txn *storage.Txn, t location, object, old runtime.Object, ttl uint64) (runtime.Object, error) {
	if old == nil && s.GuardCreate != nil {
		if err := s.GuardCreate(txn, storage.PlaceOf(t.key)); err != nil {
			return nil, err
		}
	}
	reserve, err := s.reserveFor(txn.Get(t.key), object, old)
	if err != nil {
		return nil, err
	}
	if s.Commit != nil {
		if err := s.Commit(ctx, txn, object, old); err != nil {
			return nil, err
		}
	}
	if err := t.CheckWrite(s.Store.Snapshot().Index().Bindings(t.cluster), object); err != nil {
		return nil, err
	}
	if err := versioner.PrepareObjectForStorage(object); err != nil {
		return nil, err
	}
	encode := func() (value []byte, noRoom, err error) {
		value, err = runtime.Encode(s.Codec, object)
		s.logConversion(t.key, err)
		return value, s.Store.GuardGrowth(t.cluster, len(t.key)+len(value)-txn.Get(t.key).Size()), err
	}
	value, noRoom, err := encode()
	// Freeing space and taking back a grant always fit. But a client can fill the managedFields, so those get no reserve.
	if err == nil && reserve == storage.ForRelease && (noRoom != nil || !s.fits(t.key, value)) {
		object.(metav1.Object).SetManagedFields(old.(metav1.Object).GetManagedFields())
		value, _, err = encode()
	}
	if reserve == storage.NoReserve {
		err = cmp.Or(err, noRoom)
	}
	if err != nil {
		return nil, err
	}
	if err := txn.PutWith(reserve, t.key, value, time.Duration(ttl)*time.Second); err != nil {
		return nil, err
	}
	if reserve == storage.NoReserve && txn.Writes(t.key) {
		if err := s.Store.GuardSpace(t.cluster, len(t.key)+len(value), object.(metav1.Object).GetDeletionTimestamp() != nil || losesFinalizers(object, old)); err != nil {
			return nil, err
		}
	}
	return s.readBack(t.cluster, value, txn.Get(t.key))
}

// fits reports whether a value could be stored without a reserve.
func (s *Storage) fits(key string, value []byte) bool {
	trial := s.Store.Begin()
	return len(value) <= storage.MaxValueBytes && (s.CheckRoom == nil || trial.Put(key, value, 0) == nil && s.CheckRoom(trial) == nil)
}

func losesFinalizers(object, old runtime.Object) bool {
	return old != nil && len(object.(metav1.Object).GetFinalizers()) < len(old.(metav1.Object).GetFinalizers())
}

// reserveFor says what room a write may use beyond the limits.
func (s *Storage) reserveFor(stored *storage.Record, object, old runtime.Object) (storage.Reserve, error) {
	if old == nil {
		return storage.NoReserve, nil
	}
	if object.(metav1.Object).GetDeletionTimestamp() != nil {
		// The registry marks old itself, so only the record can tell whether this write does.
		before, err := stored.Metadata()
		if storage.IsUnavailable(err) {
			return 0, err
		}
		if err != nil || before.DeletionTimestamp == nil || stored.Unreadable() {
			return storage.ForDeletion, nil
		}
	}
	if s.Releases != nil && s.Releases(object, old) {
		return storage.ForRelease, nil
	}
	return storage.NoReserve, nil
}

// GuaranteedUpdate applies update to the current object until that succeeds.
// It has no use for a suggestion, because the current object is in memory.
func (s *Storage) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *apistorage.Preconditions, update apistorage.UpdateFunc, _ runtime.Object,
) error {
	stack.GrowDeep() // the stock handler has started a goroutine
	t, err := s.locateOne(ctx, key)
	if err != nil {
		return err
	}
	var stored runtime.Object
	var version int64
	revision, err := s.Store.Do(ctx, func(txn *storage.Txn) error {
		record := txn.Get(t.key)
		old, err := s.visible(ctx, t, s.Store.Snapshot().Index(), record)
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
			return apistorage.NewKeyNotFoundError(key, 0)
		case record != nil: // hidden from this virtual workspace, and not for it to replace
			return status.Forbidden("%s %q lies outside what this virtual workspace may see", t.Collection.Resource(), storage.PlaceOf(t.key).Name)
		default:
			version = 0
		}
		if err := preconditions.Check(key, current); err != nil {
			return err
		}
		updated, ttl, err := update(current, apistorage.ResponseMeta{ResourceVersion: uint64(version)})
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
func (s *Storage) Delete(ctx context.Context, key string, out runtime.Object, preconditions *apistorage.Preconditions,
	validate apistorage.ValidateObjectFunc, _ runtime.Object, _ apistorage.DeleteOptions,
) error {
	if s.Container {
		return s.GuaranteedUpdate(ctx, key, out, false, preconditions, apistorage.SimpleUpdate(func(object runtime.Object) (runtime.Object, error) {
			accessor, err := meta.Accessor(object)
			if err != nil {
				return nil, err
			}
			if err := validate(ctx, object); err != nil {
				return nil, err
			}
			storage.MarkDeleted(accessor)
			return object, nil
		}), nil)
	}

	t, err := s.locateOne(ctx, key)
	if err != nil {
		return err
	}
	var object runtime.Object
	revision, err := s.Store.Do(ctx, func(txn *storage.Txn) (err error) {
		if object, err = s.visible(ctx, t, s.Store.Snapshot().Index(), txn.Get(t.key)); err != nil {
			return err
		}
		if object == nil {
			return apistorage.NewKeyNotFoundError(key, 0)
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
