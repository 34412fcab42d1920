package storage

import (
	"context"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

var OwnersIn = ownersIn

// RecordOf returns a record that is in no backend.
func RecordOf(key string, value []byte) (*Record, error) {
	return (&Store{}).newRecord(context.Background(), backend.Entry{Key: key, Value: value})
}

// CacheBytes is what the cache holds.
func (s *Store) CacheBytes() int64 { return s.cache.size() }
