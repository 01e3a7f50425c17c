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
	decide  [script.Count]lua.LValue // each script's entry point, once it has been needed
	keys    *lua.LTable
	input   *lua.LTable
	output  *lua.LTable
	numbers []int64
	sweeper *time.Timer
	closed  bool
}

// New returns an empty back end. A nil clock is time.Now.
func New(scripts *script.Set, prefix string, maxKeys int, clock func() time.Time) *Memory {
	return &Memory{clock: clock, plan: script.NewPlan(scripts, prefix), store: newStore(maxKeys)}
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
	decide, err := m.entryPoint(call.Script)
	if err != nil {
		return err
	}

	for i, key := range call.Keys {
		m.keys.RawSetInt(i+1, lua.LString(key))
	}
	for m.keys.Len() > len(call.Keys) {
		m.keys.Remove(m.keys.Len())
	}
	for i, number := range call.Input() {
		if value, ok := m.input.RawGetInt(i + 1).(lua.LNumber); !ok || value != lua.LNumber(number) {
			m.input.RawSetInt(i+1, lua.LNumber(number)) // allocates, and most calls repeat the last
		}
	}
	m.tick()
	if err := m.vm.CallByParam(lua.P{Fn: decide, NRet: 2, Protect: true}, m.keys, m.input, m.output); err != nil {
		return fmt.Errorf("running a script in memory: %w", err)
	}
	size, failures := int(m.vm.ToNumber(-2)), failuresOf(m.vm.Get(-1))
	m.vm.Pop(2)

	m.numbers = m.numbers[:0]
	for i := range size {
		m.numbers = append(m.numbers, int64(lua.LVAsNumber(m.output.RawGetInt(i+1))))
	}
	call.Answer(m.numbers, failures)
	return op.Err
}

func failuresOf(value lua.LValue) map[int]string {
	list, ok := value.(*lua.LTable)
	if !ok {
		return nil
	}
	failures := make(map[int]string)
	for i := 1; i < list.Len(); i += 2 {
		failures[int(lua.LVAsNumber(list.RawGetInt(i)))] = list.RawGetInt(i + 1).String()
	}
	return failures
}

// entryPoint runs a script's definitions once, where Redis runs them on every call.
func (m *Memory) entryPoint(s *script.Script) (lua.LValue, error) {
	if m.vm == nil {
		m.vm = newVM(m.store)
		m.keys, m.input, m.output = m.vm.NewTable(), m.vm.NewTable(), m.vm.NewTable()
	}
	if m.decide[s.Index] == nil {
		if err := m.vm.DoString(s.Library + "return decide"); err != nil {
			return nil, fmt.Errorf("loading a script in memory: %w", err)
		}
		m.decide[s.Index] = m.vm.Get(-1)
		m.vm.Pop(1)
	}
	return m.decide[s.Index], nil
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
