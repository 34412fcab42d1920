package storage

import (
	"cmp"
	"context"
	"iter"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/tidwall/btree"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// degree keeps the trees' nodes small, as each write copies a few.
const degree = 16

// Index is what is derived from the stored objects for routing. It never changes once its snapshot is published.
type Index interface {
	// First lists the prefixes that a load must give it before any others. None lies within another.
	First() []string
	// Fork returns a copy to change.
	Fork() Index
	// Take puts changes, whose new values are in memory, into such a copy.
	// The applier waits for it, so its time must be in proportion to their size.
	Take(changes []*Change)
	Bindings(cluster logicalcluster.Name) []*tenancy.Binding
	// Tenant returns the workspace at the top of the tree that one is in.
	Tenant(cluster logicalcluster.Name) logicalcluster.Name
}

type noIndex struct{}

func (noIndex) First() []string                                        { return nil }
func (noIndex) Fork() Index                                            { return noIndex{} }
func (noIndex) Take([]*Change)                                         {}
func (noIndex) Bindings(logicalcluster.Name) []*tenancy.Binding        { return nil }
func (noIndex) Tenant(cluster logicalcluster.Name) logicalcluster.Name { return cluster }

// Snapshot is all keys as of one revision. It never changes, and shares most of its memory
// with the next. One that is kept for long keeps alive all that has been replaced since.
type Snapshot struct {
	revision   int64
	superseded chan struct{}

	byKey     *btree.Map[string, *Record]
	byCluster *btree.BTreeG[*Record]
	bytes     *btree.Map[logicalcluster.Name, int64]
	// stale counts the records that are not encrypted as a write would now encrypt them.
	stale   int
	index   Index
	owners  ownerIndex
	history history
}

func newTree[T any](less func(a, b T) bool) *btree.BTreeG[T] {
	return btree.NewBTreeGOptions(less, btree.Options{Degree: degree, NoLocks: true})
}

func (s *Store) emptySnapshot() *Snapshot {
	return &Snapshot{
		superseded: make(chan struct{}), index: s.options.Index.Fork(), owners: newOwnerIndex(), history: newHistory(),
		byKey: btree.NewMap[string, *Record](degree), bytes: btree.NewMap[logicalcluster.Name, int64](degree),
		byCluster: newTree(func(a, b *Record) bool {
			if a.Cluster != b.Cluster {
				return a.Cluster < b.Cluster
			}
			return a.Key < b.Key
		}),
	}
}

// fork returns a copy for the applier to change.
func (s *Snapshot) fork() *Snapshot {
	return &Snapshot{
		revision: s.revision, superseded: make(chan struct{}), byKey: s.byKey.Copy(), byCluster: s.byCluster.Copy(), bytes: s.bytes.Copy(),
		stale: s.stale, index: s.index.Fork(), owners: s.owners.fork(), history: s.history.fork(),
	}
}

// takeOver is fork for a snapshot whose keys and history nobody can be reading, as during a start. It spares copying them.
func (s *Snapshot) takeOver() *Snapshot {
	next := *s
	next.superseded, next.index = make(chan struct{}), s.index.Fork()
	return &next
}

// A snapshot that has not been published takes a change in three parts: its key at once, and then the directory's index and the others in any order.

func (s *Snapshot) takeKey(change *Change) {
	if change.New != nil {
		change.Old, _ = s.byKey.Set(change.New.Key, change.New)
	} else {
		s.byKey.Delete(change.Old.Key)
	}
}

func (s *Snapshot) takeRest(change *Change) {
	record := change.Record()
	if change.New != nil {
		s.byCluster.Set(record)
	} else {
		s.byCluster.Delete(record)
	}
	s.owners.take(change)
	if change.Old.is(stale) {
		s.stale--
	}
	if change.New.is(stale) {
		s.stale++
	}
	if IsPrivate(record.Key) {
		return
	}
	if bytes := s.BytesIn(record.Cluster) + int64(change.New.Size()-change.Old.Size()); bytes == 0 {
		s.bytes.Delete(record.Cluster)
	} else {
		s.bytes.Set(record.Cluster, bytes)
	}
}

// together does both of the later parts: side by side if there are many changes, as when a server starts.
func together(changes int, first, second func()) {
	const many = 128
	var beside sync.WaitGroup
	if changes < many {
		second()
	} else {
		beside.Go(second)
	}
	first()
	beside.Wait()
}

// Source gives the snapshot to read: a [Store] its latest, a [Pin] that of its request, and a Snapshot itself.
type Source interface{ Snapshot() *Snapshot }

// Snapshot makes it a [Source].
func (s *Snapshot) Snapshot() *Snapshot { return s }

// Revision is the latest that it holds.
func (s *Snapshot) Revision() int64 { return s.revision }

// Index returns the index of this very revision.
func (s *Snapshot) Index() Index { return s.index }

// Get returns the record at a key, or nil.
func (s *Snapshot) Get(key string) *Record {
	record, _ := s.byKey.Get(key)
	return record
}

// Scan yields the records in a range, sorted by key.
func (s *Snapshot) Scan(keys Range) iter.Seq[*Record] {
	start, end := keys.bounds()
	return func(yield func(*Record) bool) {
		s.byKey.Ascend(start, func(key string, record *Record) bool { return key < end && yield(record) })
	}
}

// Count returns the number of records in a range, without going through them.
func (s *Snapshot) Count(keys Range) int {
	before := func(key string) int {
		return sort.Search(s.byKey.Len(), func(i int) bool {
			at, _, _ := s.byKey.GetAt(i)
			return at >= key
		})
	}
	start, end := keys.bounds()
	return max(before(end)-before(start), 0)
}

// InCluster returns everything that one workspace holds, sorted by key.
func (s *Snapshot) InCluster(cluster logicalcluster.Name) []*Record {
	var records []*Record
	s.byCluster.Ascend(&Record{Cluster: cluster}, func(record *Record) bool {
		if record.Cluster == cluster {
			records = append(records, record)
		}
		return record.Cluster == cluster
	})
	return records
}

// ObjectsIn counts what one workspace holds and serves, without going through it.
func (s *Snapshot) ObjectsIn(cluster logicalcluster.Name) int {
	before := func(key string) int {
		return sort.Search(s.byCluster.Len(), func(i int) bool {
			at, _ := s.byCluster.GetAt(i)
			return at.Cluster > cluster || at.Cluster == cluster && at.Key >= key
		})
	}
	count := func(prefix string) int { return before(backend.PrefixEnd(prefix)) - before(prefix) }
	return count(AllKeys) - count(privatePrefix)
}

// BytesIn returns the size of everything that one workspace holds.
func (s *Snapshot) BytesIn(cluster logicalcluster.Name) int64 {
	bytes, _ := s.bytes.Get(cluster)
	return bytes
}

// Pin keeps a request to one snapshot, so that routing, RBAC and a read see the same
// revision. Once released it gives the latest, which is for whatever writes or waits.
type Pin struct {
	store  *Store
	pinned atomic.Pointer[Snapshot]
}

type pinKey struct{}

// Pin returns a context whose request reads what is now the latest snapshot.
func (s *Store) Pin(ctx context.Context) context.Context {
	pin := &Pin{store: s}
	pin.pinned.Store(s.Snapshot())
	return context.WithValue(ctx, pinKey{}, pin)
}

// For returns what a request reads from.
func (s *Store) For(ctx context.Context) Source {
	if pin, ok := ctx.Value(pinKey{}).(*Pin); ok {
		return pin
	}
	return s
}

// Unpin releases a request's [Pin], if it has one.
func Unpin(ctx context.Context) {
	if pin, ok := ctx.Value(pinKey{}).(*Pin); ok {
		pin.pinned.Store(nil)
	}
}

// Snapshot makes it a [Source].
func (p *Pin) Snapshot() *Snapshot { return cmp.Or(p.pinned.Load(), p.store.Snapshot()) }
