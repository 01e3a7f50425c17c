package conformance

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/redislimit/redislimit/internal/testkit/model"
)

const (
	day           = 24 * time.Hour
	longestPeriod = 400 * day
	mostSlots     = 1000

	// Permits are renewed by the real clock, which must not come round to them.
	shortestTTL = 30 * time.Minute
)

// The first five are the algorithms that count calls over a period.
var algorithms = []model.Algorithm{
	model.FixedWindow, model.SlidingLog, model.SlidingWindow, model.TokenBucket, model.LeakyBucket,
	model.Quota, model.Concurrency,
}

// Zones with skipped and repeated midnights, odd offsets and odd changes of offset.
var zones = []*time.Location{
	time.UTC, zone("America/New_York"), zone("America/Santiago"), zone("America/Havana"), zone("Asia/Beirut"),
	zone("Asia/Kathmandu"), zone("Australia/Lord_Howe"), zone("Pacific/Kiritimati"), zone("Pacific/Pago_Pago"),
}

func zone(name string) *time.Location {
	z, err := time.LoadLocation(name)
	if err != nil {
		panic(err) // the zones are compiled in
	}
	return z
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func oneIn(r *rand.Rand, n int) bool { return r.IntN(n) == 0 }

// between returns a number from low to high, where low is positive. Each order
// of magnitude is as likely as the next, and both ends are common.
func between(r *rand.Rand, low, high int64) int64 {
	if oneIn(r, 5) {
		return min(max(pick(r, low, high-1, high), low), high)
	}
	n := float64(low) * math.Pow(float64(high+1)/float64(low), r.Float64())
	return min(max(int64(n), low), high)
}

func durationBetween(r *rand.Rand, low, high time.Duration) time.Duration {
	return time.Duration(between(r, low.Microseconds(), max(low, high).Microseconds())) * time.Microsecond
}

func randomStart(r *rand.Rand) time.Time {
	return origin.Add(micros(time.Duration(r.Int64N(int64(8 * 365 * day)))))
}

// randomPeriod returns a round period, or any valid one.
func randomPeriod(r *rand.Rand) time.Duration {
	if oneIn(r, 2) {
		return pick(r, time.Second, 13*time.Second, time.Minute, time.Hour, day, 30*day)
	}
	return durationBetween(r, time.Millisecond, longestPeriod)
}

// randomLimit returns a valid limit whose periods are near the given one.
func randomLimit(r *rand.Rand, name string, algorithm model.Algorithm, period time.Duration) model.Limit {
	l := model.Limit{Algorithm: algorithm, Name: name, Per: period}
	switch algorithm {
	case model.FixedWindow:
		l.FromFirst = oneIn(r, 2)
	case model.SlidingWindow:
		slots := time.Duration(between(r, 1, min(mostSlots, period.Milliseconds())))
		l.Precision = micros(period / slots)
		l.Per = l.Precision * slots
	case model.Quota:
		l.Per, l.Calendar = 0, model.Calendar{Unit: pick(r, model.Days, model.Weeks, model.Months), Zone: pick(r, zones...)}
		if l.Calendar.Unit == model.Months {
			l.Calendar.Day = pick(r, 1, 1, 15, 28, 29, 30, 31)
		}
	case model.FairShare:
		l.Member, l.Weight = "member", 1
	case model.Concurrency:
		l.Per = max(period, shortestTTL)
	}
	return replan(r, l)
}

// replan gives a limit new counts, which leaves its state its own.
func replan(r *rand.Rand, l model.Limit) model.Limit {
	most := pick[int64](r, 12, 12, 1000, model.MaxCount)
	switch l.Algorithm {
	case model.SlidingLog:
		most = min(most, model.LargestLog)
	case model.Concurrency:
		most = 4
	}
	l.N = between(r, 1, most)
	if l.IsBucket() {
		// In floating point, and so a little short of a century's worth.
		refills := float64(l.N) * float64(model.Century) / float64(l.Per) * (1 - 1e-12)
		l.Burst = between(r, 1, int64(min(refills, float64(most))))
		if oneIn(r, 3) {
			l.Burst = l.N
		}
	}
	return l
}

// randomCost returns a cost that could fit: often 1, and often a good share of the limit.
func randomCost(r *rand.Rand, l model.Limit) int64 {
	most := max(l.Max(), 1)
	if l.Algorithm == model.Concurrency {
		return 1
	}
	return pick(r, 1, between(r, 1, most), 1+r.Int64N(most), 1+r.Int64N((most+3)/4))
}

// lifetime returns about how long a full limit takes to empty.
func lifetime(l model.Limit) time.Duration {
	if l.IsBucket() && l.N > 0 {
		return micros(time.Duration(float64(l.Per)*float64(l.Burst)/float64(l.N))) + time.Microsecond
	}
	return max(l.Period(), time.Microsecond)
}

// randomPause returns a pause in which some or all of a limit's units may stop counting.
func randomPause(r *rand.Rand, l model.Limit) time.Duration {
	life := min(lifetime(l), longestPeriod)
	return micros(time.Duration(r.Int64N(int64(pick(r, life/50, life/8, life/8, life/2, life*3/2)) + 2000)))
}

// withMembers returns a FairShare as each of a few members uses it.
func withMembers(r *rand.Rand, pool model.Limit) (limits []model.Limit) {
	for _, member := range []string{"hog", "small", "new"} {
		pool.Member, pool.Weight = member, int(pick(r, 1, 1, between(r, 1, 1000)))
		limits = append(limits, pool)
	}
	return limits
}

// RandomLimits returns n limits of different names and any algorithms, with
// periods near the given one. Some have a penalty, and some are shadows.
func RandomLimits(r *rand.Rand, n int, period time.Duration) []model.Limit {
	limits := make([]model.Limit, n)
	for i := range limits {
		limits[i] = withOptions(r, randomLimit(r, string(rune('a'+i)), pick(r, algorithms...), period))
	}
	return limits
}

func withOptions(r *rand.Rand, l model.Limit) model.Limit {
	l.Shadow = oneIn(r, 7)
	if oneIn(r, 5) {
		l.Penalty = randomPause(r, l) + time.Millisecond
	}
	return l
}
