package storage

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// Owners returns the owner references of a stored object of any kind. It is
// quick for the many that have none, and finds none in a value that is damaged.
func (r *Record) Owners() []metav1.OwnerReference {
	if isJSON(r.Value) {
		return ownersInJSON(r.Value)
	}
	const metadataField, ownersField = 1, 13
	var owners []metav1.OwnerReference
	eachMessage(r.Value, metadataField, func(metadata []byte) {
		eachMessage(metadata, ownersField, func(encoded []byte) {
			var owner metav1.OwnerReference
			if owner.Unmarshal(encoded) == nil {
				owners = append(owners, owner)
			}
		})
	})
	return owners
}

func ownersInJSON(value []byte) []metav1.OwnerReference {
	var object struct {
		Metadata struct {
			Owners []metav1.OwnerReference `json:"ownerReferences"`
		} `json:"metadata"`
	}
	if !bytes.Contains(value, []byte(`"ownerReferences"`)) || utiljson.Unmarshal(value, &object) != nil {
		return nil
	}
	return object.Metadata.Owners
}

// eachMessage visits every value of one field of a protobuf message.
func eachMessage(message []byte, field protowire.Number, visit func([]byte)) {
	for len(message) > 0 {
		number, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			return
		}
		if number == field && kind == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(message[protowire.SizeTag(number):])
			visit(value)
		}
		message = message[length:]
	}
}
