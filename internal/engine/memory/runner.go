package memory

import (
	"context"
	"fmt"
	"sync"

	"github.com/redislimit/redislimit/internal/engine/memory/lua"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// driverFunction follows the script's library. Redis runs the whole script on every call. Here the library
// runs once, and a call runs only the driver.
const driverFunction = "return function(KEYS, ARGV)\n%s\nend"

// A runner is a VM with the script loaded, and what it reuses from call to call.
type runner struct {
	vm         *lua.VM
	driver     lua.Value
	keys, argv lua.Table
	plan       *script.Plan
	input      []byte
	redis      commands
}

func newRunner(chunk *lua.Chunk, plan *script.Plan) (*runner, error) {
	r := &runner{vm: lua.NewVM(), plan: plan}
	r.vm.Globals.Set("redis", lua.Library(map[string]lua.Builtin{"call": r.redis.call, "pcall": r.redis.call}))
	codec := lua.Library(map[string]lua.Builtin{"pack": pack, "unpack": unpack})
	codec.Table().Set("isEmulated", lua.Bool(true))
	r.vm.Globals.Set("struct", codec)
	library, err := r.vm.Load(chunk)
	if err == nil {
		r.driver, err = r.vm.Call(library)
	}
	return r, err
}

// run decides an operation whose keys are locked.
func (r *runner) run(ctx context.Context, s *store, op *script.Op) error {
	r.plan.Reset()
	r.plan.Add(op, "")
	call := &r.plan.Calls()[0]
	if err := r.redis.begin(ctx, s, call.Keys); err != nil {
		return err
	}
	defer r.redis.commit()

	r.keys.List = r.keys.List[:0]
	for _, key := range call.Keys {
		r.keys.List = append(r.keys.List, lua.String(key))
	}
	r.input = call.AppendInput(r.input[:0])
	r.argv.List = append(r.argv.List[:0], lua.String(string(r.input)))
	result, err := r.vm.Call(r.driver, r.keys.Value(), r.argv.Value())
	if err != nil {
		return fmt.Errorf("deciding in memory: %w", err)
	}
	call.ReadReply(replyOf(result))
	return op.Err
}

// replyOf is a script's result as go-redis would give it.
func replyOf(result lua.Value) any {
	if result.Table() == nil {
		return result.String()
	}
	var reply []any
	for _, item := range result.Table().List {
		reply = append(reply, item.String())
	}
	return reply
}

// A runnerPool has as many runners as calls have ever run at once, which the shards bound. It is no
// sync.Pool because that drops what it holds, and loading the script costs as much as hundreds of calls.
type runnerPool struct {
	newRunner func() (*runner, error)

	mu   sync.Mutex
	idle []*runner
}

func newRunnerPool(source *script.Script, prefix string) *runnerPool {
	parse := sync.OnceValues(func() (*lua.Chunk, error) {
		return lua.Parse(source.Library + fmt.Sprintf(driverFunction, source.Driver))
	})
	return &runnerPool{newRunner: func() (*runner, error) {
		chunk, err := parse()
		if err != nil {
			return nil, err
		}
		return newRunner(chunk, script.NewPlan(source, prefix))
	}}
}

func (p *runnerPool) get() (*runner, error) {
	p.mu.Lock()
	last := len(p.idle) - 1
	if last < 0 {
		p.mu.Unlock()
		return p.newRunner()
	}
	r := p.idle[last]
	p.idle = p.idle[:last]
	p.mu.Unlock()
	return r, nil
}

func (p *runnerPool) put(r *runner) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, r)
}

func (p *runnerPool) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = nil
}
