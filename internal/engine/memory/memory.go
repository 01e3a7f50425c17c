// Package memory runs the Lua script in this process, over a bounded store, so that it decides as Redis
// does. Past its bound it forgets the key that was called least recently.
//
// Calls on different keys run in parallel. Each locks its keys, takes their entries from the store, and runs
// the script on a VM that nobody else is using. The store's own lock is held only for the look-ups.
package memory

import (
	"context"
	"time"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// Memory is a back end that decides each job on its caller's goroutine.
type Memory struct {
	locks   *keyLocks
	runners *runnerPool
	store   *store
}

// New returns an empty back end. A nil clock is time.Now.
func New(source *script.Script, prefix string, maxKeys int, clock func() time.Time) *Memory {
	return &Memory{locks: newKeyLocks(), runners: newRunnerPool(source, prefix), store: newStore(maxKeys, clock)}
}

// Start decides a job.
func (m *Memory) Start(job *batch.Job) {
	job.Finish(m.run(job.Context(), &job.Op))
}

func (m *Memory) run(ctx context.Context, op *script.Op) error {
	shards := m.locks.shardsOf(op)
	if err := m.locks.lock(ctx, shards); err != nil {
		return err
	}
	defer m.locks.unlock(shards)

	r, err := m.runners.get()
	if err != nil {
		return err
	}
	defer m.runners.put(r)
	return r.run(ctx, m.store, op)
}

// Scan calls visit with the keys that have a start and an end.
func (m *Memory) Scan(_ context.Context, start, end string, visit func(keys []string) bool) error {
	visit(m.store.scan(start, end))
	return nil
}

// EachNode visits nothing: there are no nodes.
func (*Memory) EachNode(func(string, batch.Stats)) {}

// Close drops every key.
func (m *Memory) Close() {
	m.store.close()
	m.runners.clear()
}
