package storage

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/status"
)

// maxReadableDepth leaves room for a list or a review within the 10,000 levels that Go's JSON parser takes.
const maxReadableDepth = 9_900

// UnreadableError is the error for a stored value that cannot be decoded.
type UnreadableError struct {
	Key   string
	Cause error
}

func (e *UnreadableError) Error() string {
	place := PlaceOf(e.Key)
	if place.Collection == "" {
		return fmt.Sprintf("the stored value of %s cannot be read: %v", e.Key, e.Cause)
	}
	return fmt.Sprintf("the stored value of %s %q in workspace %s cannot be read, and can only be deleted: %.200v",
		place.Collection.Resource(), path.Join(place.Namespace, place.Name), place.Cluster, e.Cause)
}

// Status makes the error an API status.
func (e *UnreadableError) Status() metav1.Status {
	return status.New(http.StatusInternalServerError, metav1.StatusReasonStoreReadError, "%s", e.Error()).ErrStatus
}

// IsUnreadable reports whether an error is an [UnreadableError].
func IsUnreadable(err error) bool {
	_, is := errors.AsType[*UnreadableError](err)
	return is
}

// Read gives a record's value to decode, which must start afresh each time. If
// that fails it tries again without the managedFields, which an object can do
// without. A value that is damaged either way is logged and counted, once. Any
// other error than an [UnreadableError] says that the value could not be had.
func (r *Record) Read(decode func(value []byte) error) error {
	try := func(value []byte) error {
		if !r.is(sound) && isJSON(value) && bounds.Measure(value).Depth > maxReadableDepth {
			return bounds.ErrTooDeep
		}
		return decode(value)
	}
	stored, err := r.Value()
	if err != nil {
		return err
	}
	if err = try(stored); err == nil {
		return nil
	}
	bare, stripErr := withoutManagedFields(stored)
	salvaged := stripErr == nil && try(bare) == nil
	if r.set(reported) {
		klog.ErrorS(err, "A stored value is damaged", "key", r.Key, "servedWithoutManagedFields", salvaged)
		r.store.damaged.Add(1)
	}
	if salvaged {
		return nil
	}
	r.set(unreadable)
	return &UnreadableError{Key: r.Key, Cause: err}
}

// Serve is [Record.Read] for a value that goes to a client. decode returns its object.
func (r *Record) Serve(decode func(value []byte) (runtime.Object, error)) (object runtime.Object, err error) {
	err = r.Read(func(value []byte) (err error) {
		if object, err = decode(value); err != nil || r.is(sound) {
			return err
		}
		shape, err := AsClientsSee(value, object)
		if err == nil && shape.Depth > maxReadableDepth {
			err = bounds.ErrTooDeep
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if r.is(unreadable) {
		r.flags.And(^uint32(unreadable)) // a custom object can be readable again under another schema
	} else if !r.is(sound | reported) {
		r.set(sound)
	}
	return object, nil
}

// Sound reports whether the value is known to be readable.
func (r *Record) Sound() bool { return r.is(sound) && !r.is(unreadable) }

// Unreadable reports whether the value has been found damaged.
func (r *Record) Unreadable() bool { return r.is(unreadable) }

// Damaged counts the stored values that have been found damaged since the start.
func (s *Store) Damaged() int64 { return s.damaged.Load() }

func withoutManagedFields(value []byte) ([]byte, error) {
	var object struct {
		Metadata struct {
			metav1.ObjectMeta
			ManagedFields json.RawMessage `json:"managedFields"` // hides those in ObjectMeta
		} `json:"metadata"`
	}
	if isJSON(value) {
		if err := utiljson.Unmarshal(value, &object); err != nil {
			return nil, err
		}
		return replaceJSONMetadata(value, &object.Metadata.ObjectMeta)
	}
	var partial metav1.PartialObjectMetadata
	if err := partial.Unmarshal(value); err != nil {
		return nil, err
	}
	partial.ManagedFields = nil
	return replaceProtobufMetadata(value, &partial.ObjectMeta)
}

// IsUnavailable reports whether an error says that a value could not be had from the backend.
func IsUnavailable(err error) bool {
	return errors.Is(err, ErrReplaced) || apierrors.IsServiceUnavailable(err)
}
