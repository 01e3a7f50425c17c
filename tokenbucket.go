package redislimit

import (
	"cmp"
	"fmt"
	"math/bits"
	"time"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// TokenBucket admits a burst at once, and n units in every per after that. What a key has used drains
// continuously, at that exact rate. It suits most APIs.
func TokenBucket(name string, n int64, per time.Duration, burst int64) Limit {
	return newLimit(name, &theTokenBucket, algorithm.Spec{N: n, Max: burst, Per: per})
}

// AlgorithmTokenBucket is the kind of a [TokenBucket].
const AlgorithmTokenBucket Algorithm = "token_bucket"

var bucketFile = &script.File{Name: "tokenbucket", ShortString: true}

// draining is what all the algorithms with a rate and a burst have in common.
type draining struct{}

type tokenBucket struct{ draining }

var theTokenBucket tokenBucket

func (*tokenBucket) ID() string { return string(AlgorithmTokenBucket) }

func (*draining) Describe(l algorithm.Spec) string {
	return fmt.Sprintf("%s, burst %d", rateOf(l), l.Max)
}

func (*draining) Validate(l algorithm.Spec) error { return validateBucket(l, "burst") }

func validateBucket(l algorithm.Spec, size string) error {
	err := cmp.Or(checkPeriod("per", l.Per, shortestPeriod), checkCount(size, l.Max, min(l.N, 1), script.MostUnits))
	if err != nil || l.N <= 0 {
		return err
	}
	if l.Max > drainable(l.N, l.Per) {
		return fmt.Errorf("%s is %d, want one that drains within 100 years at %s", size, l.Max, rateOf(l))
	}
	return nil
}

func drainable(n int64, per time.Duration) int64 {
	return mulDiv(script.Micros(script.Century), n, 0, script.Micros(per))
}

func (*draining) Resize(l algorithm.Spec, n, burst int64) (int64, int64) {
	if burst == 0 {
		burst = mulDiv(max(l.Max, 0), n, l.N-1, l.N)
	}
	return n, clamp(burst, 1, min(drainable(n, max(l.Per, shortestPeriod)), script.MostUnits))
}

func (*tokenBucket) Rule(l algorithm.Spec) (r script.Rule) {
	r.File, r.State.Code, r.State.Period = bucketFile, "t", script.Micros(l.Per)
	// A suspended bucket can still be blocked or reset, and the script divides by its rate.
	r.Numbers = [4]int64{max(l.N, 1), r.State.Period, script.Flag(l.Outdated)}
	return r
}

func (*tokenBucket) Explain(l algorithm.Spec, _ int64, r script.Report, cost int64) algorithm.Outlook {
	b := bucketIn(l, &r)
	used := b.whole + min(b.fraction, 1)
	return algorithm.Outlook{
		Used: used, Room: l.Max - used,
		UntilFits: b.untilLevel(l.Max - cost), UntilRefill: b.untilLevel(max(min(used, l.Max)-1, 0)), UntilEmpty: b.untilLevel(0),
	}
}

func (*tokenBucket) RefundArgs(l algorithm.Spec, c algorithm.Charge, returned int64) []int64 {
	b, given, givenFraction := bucketIn(l, &c.Report), c.Report[3], c.Report[4]
	standing, latestOnly := c.Units, script.Flag(c.HasTurn)
	return []int64{c.Epoch, c.At, b.whole, b.fraction, b.rate, given, givenFraction, standing, returned, latestOnly}
}

// LeaseFor keeps a lease's term so short that at most a share of the burst drains in it.
func (*tokenBucket) LeaseFor(l algorithm.Spec, maxAge time.Duration) (script.Verb, []int64) {
	share := bucket{whole: l.Max / algorithm.LeaseShare, rate: l.N, per: script.Micros(l.Per)}
	return script.Lease, []int64{script.Micros(min(maxAge, share.untilLevel(0)))}
}

func (*tokenBucket) LeaseTerm(_ int64, _ script.Report, args []int64) time.Duration {
	return time.Duration(args[0]) * time.Microsecond
}

// TurnLevel is the burst, since a call may go as soon as it fits.
func (*tokenBucket) TurnLevel(l algorithm.Spec, _ int64) int64 { return l.Max }

func (*draining) UntilLevel(l algorithm.Spec, r script.Report, level int64) time.Duration {
	return bucketIn(l, &r).untilLevel(level)
}

func (*tokenBucket) Drained(l algorithm.Spec, r script.Report, elapsed time.Duration) script.Report {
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

func bucketIn(l algorithm.Spec, r *script.Report) bucket {
	return bucket{whole: r[0], fraction: r[1], rate: cmp.Or(r[2], l.N, 1), per: script.Micros(l.Per)}
}

// untilLevel is how long the bucket takes to drain to a level, rounded up.
func (b bucket) untilLevel(level int64) time.Duration {
	if b.whole < level {
		return 0
	}
	return time.Duration(min(mulDiv(b.whole-level, b.per, b.fraction+b.rate-1, b.rate), script.Micros(script.Century))) * time.Microsecond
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
