package redislimit

import (
	"fmt"
	"time"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// LeakyBucket spaces calls evenly, n units in every per. It admits like a [TokenBucket], up to capacity,
// but gives each call a Delay: callers that wait it out leave at a constant rate. [Limiter.Wait] and the
// middleware do the waiting.
func LeakyBucket(name string, n int64, per time.Duration, capacity int64) Limit {
	return newLimit(name, &theLeakyBucket, algorithm.Spec{N: n, Max: capacity, Per: per})
}

// AlgorithmLeakyBucket is the kind of a [LeakyBucket].
const AlgorithmLeakyBucket Algorithm = "leaky_bucket"

type leakyBucket struct{ tokenBucket }

var theLeakyBucket leakyBucket

func (*leakyBucket) ID() string { return string(AlgorithmLeakyBucket) }

func (*leakyBucket) Describe(l algorithm.Spec) string {
	return fmt.Sprintf("%s, capacity %d", rateOf(l), l.Max)
}

func (*leakyBucket) Validate(l algorithm.Spec) error { return validateBucket(l, "capacity") }

func (b *leakyBucket) Rule(l algorithm.Spec) script.Rule {
	r := b.tokenBucket.Rule(l)
	r.State.Code = "l"
	return r
}

// TurnLevel is the call's own cost, since it goes when all the units ahead of it have drained.
func (*leakyBucket) TurnLevel(_ algorithm.Spec, cost int64) int64 { return cost }

func (*leakyBucket) Paces() {}
