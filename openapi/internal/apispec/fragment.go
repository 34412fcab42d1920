package apispec

import (
	"encoding/json"
	"errors"
	"maps"

	"k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/handler3"

	"github.com/warren-gateway/warren/openapi/internal/models"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
)

// members are the encoded values of a JSON object.
type members map[string]json.RawMessage

func encodeMembers[T any](values map[string]T) (members, error) {
	encoded := make(members, len(values))
	for name, value := range values {
		var err error
		if encoded[name], err = json.Marshal(value); err != nil {
			return nil, err
		}
	}
	return encoded, nil
}

// fragment is the part of a document that describes some resources. It is
// already encoded, so that joining fragments costs little more than a copy.
type fragment struct {
	paths, schemas members // for JSON
	protobuf       []byte
}

func (f *fragment) size() int {
	size := len(f.protobuf)
	for _, object := range []members{f.paths, f.schemas} {
		for name, value := range object {
			size += len(name) + len(value)
		}
	}
	return size
}

func (b *Builder) newFragment(format Format, resources []*apiset.Resource, schemas models.Schemas) (*fragment, error) {
	var f fragment
	var pathsErr, schemasErr error
	if format.Dialect == models.V2 {
		f.paths, pathsErr = encodeMembers(paths(resources, (*operation).v2))
	} else {
		f.paths, pathsErr = encodeMembers(paths(resources, (*operation).v3))
	}
	f.schemas, schemasErr = encodeMembers(schemas)
	if err := errors.Join(pathsErr, schemasErr); err != nil || !format.Protobuf {
		return &f, err
	}

	text, err := b.joinJSON(format.Dialect, &f)
	if err != nil {
		return nil, err
	}
	convert := handler3.ToV3ProtoBinary
	if format.Dialect == models.V2 {
		convert = handler.ToProtoBinary
	}
	protobuf, err := convert(text)
	return &fragment{protobuf: protobuf}, err
}

// joinProtobuf relies on concatenated messages being decoded as their merge.
func joinProtobuf(fragments ...*fragment) []byte {
	size := 0
	for _, f := range fragments {
		size += len(f.protobuf)
	}
	joined := make([]byte, 0, size)
	for _, f := range fragments {
		joined = append(joined, f.protobuf...)
	}
	return joined
}

func (b *Builder) joinJSON(dialect models.Dialect, fragments ...*fragment) ([]byte, error) {
	paths, schemas := members{}, members{}
	for _, f := range fragments {
		maps.Copy(paths, f.paths)
		maps.Copy(schemas, f.schemas)
	}
	info := map[string]string{"title": "warren", "version": b.version}
	if dialect == models.V2 {
		return json.Marshal(map[string]any{"swagger": "2.0", "info": info, "paths": paths, "definitions": schemas})
	}
	return json.Marshal(map[string]any{"openapi": "3.0.0", "info": info, "paths": paths, "components": map[string]members{"schemas": schemas}})
}
