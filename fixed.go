package redislimit

import (
	"errors"
	"time"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// FixedWindow admits n units in each window. Windows start at multiples of window from the Unix epoch,
// or see [Limit.FromFirstRequest]. It is the cheapest limit, but lets up to 2n through across a boundary.
func FixedWindow(name string, n int64, window time.Duration) Limit {
	return newLimit(name, &theFixedWindow, algorithm.Spec{N: n, Max: n, Per: window})
}

// FromFirstRequest makes a [FixedWindow] open at a key's first admitted call, not by the clock.
func (l Limit) FromFirstRequest() Limit {
	l.def.FromFirst = true
	return l
}

func (l *Limit) checkFromFirst() error {
	if l.def.FromFirst && l.def.Algorithm != &theFixedWindow {
		return errors.New("FromFirstRequest is only for a FixedWindow")
	}
	return nil
}

// AlgorithmFixedWindow is the kind of a [FixedWindow].
const AlgorithmFixedWindow Algorithm = "fixed_window"

var fixedFile = &script.File{Name: "fixed", ShortString: true}

type fixedWindow struct{}

var theFixedWindow fixedWindow

func (*fixedWindow) ID() string { return string(AlgorithmFixedWindow) }

func (*fixedWindow) Describe(l algorithm.Spec) string { return rateOf(l) }

func (*fixedWindow) Validate(l algorithm.Spec) error {
	return checkPeriod("window", l.Per, shortestPeriod)
}

func (*fixedWindow) Rule(l algorithm.Spec) script.Rule {
	window, code := script.Micros(l.Per), "f"
	if l.FromFirst {
		code = "r"
	}
	return script.Rule{File: fixedFile, State: script.State{Code: code, Period: window}, Numbers: [4]int64{window, script.Flag(l.FromFirst)}}
}

func (*fixedWindow) Explain(l algorithm.Spec, at int64, r script.Report, cost int64) algorithm.Outlook {
	count, ends := r[0], r[1]
	o := algorithm.Outlook{Used: count, Room: l.Max - count, PeriodEnd: ends}
	if count > 0 {
		o.UntilEmpty, o.UntilRefill = script.Until(at, ends), script.Until(at, ends)
	}
	if cost > o.Room {
		o.UntilFits = o.UntilEmpty
	}
	return o
}

func (*fixedWindow) RefundArgs(_ algorithm.Spec, c algorithm.Charge, _ int64) []int64 {
	ends := c.Report[1]
	return []int64{c.Epoch, ends}
}

// LeaseFor is a plain charge, whose units last until the window ends.
func (*fixedWindow) LeaseFor(algorithm.Spec, time.Duration) (script.Verb, []int64) {
	return script.Take, nil
}

func (*fixedWindow) LeaseTerm(at int64, r script.Report, _ []int64) time.Duration {
	return script.Until(at, r[1])
}
