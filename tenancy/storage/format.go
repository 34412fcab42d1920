package storage

import (
	"context"
	"fmt"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// format is the version of the key layout and of the values' encodings.
// Changing either needs a new version and a migration from this one.
const (
	format    = "1"
	formatKey = SystemPrefix + "format"
)

// claimFormat marks new data with this format, and refuses data of another.
// It reads first, because a full database may refuse a transaction that could write.
func (s *Store) claimFormat(ctx context.Context) error {
	for {
		page, err := s.backend.Range(ctx, backend.Query{Start: formatKey, End: formatKey + "\x00", Limit: 1})
		if err == nil && len(page.Entries) > 0 {
			if found := page.Entries[0].Value; string(found) != format {
				return fmt.Errorf("the stored data has format %q, and this warren reads only format %s: run the release that wrote it, or a later one", found, format)
			}
			return nil
		}
		if err == nil {
			_, err = s.backend.Commit(ctx, backend.Transaction{Expected: map[string]int64{formatKey: 0}, Writes: []backend.Write{{Key: formatKey, Value: []byte(format)}}})
		}
		if err != nil {
			return fmt.Errorf("reading the format of the stored data: %w", err)
		}
	}
}
