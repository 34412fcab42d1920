package storage

import (
	"encoding/json"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/warren-gateway/warren/tenancy/bounds"
)

// AsClientsSee returns the depth and longest list of the JSON that clients get for a stored
// value, or why they could not parse it. Protobuf holds more than JSON can, such as the
// year 10000, and a custom object's metadata is parsed more strictly than the rest.
func AsClientsSee(value []byte, decoded runtime.Object) (bounds.Shape, error) {
	var err error
	if _, custom := decoded.(runtime.Unstructured); custom {
		err = utiljson.Unmarshal(value, &metav1.PartialObjectMetadata{})
	} else if shape, plain := plainShape(decoded); plain {
		return shape, nil
	} else if !isJSON(value) {
		if value, err = json.Marshal(decoded); err == nil {
			err = utiljson.Unmarshal(value, reflect.New(reflect.TypeOf(decoded).Elem()).Interface())
		}
	}
	return bounds.Measure(value), err
}

// plainShape spares the most written kinds the trip through JSON. Beside their metadata they
// have only text and bytes, which always parse. If it has a doubt, it leaves them to that trip.
func plainShape(object runtime.Object) (shape bounds.Shape, plain bool) {
	var metadata *metav1.ObjectMeta
	switch whole := object.(type) {
	case *corev1.ConfigMap:
		metadata = &whole.ObjectMeta
	case *corev1.Secret:
		metadata = &whole.ObjectMeta
	default:
		return shape, false
	}
	// The levels of a managedFields entry: the object, its metadata, the list and the entry. All else in them is no deeper.
	const entryDepth = 4
	usual := func(t *metav1.Time) bool { return t.IsZero() || t.UTC().Year() > 0 && t.UTC().Year() <= 9999 }
	shape = bounds.Shape{Depth: entryDepth, LongestList: max(len(metadata.Finalizers), len(metadata.OwnerReferences), len(metadata.ManagedFields))}
	plain = len(metadata.ManagedFields) > 0 && usual(&metadata.CreationTimestamp) && usual(metadata.DeletionTimestamp)
	for _, entry := range metadata.ManagedFields {
		fields := entry.FieldsV1.GetRawBytes()
		inner := bounds.Measure(fields)
		shape.Depth, shape.LongestList = max(shape.Depth, entryDepth+inner.Depth), max(shape.LongestList, inner.LongestList)
		plain = plain && usual(entry.Time) && inner.Depth <= bounds.MaxDepth && json.Valid(fields) && fields[0] == '{'
	}
	return shape, plain
}
