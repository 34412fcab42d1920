package storage

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// The format is the version of the key layout and of the values' encodings.
// Changing either needs a new version and a migration from this one.
const (
	format = "1"
	// FormatKey holds the format, or else [Unfinished].
	FormatKey = SystemPrefix + "format"
	// Unfinished marks a copy from another database that is not yet whole. No release starts on it.
	Unfinished = "an unfinished copy"
	// OffsetKey, which only such a copy has, holds what is added to the database's revisions.
	OffsetKey = SystemPrefix + "revision-offset"
)

// claimFormat marks new data with this format, and refuses data of another.
// It reads first, because a full database may refuse a transaction that could write.
func claimFormat(ctx context.Context, database backend.Backend) error {
	for {
		found, err := backend.Get(ctx, database, FormatKey)
		if err == nil && !found.Deleted {
			return CheckFormat(string(found.Value))
		}
		if err == nil {
			_, err = database.Commit(ctx, backend.Transaction{Expected: map[string]int64{FormatKey: 0}, Writes: []backend.Write{{Key: FormatKey, Value: []byte(format)}}})
		}
		if err != nil {
			return fmt.Errorf("reading the format of the stored data: %w", err)
		}
	}
}

// CheckFormat refuses a format that this release cannot read.
func CheckFormat(found string) error {
	switch found {
	case format:
		return nil
	case Unfinished:
		return errors.New("the stored data is a copy that `warren migrate` has not finished: run that again")
	}
	return fmt.Errorf("the stored data has format %q, and this warren reads only format %s: run the release that wrote it, or a later one", found, format)
}

// WithOffset returns a database with the revisions that clients know as resource versions.
func WithOffset(ctx context.Context, database backend.Backend) (backend.Backend, error) {
	found, err := backend.Get(ctx, database, OffsetKey)
	var by int64
	if err == nil && !found.Deleted {
		by, err = strconv.ParseInt(string(found.Value), 10, 64)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", OffsetKey, err)
	}
	return backend.Offset(database, by), nil
}
