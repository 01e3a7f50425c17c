package script

import (
	"encoding/binary"
	"errors"
)

// A Plan packs operations into calls. It is made to be reused, by one goroutine at a time.
type Plan struct {
	scripts  *Set
	keyStart string
	calls    groups[callID, Call]
	names    []byte // every key of every call, so that they cost one allocation
	ends     []int
	suffix   []byte
}

type callID struct {
	place string
	file  File
	alone *Op
}

// NewPlan returns an empty plan for keys under prefix.
func NewPlan(scripts *Set, prefix string) *Plan {
	return &Plan{scripts: scripts, keyStart: KeyStart(prefix)}
}

// Reset empties the plan.
func (p *Plan) Reset() { p.calls.reset() }

// Add plans an operation. Only operations of one place share a call.
func (p *Plan) Add(op *Op, place string) {
	id := callID{place: place}
	if op.Verb.plain() {
		id.file = op.Parts[0].Rule.File
	}
	if op.Alone {
		id.alone = op
	}
	i, added := p.calls.find(id)
	call := &p.calls.values[i]
	if added {
		call.Script, call.Ops = &p.scripts[id.file], call.Ops[:0]
		call.plain.reset()
		call.general.reset()
	}
	call.Ops = append(call.Ops, op)
	call.driver().add(op)
}

// Calls names the keys of the planned calls, and returns the calls. They are valid until Reset.
func (p *Plan) Calls() []Call {
	p.names, p.ends = p.names[:0], p.ends[:0]
	calls := p.calls.values
	for i := range calls {
		calls[i].driver().nameKeys(p)
		calls[i].keysEnd = len(p.ends)
	}

	names, start, next := string(p.names), 0, 0
	for i := range calls {
		call := &calls[i]
		call.Keys = call.Keys[:0]
		for _, end := range p.ends[next:call.keysEnd] {
			call.Keys, start = append(call.Keys, names[start:end]), end
		}
		next = call.keysEnd
	}
	return calls
}

// name adds the Redis keys of some tags under one state.
func (p *Plan) name(state *State, tags ...string) {
	p.suffix = state.AppendSuffix(p.suffix[:0])
	for _, tag := range tags {
		p.names = append(append(append(p.names, p.keyStart...), tag...), p.suffix...)
		p.ends = append(p.ends, len(p.names))
	}
}

// A Call is one run of one script.
type Call struct {
	Script *Script
	Keys   []string
	Ops    []*Op

	plain   plainCall
	general generalCall
	keysEnd int
	input   []int64
	output  []int64
	reply   reply
}

// A driver is the Go half of plain.lua or general.lua.
type driver interface {
	add(op *Op)
	nameKeys(p *Plan)
	appendInput(input []int64, ops []*Op) []int64
	answer(r *reply, ops []*Op)
}

func (c *Call) driver() driver {
	if c.Script.Index == int(general) {
		return &c.general
	}
	return &c.plain
}

// Input returns the script's input, which leaves out the operations that are no longer wanted.
func (c *Call) Input() []int64 {
	c.input = c.driver().appendInput(c.input[:0], c.Ops)
	return c.input
}

// AppendInput appends Input as the script's last argument.
func (c *Call) AppendInput(bytes []byte) []byte {
	for _, number := range c.Input() {
		bytes = binary.BigEndian.AppendUint64(bytes, uint64(number))
	}
	return bytes
}

// ReadReply is Answer for Redis's reply, as go-redis gives it. It returns the failures of single keys.
func (c *Call) ReadReply(reply any) (failures map[int]string) {
	const numberSize = 8
	packed, _ := reply.(string)
	if list, ok := reply.([]any); ok && len(list) > 0 {
		packed, _ = list[0].(string)
		failures = make(map[int]string)
		for i := 1; i+1 < len(list); i += 2 {
			key, _ := list[i].(int64)
			failures[int(key)], _ = list[i+1].(string)
		}
	}
	c.output = c.output[:0]
	for ; len(packed) >= numberSize; packed = packed[numberSize:] {
		c.output = append(c.output, int64(binary.BigEndian.Uint64([]byte(packed[:numberSize]))))
	}
	c.Answer(c.output, failures)
	return failures
}

// Answer hands the script's output to the operations. Failures are by a key's place in Keys, from 1.
func (c *Call) Answer(output []int64, failures map[int]string) {
	if len(output) == 0 {
		c.Fail(errGarbled, false)
		return
	}
	r := &c.reply
	*r = reply{at: output[0], rest: output[1:], failures: failures}
	c.driver().answer(r, c.Ops)
	if r.short || len(r.rest) > 0 {
		c.Fail(errGarbled, false)
		return
	}
	for i := 0; i < len(c.Ops) && len(failures) > 0; i++ {
		for op, j := c.Ops[i], 0; j < len(op.Parts) && op.Err == nil; j++ {
			if errors.Is(op.Parts[j].Err, ErrNotLocal) {
				op.Err, op.Unsent = ErrNotLocal, true
			}
		}
	}
}

// Fail fails every operation of the call.
func (c *Call) Fail(err error, unsent bool) {
	for _, op := range c.Ops {
		op.Err, op.Unsent = err, unsent
	}
}

func (r *Rule) appendTo(input []int64) []int64 {
	return append(input, r.Penalty, r.Max, r.Numbers[0], r.Numbers[1], r.Numbers[2], r.Numbers[3])
}
