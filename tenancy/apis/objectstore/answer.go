package objectstore

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Around lets a stock handler's [Storage] keep objects out of its hands. The handler still does
// all the rest: it answers with an empty object or list, which is then filled. So a long list is
// streamed, and each object is encoded once for each form that is asked for. asStored says that objects are
// sent as they are decoded, so that their plain JSON can be made without the handler.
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
			a.form, a.mayBeTable = formOf(r, info, asStored), strings.Contains(r.Header.Get("Accept"), "as=Table")
			if next.ServeHTTP(a, r.WithContext(context.WithValue(ctx, answerKey{}, a))); a.held {
				a.send(next, r)
			}
		}
	})
}

// usualParts are all that the Accept header of a kept form may hold.
var usualParts = []string{
	"*/*", runtime.ContentTypeJSON, runtime.ContentTypeProtobuf, "g=meta.k8s.io", "v=v1", "v=v1beta1", "as=Table", "as=PartialObjectMetadata", "as=PartialObjectMetadataList",
}

const maxAcceptBytes = 256

// formOf names the form of a request's items. It is empty if that is not kept.
func formOf(r *http.Request, info *request.RequestInfo, asStored bool) string {
	accept := r.Header.Get("Accept")
	switch {
	case isPretty(r):
		return ""
	case asStored && isPlainJSON(accept):
		return plainJSON
	case info.Verb != "list" || len(accept) > maxAcceptBytes:
		return ""
	case strings.Contains(accept, "as=Table") && tenancy.ClusterFrom(r.Context()) == tenancy.Wildcard: // whose rows have paths, which a move changes
		return ""
	}
	for part := range strings.FieldsFuncSeq(accept, func(c rune) bool { return c == ',' || c == ';' || c == ' ' }) {
		if !slices.Contains(usualParts, part) {
			return ""
		}
	}
	return fmt.Sprintf("%s/%s %s %.20s", info.APIGroup, info.APIVersion, accept, r.URL.Query().Get("includeObject"))
}

func isPlainJSON(accept string) bool {
	return slices.Contains([]string{"", "*/*", runtime.ContentTypeJSON, runtime.ContentTypeJSON + ", */*"}, accept)
}

// isPretty asks the library, which also goes by the user agent, how it would write plain JSON.
func isPretty(r *http.Request) bool {
	plain := &http.Request{URL: r.URL, Header: http.Header{"User-Agent": r.Header["User-Agent"]}}
	options, chosen, err := negotiation.NegotiateOutputMediaType(plain, scheme.Codecs, negotiation.DefaultEndpointRestrictions)
	return err != nil || chosen.Serializer != options.Accepted.Serializer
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
	verb string
	// form is from formOf.
	form string
	// mayBeTable says that Accept names a table, if only as a second choice. The frame tells what was chosen.
	mayBeTable bool

	storage *Storage
	// first is at hand, and rest is read as it is sent.
	first []listed
	rest  []*storage.Record

	held  bool
	frame []byte
}

func (a *answer) wantsJSON() bool { return a != nil && a.form == plainJSON }

// formIn reports whether a Storage keeps the answer's items, and as what. A webhook may convert differently each time.
func (a *answer) formIn(s *Storage) (form storage.Form, keeps bool) {
	if a == nil || a.form == "" || s.CallsWebhook || a.mayBeTable && s.Ages == nil {
		return form, false
	}
	return s.form(a.form), true
}

func (a *answer) WriteHeader(code int) {
	if a.held = code == http.StatusOK && len(a.first)+len(a.rest) > 0; !a.held {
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
	if a.verb == "get" {
		a.sendObject(r)
		return
	}
	mediaType := a.Header().Get("Content-Type")
	from, write := renderer{a, handler, r, jsonItems}, a.writeJSON
	if strings.HasPrefix(mediaType, runtime.ContentTypeProtobuf) {
		from.split, write = protobufItems, a.writeProtobuf
	}
	if err := from.complete(a.first); err != nil {
		status.Write(a.ResponseWriter, r, err)
		return
	}
	size := len(a.frame)
	for _, next := range a.first {
		size += next.item.size() + len(",")
	}
	respond(a.ResponseWriter, r, len(a.rest) == 0 && size < compressedFrom, func(to io.Writer) error { return write(to, from.items) })
}

// compressedFrom is the size from which the library compresses an answer.
const compressedFrom = 128 << 10

// respond sends an answer whose headers are set. To a short one, the library would add nothing.
func respond(w http.ResponseWriter, r *http.Request, short bool, write streamer) {
	if short {
		w.WriteHeader(http.StatusOK)
		_ = write.Encode(nil, w) // it panics instead
		return
	}
	responsewriters.SerializeObject(w.Header().Get("Content-Type"), write, w, r, http.StatusOK, nil)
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

func writeAll(to io.Writer, parts ...[]byte) error {
	for _, part := range parts {
		if _, err := to.Write(part); err != nil {
			return err
		}
	}
	return nil
}
