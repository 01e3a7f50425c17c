package redislimit

import (
	"time"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// Overrides changes the limits of chosen keys while a service runs. Package overrides keeps them in Redis.
type Overrides interface {
	// Override returns limit, or the result of its Resize or Ban. It is asked on every call, so it must
	// do no I/O.
	Override(key string, limit Limit) Limit
}

// WithOverrides has every call use the limit that o gives for its key, which is then the Decision's Limit.
func WithOverrides(o Overrides) Option {
	return func(opts *options) error {
		if isNil(o) {
			return invalid("the overrides are nil")
		}
		opts.overrides = o
		return nil
	}
}

// Resize returns the limit with another n, and size as its Max, clamped to the algorithm's ranges. What a key has used
// is kept. Only buckets have a Max apart from n, and a size of 0 scales it with n. An unlimited or a
// suspended limit is returned as it is.
func (l Limit) Resize(n, size int64) Limit {
	if l.def.N <= 0 {
		return l
	}
	n = clamp(n, 1, script.MostUnits)
	if a, ok := l.def.Algorithm.(algorithm.Resizer); ok {
		l.def.N, l.def.Max = a.Resize(l.def.Spec, n, size)
	} else {
		l.def.N, l.def.Max = n, n
	}
	return l
}

// Ban makes the limit refuse until a time on this machine's clock, as a block does, with no trip to Redis.
// It refuses under [Unlimited] too, but not under a [Limit.Shadow]. Peek, Charge and Settle still reach Redis.
func (l Limit) Ban(until time.Time) Limit {
	const latest = 1 << 40 // seconds since 1970, which leaves room for them as microseconds
	l.def.BannedUntil = max(l.def.BannedUntil, clamp(until.Unix(), -1, latest)*1e6+int64(until.Nanosecond()/1e3))
	return l
}
