package memory

import (
	"context"
	"hash/maphash"
	"math/bits"
	"sync/atomic"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// A mutex is a lock that a caller can give up waiting for.
type mutex struct {
	held     atomic.Bool
	released chan struct{} // wakes one waiter, who tries again
}

func newMutex() *mutex { return &mutex{released: make(chan struct{}, 1)} }

func (m *mutex) lockBefore(ctx context.Context) error {
	const spins = 30_000 // about as long as a call holds a key, which is less than it costs to sleep and be woken
	for {
		for range spins {
			if !m.held.Load() && m.held.CompareAndSwap(false, true) {
				return nil
			}
		}
		select {
		case <-m.released:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (m *mutex) lock() { _ = m.lockBefore(context.Background()) } // That context never ends.

func (m *mutex) unlock() {
	m.held.Store(false)
	select {
	case m.released <- struct{}{}:
	default:
	}
}

// A shardSet has a bit for each shard.
type shardSet uint64

const shardCount = 64

// keyLocks give a call its keys to itself. Keys are sharded by their hash tag, as on a Cluster.
type keyLocks struct {
	seed   maphash.Seed
	shards [shardCount]*mutex
}

func newKeyLocks() *keyLocks {
	l := &keyLocks{seed: maphash.MakeSeed()}
	for i := range l.shards {
		l.shards[i] = newMutex()
	}
	return l
}

func (l *keyLocks) shardsOf(op *script.Op) (set shardSet) {
	for i := range op.Parts {
		set |= 1 << (maphash.String(l.seed, op.Parts[i].Tag) % shardCount)
	}
	return set
}

func (l *keyLocks) lowest(set shardSet) *mutex { return l.shards[bits.TrailingZeros64(uint64(set))] }

// lock takes all of the shards or none. Every call takes them lowest first, so none can deadlock.
func (l *keyLocks) lock(ctx context.Context, set shardSet) error {
	for rest := set; rest != 0; rest &= rest - 1 {
		if err := l.lowest(rest).lockBefore(ctx); err != nil {
			l.unlock(set &^ rest)
			return err
		}
	}
	return nil
}

func (l *keyLocks) unlock(set shardSet) {
	for ; set != 0; set &= set - 1 {
		l.lowest(set).unlock()
	}
}
