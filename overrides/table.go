package overrides

import (
	"hash/maphash"
	"iter"
	"sync/atomic"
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

// An entry repeats the fields of its source that a call needs, to spare it a cache miss.
type entry struct {
	hash   uint64
	next   *entry
	key    string
	limit  string
	ends   int64 // µs since 1970, by Redis's clock
	n, max int64
	ban    bool
	source *Override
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
				if e.hash == hash && e.key == name && !yield(e) {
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
	bucket, hash := t.bucket(e.key)
	e.hash, e.next = hash, t.without(bucket.Load(), e.key, e.limit)
	bucket.Store(&e)
	t.hints.add(e.key)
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
	if chain.key == key && chain.limit == limit {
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
