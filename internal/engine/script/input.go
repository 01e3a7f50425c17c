package script

import "encoding/binary"

// The input starts with two fields that are filled in last.
const (
	singleAt   = 0
	prefetchAt = 1
	firstRunAt = 3
)

// AppendInput appends the script's last argument to an empty slice, as drivers/batch.lua reads it. It
// leaves out the operations that are no longer wanted.
func (c *Call) AppendInput(input []byte) []byte {
	input = append(input, make([]byte, firstRunAt)...)
	var previous *run
	start, runs := 0, 0 // of the last run in the input, which holds the runs here that follow each other
	for _, i := range c.order {
		r := &c.runs[i]
		r.calls = 0
		for op := r.first; op != nil; op = op.next {
			if op.wanted() {
				r.calls += op.Calls()
			}
		}
		switch {
		case r.calls == 0:
			continue
		case previous != nil && c.follows(r, previous):
			binary.BigEndian.PutUint16(input[start:], binary.BigEndian.Uint16(input[start:])+1)
		default:
			start = len(input)
			input = c.appendRun(input, r, previous)
		}
		input, previous, runs = appendNumbers(input, r.first.Args...), r, runs+1
	}
	if runs == 1 && len(c.Keys) == 1 && previous.isPlainTake() {
		input[singleAt] = 1
	} else if runs > 0 && c.shortKeys > 1 {
		binary.BigEndian.PutUint16(input[prefetchAt:], uint16(c.shortKeys))
	}
	return input
}

// isPlainTake reports whether drivers/single.lua can try the run. That hands a penalty on only where it has
// charged nothing.
func (r *run) isPlainTake() bool {
	op := r.first
	return (op.Verb == Take || op.Verb == TakeUpTo) && len(op.Args) == 0 && (r.calls == 1 || op.Parts[0].Rule.Penalty == 0)
}

// follows reports whether r asks the same as the run before, of the keys after that one's.
func (c *Call) follows(r, previous *run) bool {
	a, b := r.first, previous.first
	if a.Verb != b.Verb || r.calls != previous.calls || len(a.Parts) != len(b.Parts) || len(a.Args) != len(b.Args) {
		return false
	}
	for i := range a.Parts {
		if c.placeOf(r, i) != c.placeOf(previous, i)+len(a.Parts) || a.Parts[i].Cost != b.Parts[i].Cost || !sameLimit(&a.Parts[i], &b.Parts[i]) {
			return false
		}
	}
	return true
}

func (c *Call) placeOf(r *run, part int) int { return c.keys.values[c.runKeys[r.keys+part]].place }

func (c *Call) appendRun(input []byte, r, previous *run) []byte {
	op, verb := r.first, &verbs[r.first.Verb]
	most := verb.most * r.calls
	if op.Verb == TakeUpTo {
		most = op.Parts[0].Cost // calls of one unit each
	}
	input = appendNumbers(binary.BigEndian.AppendUint16(input, 1), most, verb.least*r.calls)
	input = append(input, byte(len(op.Parts)), byte(len(op.Args)))
	for i := range op.Parts {
		part, cost := &op.Parts[i], op.Parts[i].Cost
		if op.Verb == TakeUpTo {
			cost = 1
		}
		input = appendNumbers(binary.BigEndian.AppendUint16(input, uint16(c.placeOf(r, i))), cost)
		if previous != nil && verbs[previous.first.Verb].name == verb.name && i < len(previous.first.Parts) && sameLimit(part, &previous.first.Parts[i]) {
			input = append(input, 0)
		} else {
			input = appendLimit(append(input, 1), verb.name, part)
		}
	}
	return input
}

func appendLimit(input []byte, verb string, part *Part) []byte {
	rule, binds := &part.Rule, byte(1)
	if rule.State.Shadow {
		binds = 0
	}
	input = appendNumbers(appendNumbers(appendNumbers(input, rule.Max), rule.Numbers[:]...), rule.Penalty)
	input = append(append(input, rule.File.Name...), 0)
	return append(append(input, verb...), 0, binds)
}

func appendNumbers(input []byte, numbers ...int64) []byte {
	for _, number := range numbers {
		input = binary.BigEndian.AppendUint64(input, uint64(number))
	}
	return input
}
