package customresource

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"reflect"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/status"
)

// asKubernetesKind lets a definition of a kind that client-go knows take what clients send for such kinds: protobuf, and
// strategic merge patches. The stock handler takes neither, so they are translated by the kind's Go type.
func asKubernetesKind(next http.Handler, definition *apiset.Definition) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		info, _ := request.RequestInfoFrom(r.Context())
		kind := schema.GroupVersionKind{Group: definition.Group, Version: info.APIVersion, Kind: definition.Names.Kind}
		if !scheme.Scheme.Recognizes(kind) {
			next.ServeHTTP(w, r)
			return
		}
		if info.Subresource == "scale" {
			kind = schema.GroupVersionKind{Group: "autoscaling", Version: "v1", Kind: "Scale"}
		}
		typed, err := scheme.Scheme.New(kind)
		_, hasMetadata := typed.(metav1.Object)
		switch mediaType := registry.MediaType(r); {
		case err != nil:
		case hasMetadata && mediaType == runtime.ContentTypeProtobuf && (r.Method == http.MethodPost || r.Method == http.MethodPut):
			err = fromProtobuf(w, r, next, typed)
		case hasMetadata && mediaType == string(types.StrategicMergePatchType) && r.Method == http.MethodPatch:
			err = mergeStrategically(w, r, next, typed)
		default:
			next.ServeHTTP(w, r)
		}
		if err != nil {
			status.Write(w, r, err)
		}
	})
}

func withBody(r *http.Request, mediaType string, body []byte) *http.Request {
	r = r.Clone(r.Context())
	r.Header.Set("Content-Type", mediaType)
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return r
}

func fromProtobuf(w http.ResponseWriter, r *http.Request, next http.Handler, typed runtime.Object) error {
	body, err := registry.Body{Message: reflect.TypeOf(typed).Elem()}.Read(r)
	if err != nil {
		return err
	}
	// The library would decode whichever kind the envelope names, and only this one's message has been checked.
	var envelope runtime.Unknown
	format, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), runtime.ContentTypeProtobuf)
	if err = runtime.DecodeInto(format.Serializer, body, &envelope); err == nil {
		err = typed.(interface{ Unmarshal([]byte) error }).Unmarshal(envelope.Raw)
	}
	if err == nil {
		typed.GetObjectKind().SetGroupVersionKind(envelope.GroupVersionKind())
		body, err = json.Marshal(typed)
	}
	if err != nil {
		return apierrors.NewBadRequest("the request's body cannot be decoded: " + err.Error())
	}
	next.ServeHTTP(w, withBody(r, runtime.ContentTypeJSON, body))
	return nil
}

// mergeStrategically sends the patch's effect on the current object as a merge patch that holds only for that version.
func mergeStrategically(w http.ResponseWriter, r *http.Request, next http.Handler, typed runtime.Object) error {
	patch, err := registry.Body{}.Read(r)
	if err != nil {
		return err
	}
	var tried []byte
	var answer *objectstore.Recorder
	for answer == nil || answer.Code == http.StatusConflict && r.Context().Err() == nil {
		current := getCurrent(r, next)
		if current.Code != http.StatusOK {
			answer = current
			break
		}
		effect, err := effectOf(patch, current.Bytes(), typed)
		if err != nil {
			return apierrors.NewBadRequest(fmt.Sprintf("the strategic merge patch cannot be applied: %.500v", err))
		}
		if bytes.Equal(effect, tried) { // so the conflict is the client's own
			break
		}
		tried, answer = effect, objectstore.NewRecorder()
		next.ServeHTTP(answer, withBody(r, string(types.MergePatchType), effect))
	}
	send(w, answer)
	return nil
}

func getCurrent(r *http.Request, next http.Handler) *objectstore.Recorder {
	info, _ := request.RequestInfoFrom(r.Context())
	asGet := *info
	asGet.Verb = "get"
	r = r.Clone(request.WithRequestInfo(r.Context(), &asGet))
	r.Method, r.URL.RawQuery, r.Header = http.MethodGet, "", http.Header{"Accept": {runtime.ContentTypeJSON}}
	current := objectstore.NewRecorder()
	next.ServeHTTP(current, r)
	return current
}

func effectOf(patch, current []byte, typed runtime.Object) ([]byte, error) {
	if err := bounds.CheckLists(bounds.Measure(current)); err != nil { // merging takes the product of two lengths
		return nil, err
	}
	patched, err := strategicpatch.StrategicMergePatch(current, patch, typed)
	if err != nil {
		return nil, err
	}
	effect, err := jsonpatch.CreateMergePatch(current, patched)
	if err != nil {
		return nil, err
	}
	var before, after metav1.PartialObjectMetadata
	if err := cmp.Or(json.Unmarshal(current, &before), json.Unmarshal(patched, &after)); err != nil {
		return nil, err
	}
	version, _ := json.Marshal(cmp.Or(after.ResourceVersion, before.ResourceVersion)) // a string always encodes
	return jsonpatch.MergeMergePatches(effect, fmt.Appendf(nil, `{"metadata":{"resourceVersion":%s}}`, version))
}

func send(w http.ResponseWriter, answer *objectstore.Recorder) {
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = answer.WriteTo(w) // it fails only if the client has left
}
