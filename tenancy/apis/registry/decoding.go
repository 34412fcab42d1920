package registry

import (
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
)

// oneKind encodes whatever the catalog has, but decodes a single kind. The stock
// decoder goes by the kind that a body names, and compares it with the route's afterwards.
type oneKind struct {
	serializer.CodecFactory
	// scheme has the kind in all its groups and versions, and nothing else.
	scheme  *runtime.Scheme
	formats []runtime.SerializerInfo
	body    Body
}

func (o oneKind) SupportedMediaTypes() []runtime.SerializerInfo { return o.formats }

func (c *Catalog) decodingOf(e endpoint) oneKind {
	o := oneKind{CodecFactory: serializer.NewCodecFactory(c.scheme), scheme: runtime.NewScheme()}
	known := c.scheme.AllKnownTypes()
	for kind, goType := range known {
		if kind.Kind == e.kind.Kind {
			o.scheme.AddKnownTypeWithName(kind, reflect.New(goType).Interface().(runtime.Object))
		}
	}
	o.formats = serializer.NewCodecFactory(o.scheme,
		serializer.WithStreamingCollectionEncodingToJSON(), serializer.WithStreamingCollectionEncodingToProtobuf()).SupportedMediaTypes()
	if e.protobuf {
		o.body.Message = known[e.kind]
	}
	if o.body.Confidential, o.body.Check = e.confidential, e.checkBody; e.checkBody != nil {
		for i, format := range o.formats {
			if format.MediaType == runtime.ContentTypeJSON {
				o.formats[i].Serializer = checkedDecoder{format.Serializer, o.body.Check}
				o.formats[i].StrictSerializer = checkedDecoder{format.StrictSerializer, o.body.Check}
			}
		}
	}
	return o
}

// checkedDecoder sees the result of a JSON patch, which can move a value to where its body did not show it.
type checkedDecoder struct {
	runtime.Serializer
	check func([]byte) error
}

func (c checkedDecoder) Decode(document []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	if err := c.check(document); err != nil {
		return nil, nil, err
	}
	return c.Serializer.Decode(document, defaults, into)
}
