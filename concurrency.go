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

// AlgorithmConcurrency is the kind of a [Concurrency] limit.
const AlgorithmConcurrency Algorithm = "concurrency"

var concurrencyFile = &script.File{Name: "concurrency"}

type concurrency struct{}

func (concurrency) givesPermits() {}

func (concurrency) id() Algorithm { return AlgorithmConcurrency }

func (concurrency) describe(l spec) string {
	return fmt.Sprintf("%d at once, ttl %s", l.n, brief(l.per))
}

func (concurrency) validate(l spec) error { return checkPeriod("ttl", l.per, shortestTTL) }

func (concurrency) rule(l spec) script.Rule {
	ttl := micros(l.per)
	return script.Rule{File: concurrencyFile, State: script.State{Code: "c", Period: ttl}, Numbers: [4]int64{ttl}}
}

func (concurrency) explain(l spec, at int64, r script.Report, cost int64) outlook {
	held, lastEnds := r[0], r[1]
	o := outlook{used: held, room: l.max - held, untilEmpty: until(at, lastEnds)}
	if held > 0 {
		o.untilRefill = permitHint
	}
	if cost > o.room {
		o.untilFits = permitHint
	}
	return o
}

// work is for the several commands that a sorted set takes.
func (concurrency) work(spec, script.Verb) int { return 1 }
