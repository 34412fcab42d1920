package apiset

import (
	"cmp"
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
			if version.Schema != nil {
				keepUnknown(version.Schema.OpenAPIV3Schema)
			}
		}
		return spec, nil
	}
	return &wide
}

// keepUnknown also drops defaults, as an object of the other schema must not be shown one that it does not have.
func keepUnknown(schema *apiextensionsv1.JSONSchemaProps) {
	if schema == nil {
		return
	}
	schema.XPreserveUnknownFields, schema.Default, schema.Nullable = new(true), nil, true
	for name, property := range schema.Properties {
		keepUnknown(&property)
		schema.Properties[name] = property
	}
	if schema.Items != nil {
		keepUnknown(schema.Items.Schema)
	}
	if schema.AdditionalProperties != nil {
		keepUnknown(schema.AdditionalProperties.Schema)
	}
}
