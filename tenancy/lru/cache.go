// Package lru is a cache for things that are costly to build and differ
// widely in size, such as compiled schemas and OpenAPI documents.
//
// It is not for use outside warren.
package lru

import (
	"sync"

	"golang.org/x/sync/singleflight"
	"k8s.io/utils/lru"
)

// Cache keeps the most recently used values whose sizes fit its bound.
type Cache[V any] struct {
	bound  int
	builds singleflight.Group

	mu      sync.Mutex
	entries *lru.Cache
	bytes   int
	built   int64
}

type entry[V any] struct {
	value V
	bytes int
}

// New returns an empty Cache. It always keeps the latest value, however large.
func New[V any](bound int) *Cache[V] {
	c := &Cache[V]{bound: bound}
	c.entries = lru.NewWithEvictionFunc(0, func(_ lru.Key, evicted any) { c.bytes -= evicted.(entry[V]).bytes })
	return c
}

// Get returns the value of a key, and builds it if need be, once however many ask.
func (c *Cache[V]) Get(key string, build func() (value V, bytes int, err error)) (V, error) {
	if found, ok := c.entries.Get(key); ok {
		return found.(entry[V]).value, nil
	}
	built, err, _ := c.builds.Do(key, func() (any, error) {
		if found, ok := c.entries.Get(key); ok {
			return found, nil
		}
		value, bytes, err := build()
		if err == nil {
			c.add(key, entry[V]{value, bytes})
		}
		return entry[V]{value, bytes}, err
	})
	return built.(entry[V]).value, err
}

func (c *Cache[V]) add(key string, added entry[V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Add(key, added)
	c.built++
	for c.bytes += added.bytes; c.bytes > c.bound && c.entries.Len() > 1; {
		c.entries.RemoveOldest()
	}
}

// Usage is what a Cache holds now, and how many values it has ever built.
type Usage struct {
	Bytes int
	Built int64
}

// Usage may be called at any time.
func (c *Cache[V]) Usage() Usage {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Usage{Bytes: c.bytes, Built: c.built}
}
