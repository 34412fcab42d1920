package objectstore

import (
	"bytes"
	"context"
	"io"
	"strconv"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// event is a watch's object, before anyone has decoded it. The stock encoder asks such an object for
// its bytes, so all watches that want the same form share them, and a waiting event takes no memory.
type event struct {
	ctx     context.Context
	storage *Storage
	record  *storage.Record
	// revision is the resource version to show, which for a deletion is not the record's.
	revision int64
}

var _ runtime.CacheableObject = (*event)(nil)

func (*event) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

func (e *event) DeepCopyObject() runtime.Object { return e }

func (e *event) decode() (runtime.Object, error) {
	object, err := e.storage.decode(e.record)
	if err != nil {
		return nil, err
	}
	return object, versioner.UpdateObject(object, uint64(e.revision))
}

// GetObject is not called on a watch's objects.
func (e *event) GetObject() runtime.Object {
	object, _ := e.decode()
	return object
}

func (e *event) CacheEncode(id runtime.Identifier, encode func(runtime.Object, io.Writer) error, to io.Writer) error {
	build := func() ([]byte, int, error) {
		object, err := e.decode()
		if err != nil {
			return nil, 0, err
		}
		var encoded bytes.Buffer
		err = encode(object, &encoded)
		return encoded.Bytes(), encoded.Cap(), err
	}
	form := e.storage.form(string(id))
	if e.revision != e.record.Revision {
		form.Name += strconv.FormatInt(e.revision, 10)
	}
	shareable := !strings.Contains(string(id), "Table") // whose rows have an age, and whose first has the headers
	prepare := func() (encoded []byte, release func(), err error) {
		if release, err = borrow(e.ctx, e.storage.sizeOf(e.record)*growthOfJSON); err != nil {
			return nil, func() {}, err
		}
		if shareable {
			encoded, err = storage.Derive(e.record, form, build)
		} else {
			encoded, _, err = build()
		}
		return encoded, release, err
	}
	if alone := prepare; shareable && e.storage.sizeOf(e.record)*growthOfJSON > freeBytes {
		prepare = func() ([]byte, func(), error) {
			return e.storage.flights.share(e.ctx, flightKey{tenancy.AddressFrom(e.ctx).Prefix, e.record, form}, alone)
		}
	}
	encoded, release, err := prepare()
	defer release()
	if storage.IsUnreadable(err) {
		return nil // a list leaves it out too
	}
	if err == nil {
		_, err = to.Write(encoded)
	}
	return err
}

// flights are the large events that watches are sending. The cache may let go of one meanwhile, so
// this is where the watches at one address share it, and where it counts against their memory once.
type flights struct {
	mu      sync.Mutex
	sending map[flightKey]*flight
}

type flightKey struct {
	address string
	record  *storage.Record
	form    storage.Form
}

type flight struct {
	// preparing is taken by whoever looks at encoded, which is nil until one of them has succeeded.
	preparing chan struct{}
	encoded   []byte
	release   func()
	watches   int
}

func (f *flights) share(ctx context.Context, key flightKey, prepare func() ([]byte, func(), error)) (encoded []byte, leave func(), err error) {
	f.mu.Lock()
	joined := f.sending[key]
	if joined == nil {
		if joined = (&flight{preparing: make(chan struct{}, 1), release: func() {}}); f.sending == nil {
			f.sending = map[flightKey]*flight{}
		}
		f.sending[key] = joined
	}
	joined.watches++
	f.mu.Unlock()
	leave = func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if joined.watches--; joined.watches == 0 {
			delete(f.sending, key)
			joined.release()
		}
	}
	select {
	case joined.preparing <- struct{}{}:
		defer func() { <-joined.preparing }()
	case <-ctx.Done():
		return nil, leave, ctx.Err()
	}
	if joined.encoded == nil {
		encoded, release, err := prepare()
		if err != nil {
			release()
			return nil, leave, err
		}
		joined.encoded, joined.release = encoded, release
	}
	return joined.encoded, leave, nil
}
