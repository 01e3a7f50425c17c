package memory

import (
	"context"
	"math"
	"slices"

	"github.com/redislimit/redislimit/internal/engine/batch"
)

// A transaction is one script's view of the store, at one instant. It holds on to the entries that it has
// read, so that none expires or is forgotten while the script runs.
type transaction struct {
	store *store
	now   int64
	keys  []openKey
}

type openKey struct {
	name    string
	entry   *entry // nil if the key doesn't exist
	expires int64
	changed bool // the store needs to be told: the key was made, deleted or given a TTL
}

// begin reads the clock and the script's keys together.
func (t *transaction) begin(ctx context.Context, s *store, keys []string) error {
	const expiredPerCall = 2 * 64 // more than a call can add, so they make room before a live key has to
	if err := s.mu.lockBefore(ctx); err != nil {
		return err
	}
	defer s.mu.unlock()
	if s.closed {
		return batch.ErrClosed
	}
	t.store, t.now = s, s.now()
	s.dropExpired(t.now, expiredPerCall)
	for _, key := range keys {
		if t.find(key) == nil {
			t.read(key)
		}
	}
	return nil
}

// commit tells the store of the keys that changed. Values are written in place, which needs no commit.
func (t *transaction) commit() {
	if slices.ContainsFunc(t.keys, func(k openKey) bool { return k.changed }) {
		t.store.mu.lock()
		defer t.store.mu.unlock()
	}
	for _, k := range t.keys {
		if k.changed {
			t.store.put(k.name, k.entry, k.expires)
		}
	}
	clear(t.keys)
	t.keys = t.keys[:0]
}

func (t *transaction) find(key string) *openKey {
	for i := range t.keys {
		if t.keys[i].name == key {
			return &t.keys[i]
		}
	}
	return nil
}

// read needs the store's lock.
func (t *transaction) read(key string) *openKey {
	k := openKey{name: key, entry: t.store.get(key, t.now)}
	if k.entry != nil {
		k.expires = k.entry.expires
	}
	t.keys = append(t.keys, k)
	return &t.keys[len(t.keys)-1]
}

// open also takes a key that the script didn't declare. It must have the hash tag of one that it did.
func (t *transaction) open(key string) *openKey {
	if k := t.find(key); k != nil {
		return k
	}
	t.store.mu.lock()
	defer t.store.mu.unlock()
	return t.read(key)
}

// get returns a key's entry, or nil.
func (t *transaction) get(key string) *entry { return t.open(key).entry }

func (t *transaction) getOrAdd(key string) *entry {
	k := t.open(key)
	if k.entry == nil {
		k.entry, k.expires, k.changed = new(entry), math.MaxInt64, true
	}
	return k.entry
}

func (t *transaction) remove(key string) {
	k := t.open(key)
	k.entry, k.changed = nil, true
}

func (t *transaction) expire(key string, millis int64) {
	k := t.open(key)
	k.expires, k.changed = t.now+millis*1000, true
}

// millisLeft is PTTL.
func (t *transaction) millisLeft(key string) int64 {
	const noKey, noTTL = -2, -1
	switch k := t.open(key); {
	case k.entry == nil:
		return noKey
	case k.expires == math.MaxInt64:
		return noTTL
	default:
		return (k.expires - t.now) / 1000
	}
}
