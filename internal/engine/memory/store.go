package memory

import (
	"container/heap"
	"strings"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// sweepPause is how often a store that nobody calls drops its expired keys.
const sweepPause = time.Minute

// A store holds strings, sorted sets and hashes, with TTLs. Times are µs since 1970.
type store struct {
	clock func() time.Time // or nil

	mu       *mutex
	keys     *simplelru.LRU[string, *entry]
	byExpiry expiryHeap
	sweeper  *time.Timer
	closed   bool
}

type entry struct {
	key     string
	expires int64
	place   int // in byExpiry

	// The key's lock guards these, and the store's doesn't.
	value []byte
	set   sortedSet
	hash  hash
}

func newStore(maxKeys int, clock func() time.Time) *store {
	s := &store{clock: clock, mu: newMutex()}
	// The only error is for a size below 1.
	s.keys, _ = simplelru.NewLRU(max(maxKeys, 1), func(_ string, e *entry) { heap.Remove(&s.byExpiry, e.place) })
	return s
}

func (s *store) scan(start, end string) (keys []string) {
	s.mu.lock()
	defer s.mu.unlock()
	now := s.now()
	for _, e := range s.byExpiry {
		if e.expires > now && strings.HasPrefix(e.key, start) && strings.HasSuffix(e.key, end) {
			keys = append(keys, e.key)
		}
	}
	return keys
}

func (s *store) close() {
	s.mu.lock()
	defer s.mu.unlock()
	s.closed = true
	if s.sweeper != nil {
		s.sweeper.Stop()
	}
	s.keys.Purge()
	s.byExpiry = nil
}

// sweep frees what an outage left behind. It lets calls in between its turns.
func (s *store) sweep() {
	const expiredPerTurn = 1000
	for done := false; !done; {
		s.mu.lock()
		if done = s.dropExpired(s.now(), expiredPerTurn); done {
			s.sweeper = nil
			s.scheduleSweep()
		}
		s.mu.unlock()
	}
}

// The callers of the remaining methods hold s.mu.

func (s *store) now() int64 {
	if s.clock != nil {
		return s.clock().UnixMicro()
	}
	return time.Now().UnixMicro()
}

// scheduleSweep leaves a store with a set clock alone, since only its calls may read that clock.
func (s *store) scheduleSweep() {
	if s.sweeper == nil && s.clock == nil && s.keys.Len() > 0 {
		s.sweeper = time.AfterFunc(sweepPause, s.sweep)
	}
}

// dropExpired drops up to `most` expired keys, and reports whether none are left.
func (s *store) dropExpired(now int64, most int) bool {
	for range most {
		if len(s.byExpiry) == 0 || s.byExpiry[0].expires > now {
			return true
		}
		s.keys.Remove(s.byExpiry[0].key)
	}
	return false
}

// get returns a key's entry, or nil. Reading counts as use, so a refused key isn't forgotten.
func (s *store) get(key string, now int64) *entry {
	e, ok := s.keys.Get(key)
	if ok && e.expires <= now {
		s.keys.Remove(key)
		return nil
	}
	return e
}

// put gives a key an entry and a time to expire. A nil entry deletes the key.
func (s *store) put(key string, e *entry, expires int64) {
	if old, ok := s.keys.Peek(key); ok && old == e {
		e.expires = expires
		heap.Fix(&s.byExpiry, e.place)
		return
	}
	s.keys.Remove(key)
	if e != nil && !s.closed {
		e.key, e.expires = strings.Clone(key), expires // A call's keys share one string.
		heap.Push(&s.byExpiry, e)
		s.keys.Add(e.key, e)
		s.scheduleSweep()
	}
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
