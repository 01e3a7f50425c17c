package redislimit

import (
	"fmt"
	"time"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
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
	return newLimit(name, &theConcurrency, algorithm.Spec{N: n, Max: n, Per: ttl})
}

// AlgorithmConcurrency is the kind of a [Concurrency] limit.
const AlgorithmConcurrency Algorithm = "concurrency"

var concurrencyFile = &script.File{Name: "concurrency"}

type concurrency struct{}

var theConcurrency concurrency

func (*concurrency) GivesPermits() {}

func (*concurrency) ID() string { return string(AlgorithmConcurrency) }

func (*concurrency) Describe(l algorithm.Spec) string {
	return fmt.Sprintf("%d at once, ttl %s", l.N, brief(l.Per))
}

func (*concurrency) Validate(l algorithm.Spec) error { return checkPeriod("ttl", l.Per, shortestTTL) }

func (*concurrency) Rule(l algorithm.Spec) script.Rule {
	ttl := script.Micros(l.Per)
	return script.Rule{File: concurrencyFile, State: script.State{Code: "c", Period: ttl}, Numbers: [4]int64{ttl}}
}

func (*concurrency) Explain(l algorithm.Spec, at int64, r script.Report, cost int64) algorithm.Outlook {
	held, lastEnds := r[0], r[1]
	o := algorithm.Outlook{Used: held, Room: l.Max - held, UntilEmpty: script.Until(at, lastEnds)}
	if held > 0 {
		o.UntilRefill = permitHint
	}
	if cost > o.Room {
		o.UntilFits = permitHint
	}
	return o
}

// Work is for the several commands that a sorted set takes.
func (*concurrency) Work(algorithm.Spec, script.Verb) int { return 1 }
