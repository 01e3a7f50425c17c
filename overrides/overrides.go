// Package overrides changes a key's limit, or bans the key, while a service runs. It keeps the overrides in
// Redis and a copy in every replica, so a call makes no extra trip:
//
//	store, err := overrides.Open(ctx, rdb)
//	limiter, err := redislimit.New(rdb, redislimit.WithOverrides(store))
//
// Change them with [Store.Set] and [Store.Delete], or with the redislimit command.
package overrides

import (
	"context"
	"crypto/rand"
	"errors"
	"iter"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
)

// A Store follows the overrides in Redis, and applies them as a [redislimit.Overrides]. It asks for changes
// twice a second. Through an outage its copy stays in force. If Redis has lost overrides, the store drops
// them too, so that all replicas agree.
//
// A Store is safe for concurrent use. Any number of limiters can share one.
type Store struct {
	options
	client   redis.UniversalClient
	home     homeShard
	id       string
	capacity int

	table    atomic.Pointer[table]
	caughtUp atomic.Pointer[position] // where the last refresh that succeeded ended
	stale    atomic.Pointer[error]
	clock    clock

	refreshing       chan struct{} // a lock that a context can give up on; its holder writes the copy
	refreshesStarted atomic.Int64
	lastFinished     int64    // which of them; guarded by refreshing
	position         position // guarded by refreshing

	mark   mark // belongs to the goroutine that follows
	closed atomic.Bool
	close  func()
}

var _ redislimit.Overrides = (*Store)(nil)

// Open returns a store once it has loaded the overrides. If Redis is down, or ctx's deadline comes first,
// it returns a store that loads them when it can, and [Store.Err] says why it hasn't. The store follows
// changes until Close, whatever becomes of ctx.
func Open(ctx context.Context, client redis.UniversalClient, opts ...Option) (*Store, error) {
	if value := reflect.ValueOf(client); client == nil || value.Kind() == reflect.Pointer && value.IsNil() {
		return nil, invalid("the Redis client is nil")
	}
	o, err := resolve(opts)
	if err != nil {
		return nil, err
	}
	s := &Store{options: o, client: client, id: rand.Text(), capacity: MaxOverrides, refreshing: make(chan struct{}, 1)}
	s.table.Store(newTable(minBuckets))
	s.caughtUp.Store(&position{})

	err = s.refresh(ctx)
	if errors.Is(err, context.Canceled) {
		return nil, err
	}
	s.setErr(err)
	if err == nil {
		s.renewMark(ctx)
	}

	following, stop := context.WithCancel(context.Background())
	var follower sync.WaitGroup
	follower.Go(func() { s.follow(following) })
	s.close = sync.OnceFunc(func() {
		s.closed.Store(true)
		stop()
		follower.Wait()
		s.removeMark()
	})
	return s, nil
}

// Close stops following changes, and leaves the Redis client open. The copy stays in force as it is.
func (s *Store) Close() error {
	s.close()
	return nil
}

// Err returns why the copy is stale, or nil if the last read from Redis succeeded.
func (s *Store) Err() error {
	if s.closed.Load() {
		return redislimit.ErrClosed
	}
	return *s.stale.Load()
}

// Override returns the limit as it applies to a key. The limiter calls it; it does no I/O and takes no lock.
func (s *Store) Override(key string, limit redislimit.Limit) redislimit.Limit {
	table, resized := s.table.Load(), false
	for e := range table.of(storedKey(key)) {
		if !s.applies(e, limit.Name()) {
			continue
		}
		if e.n > 0 && !resized {
			limit, resized = limit.Resize(e.n, e.max), true
		}
		if e.ban {
			limit = limit.Ban(s.clock.local(e.ends))
		}
	}
	if member, _ := limit.Member(); member != "" {
		for e := range table.of(storedKey(member)) {
			if e.ban && s.applies(e, limit.Name()) {
				limit = limit.Ban(s.clock.local(e.ends))
			}
		}
	}
	return limit
}

func (s *Store) applies(e *entry, limit string) bool {
	return (e.limit == limit || e.limit == "") && s.isInForce(e)
}

// isInForce reads the clock for every entry of a closed store, whose clock no longer ticks.
func (s *Store) isInForce(e *entry) bool {
	return s.clock.isFarFrom(e.ends) && !s.closed.Load() || e.ends > s.clock.now()
}

// All returns the overrides and bans that are in force, sorted by Key and Limit. It reads the copy.
func (s *Store) All() []Override { return s.list(s.table.Load().all) }

// Of returns those of [Store.All] that apply to one key.
func (s *Store) Of(key string) []Override { return s.list(s.table.Load().of(storedKey(key))) }

// Now returns the time by Redis's clock, which is the one that Until goes by. It does no I/O.
func (s *Store) Now() time.Time { return time.UnixMicro(s.clock.now()) }

func (s *Store) list(entries iter.Seq[*entry]) []Override {
	var list []Override
	for e := range s.inForce(entries) {
		list = append(list, *e.source)
	}
	slices.SortFunc(list, compare)
	return list
}

func (s *Store) count() (n int) {
	for range s.inForce(s.table.Load().all) {
		n++
	}
	return n
}

func (s *Store) inForce(entries iter.Seq[*entry]) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for e := range entries {
			if s.isInForce(e) && !yield(e) {
				return
			}
		}
	}
}
