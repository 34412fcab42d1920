package objectstore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"regexp"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/warren-gateway/warren/tenancy/storage"
)

// A list is sent in parts: the stock handler's answer for an empty list is the frame, and the items go inside
// it. For those that are not kept, the handler is run again on a chunk of objects, and their items are cut out.

// chunkKey holds the objects that a list is to return, in place of reading any.
type chunkKey struct{}

// items end after an error. They can be gone through again.
type items = iter.Seq2[*item, error]

// renderer makes the items of one answer.
type renderer struct {
	*answer
	handler http.Handler
	request *http.Request
	split   func(list []byte) ([][]byte, error)
}

func (r renderer) items(yield func(*item, error) bool) {
	chunk, size := r.first, 0
	flush := func() bool {
		if err := cmp.Or(r.request.Context().Err(), r.complete(chunk)); err != nil {
			yield(nil, err)
			return false
		}
		more := !slices.ContainsFunc(chunk, func(next listed) bool { return !yield(next.item, nil) })
		chunk, size = nil, 0
		return more
	}
	if !flush() {
		return
	}
	for record := range storage.Prefetched(r.rest) {
		next, err := r.storage.prepare(r.answer, record, nil)
		if storage.IsUnreadable(err) {
			continue
		} else if err != nil {
			yield(nil, err)
			return
		}
		if chunk, size = append(chunk, next), size+r.storage.sizeOf(record)+bytesPerItem; size > chunkBytes/2 && !flush() {
			return
		}
	}
	flush()
}

// complete gives an item to each that has only an object.
func (r renderer) complete(chunk []listed) error {
	var objects []runtime.Object
	for _, next := range chunk {
		if next.item == nil {
			objects = append(objects, next.object)
		}
	}
	if len(objects) == 0 {
		return nil
	}
	again, recorded := r.request.Clone(context.WithValue(r.request.Context(), chunkKey{}, objects)), NewRecorder()
	again.Header.Del("Accept-Encoding")
	if r.handler.ServeHTTP(recorded, again); recorded.Code != http.StatusOK {
		return fmt.Errorf("a part of the list was answered with %d: %.500s", recorded.Code, recorded.Bytes())
	}
	encoded, err := r.split(recorded.Bytes())
	if err != nil || len(encoded) != len(objects) {
		return cmp.Or(err, fmt.Errorf("%d objects of the list have become %d items", len(objects), len(encoded)))
	}
	form, keeps := r.formIn(r.storage)
	for i := range chunk {
		next := &chunk[i]
		if next.item != nil {
			continue
		}
		if keeps && next.record.InMemory() {
			next.item, _ = keep(next.record, form, func() (_ []byte, ages []Age, _ error) { // or it is not kept
				if bytes.HasPrefix(r.frame, []byte(`{"kind":"Table",`)) {
					ages = r.storage.Ages(next.object)
				}
				return encoded[0], ages, nil
			})
		}
		next.item, next.object, encoded = cmp.Or(next.item, &item{own: encoded[0]}), nil, encoded[1:]
	}
	return nil
}

// noItems matches the place in a frame where the items, or a table's rows, belong. In a string, its quotes would be escaped.
var noItems = regexp.MustCompile(`"(?:items|rows)":\s*(\[\s*\]|null)`)

func (a *answer) writeJSON(to io.Writer, all items) error {
	place := noItems.FindSubmatchIndex(a.frame)
	if place == nil {
		return errors.New("the answer has no place for items")
	}
	if err := writeAll(to, a.frame[:place[2]], []byte("[")); err != nil {
		return err
	}
	separator, comma := []byte(nil), []byte(",")
	for next, err := range all {
		if err == nil {
			err, separator = cmp.Or(writeAll(to, separator), next.writeTo(to)), comma
		}
		if err != nil {
			return err
		}
	}
	return writeAll(to, []byte("]"), a.frame[place[3]:])
}

func jsonItems(list []byte) (encoded [][]byte, err error) {
	var parsed struct{ Items, Rows []json.RawMessage }
	err = json.Unmarshal(list, &parsed)
	for _, next := range append(parsed.Items, parsed.Rows...) {
		encoded = append(encoded, next)
	}
	return encoded, err
}

var protobufMagic = []byte("k8s\x00")

// listField of the envelope holds the list, whose first field is its metadata and whose others are its items.
const listField = 2

// openEnvelope returns the list in an answer, and what stands around that field.
func openEnvelope(answer []byte) (before, list, after []byte, err error) {
	for at := len(protobufMagic); at < len(answer); {
		number, _, length := protowire.ConsumeField(answer[at:])
		if length < 0 {
			return nil, nil, nil, protowire.ParseError(length)
		}
		if number == listField {
			list, _ = protowire.ConsumeBytes(answer[at+protowire.SizeTag(number):])
			return answer[:at], list, answer[at+length:], nil
		}
		at += length
	}
	return nil, nil, nil, errors.New("the answer holds no list")
}

func protobufItems(answer []byte) (encoded [][]byte, err error) {
	_, list, _, err := openEnvelope(answer)
	for len(list) > 0 {
		number, _, length := protowire.ConsumeField(list)
		if length < 0 {
			return nil, protowire.ParseError(length)
		}
		if number != 1 {
			encoded = append(encoded, list[:length])
		}
		list = list[length:]
	}
	return encoded, err
}

// writeProtobuf must say the list's length first. So it goes through the items twice, unless they are few enough to hold.
func (a *answer) writeProtobuf(to io.Writer, all items) error {
	before, metadata, after, err := openEnvelope(a.frame)
	if err != nil {
		return err
	}
	var held []*item
	var length int
	for next, err := range all {
		if err != nil {
			return err
		}
		if held, length = append(held, next), length+next.size(); length > 4*chunkBytes {
			held = nil
		}
	}
	if held != nil {
		all = func(yield func(*item, error) bool) {
			_ = slices.ContainsFunc(held, func(next *item) bool { return !yield(next, nil) })
		}
	}
	opening := protowire.AppendVarint(protowire.AppendTag(nil, listField, protowire.BytesType), uint64(len(metadata)+length))
	if err := writeAll(to, before, opening, metadata); err != nil {
		return err
	}
	for next, err := range all {
		if err != nil {
			return err
		}
		if length -= next.size(); length < 0 {
			break
		}
		if err := next.writeTo(to); err != nil {
			return err
		}
	}
	if length != 0 {
		return errors.New("a conversion webhook has given two answers for one object")
	}
	return writeAll(to, after)
}

// Recorder is a whole answer that has not been sent.
type Recorder struct {
	bytes.Buffer
	Code   int
	header http.Header
}

// NewRecorder returns an empty one.
func NewRecorder() *Recorder { return &Recorder{Code: http.StatusOK, header: http.Header{}} }

// Header is as in [http.ResponseWriter].
func (r *Recorder) Header() http.Header { return r.header }

// WriteHeader is as in [http.ResponseWriter].
func (r *Recorder) WriteHeader(code int) { r.Code = code }
