package storage

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/tenancy/lru"
)

const (
	// What an entry, and each thing derived from it, costs besides its content.
	bytesPerCached, bytesPerDerived = 128, 96
	// replacedShare is the part of the cache for values that only the history needs. So
	// however fast one tenant replaces its objects, it pushes out few of the others'.
	replacedShare = 8
	// maxForms keeps those of schemas that are gone, and of odd requests, from piling up on a value that stays.
	maxForms = 10
)

// cached is a value in memory, with what has been derived from it.
type cached struct {
	record   *Record
	value    []byte
	derived  atomic.Pointer[[]derived]
	building sync.Mutex
	used     atomic.Bool

	// The cache's lock guards these. slot is -1 while it is not in the cache.
	replaced bool
	slot     int
	bytes    int64
}

type derived struct {
	form   Form
	result any
	bytes  int64
}

func newCached(record *Record, value []byte) *cached {
	return &cached{record: record, value: value, slot: -1, bytes: int64(cap(value) + bytesPerCached)}
}

func (c *cached) derivedBytes() int { return int(c.bytes) - cap(c.value) - bytesPerCached }

func (c *cached) touch() {
	if !c.used.Load() { // a read does not contend with other readers
		c.used.Store(true)
	}
}

func (c *cached) find(form Form) *derived {
	if all := c.derived.Load(); all != nil {
		for i := range *all {
			if (*all)[i].form == form {
				return &(*all)[i]
			}
		}
	}
	return nil
}

// cache bounds the values in memory. A record points to its own, so a hit takes no lock.
//
// It evicts at random, and passes once over what has been used. Unlike the
// least recently used, that keeps part of a list that is too long to fit.
type cache struct {
	budget int64

	mu    sync.Mutex
	slots []*cached
	bytes int64
	// derived is the part of bytes that is not values.
	derived lru.Usage
	// replaced has the entries whose records are only in the history, oldest first. It may name some that have gone.
	replaced      []*Record
	replacedBytes int64
}

func newCache(budget int64) *cache { return &cache{budget: budget} }

// add gives the cache a record's value, and returns the entry that the record has for it.
func (c *cache) add(entry *cached) *cached {
	c.mu.Lock()
	defer c.mu.Unlock()
	if other := entry.record.cached.Load(); other != nil && other != entry {
		return other
	}
	entry.record.cached.Store(entry)
	entry.slot, c.slots, c.bytes = len(c.slots), append(c.slots, entry), c.bytes+entry.bytes
	c.derived.Bytes += entry.derivedBytes()
	if entry.touch(); entry.record.until.Load() != 0 {
		c.markReplaced(entry)
	}
	c.evict()
	return entry
}

// attach adds to an entry whose building lock is held.
func (c *cache) attach(entry *cached, added derived) {
	before, grown := ptr.Deref(entry.derived.Load(), nil), added.bytes
	if len(before) == maxForms {
		before, grown = before[1:], grown-before[0].bytes
	}
	entry.derived.Store(new(slices.Concat(before, []derived{added})))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.derived.Built++
	if entry.bytes += grown; entry.slot < 0 {
		return
	}
	c.derived.Bytes += int(grown)
	if c.bytes += grown; entry.replaced {
		c.replacedBytes += grown
	}
	c.evict()
}

// replace notes that a record was last current at a revision.
func (c *cache) replace(record *Record, until int64) {
	record.until.Store(until)
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry := record.cached.Load(); entry != nil && entry.slot >= 0 && !entry.replaced {
		c.markReplaced(entry)
		c.evict()
	}
}

func (c *cache) markReplaced(entry *cached) {
	entry.replaced, c.replaced, c.replacedBytes = true, append(c.replaced, entry.record), c.replacedBytes+entry.bytes
}

func (c *cache) evict() {
	for len(c.replaced) > 0 && (c.replacedBytes > c.budget/replacedShare || c.replaced[0].cached.Load() == nil) {
		if entry := c.replaced[0].cached.Load(); entry != nil {
			c.remove(entry)
		}
		c.replaced[0], c.replaced = nil, c.replaced[1:]
	}
	for c.bytes > c.budget && len(c.slots) > 1 { // the last stays, however large
		if entry := c.slots[rand.IntN(len(c.slots))]; !entry.used.Swap(false) {
			c.remove(entry)
		}
	}
}

func (c *cache) remove(entry *cached) {
	last := len(c.slots) - 1
	c.slots[entry.slot], c.slots[last].slot = c.slots[last], entry.slot
	c.slots[last], c.slots = nil, c.slots[:last]
	if c.bytes -= entry.bytes; entry.replaced {
		c.replacedBytes -= entry.bytes
	}
	c.derived.Bytes -= entry.derivedBytes()
	entry.slot = -1
	entry.record.cached.Store(nil)
}

func (c *cache) size() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bytes
}

// Usage is that of the encodings, and all else that is derived from values.
func (s *Store) Usage() lru.Usage {
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	return s.cache.derived
}

// Forget drops from the cache the values of a collection that were there at the start, and that no client has read since.
func (s *Store) Forget(collection Collection) {
	for record := range s.Snapshot().Scan(Range{Prefix: string(collection)}) {
		if entry := record.cached.Load(); entry != nil && record.Revision <= s.loadedThrough && entry.derived.Load() == nil {
			s.cache.mu.Lock()
			if entry.slot >= 0 {
				s.cache.remove(entry)
			}
			s.cache.mu.Unlock()
		}
	}
}
