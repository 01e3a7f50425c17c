package script

// A generalCall keeps its operations in order of arrival, and sends each rule and key once.
type generalCall struct {
	rules groups[Rule, struct{}]
	keys  groups[ruledTag, struct{}]
	parts []int // for each part of each operation, its key's place in Keys, from 1
}

// undecided is what All and Check grant a part that they left alone, because another part's key failed.
const undecided = 2

type ruledTag struct {
	rule int
	tag  string
}

func (c *generalCall) reset() {
	c.rules.reset()
	c.keys.reset()
	c.parts = c.parts[:0]
}

func (c *generalCall) add(op *Op) {
	for i := range op.Parts {
		rule, _ := c.rules.find(op.Parts[i].Rule)
		key, _ := c.keys.find(ruledTag{rule, op.Parts[i].Tag})
		c.parts = append(c.parts, key+1)
	}
}

func (c *generalCall) nameKeys(p *Plan) {
	for _, key := range c.keys.keys {
		p.name(&c.rules.keys[key.rule].State, key.tag)
	}
}

func (c *generalCall) appendInput(input []int64, ops []*Op) []int64 {
	input = append(input, int64(len(c.rules.keys)))
	for i := range c.rules.keys {
		input = c.rules.keys[i].appendTo(append(input, int64(c.rules.keys[i].File)))
	}
	for _, key := range c.keys.keys {
		input = append(input, int64(key.rule+1))
	}

	count, keys := len(input), c.parts
	input = append(input, 0)
	for _, op := range ops {
		if op.wanted() {
			input[count]++
			input = append(input, int64(op.Verb), int64(len(op.Parts)), int64(len(op.Args)))
			for i := range op.Parts {
				var soft int64
				if op.Parts[i].Soft {
					soft = 1
				}
				input = append(input, int64(keys[i]), op.Parts[i].Cost, soft)
			}
			input = append(input, op.Args...)
		}
		keys = keys[len(op.Parts):]
	}
	return input
}

func (c *generalCall) answer(r *reply, ops []*Op) {
	keys := c.parts
	for _, op := range ops {
		for i := 0; i < len(op.Parts) && op.Err == nil; i++ {
			part := &op.Parts[i]
			part.Answer, part.Err = r.next(), r.failure(keys[i])
			if op.Verb != All && op.Verb != Check {
				continue
			}
			if part.Err == nil && part.Answer.Granted == undecided {
				part.Err = ErrApart
			}
			part.Answer.Granted = part.Answer.Granted % undecided * part.Cost
		}
		keys = keys[len(op.Parts):]
	}
}
