package script

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"
)

// A record's flags, as drivers/run.lua has them.
const (
	flagFits = 1 << iota
	flagMore
	flagHeader
	flagFailed
	unit
)

// A reply is the script's output, being read.
type reply struct {
	rest     string
	messages []any
	garbled  bool
}

// ReadReply hands the script's reply, as go-redis gives it, to the operations. If it isn't fully
// understood they all fail. It returns the messages about single keys.
func (c *Call) ReadReply(value any) (failures []string) {
	var r reply
	if list, ok := value.([]any); ok && len(list) > 1 {
		value, r.messages = list[0], list[1:]
	}
	r.rest, _ = value.(string)
	at := r.number()
	for _, i := range c.order {
		run := &c.runs[i]
		for part := 0; part < len(run.first.Parts) && run.calls > 0; part++ {
			answer, failure := r.record(at)
			if failure != "" {
				failures = append(failures, failure)
				run.fail(part, at, KeyError(failure))
				break
			}
			if !run.answer(part, &answer) {
				r.garbled = true
			}
		}
	}
	if r.garbled || r.rest != "" || len(r.messages) > 0 {
		c.Fail(errGarbled, false)
	}
	return failures
}

func (r *reply) number() int64 {
	const size, most = 8, 1 << 56
	if len(r.rest) < size {
		r.garbled = true
		return 0
	}
	number := binary.BigEndian.Uint64([]byte(r.rest[:size]))
	r.rest, r.garbled = r.rest[size:], r.garbled || number > most
	return int64(number)
}

func (r *reply) record(at int64) (a Answer, failure string) {
	head := r.number()
	if head&flagFailed != 0 {
		if len(r.messages) > 0 {
			failure, _ = r.messages[0].(string)
			r.messages = r.messages[1:]
		}
		r.garbled = r.garbled || failure == ""
		return a, failure
	}
	a = Answer{At: at, Units: head / unit, Fits: head&flagFits != 0, Report: Report{r.number(), r.number()}}
	if head&flagMore != 0 {
		a.Report[2], a.Report[3], a.Report[4] = r.number(), r.number(), r.number()
	}
	if head&flagHeader != 0 {
		a.Blocked, a.Epoch = r.number(), r.number()
	}
	return a, ""
}

// answer hands one part's record to the run's operations, and reports whether it made sense. The record
// is of the state after the whole run. Each admitted caller is shown it as it was after their own call.
func (r *run) answer(part int, record *Answer) bool {
	cost, left := r.first.Parts[part].Cost, record.Units
	for op := r.first; op != nil; op = op.next {
		if op.Err != nil {
			continue
		}
		p := &op.Parts[part]
		p.Answer, p.Err = *record, nil
		switch wanted := cost * op.Calls(); {
		case op.Verb != Take:
			p.Answer.Fits = record.Fits || record.Units > 0
		case left >= wanted:
			left -= wanted
			p.Answer.Rewind(wanted, left)
		default:
			p.Answer.Units, left = left-left%cost, left%cost
		}
	}
	if r.first.Verb == Take {
		return left == 0
	}
	return left <= cost
}

// fail fails one part of the run's operations, and those after it.
func (r *run) fail(part int, at int64, err error) {
	for op := r.first; op != nil; op = op.next {
		for i := part; i < len(op.Parts); i++ {
			op.Parts[i].Answer, op.Parts[i].Err = Answer{At: at}, err
		}
		// If a part was charged all the same, its caller gives that back, as after any part's failure.
		if op.Err == nil && errors.Is(err, ErrNotLocal) && !slices.ContainsFunc(op.Parts[:part], func(p Part) bool { return p.Answer.Units > 0 }) {
			op.Err, op.Unsent = err, true
		}
	}
}

// KeyError is the error that the script's message about one key stands for. It never holds the key.
func KeyError(message string) error {
	switch {
	case strings.HasSuffix(message, "WRONGPERIOD"):
		return ErrWrongPeriod
	case strings.Contains(message, "cript attempted to"): // a key of another node, or a cluster that is down
		return ErrNotLocal
	}
	return errors.New(Redact(message))
}
