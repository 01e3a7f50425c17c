package script

import "encoding/binary"

// Where a run's header has the fields that are filled in later.
const (
	nextAt       = 0
	prefetchAt   = 4
	operationsAt = 6
)

// AppendInput appends the script's last argument to an empty slice, as drivers/batch.lua reads it. It
// leaves out the operations that are no longer wanted.
func (c *Call) AppendInput(input []byte) []byte {
	var previous *run
	var header int // where the last run starts
	for _, i := range c.order {
		r := &c.runs[i]
		r.calls = 0
		for op := r.first; op != nil; op = op.next {
			if op.wanted() {
				r.calls++
			}
		}
		switch {
		case r.calls == 0:
			continue
		case previous != nil && c.follows(r, previous):
			operations := input[header+operationsAt:]
			binary.BigEndian.PutUint16(operations, binary.BigEndian.Uint16(operations)+1)
		default:
			if previous != nil {
				binary.BigEndian.PutUint32(input[header+nextAt:], position(input))
			}
			header = len(input)
			input = c.appendRun(input, r, previous)
		}
		previous = r
	}
	if previous != nil && c.shortKeys > 1 {
		binary.BigEndian.PutUint16(input[prefetchAt:], uint16(c.shortKeys))
	}
	return input
}

// position is where the next byte goes, as Lua counts.
func position(input []byte) uint32 { return uint32(len(input) + 1) }

// follows reports whether r asks the same as the run before, of the keys after that one's.
func (c *Call) follows(r, previous *run) bool {
	a, b := r.first, previous.first
	if a.Verb != b.Verb || r.calls != previous.calls || len(a.Parts) != len(b.Parts) || len(a.Args)+len(b.Args) > 0 {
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
	const requestSize, numberSize = 14, 8
	op, verb := r.first, verbs[r.first.Verb]
	most, least, count := verb.most*r.calls, verb.least*r.calls, len(op.Parts)
	if op.Verb == TakeUpTo {
		most = op.Parts[0].Cost // calls of one unit each
	}
	// The fast path starts a penalty only where it has charged nothing.
	if (op.Verb.MayRefuse() || op.Verb == Look) && count == 1 && len(op.Args) == 0 && (least <= 1 || op.Parts[0].Rule.Penalty == 0) {
		count = 0
	}
	input = binary.BigEndian.AppendUint16(append(input, make([]byte, operationsAt)...), 1)
	input = append(appendNumbers(input, most, least), byte(count), byte(len(op.Args)))

	// New limits go after the requests and the arguments.
	limitsAt := position(input) + uint32(len(op.Parts)*requestSize+len(op.Args)*numberSize)
	c.newLimits = c.newLimits[:0]
	c.limitAt = append(c.limitAt, make([]uint32, max(len(op.Parts)-len(c.limitAt), 0))...)
	for i := range op.Parts {
		part, cost := &op.Parts[i], op.Parts[i].Cost
		if op.Verb == TakeUpTo {
			cost = 1
		}
		if previous == nil || verbs[previous.first.Verb].name != verb.name || i >= len(previous.first.Parts) || !sameLimit(part, &previous.first.Parts[i]) {
			c.limitAt[i] = limitsAt + uint32(len(c.newLimits))
			c.newLimits = appendLimit(c.newLimits, verb.name, part)
		}
		input = appendNumbers(binary.BigEndian.AppendUint16(input, uint16(c.placeOf(r, i))), cost)
		input = binary.BigEndian.AppendUint32(input, c.limitAt[i])
	}
	return append(appendNumbers(input, op.Args...), c.newLimits...)
}

func appendLimit(input []byte, verb string, part *Part) []byte {
	rule, binds := &part.Rule, byte(1)
	if part.Soft {
		binds = 0
	}
	input = appendNumbers(append(append(input, rule.File.Name...), 0), rule.Penalty, rule.Max)
	return append(append(appendNumbers(input, rule.Numbers[:]...), verb...), 0, binds)
}

func appendNumbers(input []byte, numbers ...int64) []byte {
	for _, number := range numbers {
		input = binary.BigEndian.AppendUint64(input, uint64(number))
	}
	return input
}
