package redislimit

import (
	"fmt"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

const (
	shortestTTL = 100 * time.Millisecond
	// permitHint is a refusal's RetryAfter. Nobody knows when a holder will finish.
	permitHint = 100 * time.Millisecond
)

// Concurrency lets n holders run at one time; take a permit with [Limiter.Acquire]. A living holder
// keeps its permit for as long as it likes. A dead one's comes back after ttl, which is at least 100 ms.
func Concurrency(name string, n int64, ttl time.Duration) Limit {
	return Limit{algorithm: concurrency{}, name: name, spec: spec{n: n, max: n, per: ttl}}
}

type concurrency struct{}

func (l *Limit) givesPermits() bool { return l.algorithm == concurrency{} }

func (concurrency) id() Algorithm { return AlgorithmConcurrency }

func (concurrency) describe(l spec) string {
	return fmt.Sprintf("%d at once, ttl %s", l.n, brief(l.per))
}

func (concurrency) validate(l spec) error { return checkPeriod("ttl", l.per, shortestTTL) }

func (concurrency) fill(rule *script.Rule, l spec) {
	ttl := micros(l.per)
	rule.File, rule.State.Code, rule.State.Period, rule.Numbers[0] = script.Permits, "c", ttl, ttl
}

func (concurrency) explain(l spec, a script.Answer, cost int64) outlook {
	held, lastEnds := a.Report[0], a.Report[1]
	o := outlook{used: held, untilEmpty: until(a.At, lastEnds)}
	if held+cost > l.max {
		o.untilFits = permitHint
	}
	return o
}
