package redislimit

import (
	"time"

	"github.com/redislimit/redislimit/internal/engine/decide"
)

// A Decision is the answer to a call. Exactly Remaining more units would pass at the time At, and a
// refused call would pass after RetryAfter, but not a microsecond sooner.
type Decision struct {
	Allowed     bool
	Key         string
	Limit       Limit         // for AllowAll, the one that binds
	At          time.Time     // by Redis's clock
	Cost        int64         // units this call was charged
	Remaining   int64         // whole units that would pass now, after this call; never negative
	Used        int64         // units that count now: past Max in debt, and true while blocked
	RetryAfter  time.Duration // 0 when allowed
	RefillAfter time.Duration // until Remaining next grows; 0 if nothing counts
	ResetAfter  time.Duration // until nothing counts against the key
	PeriodEnd   time.Time     // a Quota's or FixedWindow's, for an unused key too
	Delay       time.Duration // LeakyBucket: wait this long before going on
	Blocked     bool          // refused, and shut out by a penalty, a Block or a ban
	Shadowed    bool          // a Shadow limit would have refused
	Degraded    bool          // Redis did not answer and the failure mode decided
	Parts       []Decision    // AllowAll: one for each request, in order

	receipt receipt
}

// fill gives d the numbers of a result. The wait is that of a call of some cost.
func (l *Limiter) fill(d *Decision, req *decide.Request, res *decide.Result, cost int64) {
	e := l.decider.Explain(req, res, cost)
	d.setState(&e)
	d.Allowed, d.RetryAfter, d.Delay = e.Allowed, e.RetryAfter, e.Delay
	d.Blocked, d.Shadowed, d.Degraded = e.Blocked, e.Shadowed, e.Degraded
}

// setState sets the numbers that are about the key, not the call.
func (d *Decision) setState(e *decide.Explanation) {
	d.At, d.Remaining, d.Used, d.PeriodEnd = e.At, e.Remaining, e.Used, e.PeriodEnd
	d.RefillAfter, d.ResetAfter = e.RefillAfter, e.ResetAfter
}

// markAllowed is for a call that has gone through, whatever is left for the next.
func (d *Decision) markAllowed() {
	d.Allowed, d.RetryAfter, d.Delay, d.Blocked, d.Shadowed = true, 0, 0, false, false
}

// Part returns the decision of the first request under the limit of that name, or nil if there is none.
// A call with one limit returns d itself.
func (d *Decision) Part(name string) *Decision {
	if d == nil || len(d.Parts) == 0 && d.Limit.def.Name == name {
		return d
	}
	for i := range d.Parts {
		if d.Parts[i].Limit.def.Name == name {
			return &d.Parts[i]
		}
	}
	return nil
}

// sumUp makes d the decision of a whole call.
func (d *Decision) sumUp(parts []Decision) {
	binding := &parts[0]
	for i := range parts {
		if parts[i].bindsBefore(binding) {
			binding = &parts[i]
		}
	}
	*d = *binding
	d.Parts, d.receipt = parts, receipt{}
	for i := range parts {
		d.Delay = max(d.Delay, parts[i].Delay)
		d.Blocked = d.Blocked || parts[i].Blocked
		d.Shadowed = d.Shadowed || parts[i].Shadowed
		d.Degraded = d.Degraded || parts[i].Degraded
	}
}

func (d *Decision) bindsBefore(other *Decision) bool {
	switch {
	case d.Limit.def.Shadow != other.Limit.def.Shadow:
		return other.Limit.def.Shadow
	case d.RetryAfter != other.RetryAfter:
		return d.RetryAfter > other.RetryAfter
	}
	return d.Allowed && d.Remaining < other.Remaining
}
