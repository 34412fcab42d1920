package etcd

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// The embedded member has no peers, so reads go straight to its storage. That also lets them
// be bounded: through the API, a range counts all its keys and a late watch loads all its events.
const (
	// keysAtOnce and revisionsAtOnce are read before their size is known.
	keysAtOnce, revisionsAtOnce = 16, 16
	pageBytes                   = 4 << 20
)

var errStopped = fmt.Errorf("%w: it has stopped", backend.ErrUnavailable)

var _ backend.Backend = (*Embedded)(nil)

// Range is as in [backend.Backend].
func (e *Embedded) Range(ctx context.Context, query backend.Query) (backend.Page, error) {
	page, start := backend.Page{Revision: query.Revision}, []byte(query.Start)
	for size := 0; size < pageBytes && len(page.Entries) < query.Limit; {
		limit := min(keysAtOnce, query.Limit-len(page.Entries))
		found, err := e.member.Server.KV().Range(ctx, start, []byte(query.End), mvcc.RangeOptions{Rev: page.Revision, Limit: int64(limit), FastKeysOnly: query.KeysOnly})
		if err != nil {
			return backend.Page{}, classify(err)
		}
		page.Revision = cmp.Or(page.Revision, found.Rev)
		for _, kv := range found.KVs {
			page.Entries, size = append(page.Entries, entryOf(kv)), size+len(kv.Value)
		}
		if len(found.KVs) < limit {
			return page, nil
		}
		start = append(found.KVs[limit-1].Key, 0)
	}
	next, err := e.member.Server.KV().Range(ctx, start, []byte(query.End), mvcc.RangeOptions{Rev: page.Revision, Limit: 1, FastKeysOnly: true})
	if err != nil {
		return backend.Page{}, classify(err)
	}
	page.More = len(next.KVs) > 0
	return page, nil
}

// Read is as in [backend.Backend].
func (e *Embedded) Read(ctx context.Context, versions []backend.Version) ([]backend.Entry, error) {
	entries := make([]backend.Entry, len(versions))
	for i, version := range versions {
		found, err := e.member.Server.KV().Range(ctx, []byte(version.Key), nil, mvcc.RangeOptions{Rev: version.At})
		if err != nil {
			return nil, classify(err)
		}
		entries[i] = entryAmong(found.KVs, version.Key)
	}
	return entries, nil
}

// Latest is as in [backend.Backend].
func (e *Embedded) Latest(context.Context) (int64, error) {
	select {
	case <-e.member.Server.StoppingNotify():
		return 0, errStopped
	default:
		return e.member.Server.KV().Rev(), nil
	}
}

// Follow is as in [backend.Backend].
func (e *Embedded) Follow(ctx context.Context, after int64, apply func([]backend.Revision) error) error {
	for revisions, err := range backend.Ahead(e.past(after)) {
		after = revisions[len(revisions)-1].Number // which apply may change
		if err = cmp.Or(err, ctx.Err()); err == nil {
			err = apply(revisions)
		}
		if err != nil {
			return err
		}
	}
	stream := e.member.Server.Watchable().NewWatchStream()
	defer stream.Close()
	if _, err := stream.Watch(ctx, clientv3.AutoWatchID, []byte(backend.Prefix), []byte(backend.PrefixEnd(backend.Prefix)), after+1); err != nil {
		return err
	}
	for {
		select {
		case reply := <-stream.Chan():
			if reply.CompactRevision != 0 {
				return backend.ErrCompacted
			}
			var revisions []backend.Revision
			for _, event := range reply.Events {
				revisions = backend.AddEntry(revisions, entryOf(event.Kv))
			}
			if err := apply(revisions); err != nil {
				return err
			}
		case <-e.member.Server.StoppingNotify():
			return errStopped
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Hurry does nothing, as no other program writes here.
func (*Embedded) Hurry(context.Context) {}

// past yields the revisions from after one to the latest, in batches of about a page. The last of each may be empty.
func (e *Embedded) past(after int64) iter.Seq2[[]backend.Revision, error] {
	return func(yield func([]backend.Revision, error) bool) {
		var batch []backend.Revision
		var size int
		for latest := e.member.Server.KV().Rev(); after < latest; {
			last := min(after+revisionsAtOnce, latest)
			revisions, err := e.revisions(after, last)
			for _, revision := range revisions {
				for _, entry := range revision.Entries {
					size += len(entry.Key) + len(entry.Value)
				}
			}
			if batch, after = append(batch, revisions...), last; err != nil || size >= pageBytes || last == latest {
				if !yield(append(batch, backend.Revision{Number: last}), err) || err != nil {
					return
				}
				batch, size = nil, 0
			}
		}
	}
}

// revisions returns those after one, up to and with the last.
func (e *Embedded) revisions(after, last int64) (revisions []backend.Revision, err error) {
	key := func(revision int64) []byte { return mvcc.RevToBytes(mvcc.Revision{Main: revision}, mvcc.NewRevBytes()) }
	tx := e.member.Server.Backend().ReadTx()
	tx.RLock()
	keys, values := tx.UnsafeRange(schema.Key, key(after+1), key(last+1), 0)
	for i, value := range values {
		var kv mvccpb.KeyValue
		if err = proto.Unmarshal(value, &kv); err != nil {
			break
		}
		if kv.ModRevision = mvcc.BytesToRev(keys[i]).Main; bytes.HasPrefix(kv.Key, []byte(backend.Prefix)) {
			revisions = backend.AddEntry(revisions, entryOf(&kv))
		}
	}
	tx.RUnlock()
	if e.member.Server.KV().FirstRev() > after {
		return nil, backend.ErrCompacted
	}
	return revisions, err
}

// Status is as in [backend.Backend].
func (e *Embedded) Status(ctx context.Context) (backend.Status, error) {
	latest, err := e.Latest(ctx)
	if err != nil {
		return backend.Status{}, err
	}
	file := e.member.Server.Backend()
	status := backend.Status{Revision: latest, Compacted: max(e.member.Server.KV().FirstRev(), 0), Bytes: file.Size(), UsedBytes: file.SizeInUse()}
	free := freeBytes(e.dir)
	status.QuotaBytes = min(e.quotaBytes, quotaOnDisk(status.Bytes, status.UsedBytes, free))
	if needsCommit(status.UsedBytes, status.QuotaBytes, free) {
		file.ForceCommit()
	}
	return status, nil
}

// Compact is as in [backend.Backend].
func (e *Embedded) Compact(ctx context.Context, revision int64) error {
	err := e.cluster.Compact(ctx, revision)
	// A page counts as free two commits after its last reader has left. etcd ends its own in a goroutine, which needs a turn.
	for range 2 {
		time.Sleep(10 * time.Millisecond)
		e.member.Server.Backend().ForceCommit()
	}
	return err
}

// Reclaim is as in [backend.Backend]. The member answers nothing meanwhile.
func (e *Embedded) Reclaim(context.Context) error {
	if needed := e.member.Server.Backend().SizeInUse() + logFileBytes; freeBytes(e.dir) < needed {
		return fmt.Errorf("past revisions are dropped and their room can be used again, but the disk is too full to shrink the file: that needs %d MiB free", needed>>20+1)
	}
	if err := e.member.Server.Defragment(); err != nil {
		removeDrafts(e.dir)
		return fmt.Errorf("defragmenting: %w", err)
	}
	return nil
}

// Snapshot streams a copy of the database.
func (e *Embedded) Snapshot(ctx context.Context) (io.ReadCloser, error) {
	reply, err := e.client.SnapshotWithVersion(ctx)
	if err != nil {
		return nil, err
	}
	return reply.Snapshot, nil
}
