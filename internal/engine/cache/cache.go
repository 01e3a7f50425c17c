// Package cache keeps a bounded number of values, each until a time of its own.
package cache

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

// sweepPause is how often a cache that isn't empty frees its expired values.
const sweepPause = time.Second

// A Cache drops a value when its time is over or, if the cache is full, when it was put the longest ago.
// It has no goroutine while it is empty.
type Cache[K comparable, V any] struct {
	entries *lru.Cache[K, *entry[V]]
	now     func() time.Duration
	inUse   atomic.Bool // it may have entries, and the sweeper is set

	mu      sync.Mutex
	sweeper *time.Timer
	closed  bool
}

type entry[V any] struct {
	value   V
	expires atomic.Int64
}

// New returns an empty cache on the clock now. It calls dropped, unless that is nil, with every value
// that leaves.
func New[K comparable, V any](size int, now func() time.Duration, dropped func(V)) *Cache[K, V] {
	var evicted func(K, *entry[V])
	if dropped != nil {
		evicted = func(_ K, e *entry[V]) { dropped(e.value) }
	}
	entries, _ := lru.NewWithEvict(max(size, 1), evicted) // fails only for a size below 1
	return &Cache[K, V]{entries: entries, now: now}
}

// InUse reports false only if the cache is empty. It is cheaper than making a key.
func (c *Cache[K, V]) InUse() bool { return c.inUse.Load() }

// Get returns a key's value, unless its time is over.
func (c *Cache[K, V]) Get(key K, now time.Duration) (value V, ok bool) {
	if e, ok := c.entries.Peek(key); ok && int64(now) < e.expires.Load() {
		return e.value, true
	}
	return value, false
}

// Put drops a key's value, and gives it a new one.
func (c *Cache[K, V]) Put(key K, value V, expires time.Duration) {
	c.GetOrPut(key, value, math.MaxInt64, expires)
}

// GetOrPut returns a key's value if its time isn't over, and otherwise puts a new one and returns that.
func (c *Cache[K, V]) GetOrPut(key K, value V, now, expires time.Duration) V {
	e := &entry[V]{value: value}
	e.expires.Store(int64(expires))
	for {
		old, found, _ := c.entries.PeekOrAdd(key, e)
		if !found {
			break
		}
		if int64(now) < old.expires.Load() {
			return old.value
		}
		c.entries.Remove(key)
	}
	if !c.inUse.Load() {
		c.schedule()
	}
	return value
}

// Extend keeps a key's value, if there is one, at least until a time, and makes it the last to be dropped.
func (c *Cache[K, V]) Extend(key K, expires time.Duration) {
	if e, ok := c.entries.Get(key); ok && e.expires.Load() < int64(expires) {
		e.expires.Store(int64(expires))
	}
}

// Remove drops a key's value.
func (c *Cache[K, V]) Remove(key K) {
	if c.entries.Contains(key) { // takes only a read lock
		c.entries.Remove(key)
	}
}

func (c *Cache[K, V]) schedule() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed && !c.inUse.Load() && c.entries.Len() > 0 {
		c.inUse.Store(true)
		// A large cache is swept less often, so that sweeping takes a fixed share of the time.
		const perEntry = 20 * time.Microsecond
		c.sweeper = time.AfterFunc(sweepPause+time.Duration(c.entries.Len())*perEntry, c.sweep)
	}
}

func (c *Cache[K, V]) sweep() {
	now := int64(c.now())
	for _, key := range c.entries.Keys() {
		if e, ok := c.entries.Peek(key); ok && e.expires.Load() <= now {
			c.entries.Remove(key)
		}
	}
	c.inUse.Store(false)
	c.schedule()
}

// Close drops every value.
func (c *Cache[K, V]) Close() {
	c.mu.Lock()
	if c.closed = true; c.sweeper != nil {
		c.sweeper.Stop()
	}
	c.mu.Unlock()
	c.entries.Purge()
}
