package customresource

import (
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// structures are all that reading needs of a kind's schemas: each version's fields and their defaults.
type structures map[schema.GroupVersionKind]*structuralschema.Structural

// structuresOf also says about how much memory they take, besides their names. They are nil if the stock handler would fail, or not prune.
func structuresOf(spec *apiextensionsv1.CustomResourceDefinitionSpec) (all structures, bytes int) {
	const bytesPerField = 350
	strip := structuralschema.Visitor{Structural: func(field *structuralschema.Structural) bool {
		field.Description, field.Title, field.ValueValidation, field.XValidations = "", "", nil, nil
		bytes += bytesPerField + sizeOf(field.Default.Object)
		return true
	}}
	all = structures{}
	for _, version := range spec.Versions {
		var internal apiextensions.JSONSchemaProps
		if spec.PreserveUnknownFields || version.Schema == nil || version.Schema.OpenAPIV3Schema == nil ||
			apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(version.Schema.OpenAPIV3Schema, &internal, nil) != nil {
			return nil, 0
		}
		structure, err := structuralschema.NewStructural(&internal)
		if err != nil || defaulting.PruneDefaults(structure) != nil {
			return nil, 0
		}
		strip.Visit(structure)
		all[schema.GroupVersionKind{Group: spec.Group, Version: version.Name, Kind: spec.Names.Kind}] = structure
	}
	return all, bytes
}

// sizeOf is about how much memory decoded JSON takes.
func sizeOf(value any) (bytes int) {
	const bytesPerMap, bytesPerValue = 340, 40
	switch value := value.(type) {
	case map[string]any:
		bytes = bytesPerMap
		for key, field := range value {
			bytes += 2*bytesPerValue + len(key) + sizeOf(field)
		}
	case []any:
		for _, item := range value {
			bytes += bytesPerValue + sizeOf(item)
		}
	case string:
		bytes = len(value)
	}
	return bytes
}

// coerce removes what a structure has no place for. If lenient, that is also what is malformed in an embedded object's metadata.
func coerce(content map[string]any, structure *structuralschema.Structural, lenient bool) error {
	pruning.Prune(content, structure, true)
	defaulting.PruneNonNullableNullsWithoutDefaults(content, structure)
	if err := objectmeta.Coerce(nil, content, structure, false, lenient); err != nil { // a pointer, whose nil is not a nil error
		return err
	}
	return nil
}

// shapingCodec takes the steps that a stock handler leaves out when it is given no schema. One
// goes below the handler's codec, where objects are as they are stored, and one above, where they are converted.
type shapingCodec struct {
	runtime.Codec
	structures structures
	asStored   bool
}

func (c shapingCodec) Decode(value []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	decoded, kind, err := c.Codec.Decode(value, defaults, into)
	object, ok := decoded.(*unstructured.Unstructured)
	if err != nil || !ok {
		return decoded, kind, err
	}
	if structure := c.structures[object.GroupVersionKind()]; structure != nil {
		if err = coerce(object.Object, structure, c.asStored); c.asStored {
			defaulting.Default(object.Object, structure)
		}
	}
	return object, kind, err
}
