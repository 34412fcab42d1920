package backend

import (
	"context"
	"maps"
)

// Offset returns a database whose revisions are higher by an amount. So a copy of other
// data can go on from that data's revision, though no etcd lets its own be set.
func Offset(database Backend, by int64) Backend {
	if by == 0 {
		return database
	}
	return offset{database, by}
}

type offset struct {
	Backend
	by int64
}

// out and in leave zero alone, which never names a revision.
func (o offset) out(revision int64) int64 {
	if revision == 0 {
		return 0
	}
	return revision + o.by
}

func (o offset) in(revision int64) (int64, error) {
	if revision == 0 {
		return 0, nil
	} else if revision <= o.by {
		return -1, ErrCompacted
	}
	return revision - o.by, nil
}

func (o offset) raise(entries []Entry) {
	for i := range entries {
		entries[i].Revision = o.out(entries[i].Revision)
	}
}

func (o offset) Commit(ctx context.Context, transaction Transaction) (Outcome, error) {
	// No key has a revision from before the offset, so such a condition fails, as it should.
	transaction.Since, _ = o.in(transaction.Since)
	transaction.Expected = maps.Clone(transaction.Expected)
	for key, revision := range transaction.Expected {
		transaction.Expected[key], _ = o.in(revision)
	}
	outcome, err := o.Backend.Commit(ctx, transaction)
	outcome.Revision = o.out(outcome.Revision)
	return outcome, err
}

func (o offset) Range(ctx context.Context, query Query) (page Page, err error) {
	if query.Revision, err = o.in(query.Revision); err != nil {
		return Page{}, err
	}
	page, err = o.Backend.Range(ctx, query)
	page.Revision = o.out(page.Revision)
	o.raise(page.Entries)
	return page, err
}

func (o offset) Read(ctx context.Context, versions []Version) (entries []Entry, err error) {
	inner := make([]Version, len(versions))
	for i, version := range versions {
		if version.At, err = o.in(version.At); err != nil {
			return nil, err
		}
		inner[i] = version
	}
	entries, err = o.Backend.Read(ctx, inner)
	o.raise(entries)
	return entries, err
}

func (o offset) Latest(ctx context.Context) (int64, error) {
	revision, err := o.Backend.Latest(ctx)
	return o.out(revision), err
}

func (o offset) Follow(ctx context.Context, after int64, apply func([]Revision) error) (err error) {
	if after, err = o.in(after); err != nil {
		return err
	}
	return o.Backend.Follow(ctx, after, func(revisions []Revision) error {
		for i := range revisions {
			revisions[i].Number = o.out(revisions[i].Number)
			o.raise(revisions[i].Entries)
		}
		return apply(revisions)
	})
}

func (o offset) Status(ctx context.Context) (Status, error) {
	status, err := o.Backend.Status(ctx)
	status.Revision, status.Compacted = o.out(status.Revision), o.out(status.Compacted)
	return status, err
}

func (o offset) Compact(ctx context.Context, revision int64) error {
	if revision <= o.by {
		return nil
	}
	return o.Backend.Compact(ctx, revision-o.by)
}
