// Package storage keeps every workspace's data in a [backend.Backend], and a mirror of it in memory.
//
// One goroutine, the applier, follows the backend's revisions. After each batch it
// publishes an immutable [Snapshot] of all keys, the index and the history, so readers take
// no lock. A write returns only after its own revision is in one. So whatever a write made is
// usable when it returns, and no index can trail the data that it describes.
//
// The mirror holds every key, but only as many values as fit its cache. Reading another
// asks the backend, and can fail. Such an error never means that the object is absent.
//
// It is not for use outside warren.
package storage

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
)

// Options says how a Store is opened. The zero value suits a sole writer that encrypts nothing.
type Options struct {
	// Shared says that other processes write to the same backend. The mirror may then
	// lack their latest writes, so each request must begin with [Store.Sync].
	Shared     bool
	Encryption Encryption
	// CacheBytes bounds the values, what is derived from them, and the history.
	CacheBytes int64
	// MaxWorkspaceBytes bounds what one workspace stores.
	MaxWorkspaceBytes int64
	// NoShares lets one workspace's replaced values fill the backend.
	NoShares bool
	// Index is the empty form of the index that each Snapshot has.
	Index Index
	// Guard, if set, sees each transaction before it is committed.
	Guard Guard
}

// Store is the mirror and the way to write through it.
type Store struct {
	backend backend.Backend
	options Options
	current atomic.Pointer[Snapshot]

	cache     *cache
	feeds     feeds
	space     space
	reads     revisionReads
	observers atomic.Pointer[[]*Observer]
	// observing is held to change observers.
	observing sync.Mutex

	// holdings is for the applier alone.
	holdings holdings
	// loadedThrough is the last revision that may have been written before the start.
	loadedThrough int64
	// rewound wakes the applier when the backend's revision has gone back.
	rewound chan struct{}

	damaged atomic.Int64
	metrics metrics

	life    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Open loads the keys and follows the backend until [Store.Close]. ctx bounds only the loading.
func Open(ctx context.Context, database backend.Backend, options Options) (*Store, error) {
	err := claimFormat(ctx, database)
	if err == nil {
		database, err = WithOffset(ctx, database)
	}
	if err != nil {
		return nil, err
	}
	options.CacheBytes = cmp.Or(options.CacheBytes, config.DefaultCacheBytes)
	if options.Index == nil {
		options.Index = noIndex{}
	}
	s := &Store{backend: database, options: options, metrics: newMetrics(), rewound: make(chan struct{}, 1)}
	s.cache, s.feeds.wake = newCache(options.CacheBytes-options.CacheBytes/historyShare), make(chan struct{}, 1)
	s.life, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.observers.Store(new([]*Observer))
	s.current.Store(s.emptySnapshot())
	s.running.Go(s.dispatch)
	if err := s.start(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Store) start(ctx context.Context) error {
	if err := s.catchUp(ctx); err != nil {
		return fmt.Errorf("loading stored data: %w", err)
	}
	s.running.Go(s.follow)
	s.running.Go(s.measure)
	if err := s.rewriteStale(ctx); err != nil {
		return fmt.Errorf("encrypting stored data anew: %w", err)
	}
	return nil
}

// Close stops following the backend.
func (s *Store) Close() {
	s.stop()
	s.running.Wait()
}

// Lead runs work, and the backend's upkeep, until ctx ends: among replicas, only while this one leads.
func (s *Store) Lead(ctx context.Context, work func(context.Context)) {
	term := func(ctx context.Context) {
		var upkeep sync.WaitGroup
		upkeep.Go(func() { s.compactRegularly(ctx) })
		upkeep.Go(func() { s.rewriteWhenAgreed(ctx) })
		work(ctx)
		upkeep.Wait()
	}
	if s.options.Shared {
		s.backend.Lead(ctx, s.options.Encryption.Fingerprint, term)
	} else {
		term(ctx)
	}
}

// Snapshot returns the latest one.
func (s *Store) Snapshot() *Snapshot { return s.current.Load() }

// Revision returns the latest revision that has been applied.
func (s *Store) Revision() int64 { return s.Snapshot().revision }

// Get returns the latest record at a key, or nil.
func (s *Store) Get(key string) *Record { return s.Snapshot().Get(key) }

// Scan returns the latest records in a range, sorted by key.
func (s *Store) Scan(keys Range) []*Record { return slices.Collect(s.Snapshot().Scan(keys)) }

// Wait returns once a revision has been applied.
func (s *Store) Wait(ctx context.Context, revision int64) error {
	for {
		snapshot := s.Snapshot()
		if snapshot.revision >= revision {
			return nil
		}
		select {
		case <-snapshot.superseded:
		case <-s.hurryDue():
			s.backend.Hurry(ctx)
		case <-s.life.Done():
			return errClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// An Observer is told of changes once readers can see them. The applier waits meanwhile, so it must be quick.
type Observer func(changes []*Change)

// Observe tells observer of every change to any key until stop is called, and
// of what is stored below a prefix, as creations. Those two can overlap.
func (s *Store) Observe(prefix string, observer Observer) (stop func()) {
	edit := func(change func([]*Observer) []*Observer) {
		s.observing.Lock()
		defer s.observing.Unlock()
		s.observers.Store(new(change(slices.Clone(*s.observers.Load()))))
	}
	edit(func(all []*Observer) []*Observer { return append(all, &observer) })
	for record := range s.Snapshot().Scan(Range{Prefix: prefix}) {
		observer([]*Change{{New: record, Revision: record.Revision}})
	}
	return func() {
		edit(func(all []*Observer) []*Observer {
			return slices.DeleteFunc(all, func(other *Observer) bool { return other == &observer })
		})
	}
}
