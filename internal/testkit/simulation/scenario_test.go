package simulation

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/redislimit/redislimit/internal/testkit/model"
)

const (
	timeout = 200 * time.Millisecond
	// longestDelay leaves a trip time for its handshake, its place in the queue and a missing script.
	longestDelay = timeout / 40
)

// A scenario is what a seed draws before the first call. Each feature is off in many scenarios, so
// that it doesn't hide the faults of the others.
type scenario struct {
	start     time.Time // on Redis's clock
	clock     clock
	period    time.Duration // about how long a unit counts
	shards    int
	keys      []string
	plans     [][]model.Limit // for each limit, the numbers and members that it may be called with
	replicas  []options
	overrides []override

	waits     bool
	deadlines bool // some callers leave early
}

// options are a replica's.
type options struct {
	mode       model.FailureMode
	leaseUnits int64
	leaseAge   time.Duration
	refusalAge time.Duration
	delay      time.Duration
	faults     []fault
}

// midnight ends a day, a week and a month. It comes during the scenario.
var midnight = time.Date(2091, time.October, 1, 0, 0, 0, 0, time.UTC)

// periodsOfCalls is how long a scenario lasts.
const periodsOfCalls = 4

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func oneIn(r *rand.Rand, n int) bool { return r.IntN(n) == 0 }

// upTo returns a whole number of microseconds, from 1 to d.
func upTo(r *rand.Rand, d time.Duration) time.Duration {
	return time.Duration(1+r.Int64N(d.Microseconds())) * time.Microsecond
}

func drawScenario(r *rand.Rand) scenario {
	s := scenario{
		clock:     clock{pick(r, 0, 700*time.Millisecond, -time.Minute, 50*time.Hour, -50*time.Hour)},
		period:    pick(r, time.Second, 3*time.Second, 10*time.Second),
		shards:    pick(r, 1, 1, 2),
		keys:      []string{"ann", "bob", "eve"}[:pick(r, 1, 1, 2, 3)],
		waits:     oneIn(r, 3),
		deadlines: oneIn(r, 3),
	}
	s.start = midnight.Add(-upTo(r, periodsOfCalls*s.period))

	leases, refusals, faults, changes := oneIn(r, 3), oneIn(r, 3), oneIn(r, 2), oneIn(r, 3)
	for i := range 1 + r.IntN(3) {
		l := drawLimit(r, string(rune('a'+i)), s.period, leases)
		plans := []model.Limit{l}
		if changes {
			plans = append(plans, drawNumbers(r, l, leases))
		}
		s.plans = append(s.plans, withMembers(r, plans))
	}
	for range pick(r, 0, 0, 0, 3) {
		s.overrides = append(s.overrides, s.drawOverride(r))
	}
	for range 2 + r.IntN(2) {
		o := options{mode: drawMode(r), delay: pick(r, longestDelay/10, longestDelay, longestDelay)}
		if leases && !oneIn(r, 4) {
			o.leaseUnits, o.leaseAge = pick[int64](r, 4, 1000), pick(r, s.period/20, s.period/4, 2*s.period)
		}
		if refusals && !oneIn(r, 4) {
			o.refusalAge = pick(r, s.period/10, s.period, time.Hour)
		}
		if faults && !oneIn(r, 4) {
			o.faults = s.drawFaults(r)
		}
		s.replicas = append(s.replicas, o)
	}
	return s
}

func drawMode(r *rand.Rand) model.FailureMode {
	local := model.FailureMode{Kind: model.FailLocal, Replicas: 1 + r.IntN(4)}
	return pick(r, model.FailureMode{Kind: model.FailClosed}, model.FailureMode{Kind: model.FailOpen}, local, local)
}

func (s scenario) drawFaults(r *rand.Rand) []fault {
	faults := make([]fault, 1+r.IntN(3))
	for i := range faults {
		from := s.start.Add(upTo(r, periodsOfCalls*s.period))
		length := upTo(r, pick(r, timeout, s.period/2, s.period))
		faults[i] = fault{span{from, from.Add(length)}, pick(r, down, down, stalled, slowReplies, lostReplies), r.IntN(s.shards)}
	}
	return faults
}

func drawLimit(r *rand.Rand, name string, period time.Duration, leases bool) model.Limit {
	l := model.Limit{Name: name, Per: period, Shadow: oneIn(r, 8)}
	l.Algorithm = pick(r, model.TokenBucket, model.LeakyBucket, model.FixedWindow, model.Quota,
		model.SlidingLog, model.SlidingWindow, model.Concurrency, model.FairShare)
	if leases && !oneIn(r, 3) {
		l.Algorithm = pick(r, model.TokenBucket, model.FixedWindow, model.Quota)
	}
	switch l.Algorithm {
	case model.FixedWindow:
		l.FromFirst = oneIn(r, 3)
	case model.SlidingWindow:
		l.Precision = period / pick[time.Duration](r, 1, 4, 100)
	case model.Quota:
		l.Per, l.Calendar = 0, model.Calendar{Unit: pick(r, model.Days, model.Weeks, model.Months), Zone: time.UTC}
		if l.Calendar.Unit == model.Months {
			l.Calendar.Day = pick(r, 1, 15)
		}
	case model.Concurrency:
		l.Per = pick(r, period, neverRenewed)
	}
	if oneIn(r, 5) {
		l.Penalty = upTo(r, period/2)
	}
	if oneIn(r, 4) {
		l.OnFailure = drawMode(r)
	}
	return drawNumbers(r, l, leases)
}

// withMembers gives each of a FairShare's plans to a few members.
func withMembers(r *rand.Rand, plans []model.Limit) (all []model.Limit) {
	if plans[0].Algorithm != model.FairShare {
		return plans
	}
	for _, member := range []string{"hog", "small", "new"} {
		weight := pick(r, 1, 1, 5)
		for _, plan := range plans {
			plan.Member, plan.Weight = member, weight
			all = append(all, plan)
		}
	}
	return all
}

// neverRenewed is the ttl of a permit that a scenario is too short to renew.
const neverRenewed = time.Hour

// drawNumbers gives a limit its counts. A lease needs large ones, since it takes at most a tenth.
func drawNumbers(r *rand.Rand, l model.Limit, large bool) model.Limit {
	draw := func() int64 {
		if l.Algorithm == model.Concurrency {
			return 1 + r.Int64N(4)
		}
		if large || oneIn(r, 4) {
			return 20 + r.Int64N(100)
		}
		return 2 + r.Int64N(12)
	}
	if l.N = draw(); l.IsBucket() {
		l.Burst = pick(r, l.N, draw())
	}
	return l
}

func (s scenario) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%d shards, whose clock is %v ahead; limits %v", s.shards, s.clock.skew, s.plans)
	for _, o := range s.overrides {
		fmt.Fprintf(&text, "\noverride of %s %s: ban %t, %v", o.key, s.show(o.span), o.ban, o.plan)
	}
	for i, o := range s.replicas {
		fmt.Fprintf(&text, "\nreplica %d: %v, leases of %d for %v, refusals for %v", i, o.mode, o.leaseUnits, o.leaseAge, o.refusalAge)
		for _, f := range o.faults {
			fmt.Fprintf(&text, "; shard %d %s %s", f.shard, f.kind, s.show(f.span))
		}
	}
	return text.String()
}

// show writes a span in seconds from the start.
func (s scenario) show(when span) string {
	return fmt.Sprintf("[%.6f, %.6f]", when.from.Sub(s.start).Seconds(), when.to.Sub(s.start).Seconds())
}
