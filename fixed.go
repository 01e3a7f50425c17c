package redislimit

import (
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// FixedWindow admits n units in each window. Windows start at multiples of window from the Unix epoch,
// or see [Limit.FromFirstRequest]. It is the cheapest limit, but lets up to 2n through across a boundary.
func FixedWindow(name string, n int64, window time.Duration) Limit {
	return Limit{algorithm: fixedWindow{}, name: name, spec: spec{n: n, max: n, per: window}}
}

type fixedWindow struct{}

func (fixedWindow) id() Algorithm { return AlgorithmFixedWindow }

func (fixedWindow) describe(l spec) string { return l.rate() }

func (fixedWindow) validate(l spec) error { return checkPeriod("window", l.per, shortestPeriod) }

func (fixedWindow) fill(rule *script.Rule, l spec) {
	window := micros(l.per)
	rule.File, rule.State.Code, rule.State.Period, rule.Numbers[0] = script.Fixed, "f", window, window
	if l.fromFirst {
		rule.State.Code, rule.Numbers[1] = "r", 1
	}
}

func (fixedWindow) explain(l spec, a script.Answer, cost int64) outlook {
	count, ends := a.Report[0], a.Report[1]
	o := outlook{used: count}
	if count > 0 {
		o.untilEmpty = until(a.At, ends)
	}
	if count+cost > l.max {
		o.untilFits = o.untilEmpty
	}
	return o
}
