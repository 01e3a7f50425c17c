package conformance

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/redislimit/redislimit/internal/testkit/model"
)

const (
	us   = time.Microsecond
	ms   = time.Millisecond
	sec  = time.Second
	mins = time.Minute
	hour = time.Hour
)

// origin is where timelines start: a Monday's first instant in UTC, and so the start of a window.
var origin = time.Date(2026, 1, 5, 0, 0, 0, 0, time.UTC)

// A timeline is calls with their answers written out. While the clock runs
// forward the model must give them too, which is the model's own test.
type timeline struct {
	name  string
	steps []step
}

type step struct {
	at   time.Duration // from the origin
	call model.Call
	want []expectation

	bounded bool // from here on the contract allows more than the model's answer
}

// An expectation is one fact about an answer.
type expectation struct {
	text  string
	holds func(Answer) bool
}

func runTimelines(t *testing.T, backend Backend) {
	all := slices.Concat(rateTimelines(), anyRateTimelines(), settleTimelines(), blockTimelines(),
		severalTimelines(), permitTimelines(), quotaTimelines(), clockTimelines(), usageTimelines(), banTimelines(), fairShareTimelines())
	for _, line := range all {
		t.Run(line.name+"/alone", func(t *testing.T) { line.run(t, backend, false) })
		t.Run(line.name+"/as AllowAll", func(t *testing.T) { line.run(t, backend, true) })
	}
}

func (line timeline) run(t *testing.T, backend Backend, asAll bool) {
	s := newSession(t, backend, origin.Add(line.steps[0].at))
	for _, step := range line.steps {
		s.advance(origin.Add(step.at).Sub(s.now))
		if step.bounded {
			s.model = nil
		}
		if asAll {
			step.call = viaAll(step.call)
		}
		answer := s.try(step.call)
		if step.want == nil && answer.Err != nil {
			s.failf("want no error")
		}
		for _, want := range step.want {
			if !want.holds(answer) {
				s.failf("want %s", want.text)
			}
		}
	}
}

// Steps.

func at(offset time.Duration, c model.Call, want ...expectation) step {
	return step{at: offset, call: c, want: want}
}

// repeat returns n like steps, a gap apart.
func repeat(n int, gap time.Duration, first step) []step {
	steps := slices.Repeat([]step{first}, n)
	for i := range steps {
		steps[i].at += time.Duration(i) * gap
	}
	return steps
}

// on returns the offset of an RFC 3339 time.
func on(text string) time.Duration {
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		panic(err)
	}
	return t.Sub(origin)
}

// Limits.

func fixed(n int64, window time.Duration) model.Limit {
	return model.Limit{Algorithm: model.FixedWindow, Name: "api", N: n, Per: window}
}

func fromFirst(n int64, window time.Duration) model.Limit {
	return model.Limit{Algorithm: model.FixedWindow, Name: "api", N: n, Per: window, FromFirst: true}
}

func slidingLog(n int64, window time.Duration) model.Limit {
	return model.Limit{Algorithm: model.SlidingLog, Name: "api", N: n, Per: window}
}

func sliding(n int64, window, precision time.Duration) model.Limit {
	return model.Limit{Algorithm: model.SlidingWindow, Name: "api", N: n, Per: window, Precision: precision}
}

func tokens(n int64, per time.Duration, burst int64) model.Limit {
	return model.Limit{Algorithm: model.TokenBucket, Name: "api", N: n, Per: per, Burst: burst}
}

func leaky(n int64, per time.Duration, capacity int64) model.Limit {
	return model.Limit{Algorithm: model.LeakyBucket, Name: "api", N: n, Per: per, Burst: capacity}
}

func fairShare(n int64, per time.Duration, burst int64, member string) model.Limit {
	return model.Limit{Algorithm: model.FairShare, Name: "api", N: n, Per: per, Burst: burst, Member: member, Weight: 1}
}

func quotaOfOne(unit model.Unit, day int, zoneName string) model.Limit {
	return model.Limit{Algorithm: model.Quota, Name: "api", N: 1, Calendar: model.Calendar{Unit: unit, Day: day, Zone: zone(zoneName)}}
}

func permits(n int64, ttl time.Duration) model.Limit {
	return model.Limit{Algorithm: model.Concurrency, Name: "api", N: n, Per: ttl}
}

func penalty(l model.Limit, d time.Duration) model.Limit {
	l.Penalty = d
	return l
}

func shadow(l model.Limit) model.Limit {
	l.Shadow = true
	return l
}

// banned returns a limit whose ban outlasts every test, by any clock.
func banned(l model.Limit) model.Limit {
	l.BannedUntil = horizon.AddDate(50, 0, 0)
	return l
}

// A Rate makes a limit of n in each period, by one algorithm.
type Rate func(n int64, per time.Duration) model.Limit

// Rates has a Rate for each way of counting over a period.
var Rates = map[string]Rate{
	"fixed window":           fixed,
	"window from first call": fromFirst,
	"sliding log":            slidingLog,
	"sliding window":         func(n int64, per time.Duration) model.Limit { return sliding(n, per, per/10) },
	"token bucket":           func(n int64, per time.Duration) model.Limit { return tokens(n, per, n) },
	"leaky bucket":           func(n int64, per time.Duration) model.Limit { return leaky(n, per, n) },
}

// Calls, on one key unless they name another.

func of(key string, l model.Limit, cost int64) model.Request {
	return model.Request{Key: key, Limit: l, Cost: cost}
}

func allow(l model.Limit, cost int64) model.Call  { return single(model.AllowN, of("k", l, cost)) }
func upTo(l model.Limit, cost int64) model.Call   { return single(model.AllowUpTo, of("k", l, cost)) }
func peek(l model.Limit) model.Call               { return single(model.Peek, of("k", l, 0)) }
func reset(l model.Limit) model.Call              { return single(model.Reset, of("k", l, 0)) }
func unblock(l model.Limit) model.Call            { return single(model.Unblock, of("k", l, 0)) }
func charge(l model.Limit, cost int64) model.Call { return single(model.Charge, of("k", l, cost)) }
func acquire(l model.Limit) model.Call            { return single(model.Acquire, of("k", l, 1)) }
func release(id string) model.Call                { return model.Call{Verb: model.Release, Of: id, Part: model.Whole} }

func all(requests ...model.Request) model.Call {
	return model.Call{Verb: model.AllowAll, Requests: requests}
}

func acquireAll(requests ...model.Request) model.Call {
	return model.Call{Verb: model.AcquireAll, Requests: requests}
}

func block(l model.Limit, d time.Duration) model.Call {
	return model.Call{Verb: model.Block, Requests: []model.Request{of("k", l, 0)}, For: d}
}

func settle(id string, cost int64) model.Call { return settlePart(id, 0, cost) }

func settlePart(id string, part int, cost int64) model.Call {
	return model.Call{Verb: model.Settle, Of: id, Part: part, Cost: cost}
}

// named gives a call an ID, for a later one to settle or release.
func named(id string, c model.Call) model.Call {
	c.ID = id
	return c
}

func keyed(key string, c model.Call) model.Call {
	c.Requests[0].Key = key
	return c
}

// Expectations.

var (
	passes     = field("Allowed", true, func(d model.Decision) bool { return d.Allowed })
	refused    = field("Allowed", false, func(d model.Decision) bool { return d.Allowed })
	blocked    = field("Blocked", true, func(d model.Decision) bool { return d.Blocked })
	notBlocked = field("Blocked", false, func(d model.Decision) bool { return d.Blocked })
	shadowed   = field("Shadowed", true, func(d model.Decision) bool { return d.Shadowed })
)

func field[T comparable](name string, want T, get func(model.Decision) T) expectation {
	return expectation{fmt.Sprint(name, " ", want), func(a Answer) bool { return a.Err == nil && get(a.Decision) == want }}
}

func remaining(n int64) expectation {
	return field("Remaining", n, func(d model.Decision) int64 { return d.Remaining })
}

func remainingAtMost(n int64) expectation {
	return field(fmt.Sprint("Remaining ≤ ", n), true, func(d model.Decision) bool { return d.Remaining <= n })
}

func used(n int64) expectation {
	return field("Used", n, func(d model.Decision) int64 { return d.Used })
}

func periodEnds(offset time.Duration) expectation {
	return field("PeriodEnd", offset, func(d model.Decision) time.Duration { return d.PeriodEnd.Sub(origin) })
}

func refillAfter(wait time.Duration) expectation {
	return field("RefillAfter", wait, func(d model.Decision) time.Duration { return d.RefillAfter })
}

func charged(n int64) expectation {
	return field("Cost", n, func(d model.Decision) int64 { return d.Cost })
}

func retryAfter(wait time.Duration) expectation {
	return field("RetryAfter", wait, func(d model.Decision) time.Duration { return d.RetryAfter })
}

func retryWithin(wait time.Duration) expectation {
	return field(fmt.Sprint("0 < RetryAfter ≤ ", wait), true, func(d model.Decision) bool { return 0 < d.RetryAfter && d.RetryAfter <= wait })
}

func resetAfter(wait time.Duration) expectation {
	return field("ResetAfter", wait, func(d model.Decision) time.Duration { return d.ResetAfter })
}

func delay(wait time.Duration) expectation {
	return field("Delay", wait, func(d model.Decision) time.Duration { return d.Delay })
}

func boundBy(key string) expectation {
	return field("Key", key, func(d model.Decision) string { return d.Key })
}

func fails(err error) expectation {
	return expectation{fmt.Sprint("the error ", err), func(a Answer) bool { return errors.Is(a.Err, err) }}
}

// part expects something of one request's decision.
func part(i int, want expectation) expectation {
	return expectation{fmt.Sprintf("%s in part %d", want.text, i), func(a Answer) bool {
		return i < len(a.Decision.Parts) && want.holds(Answer{Decision: a.Decision.Parts[i]})
	}}
}
