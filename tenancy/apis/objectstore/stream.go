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

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/warren-gateway/warren/tenancy/storage"
)

// A long list is sent in parts: the stock handler's answer for an empty list is the frame, and the items go
// inside it. In any form but plain JSON, the handler is run again on each chunk, and its items are cut out.

// chunkKey holds the objects that a list is to return, in place of reading any.
type chunkKey struct{}

// parts are runs of encoded items. They end after an error.
type parts = iter.Seq2[[]byte, error]

func (a *answer) writeJSON(to io.Writer) error {
	return a.writeItems(to, func(yield func([]byte, error) bool) {
		for _, item := range a.items {
			if !yield(item, nil) {
				return
			}
		}
		for record := range storage.Prefetched(a.rest) {
			if item, err := a.storage.encode(record, nil); !storage.IsUnreadable(err) && !yield(item, err) {
				return
			}
		}
	})
}

// noItems matches the place in a frame where the items, or a table's rows, belong. In a string, its quotes would be escaped.
var noItems = regexp.MustCompile(`"(?:items|rows)":\s*(\[\s*\]|null)`)

func (a *answer) writeItems(to io.Writer, items parts) error {
	place := noItems.FindSubmatchIndex(a.frame)
	if place == nil {
		return errors.New("the answer has no place for items")
	}
	if err := writeAll(to, a.frame[:place[2]], []byte("[")); err != nil {
		return err
	}
	var separator []byte
	for part, err := range items {
		if err == nil && len(part) > 0 {
			err, separator = writeAll(to, separator, part), []byte(",")
		}
		if err != nil {
			return err
		}
	}
	return writeAll(to, []byte("]"), a.frame[place[3]:])
}

// chunks yields what cut takes from the handler's answer for each chunk.
func (a *answer) chunks(handler http.Handler, r *http.Request, cut func(answer []byte) ([]byte, error)) parts {
	r = r.Clone(r.Context())
	r.Header.Del("Accept-Encoding")
	render := func(objects []runtime.Object) ([]byte, error) {
		recorded := NewRecorder()
		handler.ServeHTTP(recorded, r.WithContext(context.WithValue(r.Context(), chunkKey{}, objects)))
		if recorded.Code != http.StatusOK {
			return nil, fmt.Errorf("a part of the list was answered with %d", recorded.Code)
		}
		return cut(recorded.Bytes())
	}
	return func(yield func([]byte, error) bool) {
		if !yield(render(a.first)) {
			return
		}
		var chunk []runtime.Object
		var size int
		for record := range storage.Prefetched(a.rest) {
			object, err := a.storage.decode(record)
			if err = cmp.Or(r.Context().Err(), err); storage.IsUnreadable(err) {
				continue
			} else if err != nil {
				yield(nil, err)
				return
			}
			if chunk, size = append(chunk, object), size+a.storage.sizeOf(record)+bytesPerItem; size > chunkBytes/2 {
				if !yield(render(chunk)) {
					return
				}
				chunk, size = nil, 0
			}
		}
		if len(chunk) > 0 {
			yield(render(chunk))
		}
	}
}

func jsonItems(answer []byte) ([]byte, error) {
	var list struct{ Items, Rows json.RawMessage }
	if err := json.Unmarshal(answer, &list); err != nil {
		return nil, err
	}
	items := bytes.TrimSpace(append(list.Items, list.Rows...))
	if len(items) < len("[]") || items[0] != '[' {
		return nil, nil
	}
	return bytes.TrimSpace(items[1 : len(items)-1]), nil
}

var protobufMagic = []byte("k8s\x00")

// protobufItems returns a list without its first field, which is its metadata.
func protobufItems(answer []byte) ([]byte, error) {
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(bytes.TrimPrefix(answer, protobufMagic)); err != nil {
		return nil, err
	}
	_, _, length := protowire.ConsumeField(envelope.Raw)
	if length < 0 {
		return nil, protowire.ParseError(length)
	}
	return envelope.Raw[length:], nil
}

// writeProtobuf must say the list's length first. So it goes through the items twice, unless they are few enough to keep.
func (a *answer) writeProtobuf(to io.Writer, items parts) error {
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(bytes.TrimPrefix(a.frame, protobufMagic)); err != nil {
		return err
	}
	var kept [][]byte
	var length int
	for part, err := range items {
		if err != nil {
			return err
		}
		if kept, length = append(kept, part), length+len(part); length > 4*chunkBytes {
			kept = nil
		}
	}
	const listField = 2
	metadata := envelope.Raw
	envelope.Raw = nil
	head, err := envelope.Marshal()
	if err != nil {
		return err
	}
	head = protowire.AppendVarint(protowire.AppendTag(head, listField, protowire.BytesType), uint64(len(metadata)+length))
	if err := writeAll(to, append([][]byte{protobufMagic, head, metadata}, kept...)...); err != nil || kept != nil {
		return err
	}
	for part, err := range items {
		if length -= len(part); err == nil && length >= 0 {
			_, err = to.Write(part)
		}
		if err != nil {
			return err
		}
	}
	if length != 0 {
		return errors.New("a conversion webhook has given two answers for one object")
	}
	return nil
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
