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

// AlgorithmTokenBucket is the kind of a [TokenBucket].
const AlgorithmTokenBucket Algorithm = "token_bucket"

var bucketFile = &script.File{Name: "tokenbucket", ShortString: true}

// draining is what all the algorithms with a rate and a burst have in common.
type draining struct{}

type tokenBucket struct{ draining }

func (tokenBucket) id() Algorithm { return AlgorithmTokenBucket }

func (draining) describe(l spec) string { return fmt.Sprintf("%s, burst %d", l.rate(), l.max) }

func (draining) validate(l spec) error { return validateBucket(l, "burst") }

func validateBucket(l spec, size string) error {
	err := cmp.Or(checkPeriod("per", l.per, shortestPeriod), checkCount(size, l.max, min(l.n, 1), mostUnits))
	if err != nil || l.n <= 0 {
		return err
	}
	if l.max > drainable(l.n, l.per) {
		return fmt.Errorf("%s is %d, want one that drains within 100 years at %s", size, l.max, l.rate())
	}
	return nil
}

func drainable(n int64, per time.Duration) int64 { return mulDiv(micros(century), n, 0, micros(per)) }

func (draining) resize(l spec, n, burst int64) (int64, int64) {
	if burst == 0 {
		burst = mulDiv(max(l.max, 0), n, l.n-1, l.n)
	}
	return n, clamp(burst, 1, min(drainable(n, max(l.per, shortestPeriod)), mostUnits))
}

func (tokenBucket) rule(l spec) (r script.Rule) {
	r.File, r.State.Code, r.State.Period = bucketFile, "t", micros(l.per)
	// A suspended bucket can still be blocked or reset, and the script divides by its rate.
	r.Numbers = [4]int64{max(l.n, 1), r.State.Period, flag(l.outdated)}
	return r
}

func (tokenBucket) explain(l spec, _ int64, r script.Report, cost int64) outlook {
	b := bucketIn(l, &r)
	used := b.whole + min(b.fraction, 1)
	return outlook{
		used: used, room: l.max - used,
		untilFits: b.untilLevel(l.max - cost), untilRefill: b.untilLevel(max(min(used, l.max)-1, 0)), untilEmpty: b.untilLevel(0),
	}
}

func (tokenBucket) refundArgs(l spec, c charge, returned int64) []int64 {
	b, given, givenFraction := bucketIn(l, &c.report), c.report[3], c.report[4]
	standing, latestOnly := c.units, flag(c.hasTurn)
	return []int64{c.epoch, c.at, b.whole, b.fraction, b.rate, given, givenFraction, standing, returned, latestOnly}
}

// leaseFor keeps a lease's term so short that at most a share of the burst drains in it.
func (tokenBucket) leaseFor(l spec, maxAge time.Duration) (script.Verb, []int64) {
	share := bucket{whole: l.max / leaseShare, rate: l.n, per: micros(l.per)}
	return script.Lease, []int64{micros(min(maxAge, share.untilLevel(0)))}
}

func (tokenBucket) leaseTerm(_ int64, _ script.Report, args []int64) time.Duration {
	return time.Duration(args[0]) * time.Microsecond
}

// turnLevel is the burst, since a call may go as soon as it fits.
func (tokenBucket) turnLevel(l spec, _ int64) int64 { return l.max }

func (draining) untilLevel(l spec, r script.Report, level int64) time.Duration {
	return bucketIn(l, &r).untilLevel(level)
}

func (tokenBucket) drained(l spec, r script.Report, elapsed time.Duration) script.Report {
	b := bucketIn(l, &r)
	whole := mulDiv(elapsed.Microseconds(), b.rate, 0, b.per)
	// The remainder is below per, so it comes out right even if the products overflow.
	if r[0], r[1] = b.whole-whole, b.fraction-(elapsed.Microseconds()*b.rate-whole*b.per); r[1] < 0 {
		r[0], r[1] = r[0]-1, r[1]+b.per
	}
	if r[0] < 0 {
		r[0], r[1] = 0, 0
	}
	return r
}

// A bucket holds whole + fraction/per units, and drains rate units in every per µs.
type bucket struct{ whole, fraction, rate, per int64 }

func bucketIn(l spec, r *script.Report) bucket {
	return bucket{whole: r[0], fraction: r[1], rate: cmp.Or(r[2], l.n, 1), per: micros(l.per)}
}

// untilLevel is how long the bucket takes to drain to a level, rounded up.
func (b bucket) untilLevel(level int64) time.Duration {
	if b.whole < level {
		return 0
	}
	return time.Duration(min(mulDiv(b.whole-level, b.per, b.fraction+b.rate-1, b.rate), micros(century))) * time.Microsecond
}

// mulDiv is (a*b + c) / d, in 128 bits. It saturates at 2^62.
func mulDiv(a, b, c, d int64) int64 {
	const most = 1 << 62
	high, low := bits.Mul64(uint64(a), uint64(b))
	low, carry := bits.Add64(low, uint64(c), 0)
	if high += carry; high >= uint64(d) {
		return most
	}
	quotient, _ := bits.Div64(high, low, uint64(d))
	return int64(min(quotient, most))
}
