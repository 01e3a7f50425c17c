package redislimit

import (
	"fmt"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// LeakyBucket spaces calls evenly, n units in every per. It admits like a [TokenBucket], up to capacity,
// but gives each call a Delay: callers that wait it out leave at a constant rate. [Limiter.Wait] and the
// middleware do the waiting.
func LeakyBucket(name string, n int64, per time.Duration, capacity int64) Limit {
	return Limit{algorithm: leakyBucket{}, name: name, spec: spec{n: n, max: capacity, per: per}}
}

// AlgorithmLeakyBucket is the kind of a [LeakyBucket].
const AlgorithmLeakyBucket Algorithm = "leaky_bucket"

type leakyBucket struct{ tokenBucket }

func (leakyBucket) id() Algorithm { return AlgorithmLeakyBucket }

func (leakyBucket) describe(l spec) string { return fmt.Sprintf("%s, capacity %d", l.rate(), l.max) }

func (leakyBucket) validate(l spec) error { return validateBucket(l, "capacity") }

func (b leakyBucket) rule(l spec) script.Rule {
	r := b.tokenBucket.rule(l)
	r.State.Code = "l"
	return r
}

// turnLevel is the call's own cost, since it goes when all the units ahead of it have drained.
func (leakyBucket) turnLevel(_ spec, cost int64) int64 { return cost }

func (leakyBucket) paces() {}
