package scoped

import (
	"strconv"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/warren-gateway/warren/tenancy/store"
	"github.com/warren-gateway/warren/tenancy/weighted"
)

const (
	decodedCacheBytes = 32 << 20
	// A custom object's maps take about this many times its JSON.
	growthOnDecoding = 8
)

// Decoded keeps custom objects as their schema has pruned and defaulted them. Copying
// one is far cheaper, and the next update and every watch want the same revision.
type Decoded struct {
	*weighted.Cache[runtime.Object]
	form string
}

// NewDecoded returns the Decoded of one server.
func NewDecoded() Decoded { return Decoded{Cache: weighted.New[runtime.Object](decodedCacheBytes)} }

// As returns the same cache for a [Storage] that decodes by one version of one schema.
func (d Decoded) As(schemaHash, version string) Decoded {
	return Decoded{d.Cache, schemaHash + version}
}

// decode returns a record's object, which the caller may change.
func (s *Storage) decode(record *store.Record) (runtime.Object, error) {
	if s.Decoded.Cache == nil {
		return s.decodeAnew(record)
	}
	kept, err := s.Decoded.Get(cacheKey(s.Decoded.form, record), func() (runtime.Object, int, error) {
		object, err := s.decodeAnew(record)
		return object, growthOnDecoding * record.Size(), err
	})
	if err != nil {
		return nil, err
	}
	return kept.DeepCopyObject(), nil
}

func (s *Storage) decodeAnew(record *store.Record) (runtime.Object, error) {
	object := s.New()
	return object, s.decodeInto(object, record.Cluster, record.Value, record.Revision)
}

// cacheKey names one revision of an object in one form, so what is kept under it is never stale.
func cacheKey(form string, record *store.Record) string {
	return form + record.Key + "@" + strconv.FormatInt(record.Revision, 10)
}
