package script

import (
	"errors"
	"strings"
)

// A reply is a script's output, being read.
type reply struct {
	at       int64
	rest     []int64
	failures map[int]string
	short    bool
}

// next reads one record, as state.lua writes it. Granted is in the driver's own units.
func (r *reply) next() Answer {
	size := 3
	if len(r.rest) > 0 && r.rest[0]%2 == 1 {
		size = 8
	}
	if len(r.rest) < size {
		r.short = true
		return Answer{}
	}
	record := r.rest[:size]
	r.rest = r.rest[size:]
	answer := Answer{At: r.at, Granted: record[0] / 2, Report: [5]int64{record[1], record[2]}}
	if size == 8 {
		answer.Blocked, answer.Epoch = record[3], record[4]
		copy(answer.Report[2:], record[5:])
	}
	return answer
}

// failure returns the error of the key at a place in Keys, from 1.
func (r *reply) failure(key int) error {
	if len(r.failures) == 0 {
		return nil
	}
	message, failed := r.failures[key]
	if !failed {
		return nil
	}
	return KeyError(message)
}

// KeyError is the error that a script's message about one key stands for. It never holds the key.
func KeyError(message string) error {
	if strings.HasSuffix(message, "WRONGPERIOD") {
		return ErrWrongPeriod
	}
	if strings.Contains(message, "non local key") {
		return ErrNotLocal
	}
	return errors.New(Redact(message))
}
