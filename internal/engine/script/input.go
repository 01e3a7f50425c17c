package script

import "encoding/binary"

// AppendInput appends the script's last argument, as drivers/batch.lua reads it. It leaves out the
// operations that are no longer wanted.
func (c *Call) AppendInput(input []byte) []byte {
	var previous *run
	var operationsAt, prefetch int
	if c.shortKeys > 1 {
		prefetch = c.shortKeys
	}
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
			operations := input[operationsAt:]
			binary.BigEndian.PutUint16(operations, binary.BigEndian.Uint16(operations)+1)
		default:
			input = binary.BigEndian.AppendUint16(input, uint16(prefetch))
			operationsAt, prefetch = len(input), 0
			input = c.appendRun(input, r, previous)
		}
		previous = r
	}
	return input
}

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
	op, verb := r.first, verbs[r.first.Verb]
	most, least := verb.most*r.calls, verb.least*r.calls
	if op.Verb == TakeUpTo {
		most = op.Parts[0].Cost // calls of one unit each
	}
	input = appendNumbers(binary.BigEndian.AppendUint16(input, 1), most, least)
	input = append(input, byte(len(op.Parts)), byte(len(op.Args)))

	for i := range op.Parts {
		part, rule := &op.Parts[i], &op.Parts[i].Rule
		cost := part.Cost
		if op.Verb == TakeUpTo {
			cost = 1
		}
		input = appendNumbers(binary.BigEndian.AppendUint16(input, uint16(c.placeOf(r, i))), cost)
		known := previous != nil && verbs[previous.first.Verb].name == verb.name &&
			i < len(previous.first.Parts) && sameLimit(part, &previous.first.Parts[i])
		if input = appendFlag(input, !known); !known {
			input = append(append(input, verb.name...), 0)
			input = append(append(input, rule.File.Name...), 0)
			input = appendNumbers(appendFlag(input, !part.Soft), rule.Penalty, rule.Max)
			input = appendNumbers(input, rule.Numbers[:]...)
		}
	}
	return appendNumbers(input, op.Args...)
}

func appendNumbers(input []byte, numbers ...int64) []byte {
	for _, number := range numbers {
		input = binary.BigEndian.AppendUint64(input, uint64(number))
	}
	return input
}

func appendFlag(input []byte, flag bool) []byte {
	if flag {
		return append(input, 1)
	}
	return append(input, 0)
}
