package script

// A Plan packs operations into calls. It is made to be reused, by one goroutine at a time.
type Plan struct {
	script   *Script
	keyStart string
	calls    groups[callID, Call]
	names    []byte // every key of every call, so that they cost one allocation
	ends     []int
	suffix   []byte
}

type callID struct {
	place string
	alone *Op
}

// NewPlan returns an empty plan for keys under prefix.
func NewPlan(script *Script, prefix string) *Plan {
	return &Plan{script: script, keyStart: KeyStart(prefix)}
}

// Reset empties the plan.
func (p *Plan) Reset() { p.calls.reset() }

// Add plans an operation. Only operations of one place share a call.
func (p *Plan) Add(op *Op, place string) {
	id := callID{place: place}
	if op.Alone {
		id.alone = op
	}
	i, added := p.calls.find(id)
	call := &p.calls.values[i]
	if added {
		call.Script, call.Ops = p.script, call.Ops[:0]
	}
	call.Ops = append(call.Ops, op)
}

// Calls names the keys of the planned calls, and returns the calls. They are valid until Reset.
func (p *Plan) Calls() []Call {
	p.names, p.ends = p.names[:0], p.ends[:0]
	calls := p.calls.values
	for i := range calls {
		calls[i].arrange()
		p.name(&calls[i], true)
		calls[i].shortKeys = len(calls[i].Keys)
		p.name(&calls[i], false)
	}

	names, start, ends := string(p.names), 0, p.ends
	for i := range calls {
		for k := range calls[i].Keys {
			calls[i].Keys[k], start, ends = names[start:ends[0]], ends[0], ends[1:]
		}
	}
	return calls
}

// name gives places in Keys to those of a call's keys that are short strings, or to the others.
func (p *Plan) name(c *Call, short bool) {
	state := -1
	for _, r := range c.order {
		for _, k := range c.keysOf(&c.runs[r]) {
			id, key := &c.keys.keys[k], &c.keys.values[k]
			if key.place != 0 || key.short != short {
				continue
			}
			if id.state != state {
				state, p.suffix = id.state, c.states.keys[id.state].AppendSuffix(p.suffix[:0])
			}
			p.names = append(append(append(p.names, p.keyStart...), id.tag...), p.suffix...)
			p.ends, c.Keys = append(p.ends, len(p.names)), append(c.Keys, "")
			key.place = len(c.Keys)
		}
	}
}
