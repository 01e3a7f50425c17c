package redislimit

import (
	"cmp"
	"fmt"
	"math/bits"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// TokenBucket admits a burst at once, and n units in every per after that. What a key has used drains
// continuously, at that exact rate. It suits most APIs.
func TokenBucket(name string, n int64, per time.Duration, burst int64) Limit {
	return Limit{algorithm: tokenBucket{}, name: name, spec: spec{n: n, max: burst, per: per}}
}

type tokenBucket struct{}

func (tokenBucket) id() Algorithm { return AlgorithmTokenBucket }

func (tokenBucket) describe(l spec) string { return fmt.Sprintf("%s, burst %d", l.rate(), l.max) }

func (tokenBucket) validate(l spec) error { return validateBucket(l, "burst") }

func validateBucket(l spec, size string) error {
	err := cmp.Or(checkPeriod("per", l.per, shortestPeriod), checkCount(size, l.max, min(l.n, 1), mostUnits))
	if err != nil || l.n <= 0 {
		return err
	}
	// max * per <= century * n, in 128 bits.
	high, low := bits.Mul64(uint64(l.max), uint64(micros(l.per)))
	mostHigh, mostLow := bits.Mul64(uint64(micros(century)), uint64(l.n))
	if high > mostHigh || high == mostHigh && low > mostLow {
		return fmt.Errorf("%s is %d, want one that drains within 100 years at %s", size, l.max, l.rate())
	}
	return nil
}

func (tokenBucket) fill(rule *script.Rule, l spec) { fillBucket(rule, l, "t") }

func fillBucket(rule *script.Rule, l spec, code string) {
	per := micros(l.per)
	rule.File, rule.State.Code, rule.State.Period = script.Bucket, code, per
	// A suspended bucket can still be blocked or reset, and the script divides by its rate.
	rule.Numbers[0], rule.Numbers[1] = max(l.n, 1), per
}

// keepsRate is the place in a bucket's rule of the flag that leaves the stored rate as it is.
const keepsRate = 2

func (tokenBucket) explain(l spec, a script.Answer, cost int64) outlook {
	b := bucketIn(l, &a)
	return outlook{used: b.whole + min(b.fraction, 1), untilFits: b.untilLevel(l.max - cost), untilEmpty: b.untilLevel(0)}
}

// A bucket holds whole + fraction/per units, and drains rate units in every per µs.
type bucket struct{ whole, fraction, rate, per int64 }

func bucketIn(l spec, a *script.Answer) bucket {
	return bucket{whole: a.Report[0], fraction: a.Report[1], rate: cmp.Or(a.Report[2], l.n, 1), per: micros(l.per)}
}

// untilLevel is how long the bucket takes to drain to a level, rounded up.
func (b bucket) untilLevel(level int64) time.Duration {
	if b.whole < level {
		return 0
	}
	wait, _ := mulDiv(b.whole-level, b.per, b.fraction+b.rate-1, b.rate)
	return time.Duration(min(wait, micros(century))) * time.Microsecond
}

// drainedIn is what a limit's bucket drains in d.
func drainedIn(l spec, d time.Duration) (whole, fraction int64) {
	return mulDiv(d.Microseconds(), l.n, 0, micros(l.per))
}

// mulDiv is (a*b + c) / d and its remainder, in 128 bits. The quotient saturates at 2^62.
func mulDiv(a, b, c, d int64) (quotient, remainder int64) {
	const most = 1 << 62
	high, low := bits.Mul64(uint64(a), uint64(b))
	low, carry := bits.Add64(low, uint64(c), 0)
	if high += carry; high >= uint64(d) {
		return most, 0
	}
	q, r := bits.Div64(high, low, uint64(d))
	return int64(min(q, most)), int64(r)
}
