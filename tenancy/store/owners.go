package store

import (
	"bytes"
	"encoding/json"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PossibleOwners returns the owner references of a stored object of any kind,
// without decoding the rest, so an [Observer] can afford it. For a custom
// object it also returns those of any object nested in it; [Record.Metadata]
// tells them apart.
func (r *Record) PossibleOwners() []metav1.OwnerReference {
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

// ownersInJSON relies on stored JSON having no white space.
func ownersInJSON(value []byte) []metav1.OwnerReference {
	var owners []metav1.OwnerReference
	for {
		var found bool
		if _, value, found = bytes.Cut(value, []byte(`"ownerReferences":`)); !found {
			return owners
		}
		if !bytes.HasPrefix(value, []byte("[")) {
			continue
		}
		var listed []metav1.OwnerReference
		decoder := json.NewDecoder(bytes.NewReader(value))
		if decoder.Decode(&listed) == nil {
			owners = append(owners, listed...)
		}
		value = value[decoder.InputOffset():]
	}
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
