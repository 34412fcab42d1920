package objectstore

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/storage"
)

func (s *Storage) checkValue(value []byte) error {
	if s.CheckValue == nil {
		return nil
	}
	return s.CheckValue(value)
}

// sizeOf is about what a record's object takes as JSON.
func (s *Storage) sizeOf(record *storage.Record) int {
	return record.Size() + s.Defaults.Estimate(record.Size())
}

func (s *Storage) decodeValue(cluster logicalcluster.Name, value []byte) (runtime.Object, error) {
	if err := s.checkValue(value); err != nil {
		return nil, err
	}
	var object runtime.Object
	if s.Shortcut != nil {
		object = s.Shortcut(value)
	}
	if object == nil {
		object = s.New()
		if _, _, err := s.Codec.Decode(value, nil, object); err != nil {
			return nil, err
		}
	}
	if s.CallsWebhook {
		tenancy.Annotate(object.(metav1.Object), logicalcluster.AnnotationKey, cluster.String())
	}
	if s.WithPaths {
		tenancy.Annotate(object.(metav1.Object), tenancy.PathAnnotation, s.PathOf(cluster).String())
	}
	return object, nil
}

// decode fails with a [storage.UnreadableError] if the fault is the record's own.
func (s *Storage) decode(record *storage.Record) (object runtime.Object, err error) {
	if s.CallsWebhook { // which may be down, and that says nothing about the record
		var usable []byte
		_, err = record.Serve(func(value []byte) (runtime.Object, error) {
			usable = value
			plain := &unstructured.Unstructured{}
			return plain, cmp.Or(s.checkValue(value), plain.UnmarshalJSON(value))
		})
		if err == nil {
			object, err = s.decodeValue(record.Cluster, usable)
			s.logConversion(record.Key, err)
		}
	} else {
		object, err = record.Serve(func(value []byte) (runtime.Object, error) { return s.decodeValue(record.Cluster, value) })
	}
	if err != nil {
		return nil, err
	}
	return object, versioner.UpdateObject(object, uint64(record.Revision))
}

// logConversion names the object, which the library does not pass to a webhook's client.
func (s *Storage) logConversion(key string, err error) {
	if err != nil && s.CallsWebhook {
		s.Logger(key).Error(err, "A conversion webhook failed")
	}
}

// readBack decodes a value that is about to replace a record, which may be nil,
// and refuses one that some reader would fail on.
func (s *Storage) readBack(cluster logicalcluster.Name, value []byte, replaced *storage.Record) (runtime.Object, error) {
	object, err := s.decodeValue(cluster, value)
	if err != nil && s.CallsWebhook {
		return nil, err
	}
	var shape bounds.Shape
	if err == nil {
		shape, err = storage.AsClientsSee(value, object)
	}
	if err == nil {
		err = s.checkShape(shape, object, replaced)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the object could not be read back once stored: %.300v", err))
	}
	return object, nil
}

// checkShape lets an object that is stored over a limit stay there.
func (s *Storage) checkShape(shape bounds.Shape, object runtime.Object, replaced *storage.Record) error {
	before := func() (was bounds.Shape) {
		if replaced != nil {
			value, _ := replaced.Value() // decode gives the same error
			if old, err := s.decode(replaced); err == nil && value != nil {
				was, _ = storage.AsClientsSee(value, old)
			}
		}
		return was
	}
	if shape.Depth > bounds.MaxDepth && shape.Depth > before().Depth {
		return bounds.ErrTooDeep
	}
	if _, custom := object.(runtime.Unstructured); custom {
		return nil // it takes no strategic merge
	}
	if err := bounds.CheckLists(shape); err != nil && shape.LongestList > before().LongestList {
		return err
	}
	return nil
}

// visible returns the object in a record, or nil if there is none that the request may see.
func (s *Storage) visible(ctx context.Context, t location, index storage.Index, record *storage.Record) (runtime.Object, error) {
	if record == nil {
		return nil, nil
	}
	var bindings []*tenancy.Binding
	if t.Filter != nil {
		if bindings = index.Bindings(t.cluster); !t.enters(bindings) {
			return nil, nil
		}
	}
	if err := hold(ctx, s.sizeOf(record)*growthOnDecoding); err != nil {
		return nil, err
	}
	object, err := s.decode(record)
	if storage.IsUnreadable(err) {
		if object = s.standIn(record); !t.shows(bindings, object) {
			return nil, nil
		}
		if info, ok := request.RequestInfoFrom(ctx); ok && info.Verb == "delete" {
			return object, nil
		}
	}
	if err != nil || !t.shows(bindings, object) {
		return nil, err
	}
	return object, nil
}

func (s *Storage) standIn(record *storage.Record) runtime.Object {
	object := s.New()
	if s.StandIn != nil {
		s.StandIn(record, object.(metav1.Object))
	}
	return object
}
