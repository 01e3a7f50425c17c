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

type leakyBucket struct{ tokenBucket }

func (leakyBucket) id() Algorithm { return AlgorithmLeakyBucket }

func (leakyBucket) describe(l spec) string { return fmt.Sprintf("%s, capacity %d", l.rate(), l.max) }

func (leakyBucket) validate(l spec) error { return validateBucket(l, "capacity") }

func (leakyBucket) fill(rule *script.Rule, l spec) { fillBucket(rule, l, "l") }

func (l *Limit) isPaced() bool { return l.algorithm == leakyBucket{} }

func (l *Limit) isBucket() bool { return l.isPaced() || l.algorithm == tokenBucket{} }

// turn is how long the units ahead of a call take to drain, when the answer includes its own `charged`.
func turn(l spec, a *script.Answer, charged int64) time.Duration {
	return bucketIn(l, a).untilLevel(charged)
}
