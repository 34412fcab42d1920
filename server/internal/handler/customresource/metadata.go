package customresource

import (
	"encoding/json"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/warren-gateway/warren/tenancy/status"
)

// metadataCodec reads any stored object as one of a single kind that has nothing but metadata.
type metadataCodec struct {
	runtime.Codec
	kind schema.GroupVersionKind
}

func (c metadataCodec) Decode(value []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	var object struct {
		metav1.TypeMeta
		Metadata json.RawMessage `json:"metadata"`
	}
	if err := utiljson.Unmarshal(value, &object); err != nil {
		return nil, nil, err
	}
	object.SetGroupVersionKind(c.kind)
	value, err := json.Marshal(object)
	if err != nil {
		return nil, nil, err
	}
	return c.Codec.Decode(value, defaults, into)
}

func onlyAsMetadata(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadata") {
			status.Write(w, r, status.New(http.StatusNotAcceptable, metav1.StatusReasonNotAcceptable,
				"operation not supported: each workspace can give this resource another schema, so across all it is served only as metadata; "+
					"accept application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, or for a watch as=PartialObjectMetadata"))
			return
		}
		next.ServeHTTP(w, r)
	})
}
