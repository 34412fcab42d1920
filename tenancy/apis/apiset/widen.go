package apiset

import (
	"cmp"
	"reflect"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

// Widen returns a Definition that reads the objects of two schemas of one resource, and prunes nothing from them. A
// controller that watches both sorts would otherwise write back an object without the fields that only one of them has.
func Widen(first, second *Definition) *Definition {
	isNew := func(version string) bool { return !slices.Contains(first.Versions, version) }
	// The one with more versions knows how to convert between them.
	if slices.ContainsFunc(second.Versions, isNew) {
		first, second = second, first
	}
	wide := *first
	wide.Hash, wide.Size = hash([]byte(first.Hash+second.Hash)), first.Size+second.Size
	wide.Versions = slices.Compact(slices.Sorted(slices.Values(slices.Concat(first.Versions, second.Versions))))
	wide.Resources = nil
	for _, resource := range slices.Concat(first.Resources, second.Resources) {
		if !slices.ContainsFunc(wide.Resources, func(r *Resource) bool { return r.Version == resource.Version }) {
			copied := *resource
			copied.Definition, wide.Resources = &wide, append(wide.Resources, &copied)
		}
	}
	wide.load = func() (*apiextensionsv1.CustomResourceDefinitionSpec, error) {
		spec, err := first.load()
		other, otherErr := second.load()
		if err := cmp.Or(err, otherErr); err != nil {
			return nil, err
		}
		for _, version := range other.Versions {
			if version.Storage = false; isNew(version.Name) {
				spec.Versions = append(spec.Versions, version)
			}
		}
		for i, version := range spec.Versions {
			spec.Versions[i].Served = slices.ContainsFunc(wide.Resources, func(r *Resource) bool { return r.Version == version.Name })
			if version.Schema == nil {
				continue
			}
			var counterpart *apiextensionsv1.JSONSchemaProps
			for _, same := range other.Versions {
				if same.Name == version.Name && same.Schema != nil && !isNew(same.Name) {
					counterpart = same.Schema.OpenAPIV3Schema
				}
			}
			keepUnknown(version.Schema.OpenAPIV3Schema, counterpart)
		}
		return spec, nil
	}
	return &wide
}

// keepUnknown also drops each default that the other schema, which may be nil, lacks. Its objects must not be shown one that they do not have.
func keepUnknown(schema, other *apiextensionsv1.JSONSchemaProps) {
	if schema == nil {
		return
	}
	other = cmp.Or(other, &apiextensionsv1.JSONSchemaProps{})
	if schema.XPreserveUnknownFields, schema.Nullable = new(true), true; !reflect.DeepEqual(schema.Default, other.Default) {
		schema.Default = nil
	}
	for name, property := range schema.Properties {
		keepUnknown(&property, new(other.Properties[name]))
		schema.Properties[name] = property
	}
	if schema.Items != nil {
		keepUnknown(schema.Items.Schema, cmp.Or(other.Items, &apiextensionsv1.JSONSchemaPropsOrArray{}).Schema)
	}
	if schema.AdditionalProperties != nil {
		keepUnknown(schema.AdditionalProperties.Schema, cmp.Or(other.AdditionalProperties, &apiextensionsv1.JSONSchemaPropsOrBool{}).Schema)
	}
}
