// Package store keeps every workspace's data in etcd and reads it from memory.
//
// One etcd watch feeds one mirror of the encoded values. Each revision is
// applied whole, to the mirror, to every index ([Store.Index]) and to the
// history that watches read ([Store.Subscribe]), and a write returns only after
// its own revision has been. So whatever a write made is usable when it
// returns, and no index can trail the data that it describes.
//
// It is not for use outside warren.
package storage

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/btree"
	"github.com/kcp-dev/logicalcluster/v3"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/warren-gateway/warren/tenancy"
)

// Record is one stored value. That never changes, so readers share it.
type Record struct {
	Key      string
	Value    []byte
	Revision int64
	// Cluster is part of Key, and empty for a system key.
	Cluster logicalcluster.Name
	// stale is set if the value is not encrypted as a write would now encrypt it.
	stale bool
	// flags is what reading the value has shown, and damaged the store's count of the bad ones.
	flags   atomic.Uint32
	damaged *atomic.Int64
}

// Change is one key's step from Old to New. Old is nil for a creation and New for a deletion.
type Change struct {
	Old, New *Record
	Revision int64
	// Before and After are the workspace's bindings on either side of the
	// revision. A virtual workspace judges the change by them, however late it reads it.
	// They are not yet set when an observer runs.
	Before, After []*tenancy.Binding
}

// Record returns the latest value that the key had.
func (c *Change) Record() *Record { return cmp.Or(c.New, c.Old) }

// An Observer is told the changes of each revision, in order. The store is
// locked meanwhile, so it must be quick and must not call the store.
type Observer func(changes []*Change)

// An Indexer is an [Observer] that has to decode. It does so before the store is
// locked, and returns what is left to do under the lock. Calls never overlap.
type Indexer func(changes []*Change) (publish func())

// BindingIndex knows each workspace's bindings. It must be kept by an [Indexer].
type BindingIndex func(logicalcluster.Name) []*tenancy.Binding

// Store is the mirror and the way to write through it.
type Store struct {
	etcd   *clientv3.Client
	shared bool
	reads  revisionReads
	leases leases
	stop   context.CancelFunc
	done   chan struct{}

	transformers      value.ResourceTransformers
	maxWorkspaceBytes int64
	damaged           atomic.Int64
	metrics           metrics
	// rewound is set once etcd has been seen behind the mirror.
	rewound atomic.Bool

	// applying is held from when a revision is decoded until it is published. It guards indexers.
	applying sync.Mutex
	indexers []*Indexer

	mu        sync.RWMutex
	revision  int64
	advanced  chan struct{} // closed and replaced whenever revision grows
	byKey     *btree.BTreeG[*Record]
	byCluster *btree.BTreeG[*Record]
	bytes     map[logicalcluster.Name]int64
	bindings  BindingIndex
	history   history
}

// Open loads all data and follows etcd until [Store.Close]. ctx bounds only the loading.
func Open(ctx context.Context, etcd *clientv3.Client, options ...Option) (*Store, error) {
	const degree = 32
	s := &Store{
		etcd:     etcd,
		done:     make(chan struct{}),
		advanced: make(chan struct{}),
		byKey:    btree.NewG(degree, func(a, b *Record) bool { return a.Key < b.Key }),
		byCluster: btree.NewG(degree, func(a, b *Record) bool {
			if a.Cluster != b.Cluster {
				return a.Cluster < b.Cluster
			}
			return a.Key < b.Key
		}),
		bindings: func(logicalcluster.Name) []*tenancy.Binding { return nil },
		history:  newHistory(),
		metrics:  newMetrics(),
		bytes:    map[logicalcluster.Name]int64{},
	}
	for _, option := range options {
		option(s)
	}
	if err := claimFormat(ctx, etcd); err != nil {
		return nil, err
	}
	if err := s.load(ctx); err != nil {
		return nil, fmt.Errorf("loading stored data: %w", err)
	}
	var life context.Context
	life, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	go s.follow(life)
	if err := s.rewriteStale(ctx); err != nil {
		s.Close()
		return nil, fmt.Errorf("encrypting stored data anew: %w", err)
	}
	return s, nil
}

// Close stops following etcd.
func (s *Store) Close() {
	s.stop()
	<-s.done
}

// Observe tells observer of what is stored below a prefix, as creations, and
// then of every change to any key until stop is called.
func (s *Store) Observe(prefix string, observer Observer) (stop func()) {
	return s.Index(prefix, func(changes []*Change) func() { return func() { observer(changes) } })
}

// Index is [Store.Observe] for an [Indexer].
func (s *Store) Index(prefix string, indexer Indexer) (stop func()) {
	s.applying.Lock()
	defer s.applying.Unlock()
	records, _ := s.Scan(Range{Prefix: prefix})
	all, changes := make([]Change, len(records)), make([]*Change, len(records))
	for i, record := range records {
		all[i], changes[i] = Change{New: record, Revision: record.Revision}, &all[i]
	}
	indexer(changes)() // nothing else is applied meanwhile, so readers need not wait
	s.indexers = append(s.indexers, &indexer)
	return func() {
		s.applying.Lock()
		defer s.applying.Unlock()
		s.indexers = slices.DeleteFunc(s.indexers, func(other *Indexer) bool { return other == &indexer })
	}
}

// UseBindings sets where changes get their bindings from. Call it before serving.
func (s *Store) UseBindings(index BindingIndex) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bindings = index
}

// Bindings returns a workspace's current bindings.
func (s *Store) Bindings(cluster logicalcluster.Name) []*tenancy.Binding {
	return s.bindings(cluster)
}

// Revision returns the latest revision that has been applied.
func (s *Store) Revision() int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.revision
}

// Wait returns once a revision has been applied.
func (s *Store) Wait(ctx context.Context, revision int64) error {
	for {
		s.mu.RLock()
		reached, advanced := s.revision >= revision, s.advanced
		s.mu.RUnlock()
		if reached {
			return nil
		}
		select {
		case <-advanced:
		case <-s.progressDue():
			_ = s.etcd.RequestProgress(clientv3.WithRequireLeader(ctx)) // it is asked again if this comes to nothing
		case <-s.done:
			return errClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Get returns the record at a key, or nil.
func (s *Store) Get(key string) *Record {
	s.mu.RLock()
	defer s.mu.RUnlock()
	record, _ := s.byKey.Get(&Record{Key: key})
	return record
}

// Range is the keys that start with Prefix, or just that key if Prefix does
// not end with a slash, from the key From onwards.
type Range struct {
	Prefix, From string
}

func (r Range) bounds() (start, end string) {
	if strings.HasSuffix(r.Prefix, "/") {
		return max(r.Prefix, r.From), clientv3.GetPrefixRangeEnd(r.Prefix)
	}
	return max(r.Prefix, r.From), r.Prefix + "\x00"
}

// Holds reports whether a key is in the range.
func (r Range) Holds(key string) bool {
	return key >= r.From && (key == r.Prefix || strings.HasSuffix(r.Prefix, "/") && strings.HasPrefix(key, r.Prefix))
}

// Scan returns the records in a range, sorted by key, and the revision that they are of.
func (s *Store) Scan(keys Range) ([]*Record, int64) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.scan(keys), s.revision
}

func (s *Store) scan(keys Range) []*Record {
	start, end := keys.bounds()
	var records []*Record
	s.byKey.AscendRange(&Record{Key: start}, &Record{Key: end}, func(record *Record) bool {
		records = append(records, record)
		return true
	})
	return records
}

// InCluster returns everything that one workspace holds, sorted by key.
func (s *Store) InCluster(cluster logicalcluster.Name) []*Record {
	var records []*Record
	s.mu.RLock()
	defer s.mu.RUnlock()
	s.byCluster.AscendRange(&Record{Cluster: cluster}, &Record{Cluster: cluster + "\x00"}, func(record *Record) bool {
		records = append(records, record)
		return true
	})
	return records
}

// Len counts the records.
func (s *Store) Len() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.byKey.Len()
}

// BytesIn returns the size of everything that one workspace holds.
func (s *Store) BytesIn(cluster logicalcluster.Name) int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.bytes[cluster]
}

// Size is the length of a record's key and value. The record may be nil.
func (r *Record) Size() int {
	if r == nil {
		return 0
	}
	return len(r.Key) + len(r.Value)
}
