// Package drift tells what a new schema would do to the objects that are stored under an older one.
//
// It is not for use outside warren.
package drift

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/ptr"
)

type (
	spec  = apiextensionsv1.CustomResourceDefinitionSpec
	props = apiextensionsv1.JSONSchemaProps
)

// Between describes each field that would be pruned, change type or become required.
func Between(old, next *spec) (changes []string) {
	// Without a webhook all versions hold the same fields, so a new version gets the objects as they are.
	// Once a webhook is gone, so does every version from every other in which objects may be left.
	for _, version := range next.Versions {
		for _, before := range old.Versions {
			takesOver := before.Storage && !converts(next) && (version.Storage || version.Served && !has(old, version.Name))
			unconverted := converts(old) && !converts(next) && has(next, before.Name) && (version.Storage || version.Served)
			if before.Schema == nil || version.Schema == nil || before.Name != version.Name && !takesOver && !unconverted {
				continue
			}
			where := "in version " + version.Name
			if unconverted && before.Name != version.Name {
				where += ", for objects that are stored in " + before.Name
			}
			compare("", before.Schema.OpenAPIV3Schema, version.Schema.OpenAPIV3Schema, func(path, fate string) {
				if change := fmt.Sprintf("%s, %.200s %s", where, cmp.Or(path, "the object"), fate); !slices.Contains(changes, change) && len(changes) <= Most {
					changes = append(changes, change)
				}
			})
		}
	}
	return changes
}

func converts(s *spec) bool {
	return s.Conversion != nil && s.Conversion.Strategy == apiextensionsv1.WebhookConverter
}

func has(s *spec, version string) bool {
	return slices.ContainsFunc(s.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == version })
}

// Most is how many changes are worth listing. [Between] returns one more to show that there are more.
const Most = 50

func compare(path string, old, next *props, report func(path, fate string)) {
	if old == nil || next == nil {
		return
	}
	if before, after := typeOf(old), typeOf(next); before != after && !widens(before, after) {
		report(path, fmt.Sprintf("would change its type from %s to %s", before, after))
		return
	}
	for _, name := range next.Required {
		if !slices.Contains(old.Required, name) && next.Properties[name].Default == nil && !isEnvelope(path, next, name) {
			report(below(path, name), "would become required")
		}
	}
	if old.Items != nil && next.Items != nil {
		compare(path+"[*]", old.Items.Schema, next.Items.Schema, report)
	}
	keepsAll := ptr.Deref(next.XPreserveUnknownFields, false)
	if isOpen(old) && !isOpen(next) {
		report(path, "would be pruned of all fields that the new schema does not list")
	}
	compare(below(path, "*"), valuesOf(old), valuesOf(next), report)
	for _, name := range slices.Sorted(maps.Keys(old.Properties)) {
		before := old.Properties[name]
		switch after, listed := next.Properties[name]; {
		case isEnvelope(path, next, name):
		case listed:
			compare(below(path, name), &before, &after, report)
		case next.AdditionalProperties != nil:
			compare(below(path, name), &before, valuesOf(next), report)
		case !keepsAll:
			report(below(path, name), "would be pruned")
		}
	}
}

func below(path, name string) string { return strings.TrimPrefix(path+"."+name, ".") }

// isEnvelope is true of the fields that every object has, whatever its schema says.
func isEnvelope(path string, parent *props, name string) bool {
	return (path == "" || parent.XEmbeddedResource) && slices.Contains([]string{"apiVersion", "kind", "metadata"}, name)
}

func isOpen(schema *props) bool {
	return ptr.Deref(schema.XPreserveUnknownFields, false) || schema.AdditionalProperties != nil
}

func valuesOf(schema *props) *props {
	if schema.AdditionalProperties == nil {
		return nil
	}
	return schema.AdditionalProperties.Schema
}

const anyType, intOrString = "any", "integer or string"

func typeOf(schema *props) string {
	if schema.XIntOrString {
		return intOrString
	}
	return cmp.Or(schema.Type, anyType)
}

func widens(before, after string) bool {
	return after == anyType || before == "integer" && (after == "number" || after == intOrString) || before == "string" && after == intOrString
}
