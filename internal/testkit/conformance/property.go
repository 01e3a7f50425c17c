package conformance

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/redislimit/redislimit/internal/testkit/model"
)

// horizon is as far as the clock goes. A century's debt from then still fits Lua's numbers.
var horizon = time.Date(2150, 1, 1, 0, 0, 0, 0, time.UTC)

// mixedCalls compares a random mix of all the calls with the model.
func mixedCalls(s *session, r *rand.Rand) {
	callAtRandom(s, r, RandomLimits(r, 1+r.IntN(3), randomPeriod(r)))
}

// fairShares does the same on a pool, and sometimes another limit. The model holds the total to the
// token bucket's, and the probes show that each member's numbers are true.
func fairShares(s *session, r *rand.Rand) {
	period := randomPeriod(r)
	pool := withOptions(r, randomLimit(r, "pool", model.FairShare, period))
	callAtRandom(s, r, append(withMembers(r, pool), RandomLimits(r, r.IntN(2), period)...))
}

func callAtRandom(s *session, r *rand.Rand, plans []model.Limit) {
	mix := &Mix{Random: r, Keys: []string{"ann", "bob"}[:1+r.IntN(2)], Limits: slices.Clone(plans)}
	changes := oneIn(r, 2)
	for range 80 {
		c := mix.Next(s.nextID())
		if oneIn(r, 20) {
			c = oddCall(r, c)
		}
		answer := s.try(c)
		if c.Verb != model.Charge || s.inexact == nil { // a Charge that saturates has a lower Cost than the model's
			mix.Record(c, answer)
		}
		s.realign()

		switch d := answer.Decision; {
		case d.RetryAfter > 0 && oneIn(r, 3):
			probeRetry(s, c, d)
		case d.Remaining > 0 && c.Verb != model.Settle && oneIn(r, 12):
			probeRemaining(s, d)
		case d.ResetAfter > 0 && d.ResetAfter <= longestPeriod && oneIn(r, 15):
			s.advance(d.ResetAfter - pick(r, 0, time.Microsecond))
		case oneIn(r, 3):
			s.advance(pick(r, time.Microsecond, randomPause(r, pick(r, plans...)), randomPause(r, pick(r, plans...))))
		}
		if changes && oneIn(r, 10) {
			i := r.IntN(len(plans))
			mix.Limits[i] = pick(r, plans[i], replan(r, plans[i]))
		}
	}
}

// oddCall gives a call a cost or a limit from the edge of what is valid, or past it.
func oddCall(r *rand.Rand, c model.Call) model.Call {
	if len(c.Requests) == 0 || c.Verb == model.Reset || c.Verb == model.Block || c.Verb == model.Unblock {
		return c
	}
	request := &c.Requests[0] // so that of two faults in a call, this one is found first
	switch r.IntN(7) {
	case 0:
		if c.Verb != model.Charge { // which counts on a suspended limit, as a timeline shows
			request.Limit.Name, request.Limit.N = "suspended", 0
		}
	case 2, 3:
		for i, other := range c.Requests {
			if other.Key == request.Key && other.Limit.Name == request.Limit.Name {
				c.Requests[i].Limit = banned(other.Limit)
			}
		}
	case 1:
		request.Limit = model.Limit{Algorithm: model.Unlimited, Name: "unlimited"}
	default:
		request.Cost = pick(r, -1, 0, request.Limit.Max(), request.Limit.Max()+1)
	}
	return c
}

// probeRetry checks that a refused call passes after RetryAfter, and no sooner.
func probeRetry(s *session, c model.Call, refusal model.Decision) {
	penalized := false
	for _, r := range c.Requests {
		if r.Limit.N == 0 || r.Limit.IsBanned() || r.Limit.Algorithm == model.Concurrency {
			return // their RetryAfter promises nothing
		}
		penalized = penalized || r.Limit.Penalty > 0
	}
	if refusal.RetryAfter == model.Century || s.now.Add(refusal.RetryAfter).After(horizon.AddDate(-20, 0, 0)) {
		return
	}
	c.ID = ""
	slack := roundingSlack(refusal)
	if refusal.RetryAfter <= slack {
		return
	}
	s.advance(refusal.RetryAfter - slack - time.Microsecond)
	if penalized { // one more refusal could start another penalty, so only look
		s.do(single(model.Peek, model.Request{Key: refusal.Key, Limit: refusal.Limit}))
	} else if s.do(c).Allowed {
		s.failf("that is 1µs before RetryAfter")
	}
	s.advance(2*slack + time.Microsecond)
	if !s.do(c).Allowed {
		s.failf("RetryAfter has passed")
	}
}

// roundingSlack returns how far off a RetryAfter may be. A FairShare's members have their
// levels in floating point, which costs a microsecond for each 200 days that the pool takes to drain.
func roundingSlack(refusal model.Decision) (slack time.Duration) {
	for _, d := range PartsOf(refusal) {
		if d.Limit.Algorithm == model.FairShare {
			slack = max(slack, micros(max(lifetime(d.Limit), d.ResetAfter)>>44))
		}
	}
	return slack
}

// probeRemaining checks that exactly Remaining more units pass.
func probeRemaining(s *session, d model.Decision) {
	l := d.Limit
	if l.Shadow || l.IsStateless() || l.Algorithm == model.Concurrency {
		return
	}
	if got := s.do(single(model.AllowUpTo, model.Request{Key: d.Key, Limit: l, Cost: l.Max()})); got.Cost != d.Remaining {
		s.failf("Remaining was %d", d.Remaining)
	}
}

// longLog takes a log or a sliding window through busy, steady and quiet times,
// so that its stored entries grow, wrap round and shrink, with refunds among them.
func longLog(s *session, r *rand.Rand) {
	const entries = 120 // in a window, at the busiest
	gap := durationBetween(r, time.Millisecond, time.Hour)
	l := model.Limit{Algorithm: model.SlidingLog, Name: "log", N: pick[int64](r, 250, 5000, model.LargestLog), Per: entries * gap}
	if oneIn(r, 3) {
		l.Algorithm, l.Precision = model.SlidingWindow, gap
	}
	usual := l.N / entries

	var admitted []string
	for _, phase := range []struct {
		calls int
		gap   time.Duration
	}{{entries * 5 / 2, gap}, {12, 12 * gap}, {entries / 2, gap / 4}, {1, l.Per * 15 / 16}, {20, gap}} {
		for range phase.calls {
			s.advance(micros(phase.gap/2 + time.Duration(r.Int64N(int64(phase.gap)))))
			request := model.Request{Key: "k", Limit: l, Cost: 1 + r.Int64N(usual)}
			if oneIn(r, 12) {
				request.Cost = l.N - r.Int64N(l.N/2) // its RetryAfter lies deep in the log
			}
			c := single(pick(r, model.AllowN, model.AllowAll), request)
			c.ID = s.nextID()
			if s.do(c).Allowed {
				admitted = append(admitted, c.ID)
			}
			if len(admitted) > 0 && (oneIn(r, 5) || request.Cost > usual) {
				of := pick(r, admitted[max(0, len(admitted)-entries):]...)
				if request.Cost > usual {
					of = admitted[len(admitted)-1] // or it would crowd out the rest
				}
				s.do(model.Call{Verb: model.Settle, Of: of, Cost: pick(r, 0, r.Int64N(usual+2))})
			}
		}
	}
}
