package redislimit

import (
	"math"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// Unlimited allows every call, with no trip to Redis. It stands in for a limit where a plan has none.
func Unlimited(name string) Limit {
	return Limit{algorithm: unlimited{}, name: name, spec: spec{max: math.MaxInt64}}
}

// AlgorithmUnlimited is the kind of an [Unlimited] limit.
const AlgorithmUnlimited Algorithm = "unlimited"

type unlimited struct{}

func (l *Limit) isUnlimited() bool { return l.algorithm == unlimited{} }

func (unlimited) id() Algorithm                                     { return AlgorithmUnlimited }
func (unlimited) describe(spec) string                              { return "unlimited" }
func (unlimited) validate(spec) error                               { return nil }
func (unlimited) rule(spec) script.Rule                             { return script.Rule{} }
func (unlimited) explain(spec, int64, script.Report, int64) outlook { return outlook{} }
