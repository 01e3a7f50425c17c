package redislimit

import (
	"errors"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// FixedWindow admits n units in each window. Windows start at multiples of window from the Unix epoch,
// or see [Limit.FromFirstRequest]. It is the cheapest limit, but lets up to 2n through across a boundary.
func FixedWindow(name string, n int64, window time.Duration) Limit {
	return Limit{algorithm: fixedWindow{}, name: name, spec: spec{n: n, max: n, per: window}}
}

// FromFirstRequest makes a [FixedWindow] open at a key's first admitted call, not by the clock.
func (l Limit) FromFirstRequest() Limit {
	l.fromFirst = true
	return l
}

func (l *Limit) checkFromFirst() error {
	if l.fromFirst && l.algorithm != (fixedWindow{}) {
		return errors.New("FromFirstRequest is only for a FixedWindow")
	}
	return nil
}

// AlgorithmFixedWindow is the kind of a [FixedWindow].
const AlgorithmFixedWindow Algorithm = "fixed_window"

var fixedFile = &script.File{Name: "fixed", ShortString: true}

type fixedWindow struct{}

func (fixedWindow) id() Algorithm { return AlgorithmFixedWindow }

func (fixedWindow) describe(l spec) string { return l.rate() }

func (fixedWindow) validate(l spec) error { return checkPeriod("window", l.per, shortestPeriod) }

func (fixedWindow) rule(l spec) script.Rule {
	window, code := micros(l.per), "f"
	if l.fromFirst {
		code = "r"
	}
	return script.Rule{File: fixedFile, State: script.State{Code: code, Period: window}, Numbers: [4]int64{window, flag(l.fromFirst)}}
}

func (fixedWindow) explain(l spec, at int64, r script.Report, cost int64) outlook {
	count, ends := r[0], r[1]
	o := outlook{used: count, room: l.max - count, periodEnd: ends}
	if count > 0 {
		o.untilEmpty, o.untilRefill = until(at, ends), until(at, ends)
	}
	if cost > o.room {
		o.untilFits = o.untilEmpty
	}
	return o
}

func (fixedWindow) refundArgs(_ spec, c charge, _ int64) []int64 {
	ends := c.report[1]
	return []int64{c.epoch, ends}
}

// leaseFor is a plain charge, whose units last until the window ends.
func (fixedWindow) leaseFor(spec, time.Duration) (script.Verb, []int64) { return script.Take, nil }

func (fixedWindow) leaseTerm(at int64, r script.Report, _ []int64) time.Duration {
	return until(at, r[1])
}
