package scoped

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

	"github.com/warren-gateway/warren/tenancy/store"
	"github.com/warren-gateway/warren/tenancy/weighted"
)

const (
	encodingCacheBytes = 64 << 20
	// bytesPerEncoding is roughly what an entry costs besides its key and content.
	bytesPerEncoding = 200
)

// Encodings keeps the JSON of listed objects, as decoding and encoding them is
// nearly all that a list costs. An entry is of one revision, so it is never stale.
type Encodings struct{ *weighted.Cache[[]byte] }

// NewEncodings returns the Encodings of one server.
func NewEncodings() Encodings { return Encodings{weighted.New[[]byte](encodingCacheBytes)} }

// Around speeds up the JSON lists of a stock handler that sends objects as its
// [Storage] decodes them. The handler still does all but the items: it answers
// with an empty list, into which they are put. schemaHash tells apart the
// handlers that decode the same record differently.
func (e Encodings) Around(next http.Handler, schemaHash string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		info, _ := request.RequestInfoFrom(r.Context())
		if info.Verb != "list" || !wantsCompactJSON(r) || audit.AuditContextFrom(r.Context()).GetEventLevel() == auditapi.LevelRequestResponse {
			next.ServeHTTP(w, r)
			return
		}
		list := &encodedList{ResponseWriter: w, cache: e.Cache, form: schemaHash + info.APIVersion}
		next.ServeHTTP(list, r.WithContext(context.WithValue(r.Context(), encodedListKey{}, list)))
		if list.held {
			responsewriters.SerializeObject(runtime.ContentTypeJSON, list, w, r, http.StatusOK, nil)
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

type encodedListKey struct{}

// encodedList gathers one answer: its items from storage, and the rest from the handler.
type encodedList struct {
	http.ResponseWriter
	cache *weighted.Cache[[]byte]
	form  string

	items [][]byte
	held  bool
	empty []byte
}

// add appends a record's JSON. decoded is asked for its object if that is needed.
func (l *encodedList) add(record *store.Record, decoded func() (runtime.Object, error)) error {
	key := l.form + record.Key + "@" + strconv.FormatInt(record.Revision, 10)
	item, err := l.cache.Get(key, func() ([]byte, int, error) {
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
	l.items = append(l.items, item)
	return err
}

func (l *encodedList) WriteHeader(code int) {
	if l.held = code == http.StatusOK && len(l.items) > 0; !l.held {
		l.ResponseWriter.WriteHeader(code)
	}
}

func (l *encodedList) Write(part []byte) (int, error) {
	if !l.held {
		return l.ResponseWriter.Write(part)
	}
	l.empty = append(l.empty, part...)
	return len(part), nil
}

// writers are large enough that a long answer's first write gets it compressed, as the library goes by that.
var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 256<<10) }}

// Encode writes the whole list.
func (l *encodedList) Encode(_ runtime.Object, to io.Writer) error {
	const opening = `"items":[`
	before, after, _ := bytes.Cut(l.empty, []byte(opening))
	buffered := writers.Get().(*bufio.Writer)
	defer writers.Put(buffered)
	defer buffered.Reset(nil)
	buffered.Reset(to)
	// A failed write is reported again by Flush.
	_, _ = buffered.Write(before)
	separator := opening
	for _, item := range l.items {
		_, _ = buffered.WriteString(separator)
		_, _ = buffered.Write(item)
		separator = ","
	}
	_, _ = buffered.Write(after)
	return buffered.Flush()
}

func (l *encodedList) Identifier() runtime.Identifier { return "encodings" }
