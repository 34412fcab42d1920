package storage

import (
	"encoding/json"
	"fmt"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// Metadata returns the metadata of a stored object of any kind. It needs no
// schema and calls no conversion webhook, so it works whatever a provider does.
func (r *Record) Metadata() (*metav1.ObjectMeta, error) {
	var object metav1.PartialObjectMetadata
	if err := r.Read(func(value []byte) error { return decodeAfresh(value, &object) }); err != nil {
		return nil, err
	}
	object.ResourceVersion = strconv.FormatInt(r.Revision, 10)
	return &object.ObjectMeta, nil
}

// PutMetadata replaces the metadata of a stored object of any kind, and keeps the rest and its expiry.
func (t *Txn) PutMetadata(record *Record, metadata metav1.ObjectMeta) error {
	metadata.ResourceVersion = ""
	value, err := record.Value()
	if err != nil {
		return err
	}
	replace := replaceProtobufMetadata
	if isJSON(value) {
		replace = replaceJSONMetadata
	}
	if value, err = replace(value, &metadata); err != nil {
		return fmt.Errorf("replacing the metadata of %s: %w", record.Key, err)
	}
	return t.PutWith(reserveOf(&metadata), record.Key, value, backend.SameExpiry)
}

func replaceJSONMetadata(value []byte, metadata *metav1.ObjectMeta) ([]byte, error) {
	var fields map[string]json.RawMessage
	err := json.Unmarshal(value, &fields)
	if err != nil {
		return nil, err
	}
	if fields["metadata"], err = json.Marshal(metadata); err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

func replaceProtobufMetadata(value []byte, metadata *metav1.ObjectMeta) ([]byte, error) {
	_, _, length := protowire.ConsumeField(value)
	if length < 0 {
		return nil, protowire.ParseError(length)
	}
	first, err := (&metav1.PartialObjectMetadata{ObjectMeta: *metadata}).Marshal()
	return append(first, value[length:]...), err
}
