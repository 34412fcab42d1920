package customresource

import (
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy/apis/apiset"
)

// retiringCodec reads the managedFields of a version that is gone as those of the version that the object is stored in.
// Server-side apply converts the object to each manager's version, and would fail for good.
type retiringCodec struct {
	runtime.Codec
	definition *apiset.Definition
}

func (c retiringCodec) Decode(value []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	decoded, kind, err := c.Codec.Decode(value, defaults, into)
	object, ok := decoded.(*unstructured.Unstructured)
	if err != nil || !ok {
		return decoded, kind, err
	}
	metadata, ok := object.Object["metadata"].(map[string]any)
	if !ok { // on which the stock codec would panic
		return nil, nil, errors.New("it has no metadata")
	}
	entries, _ := metadata["managedFields"].([]any)
	for _, entry := range entries {
		fields, _ := entry.(map[string]any)
		if name, _ := fields["apiVersion"].(string); name != "" && isRetired(name, c.definition) {
			fields["apiVersion"] = object.GetAPIVersion()
		}
	}
	return object, kind, nil
}

func isRetired(apiVersion string, definition *apiset.Definition) bool {
	return !slices.Contains(definition.Versions, apiVersion[strings.LastIndex(apiVersion, "/")+1:])
}
