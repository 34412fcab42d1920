package registry

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/endpoints/request"
	"sigs.k8s.io/yaml"

	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/status"
)

// Body describes what a route takes, so that it can be checked before a library decodes it.
type Body struct {
	// Message is the kind's struct if it has a protobuf form, and else nil.
	Message reflect.Type
	// Check, if set, may refuse the JSON of an object or of a patch.
	Check func(document []byte) error
	// Confidential keeps what it holds out of errors.
	Confidential bool
}

var protobufMagic = []byte("k8s\x00")

// MediaType returns that of a request's body. The patch handler reads the header in this way, and takes some that mime.ParseMediaType does not.
func MediaType(r *http.Request) string {
	mediaType, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

// Read returns a request's body, without a byte order mark, if it is fit to decode.
func (b Body) Read(r *http.Request) ([]byte, error) {
	mediaType := MediaType(r)
	// A Scale and delete options have a protobuf form whatever the kind.
	info, _ := request.RequestInfoFrom(r.Context())
	if r.Method == http.MethodDelete || info.Subresource == "scale" {
		b = Body{Message: reflect.TypeFor[struct{}]()}
	}
	if info.Subresource == "scale" && mediaType == string(types.ApplyYAMLPatchType) {
		return nil, apierrors.NewBadRequest("the scale of a custom resource takes a merge patch, but no apply")
	}
	if mediaType == runtime.ContentTypeProtobuf && b.Message == nil {
		return nil, status.New(http.StatusUnsupportedMediaType, metav1.StatusReasonUnsupportedMediaType,
			"this kind has no protobuf form; send it as %s or %s", runtime.ContentTypeJSON, runtime.ContentTypeYAML)
	}
	content, err := io.ReadAll(io.LimitReader(r.Body, MaxBodyBytes+1))
	if err == nil && len(content) <= MaxBodyBytes {
		content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	}
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return nil, refusal
	}
	if len(content) > MaxBodyBytes {
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", MaxBodyBytes))
	}
	if err == nil {
		err = b.check(mediaType, content)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest("the request's body cannot be decoded: " + err.Error())
	}
	return content, nil
}

func (b Body) check(mediaType string, content []byte) (err error) {
	switch mediaType {
	case runtime.ContentTypeProtobuf:
		var envelope runtime.Unknown
		if message, ok := bytes.CutPrefix(content, protobufMagic); ok && envelope.Unmarshal(message) == nil {
			return bounds.CheckProtobuf(envelope.Raw, b.Message)
		}
		return nil // the decoder gets no further, and says why
	case runtime.ContentTypeYAML, string(types.ApplyYAMLPatchType):
		if err = bounds.CheckYAML(content); err == nil && b.Check != nil {
			content, err = yaml.YAMLToJSON(content)
		}
	case string(types.JSONPatchType):
		err = bounds.CheckJSONPatch(content)
	case string(types.StrategicMergePatchType):
		err = cmp.Or(bounds.CheckJSON(content), bounds.CheckLists(bounds.Measure(content)))
	default:
		err = bounds.CheckJSON(content)
	}
	if err != nil || b.Check == nil {
		return err
	}
	return b.Check(content)
}
