package script

import "slices"

// A Call is one run of the script.
type Call struct {
	Script *Script
	Keys   []string
	Ops    []*Op

	states    groups[State, struct{}]
	keys      groups[keyID, key]
	shortKeys int // they come first in Keys
	runs      []run
	laterRuns groups[runID, int]
	runKeys   []int
	order     []int64 // of runs, as they are sent
}

type keyID struct {
	state int
	tag   string
}

type key struct {
	short    bool
	place    int // in Keys, from 1
	firstRun int // that starts with this key, or -1
}

// A runID tells most runs that start with one key apart.
type runID struct {
	key     int
	verb    Verb
	cost    int64
	numbers [4]int64
}

// A run is the operations that ask for just the same, so that Redis works once for all of them.
type run struct {
	first, last *Op
	keys        int // where its keys start in runKeys
	calls       int64
}

func (c *Call) keysOf(r *run) []int { return c.runKeys[r.keys : r.keys+len(r.first.Parts)] }

// arrange merges the operations into runs, and orders those so that each limit is sent few times.
func (c *Call) arrange() {
	c.states.reset()
	c.keys.reset()
	c.laterRuns.reset()
	c.Keys, c.runs, c.runKeys, c.order = c.Keys[:0], c.runs[:0], c.runKeys[:0], c.order[:0]
	for _, op := range c.Ops {
		op.next = nil
		if last := len(c.runs) - 1; last < 0 || !c.runs[last].join(op) {
			c.addRun(op)
		}
	}
	if len(c.runs) == 1 {
		c.order = append(c.order, 0)
		return
	}
	for i := range c.runs {
		c.order = append(c.order, c.rank(&c.runs[i])<<indexBits|int64(i))
	}
	slices.Sort(c.order)
	for i := range c.order {
		c.order[i] &= 1<<indexBits - 1
	}
}

// An element of Call.order is sorted as a rank above a run's index.
const indexBits = 16

// rank puts a state's runs together, with later verbs first, and alike runs next to each other.
func (c *Call) rank(r *run) int64 {
	const verbBits, likenessBits, mixer = 4, 24, 0x9E3779B97F4A7C15
	part := &r.first.Parts[0]
	var likeness uint64
	for _, number := range [...]int64{part.Rule.Max, part.Rule.Numbers[0], part.Cost, r.calls, int64(len(r.first.Parts))} {
		likeness = (likeness + uint64(number)) * mixer
	}
	state := int64(c.keys.keys[c.runKeys[r.keys]].state)
	return (state<<verbBits|int64(Release-r.first.Verb))<<likenessBits | int64(likeness>>(64-likenessBits))
}

func (c *Call) addRun(op *Op) {
	part := &op.Parts[0]
	first := c.findKey(part)
	// Most keys have one run, and only the others need a look-up.
	candidate := &c.keys.values[first].firstRun
	if *candidate >= 0 && c.runs[*candidate].join(op) {
		return
	} else if *candidate >= 0 {
		i, added := c.laterRuns.find(runID{first, op.Verb, part.Cost, part.Rule.Numbers})
		if candidate = &c.laterRuns.values[i]; !added && c.runs[*candidate].join(op) {
			return
		}
	}
	*candidate = len(c.runs)
	c.runs = append(c.runs, run{first: op, last: op, keys: len(c.runKeys), calls: op.Calls()})
	c.runKeys = append(c.runKeys, first)
	for i := 1; i < len(op.Parts); i++ {
		c.runKeys = append(c.runKeys, c.findKey(&op.Parts[i]))
	}
}

func (c *Call) findKey(part *Part) int {
	state, _ := c.states.find(part.Rule.State)
	i, added := c.keys.find(keyID{state, part.Tag})
	if added {
		c.keys.values[i] = key{short: part.Rule.File.ShortString, firstRun: -1}
	}
	return i
}

func (r *run) join(op *Op) bool {
	if op.Verb != Take && op.Verb != Look || !op.AsksAs(r.first) {
		return false
	}
	r.last.next, r.last, r.calls = op, op, r.calls+op.Calls()
	return true
}

// sameLimit reports whether the script is told the same of two parts' limits.
func sameLimit(a, b *Part) bool {
	return a.Rule.Max == b.Rule.Max && a.Rule.Numbers == b.Rule.Numbers && a.Rule.Penalty == b.Rule.Penalty &&
		a.Rule.File == b.Rule.File && a.Rule.State.Shadow == b.Rule.State.Shadow
}

// Fail fails every operation of the call.
func (c *Call) Fail(err error, unsent bool) {
	for _, op := range c.Ops {
		op.Err, op.Unsent = err, unsent
	}
}
