package objectstore

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/warren-gateway/warren/tenancy/storage"
)

// Around lets a stock handler's [Storage] keep objects out of its hands. The handler still does
// all the rest: it answers with an empty object or list, which is then filled. So a long list is
// streamed, and if asStored says that objects are sent as they are decoded, their JSON is made once.
func Around(next http.Handler, asStored bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		info, _ := request.RequestInfoFrom(ctx)
		a := &answer{ResponseWriter: w, verb: info.Verb}
		switch reads := info.Verb == "list" || info.Verb == "get" && info.Subresource == ""; {
		case SubsetFrom(ctx).Holder != "": // each workspace is shown these objects as its own, so none shares an encoding
			next.ServeHTTP(w, r)
		case info.Verb == "deletecollection":
			inner, cancel := inTime(ctx) // or the server's timeout would cut off the Status
			defer cancel()
			next.ServeHTTP(w, r.WithContext(context.WithValue(inner, answerKey{}, a)))
		case info.Verb == "watch":
			next.ServeHTTP(w, r.WithContext(context.WithValue(ctx, answerKey{}, a)))
		case !reads || audit.AuditContextFrom(ctx).GetEventLevel() == auditapi.LevelRequestResponse:
			next.ServeHTTP(w, r)
		default:
			a.asJSON = asStored && wantsCompactJSON(r)
			if next.ServeHTTP(a, r.WithContext(context.WithValue(ctx, answerKey{}, a))); a.held {
				a.send(next, r)
			}
		}
	})
}

func wantsCompactJSON(r *http.Request) bool {
	if !slices.Contains([]string{"", "*/*", runtime.ContentTypeJSON, runtime.ContentTypeJSON + ", */*"}, r.Header.Get("Accept")) {
		return false
	}
	options, chosen, err := negotiation.NegotiateOutputMediaType(r, scheme.Codecs, negotiation.DefaultEndpointRestrictions)
	return err == nil && chosen.Serializer == options.Accepted.Serializer // or else it is the pretty one
}

type answerKey struct{}

// answerFrom returns nil unless the request has come through [Around].
func answerFrom(ctx context.Context) *answer {
	gathered, _ := ctx.Value(answerKey{}).(*answer)
	return gathered
}

// answer gathers a response: its objects from storage, and its frame from the handler.
type answer struct {
	http.ResponseWriter
	verb   string
	asJSON bool

	storage *Storage
	// The answer starts with items if it is asJSON, and else with first.
	items [][]byte
	first []runtime.Object
	rest  []*storage.Record

	held  bool
	frame []byte
}

func (a *answer) wantsJSON() bool { return a != nil && a.asJSON }

// encode returns a record's JSON. object is the record's, or nil if it has not been decoded.
func (s *Storage) encode(record *storage.Record, object runtime.Object) ([]byte, error) {
	return storage.Derive(record, s.form("json"), func() (item []byte, bytes int, err error) {
		if object == nil {
			if object, err = s.decode(record); err != nil {
				return nil, 0, err
			}
		}
		if custom, ok := object.(*unstructured.Unstructured); ok {
			item, err = json.Marshal(custom.Object) // the same, without a second pass over it
		} else {
			item, err = json.Marshal(object)
		}
		return item, cap(item), err
	})
}

func (a *answer) WriteHeader(code int) {
	if a.held = code == http.StatusOK && len(a.items)+len(a.rest) > 0; !a.held {
		a.ResponseWriter.WriteHeader(code)
	}
}

func (a *answer) Write(part []byte) (int, error) {
	if !a.held {
		return a.ResponseWriter.Write(part)
	}
	a.frame = append(a.frame, part...)
	return len(part), nil
}

func (a *answer) send(handler http.Handler, r *http.Request) {
	mediaType, write := a.Header().Get("Content-Type"), a.writeJSON
	switch {
	case a.verb == "get":
		write = a.writeObject
	case strings.HasPrefix(mediaType, runtime.ContentTypeProtobuf):
		write = func(to io.Writer) error { return a.writeProtobuf(to, a.chunks(handler, r, protobufItems)) }
	case !a.asJSON:
		write = func(to io.Writer) error { return a.writeItems(to, a.chunks(handler, r, jsonItems)) }
	}
	if a.isShort() { // the handler has set the headers, and the library would add only compression
		a.ResponseWriter.WriteHeader(http.StatusOK)
		_ = streamer(write).Encode(nil, a.ResponseWriter) // it panics instead
		return
	}
	responsewriters.SerializeObject(mediaType, streamer(write), a.ResponseWriter, r, http.StatusOK, nil)
}

// compressedFrom is the size from which the library compresses an answer.
const compressedFrom = 128 << 10

// isShort reports whether the whole answer is at hand, and too short to be compressed.
func (a *answer) isShort() bool {
	size := len(a.frame)
	for _, item := range a.items {
		size += len(item) + len(",")
	}
	return a.asJSON && len(a.rest) == 0 && size < compressedFrom
}

// streamer writes a whole answer, as the library's encoder.
type streamer func(to io.Writer) error

// writers are large enough that a long answer's first write gets it compressed, as the library goes by that.
var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 256<<10) }}

func (write streamer) Encode(_ runtime.Object, to io.Writer) error {
	buffered := writers.Get().(*bufio.Writer)
	defer writers.Put(buffered)
	defer buffered.Reset(nil)
	buffered.Reset(to)
	if write(buffered) != nil || buffered.Flush() != nil {
		panic(http.ErrAbortHandler) // or the client could take a part for the whole
	}
	return nil
}

func (streamer) Identifier() runtime.Identifier { return "streamer" }

var untypedOpening, metadataKey = []byte(`{"metadata":`), []byte(`"metadata":`)

func (a *answer) writeObject(to io.Writer) error {
	var kind []byte
	object := a.items[0]
	if bytes.HasPrefix(object, untypedOpening) { // a built-in object names its kind only outside a list, and does so first
		kind, _, _ = bytes.Cut(a.frame, metadataKey)
		object = object[1:]
	}
	return writeAll(to, kind, object, []byte("\n"))
}

func writeAll(to io.Writer, parts ...[]byte) error {
	for _, part := range parts {
		if _, err := to.Write(part); err != nil {
			return err
		}
	}
	return nil
}
