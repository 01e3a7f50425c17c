package redislimit

import (
	"math"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// Unlimited allows every call, with no trip to Redis. It stands in for a limit where a plan has none.
func Unlimited(name string) Limit {
	l := newLimit(name, &theUnlimited, algorithm.Spec{Max: math.MaxInt64})
	l.def.Unlimited = true
	return l
}

// AlgorithmUnlimited is the kind of an [Unlimited] limit.
const AlgorithmUnlimited Algorithm = "unlimited"

type unlimited struct{}

var theUnlimited unlimited

func (*unlimited) ID() string                      { return string(AlgorithmUnlimited) }
func (*unlimited) Describe(algorithm.Spec) string  { return "unlimited" }
func (*unlimited) Validate(algorithm.Spec) error   { return nil }
func (*unlimited) Rule(algorithm.Spec) script.Rule { return script.Rule{} }
func (*unlimited) Explain(algorithm.Spec, int64, script.Report, int64) algorithm.Outlook {
	return algorithm.Outlook{}
}
