package simulation

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/conformance"
	"github.com/redislimit/redislimit/internal/testkit/model"
)

// afterLeaving is how long the limiter may go on working for a caller who has left.
const afterLeaving = 8 * timeout

// checkCall checks what needs no other call.
func (c *checker) checkCall(call *record) {
	c.seen[string(call.Verb)]++
	c.checkTime(call)
	c.checkError(call)
	if call.Err != nil || !call.decides() {
		return
	}
	c.checkPermit(call)
	if call.waits() && (!call.Decision.Allowed || call.Decision.Delay > 0) {
		c.failf(call, itHappened, "a wait ended with no error, and its caller may not go on")
	}
	if d := call.Decision; call.Verb.HasParts() {
		if want := (conformance.Answer{Decision: model.Summarize(d.Parts)}); len(d.Parts) != len(call.Requests) || !conformance.Agree(call.Answer, want) {
			c.failf(call, trueNumbers, "its parts add up to\n\t%v", want)
		}
	}
	for i, d := range conformance.PartsOf(call.Decision) {
		c.checkDecision(call, call.Requests[i], d)
	}
}

// checkPermit checks that a call has a permit if it needs one, and loses it only for a reason.
func (c *checker) checkPermit(call *record) {
	needsOne := call.takes() && call.Decision.Allowed &&
		slices.ContainsFunc(call.Requests, func(r model.Request) bool { return r.Limit.Algorithm == model.Concurrency })
	if needsOne == call.lost.IsZero() {
		c.failf(call, itHappened, "it has a permit without an admission, or an admission without a permit")
	}
	if !needsOne || !call.lost.Before(c.closed) || !call.replica.link.healthy(span{call.from, call.lost}) {
		return
	}
	if !slices.ContainsFunc(c.history, func(other *record) bool {
		ends := other.Verb == model.Release && other.of == call || other.Verb == model.Reset && other.sharesStateWith(call)
		return ends && !other.from.After(call.lost) && (!other.before(call.span) || other.Err != nil)
	}) {
		c.failf(call, itHappened, "its permit was lost for no reason %s", c.show(instant(call.lost)))
	}
}

func (c *checker) checkTime(call *record) {
	took := call.to.Sub(call.from)
	goesOn := call.leaves.canceled && call.goesOn()
	if call.leaves.after > 0 && took > call.leaves.after && !goesOn {
		c.failf(call, inTime, "its context ended after %v, and it took %v", call.leaves.after, took)
	}
	if most := time.Duration(c.mostTrips(call)) * timeout; took > most+time.Millisecond && !call.waits() {
		c.failf(call, inTime, "it took %v, and its trips may take %v", took, most)
	}
}

// mostTrips returns how many trips a call may make, one after another.
func (c *checker) mostTrips(call *record) int {
	trips := 1
	switch {
	case call.Verb == model.Settle: // one for each charge
		if call.Part == model.Whole {
			trips = len(call.of.Requests)
		}
		for _, other := range c.history {
			if other.of == call.of && other.from.Before(call.from) {
				trips++
			}
		}
	case len(call.Requests) > 1: // look, charge, give back
		trips = 3
	case call.replica.leaseUnits > 0: // a lease that is refused
		trips = 2
	}
	if slices.ContainsFunc(call.requests(), func(r model.Request) bool { return r.Limit.Algorithm == model.Quota }) {
		trips++ // the replica's clock may be in another period
	}
	return trips
}

func (c *checker) checkError(call *record) {
	var want error
	if call.decides() {
		_, want = model.New().Do(call.from, call.withoutWaiting())
	}
	switch err := call.Err; {
	case call.waits() && c.overridesDuring(call) > 0 && (call.isInvalid() || want != nil): // by the limit at some time
	case want != nil:
		if !call.isInvalid() { // of two faults, either may be named
			c.failf(call, trueNumbers, "the model's error is %q", want)
		}
	case err == nil:
	case call.Decision.Allowed:
		c.failf(call, itHappened, "it has both an error and an admission")
	case call.leftEarly():
		c.seen[leftEarly]++
		foreseen := call.waits() && !call.leaves.canceled
		if call.leaves.after == 0 || call.to.Sub(call.from) < call.leaves.after && !foreseen {
			c.failf(call, inTime, "its context had not ended")
		}
	case call.replica.link.healthy(call.span):
		c.failf(call, onlyInOutage, "its link had no fault")
	case errors.Is(err, redislimit.ErrUnavailable):
		c.seen[outageErrors]++
		if call.hasFailureMode() && !slices.ContainsFunc(call.Requests, call.mayFailClosed) {
			c.failf(call, onlyInOutage, "its failure mode should have decided")
		}
	case !errors.Is(err, redislimit.ErrOverloaded):
		c.failf(call, onlyInOutage, "no such error is documented")
	}
}

// mayFailClosed reports whether an outage may give a request an error.
func (c *record) mayFailClosed(r model.Request) bool {
	mode := c.replica.modeFor(r.Limit)
	switch {
	case r.Limit.Shadow:
		return false
	case c.Verb == model.Charge: // success has to mean that it counted
		return mode.Kind != model.FailLocal
	case mode.Kind == model.FailLocal:
		return c.Verb != model.AllowUpTo && c.costOn(model.StateOf(r.Key, r.Limit)) > 2*share(r.Limit, mode).Max()
	}
	return mode.Kind == model.FailClosed
}

func (c *checker) checkDecision(call *record, r model.Request, d model.Decision) {
	switch {
	case d.Key != r.Key || d.Limit != r.Limit:
		c.failf(call, trueNumbers, "the decision isn't about %v", r)
	case d.Remaining < 0 || d.Remaining > r.Limit.Max() || d.Allowed != (d.RetryAfter == 0) || d.RetryAfter < 0:
		c.failf(call, trueNumbers, "no key has such numbers")
	case r.Limit.Shadow && (!d.Allowed || d.Delay > 0):
		c.failf(call, neverLess, "a shadow limit held it back")
	case !call.Decision.Allowed && d.Cost > 0:
		c.failf(call, chargedOnce, "it was refused, and has a cost")
	case d.Cost > max(r.Cost, 1) || d.Cost > r.Limit.Max() && !r.Limit.Shadow && call.takes():
		c.failf(call, trueNumbers, "its cost is more than it asked for, or than can pass")
	case r.Limit.IsBanned() && call.Verb != model.Charge:
		c.checkBan(call, r, d)
	case !d.Degraded:
		if !call.widen(2*timeout, 0).overlaps(instant(d.At)) {
			c.failf(call, redisClock, "it wasn't decided at that time")
		}
	case call.replica.link.healthy(call.span):
		c.failf(call, onlyInOutage, "its link had no fault")
	case call.takes() && call.hasBan():
		// It is refused whatever Redis would say.
	case !call.hasFailureMode() || !r.Limit.Shadow && call.replica.modeFor(r.Limit).Kind == model.FailClosed:
		c.failf(call, onlyInOutage, "it should have failed closed")
	case call.replica.modeFor(r.Limit).Kind == model.FailOpen && !d.Allowed:
		c.failf(call, onlyInOutage, "it should have failed open")
	default:
		c.seen[degraded]++
	}
}

func (r *replica) modeFor(l model.Limit) model.FailureMode { return cmp.Or(l.OnFailure, r.mode) }

// decides reports whether the call gives a decision on its requests.
func (c *record) decides() bool { return c.takes() || c.Verb == model.Peek || c.Verb == model.Charge }

// takes reports whether the call is charged if its requests pass.
func (c *record) takes() bool {
	return c.waits() || slices.Contains([]model.Verb{model.AllowN, model.AllowUpTo, model.AllowAll, model.Acquire, model.AcquireAll}, c.Verb)
}

func (c *record) waits() bool { return c.Verb == model.WaitN || c.Verb == model.WaitAll }

func (c *record) corrects() bool { return c.of != nil }

// goesOn reports whether the call goes through a canceled context.
func (c *record) goesOn() bool { return c.corrects() || c.Verb == model.Charge }

func (c *record) hasFailureMode() bool { return c.takes() || c.Verb == model.Charge }

func (c *record) hasBan() bool {
	return slices.ContainsFunc(c.Requests, func(r model.Request) bool { return r.Limit.IsBanned() })
}

func (c *record) leftEarly() bool {
	return errors.Is(c.Err, context.Canceled) || errors.Is(c.Err, context.DeadlineExceeded)
}

func (c *record) isInvalid() bool {
	return errors.Is(c.Err, redislimit.ErrInvalid) || errors.Is(c.Err, redislimit.ErrTooLarge)
}

// withoutWaiting returns the call that a wait makes in the end.
func (c *record) withoutWaiting() model.Call {
	what := c.Call
	switch what.Verb {
	case model.WaitN:
		what.Verb = model.AllowN
	case model.WaitAll:
		what.Verb = model.AcquireAll
	}
	return what
}
