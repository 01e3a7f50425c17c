package overrides

import (
	"hash/maphash"
	"iter"
	"sync/atomic"
	"unique"
)

const minBuckets = 64

// A table is a replica's copy of the overrides. One goroutine at a time changes it, and any number read it
// without a lock.
//
// It is a hash table of immutable chains, because every call of the limiter looks a key up: a locked map
// would make cores contend, and a sync.Map of this size takes several times as many cache misses.
type table struct {
	seed    maphash.Seed
	buckets []atomic.Pointer[entry] // their number is a power of two
	hints   hints
	size    int // for the writer only
}

// An entry repeats what a call needs of its source, to spare the call cache misses.
type entry struct {
	hash   uint64
	next   *entry
	limit  string // interned
	ends   int64  // µs since 1970, by Redis's clock
	n, max int64
	ban    bool

	keyLength uint8
	shortKey  [46]byte // the key, if it fits
	source    *Override
}

func newEntry(o *Override, ends int64) entry {
	e := entry{limit: unique.Make(o.Limit).Value(), ends: ends, n: o.N, max: o.Max, ban: o.Ban, source: o}
	if len(o.Key) <= len(e.shortKey) {
		e.keyLength = uint8(copy(e.shortKey[:], o.Key))
	}
	return e
}

func (e *entry) hasKey(key string) bool {
	if e.keyLength > 0 {
		return string(e.shortKey[:e.keyLength]) == key
	}
	return e.source.Key == key
}

func newTable(buckets int) *table {
	return &table{seed: maphash.MakeSeed(), buckets: make([]atomic.Pointer[entry], buckets)}
}

func (t *table) bucket(key string) (bucket *atomic.Pointer[entry], hash uint64) {
	hash = maphash.String(t.seed, key)
	return &t.buckets[hash&uint64(len(t.buckets)-1)], hash
}

// of yields the entries of a key, and then those of its concealed name.
func (t *table) of(key string) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for name, concealed := key, false; ; name, concealed = Conceal(key), true {
			bucket, hash := t.bucket(name)
			for e := bucket.Load(); e != nil; e = e.next {
				if e.hash == hash && e.hasKey(name) && !yield(e) {
					return
				}
			}
			if concealed || !t.hints.mayHave(key) {
				return
			}
		}
	}
}

func (t *table) all(yield func(*entry) bool) {
	for i := range t.buckets {
		for e := t.buckets[i].Load(); e != nil; e = e.next {
			if !yield(e) {
				return
			}
		}
	}
}

// put adds or replaces an entry. It returns the table to use from now on, which is a larger one when this
// one is half full.
func (t *table) put(e entry) *table {
	if t.size >= len(t.buckets)/2 {
		larger := newTable(2 * len(t.buckets))
		for old := range t.all {
			larger.put(*old)
		}
		t = larger
	}
	bucket, hash := t.bucket(e.source.Key)
	e.hash, e.next = hash, t.without(bucket.Load(), e.source.Key, e.limit)
	bucket.Store(&e)
	t.hints.add(e.source.Key)
	t.size++
	return t
}

func (t *table) remove(key, limit string) {
	bucket, _ := t.bucket(key)
	bucket.Store(t.without(bucket.Load(), key, limit))
}

// without returns a chain less one entry. It copies the entries before that one, since readers may be on them.
func (t *table) without(chain *entry, key, limit string) *entry {
	if chain == nil {
		return nil
	}
	if chain.hasKey(key) && chain.limit == limit {
		t.size--
		return chain.next
	}
	rest := t.without(chain.next, key, limit)
	if rest == chain.next {
		return chain
	}
	copied := *chain
	copied.next = rest
	return &copied
}
