package conformance

import (
	"math/rand/v2"
	"time"

	"github.com/redislimit/redislimit/internal/testkit/model"
)

// clockStep uses a key, steps the clock back, and checks both bounds: nothing
// passes that would not have, and the key waits at most two periods longer.
func clockStep(s *session, r *rand.Rand) {
	l := randomLimit(r, "stepped", pick(r, algorithms[:6]...), randomPeriod(r))
	call := func(cost int64) model.Call {
		return single(pick(r, model.AllowN, model.AllowAll), model.Request{Key: "k", Limit: l, Cost: cost})
	}
	for range 1 + r.IntN(6) {
		s.advance(randomPause(r, l))
		s.do(call(randomCost(r, l)))
	}
	// A key that is full at the instant of the step has nothing to admit after it.
	s.do(single(model.AllowUpTo, model.Request{Key: "k", Limit: l, Cost: l.Max()}))
	cost := randomCost(r, l)
	unstepped := s.do(call(cost))

	step := durationBetween(r, time.Microsecond, pick(r, 3*l.Period(), 10*365*day))
	s.advance(-step)
	stepped := s.do(call(cost))
	if stepped.Allowed || stepped.Remaining > 0 {
		s.failf("the key was full before the clock stepped back %v", step)
	}
	if most := unstepped.RetryAfter + 2*longest(l); stepped.RetryAfter < unstepped.RetryAfter || stepped.RetryAfter > most {
		s.failf("after a step of %v, want a RetryAfter from %v to %v", step, unstepped.RetryAfter, most)
	}

	s.advance(unstepped.RetryAfter - time.Microsecond)
	if s.do(call(cost)).Allowed {
		s.failf("without the step of %v that would be 1µs too soon", step)
	}
	s.advance(stepped.RetryAfter - unstepped.RetryAfter + time.Microsecond)
	if !s.do(call(cost)).Allowed {
		s.failf("RetryAfter has passed")
	}
}

// longest returns the longest that one of a limit's periods lasts.
func longest(l model.Limit) time.Duration {
	switch {
	case l.Algorithm != model.Quota:
		return l.Per
	case l.Calendar.Unit == model.Months:
		return 31*day + time.Hour
	default:
		return l.Period() + time.Hour
	}
}
