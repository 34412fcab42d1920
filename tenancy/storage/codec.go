package storage

import (
	"encoding/json"
	"fmt"
	"io"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// Message is an object that has a protobuf encoding.
type Message interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// Codec stores built-in objects: as bare protobuf where their type has it, and
// otherwise as JSON. The key says what a value is, so its kind is left out.
type Codec struct{}

var _ runtime.Codec = Codec{}

// Encode writes the stored form of an object.
func (Codec) Encode(object runtime.Object, w io.Writer) error {
	if message, ok := object.(Message); ok {
		value, err := message.Marshal()
		if err == nil {
			_, err = w.Write(value)
		}
		return err
	}
	kind := object.GetObjectKind()
	defer kind.SetGroupVersionKind(kind.GroupVersionKind())
	kind.SetGroupVersionKind(schema.GroupVersionKind{})
	return json.NewEncoder(w).Encode(object)
}

// Decode fills into, which must be empty, from a stored value.
func (Codec) Decode(value []byte, _ *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	if isJSON(value) {
		return into, nil, utiljson.Unmarshal(value, into)
	}
	if message, ok := into.(Message); ok {
		return into, nil, message.Unmarshal(value)
	}
	return nil, nil, fmt.Errorf("a stored value is not the JSON of a %T", into)
}

func decodeAfresh(value []byte, into runtime.Object) error {
	reflect.ValueOf(into).Elem().SetZero()
	_, _, err := Codec{}.Decode(value, nil, into)
	return err
}

// Identifier names the encoding.
func (Codec) Identifier() runtime.Identifier { return "warren" }

// isJSON is never true of protobuf, where an object starts with its first field, the metadata.
func isJSON(value []byte) bool { return len(value) > 0 && value[0] == '{' }
