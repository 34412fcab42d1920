package customresource

import (
	"slices"
	"time"

	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/warren-gateway/warren/tenancy/apis/apiset"
)

// shortcutFor decodes the values that are stored in a version, and whose managedFields are as the server writes them. It takes the stock
// codec's steps. But that one parses a value twice, copies it, and takes its managedFields through JSON twice more, at four times the cost.
func shortcutFor(definition *apiset.Definition, kind schema.GroupVersionKind, structure *structuralschema.Structural) func([]byte) runtime.Object {
	apiVersion := kind.GroupVersion().String()
	return func(value []byte) runtime.Object {
		var content map[string]any
		if utiljson.Unmarshal(value, &content) != nil || content["apiVersion"] != apiVersion || content["kind"] != kind.Kind {
			return nil
		}
		given, _ := content["metadata"].(map[string]any)
		managers, managed := given["managedFields"]
		if entries, _ := managers.([]any); given == nil || managed && (len(entries) == 0 || !allUsual(entries, definition)) {
			return nil
		}
		delete(given, "managedFields")
		metadata, _, err := objectmeta.GetObjectMeta(content, false)
		if err != nil || metadata.Generation == 0 || coerce(content, structure, false) != nil {
			return nil
		}
		if defaulting.Default(content, structure); coerce(content, structure, false) != nil || objectmeta.SetObjectMeta(content, metadata) != nil {
			return nil
		}
		if managed {
			content["metadata"].(map[string]any)["managedFields"] = managers
		}
		return &unstructured.Unstructured{Object: content}
	}
}

// allUsual reports whether a trip through their Go type would leave managedFields as they are.
func allUsual(entries []any, definition *apiset.Definition) bool {
	return !slices.ContainsFunc(entries, func(entry any) bool {
		fields, _ := entry.(map[string]any)
		for key, value := range fields {
			text, _ := value.(string)
			var usual bool
			switch key {
			case "manager", "operation", "fieldsType", "subresource":
				usual = text != ""
			case "apiVersion":
				usual = text != "" && !isRetired(text, definition)
			case "time":
				at, err := time.Parse(time.RFC3339, text)
				usual = err == nil && !at.IsZero() && at.UTC().Format(time.RFC3339) == text
			case "fieldsV1":
				usual = isFieldSet(value)
			}
			if !usual {
				return true
			}
		}
		return fields == nil
	})
}

func isFieldSet(value any) bool {
	set, isMap := value.(map[string]any)
	for _, below := range set {
		if !isFieldSet(below) {
			return false
		}
	}
	return isMap
}
