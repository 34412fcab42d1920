// Package backend is what warren asks of a database: keys with values, and one
// ordered stream of revisions. Package backendtest holds a database to it.
//
// It is not for use outside warren.
package backend

import (
	"context"
	"errors"
	"time"
)

// Prefix starts every key.
const Prefix = "/warren/"

// Backend is one database. Each commit that changes something gets a higher revision than
// all before it. The state at any revision since the last compaction can be read.
type Backend interface {
	// String names the database in messages.
	String() string
	// Close ends this process's use of it.
	Close()

	// Commit makes all of a transaction's writes, or none if a condition fails. After
	// an [ErrUnavailable] or the end of ctx, they may or may not take effect.
	Commit(ctx context.Context, transaction Transaction) (Outcome, error)
	// Range returns the first keys of a range, in bytewise order.
	Range(ctx context.Context, query Query) (Page, error)
	// Read returns an entry for each version, in their order.
	Read(ctx context.Context, versions []Version) ([]Entry, error)
	// Latest returns a revision that is at least that of every commit that had returned, in any process.
	Latest(ctx context.Context) (int64, error)

	// Follow gives apply every revision after one, in order, until it fails or ctx ends.
	Follow(ctx context.Context, after int64, apply func([]Revision) error) error
	// Hurry asks that followers hear of the latest revision soon, even if it changed none of warren's keys.
	Hurry(ctx context.Context)

	Status(ctx context.Context) (Status, error)
	// Compact drops what is needed only to read revisions before one. One that is compacted already is no error.
	Compact(ctx context.Context, revision int64) error
	// Reclaim gives the space that compaction has freed back to the disk, and lets a full database take writes again.
	Reclaim(ctx context.Context) error

	// Lead runs work whenever this process leads those that share the database, until ctx ends. work's context
	// ends when it leads no more. It can learn of that late, so work must be safe beside its successor.
	Lead(ctx context.Context, note string, work func(context.Context))
	// Notes returns those of all processes that lead or wait to.
	Notes(ctx context.Context) ([]string, error)
}

// The errors that callers tell apart. A backend wraps them.
var (
	ErrUnavailable = errors.New("the database is unavailable")
	ErrCompacted   = errors.New("the revision has been compacted")
	ErrFuture      = errors.New("the revision does not exist yet")
	ErrTooLarge    = errors.New("it is too large for the database")
	ErrFull        = errors.New("the database is full")
)

// Transaction is writes that happen together, and only if what was read still holds.
type Transaction struct {
	// Expected has the revision that each key must have, or zero if it must not exist.
	Expected map[string]int64
	// Unchanged are prefixes, each ending in a slash, below which no key may have a revision after Since.
	Unchanged []string
	Since     int64
	Writes    []Write
}

// SameExpiry is a TTL that leaves an existing key to expire when it would have.
const SameExpiry time.Duration = -1

// Write puts or deletes one key.
type Write struct {
	Key string
	// Value is nil to delete the key.
	Value []byte
	// TTL, unless zero, has the key deleted after that time or a little later.
	TTL time.Duration
}

// Outcome has the revision of a commit, or else one that is at least that of what it lost to.
type Outcome struct {
	Committed bool
	Revision  int64
}

// Entry is a key's value and the revision that wrote it, or its deletion.
type Entry struct {
	Key      string
	Value    []byte
	Revision int64
	Deleted  bool
}

// Query is for the keys from Start and before End.
type Query struct {
	Start, End string
	// Revision is zero for the latest.
	Revision int64
	// Limit is the most entries. A backend may return fewer, to save memory.
	Limit int
	// KeysOnly lets it leave the values out.
	KeysOnly bool
}

// Page is part of a range as it was at one revision.
type Page struct {
	Entries  []Entry
	Revision int64
	More     bool
}

// Version is a key as it was at a revision. One that did not exist then reads as deleted.
type Version struct {
	Key string
	At  int64
}

// Revision is the changes of one commit or expiry. One without entries only says how far the stream has come.
type Revision struct {
	Number  int64
	Entries []Entry
	// AfterGap says that the numbers since the revision before may have been used for changes that are lost.
	AfterGap bool
}

// AddEntry appends an entry to its revision, which is the last one or a new one.
func AddEntry(revisions []Revision, entry Entry) []Revision {
	if n := len(revisions); n == 0 || revisions[n-1].Number != entry.Revision {
		revisions = append(revisions, Revision{Number: entry.Revision})
	}
	last := &revisions[len(revisions)-1]
	last.Entries = append(last.Entries, entry)
	return revisions
}

// Status is a database's state, as of a moment ago.
type Status struct {
	// Compacted is the oldest revision that can be read, or zero.
	Revision, Compacted int64
	// Bytes is its size on disk, of which UsedBytes are not free for reuse.
	Bytes, UsedBytes int64
	// QuotaBytes is as far as UsedBytes should grow, or zero for no limit.
	QuotaBytes int64
}

// Get returns a key's latest entry. One that does not exist reads as deleted.
func Get(ctx context.Context, database Backend, key string) (Entry, error) {
	page, err := database.Range(ctx, Query{Start: key, End: key + "\x00", Limit: 1})
	if len(page.Entries) == 0 {
		return Entry{Key: key, Deleted: true}, err
	}
	return page.Entries[0], err
}

// Reclaim compacts a backend up to a revision and shrinks it. It returns its size before and after.
func Reclaim(ctx context.Context, database Backend, revision int64) (before, after int64, err error) {
	was, err := database.Status(ctx)
	if err == nil {
		err = database.Compact(ctx, revision)
	}
	if err == nil {
		err = database.Reclaim(ctx)
	}
	if err != nil {
		return 0, 0, err
	}
	now, err := database.Status(ctx)
	return was.Bytes, now.Bytes, err
}
