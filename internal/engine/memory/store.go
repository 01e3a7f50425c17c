package memory

import (
	"container/heap"
	"math"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// A store holds strings and sorted sets, with TTLs. Times are µs since 1970.
type store struct {
	now      int64
	keys     *simplelru.LRU[string, *entry]
	byExpiry expiryHeap
}

type entry struct {
	key     string
	value   []byte
	set     sortedSet
	expires int64
	place   int // in byExpiry
}

func newStore(maxKeys int) *store {
	s := new(store)
	// The only error is for a size below 1.
	s.keys, _ = simplelru.NewLRU(max(maxKeys, 1), func(_ string, e *entry) { heap.Remove(&s.byExpiry, e.place) })
	return s
}

// advance sets the time and drops up to `most` expired keys, so that they make room before a live key
// has to. It reports whether none are left.
func (s *store) advance(now int64, most int) bool {
	s.now = now
	for range most {
		if len(s.byExpiry) == 0 || s.byExpiry[0].expires > now {
			return true
		}
		s.keys.Remove(s.byExpiry[0].key)
	}
	return false
}

// get returns a key's entry, or nil. Reading counts as use, so a refused key isn't forgotten.
func (s *store) get(key string) *entry {
	e, ok := s.keys.Get(key)
	if ok && e.expires <= s.now {
		s.keys.Remove(key)
		return nil
	}
	return e
}

func (s *store) getOrAdd(key string) *entry {
	e := s.get(key)
	if e == nil {
		e = &entry{key: key, expires: math.MaxInt64}
		heap.Push(&s.byExpiry, e)
		s.keys.Add(key, e)
	}
	return e
}

func (s *store) expire(e *entry, millis int64) {
	e.expires = s.now + millis*1000
	heap.Fix(&s.byExpiry, e.place)
}

type expiryHeap []*entry

func (h expiryHeap) Len() int           { return len(h) }
func (h expiryHeap) Less(i, j int) bool { return h[i].expires < h[j].expires }

func (h expiryHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i, j
}

func (h *expiryHeap) Push(e any) {
	e.(*entry).place = len(*h)
	*h = append(*h, e.(*entry))
}

func (h *expiryHeap) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return e
}
