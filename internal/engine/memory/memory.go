// Package memory runs the Lua scripts in this process, over a bounded store, so that its decisions
// can't differ from Redis's. Past its bound it forgets the key that was called least recently.
package memory

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	lua "github.com/yuin/gopher-lua"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// sweepPause is how often a store that nobody calls drops its expired keys.
const sweepPause = time.Minute

// Memory is a back end that decides each job on its caller's goroutine.
type Memory struct {
	clock func() time.Time

	mu      sync.Mutex
	plan    *script.Plan
	store   *store
	vm      *lua.LState
	driver  lua.LValue
	keys    *lua.LTable
	argv    *lua.LTable
	input   []byte
	sweeper *time.Timer
	closed  bool
}

// New returns an empty back end. A nil clock is time.Now.
func New(source *script.Script, prefix string, maxKeys int, clock func() time.Time) *Memory {
	return &Memory{clock: clock, plan: script.NewPlan(source, prefix), store: newStore(maxKeys)}
}

// Start decides a job.
func (m *Memory) Start(job *batch.Job) {
	job.Finish(m.run(&job.Op))
}

func (m *Memory) run(op *script.Op) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return batch.ErrClosed
	}
	m.plan.Reset()
	m.plan.Add(op, "")
	call := &m.plan.Calls()[0]
	if err := m.load(call.Script); err != nil {
		return err
	}

	for i, key := range call.Keys {
		m.keys.RawSetInt(i+1, lua.LString(key))
	}
	for m.keys.Len() > len(call.Keys) {
		m.keys.Remove(m.keys.Len())
	}
	m.input = call.AppendInput(m.input[:0])
	m.argv.RawSetInt(1, lua.LString(m.input))
	m.tick()
	if err := m.vm.CallByParam(lua.P{Fn: m.driver, NRet: 1, Protect: true}, m.keys, m.argv); err != nil {
		return fmt.Errorf("running the script in memory: %w", err)
	}
	call.ReadReply(replyOf(m.vm.Get(-1)))
	m.vm.Pop(1)
	return op.Err
}

// replyOf is a script's result as go-redis would give it.
func replyOf(value lua.LValue) any {
	list, ok := value.(*lua.LTable)
	if !ok {
		return value.String()
	}
	var reply []any
	list.ForEach(func(_, item lua.LValue) { reply = append(reply, item.String()) })
	return reply
}

// load runs the script's definitions once, where Redis runs them on every call.
func (m *Memory) load(s *script.Script) error {
	if m.driver != nil {
		return nil
	}
	m.vm = newVM(m.store)
	if err := m.vm.DoString(s.Library + "return function(KEYS, ARGV)\n" + s.Driver + "end"); err != nil {
		return fmt.Errorf("loading the script in memory: %w", err)
	}
	m.driver, m.keys, m.argv = m.vm.Get(-1), m.vm.NewTable(), m.vm.NewTable()
	m.vm.Pop(1)
	return nil
}

func (m *Memory) tick() {
	const expiredPerCall = 2 * 64 // more than a call can add
	if m.clock != nil {
		m.store.advance(m.clock().UnixMicro(), expiredPerCall)
		return
	}
	m.store.advance(time.Now().UnixMicro(), expiredPerCall)
	if m.sweeper == nil {
		m.sweeper = time.AfterFunc(sweepPause, m.sweep)
	}
}

// sweep frees what an outage left behind.
func (m *Memory) sweep() {
	const expiredPerTurn = 1000
	for done := false; !done; {
		m.mu.Lock()
		if done = m.closed || m.store.advance(time.Now().UnixMicro(), expiredPerTurn); done {
			if m.closed || m.store.keys.Len() == 0 {
				m.sweeper = nil
			} else {
				m.sweeper.Reset(sweepPause)
			}
		}
		m.mu.Unlock()
	}
}

// Scan calls visit with the keys that have a start and an end.
func (m *Memory) Scan(_ context.Context, start, end string, visit func(keys []string) bool) error {
	var keys []string
	m.mu.Lock()
	m.tick()
	for _, e := range m.store.byExpiry {
		if e.expires > m.store.now && strings.HasPrefix(e.key, start) && strings.HasSuffix(e.key, end) {
			keys = append(keys, e.key)
		}
	}
	m.mu.Unlock()
	visit(keys)
	return nil
}

// EachNode visits nothing: there are no nodes.
func (*Memory) EachNode(func(string, batch.Stats)) {}

// Close drops every key.
func (m *Memory) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	if m.sweeper != nil {
		m.sweeper.Stop()
	}
	m.store.keys.Purge()
}
