package script

import "slices"

// A plainCall merges its operations by rule, then by key, then into runs of one cost, so that Redis
// works once for all the callers of a hot key.
type plainCall struct {
	rules groups[Rule, groups[string, []*Op]]
	last  int // most operations have the rule of the one before
	runs  []run
	sent  []*Op // the runs' operations, in order
}

type run struct {
	key   int // its place in Keys, from 1
	calls int
}

func (c *plainCall) reset() {
	c.rules.reset()
	c.last = 0
}

func (c *plainCall) add(op *Op) {
	part := &op.Parts[0]
	if c.last == len(c.rules.keys) || c.rules.keys[c.last] != part.Rule {
		var added bool
		if c.last, added = c.rules.find(part.Rule); added {
			c.rules.values[c.last].reset()
		}
	}
	tags := &c.rules.values[c.last]
	i, added := tags.find(part.Tag)
	if added {
		tags.values[i] = tags.values[i][:0]
	}
	tags.values[i] = append(tags.values[i], op)
}

func (c *plainCall) nameKeys(p *Plan) {
	for i := range c.rules.keys {
		p.name(&c.rules.keys[i].State, c.rules.values[i].keys...)
	}
}

func (c *plainCall) appendInput(input []int64, _ []*Op) []int64 {
	c.runs, c.sent = c.runs[:0], c.sent[:0]
	key := 0
	for i := range c.rules.keys {
		tags := &c.rules.values[i]
		input = c.rules.keys[i].appendTo(append(input, int64(len(tags.keys))))
		previous := 0 // where the last key's runs start, just after the number of keys that have them
		for _, ops := range tags.values {
			key++
			start := len(input) + 1
			input = c.appendRuns(append(input, 1), key, ops)
			if previous > 0 && slices.Equal(input[previous:start-1], input[start:]) {
				input = input[:start-1]
				input[previous-1]++
			} else {
				previous = start
			}
		}
	}
	return input
}

func (c *plainCall) appendRuns(input []int64, key int, ops []*Op) []int64 {
	count := len(input)
	input = append(input, 0)
	var previous *Op
	for _, op := range ops {
		if !op.wanted() {
			continue
		}
		cost := op.Parts[0].Cost
		if previous == nil || op.Verb != previous.Verb || op.Verb == TakeUpTo || cost != previous.Parts[0].Cost {
			input[count]++
			c.runs = append(c.runs, run{key: key})
			switch op.Verb {
			case TakeUpTo:
				input = append(input, 0, cost)
			case Look:
				input = append(input, 1, 0)
			default:
				input = append(input, cost, 0)
			}
		}
		if op.Verb == Take {
			input[len(input)-1]++
		}
		c.runs[len(c.runs)-1].calls++
		c.sent, previous = append(c.sent, op), op
	}
	return input
}

func (c *plainCall) answer(r *reply, _ []*Op) {
	ops := c.sent
	for _, run := range c.runs {
		answer, err := r.next(), r.failure(run.key)
		for i, op := range ops[:run.calls] {
			part := &op.Parts[0]
			part.Answer, part.Err = answer, err
			if op.Verb != Take {
				continue
			}
			// The record is of the state after the whole run. Each admitted caller is shown it as it
			// was after their own call.
			part.Answer.Granted = 0
			if later := answer.Granted - 1 - int64(i); later >= 0 {
				part.Answer.Granted, part.Answer.Blocked = part.Cost, 0
				part.Answer.Report[0] -= later * part.Cost
			}
		}
		ops = ops[run.calls:]
	}
}
