package objectstore

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/warren-gateway/warren/tenancy/lru"
	"github.com/warren-gateway/warren/tenancy/storage"
)

const (
	encodingCacheBytes = 64 << 20
	// bytesPerEncoding is roughly what an entry costs besides its key and content.
	bytesPerEncoding = 200
)

// Encodings keeps the JSON of objects that were read, as decoding and encoding
// is most of what a read costs. An entry is of one revision, so it is never stale.
type Encodings struct{ *lru.Cache[[]byte] }

// NewEncodings returns the Encodings of one server.
func NewEncodings() Encodings { return Encodings{lru.New[[]byte](encodingCacheBytes)} }

// Around speeds up the JSON gets and lists of a stock handler that sends objects
// as its [Storage] decodes them. The handler still does all the rest: it answers
// with an empty object or list, which is then filled. schemaHash tells apart the
// handlers that decode the same record differently.
func (e Encodings) Around(next http.Handler, schemaHash string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		info, _ := request.RequestInfoFrom(r.Context())
		reads := info.Verb == "list" || info.Verb == "get" && info.Subresource == ""
		if !reads || !wantsCompactJSON(r) || audit.AuditContextFrom(r.Context()).GetEventLevel() == auditapi.LevelRequestResponse {
			next.ServeHTTP(w, r)
			return
		}
		gathered := &answer{ResponseWriter: w, cache: e.Cache, form: schemaHash + info.APIVersion, single: info.Verb == "get"}
		next.ServeHTTP(gathered, r.WithContext(context.WithValue(r.Context(), answerKey{}, gathered)))
		if gathered.held {
			responsewriters.SerializeObject(runtime.ContentTypeJSON, gathered, w, r, http.StatusOK, nil)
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

// answerFrom returns nil unless the request's objects are wanted as JSON.
func answerFrom(ctx context.Context) *answer {
	gathered, _ := ctx.Value(answerKey{}).(*answer)
	return gathered
}

// answer gathers a response: its objects from storage, and the rest from the handler.
type answer struct {
	http.ResponseWriter
	cache  *lru.Cache[[]byte]
	form   string
	single bool

	items [][]byte
	held  bool
	empty []byte
}

// add appends a record's JSON. decoded is asked for its object if that is needed.
func (a *answer) add(record *storage.Record, decoded func() (runtime.Object, error)) error {
	key := a.form + record.Key + "@" + strconv.FormatInt(record.Revision, 10)
	item, err := a.cache.Get(key, func() ([]byte, int, error) {
		object, err := decoded()
		if err != nil {
			return nil, 0, err
		}
		var item []byte
		if custom, ok := object.(*unstructured.Unstructured); ok {
			item, err = json.Marshal(custom.Object) // the same, without a second pass over it
		} else {
			item, err = json.Marshal(object)
		}
		return item, bytesPerEncoding + len(key) + cap(item), err
	})
	if err == nil {
		a.items = append(a.items, item)
	}
	return err
}

func (a *answer) WriteHeader(code int) {
	if a.held = code == http.StatusOK && len(a.items) > 0; !a.held {
		a.ResponseWriter.WriteHeader(code)
	}
}

func (a *answer) Write(part []byte) (int, error) {
	if !a.held {
		return a.ResponseWriter.Write(part)
	}
	a.empty = append(a.empty, part...)
	return len(part), nil
}

// writers are large enough that a long answer's first write gets it compressed, as the library goes by that.
var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 256<<10) }}

// Encode writes the whole answer.
func (a *answer) Encode(_ runtime.Object, to io.Writer) error {
	buffered := writers.Get().(*bufio.Writer)
	defer writers.Put(buffered)
	defer buffered.Reset(nil)
	buffered.Reset(to)
	a.eachPart(func(part []byte) { _, _ = buffered.Write(part) }) // a failure is reported again by Flush
	return buffered.Flush()
}

var (
	itemsOpening, comma, lineEnd = []byte(`"items":[`), []byte(","), []byte("\n")
	untypedOpening, metadataKey  = []byte(`{"metadata":`), []byte(`"metadata":`)
)

func (a *answer) eachPart(write func([]byte)) {
	if a.single {
		object := a.items[0]
		// A built-in object names its kind only outside a list, and does so first.
		if bytes.HasPrefix(object, untypedOpening) {
			kind, _, _ := bytes.Cut(a.empty, metadataKey)
			write(kind)
			object = object[1:]
		}
		write(object)
		write(lineEnd)
		return
	}
	before, after, _ := bytes.Cut(a.empty, itemsOpening)
	write(before)
	separator := itemsOpening
	for _, item := range a.items {
		write(separator)
		write(item)
		separator = comma
	}
	write(after)
}

func (a *answer) Identifier() runtime.Identifier { return "encodings" }
