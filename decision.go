package redislimit

import (
	"math"
	"time"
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

// explain fills in d's numbers from a result. The wait is that of a call of some cost.
func (l *Limiter) explain(d *Decision, req *request, res *result, cost int64) {
	d.Degraded = res.site != inShared && res.site != stateless
	switch limit := &req.limit; {
	case res.site.hasState():
		d.readAnswer(req, res, cost)
	case limit.isUnlimited():
		d.At, d.Allowed, d.Remaining = l.now(), true, math.MaxInt64
	case limit.isSuspended():
		d.At, d.RetryAfter, d.RefillAfter, d.ResetAfter = l.now(), limit.per, limit.per, limit.per
	default:
		d.At, d.Allowed, d.Remaining = l.now(), true, max(limit.max-req.cost, 0)
	}
	if req.banned() {
		left := max(until(l.now().UnixMicro(), req.limit.bannedUntil), time.Microsecond)
		d.Remaining, d.RefillAfter, d.ResetAfter = 0, max(d.RefillAfter, left), max(d.ResetAfter, left)
		d.Allowed, d.Blocked, d.RetryAfter = false, true, max(d.RetryAfter, left)
	}
	if req.limit.shadow {
		d.Shadowed = !d.Allowed
		d.Allowed, d.RetryAfter, d.Delay, d.Blocked = true, 0, 0, false
	}
}

func (d *Decision) readAnswer(req *request, res *result, cost int64) {
	a, spec := &res.answer, req.specAt(res.site)
	canFit := cost <= req.limit.max
	o := req.limit.algorithm.explain(spec, a.At, a.Report, min(cost, spec.max+flag(!canFit)))
	if d.Used = o.used; o.periodEnd != 0 {
		d.PeriodEnd = time.UnixMicro(o.periodEnd)
	}
	blocked := max(until(a.At, a.Blocked)-res.age, 0)
	d.At, d.ResetAfter = time.UnixMicro(a.At+res.age.Microseconds()), max(o.untilEmpty-res.age, blocked)
	d.Remaining, d.RefillAfter = max(o.room, 0), max(o.untilRefill-res.age, 0)
	if blocked > 0 && (o.room > 0 || blocked > d.RefillAfter) {
		d.Remaining, d.RefillAfter = 0, blocked
	}
	if !res.charged() {
		d.RetryAfter, d.Blocked = max(o.untilFits-res.age, blocked), blocked > 0
		d.Allowed = d.RetryAfter == 0 && canFit
		return
	}
	d.Allowed = true
	if p, ok := req.limit.algorithm.(pacer); ok {
		d.Delay = p.untilLevel(spec, a.Report, p.turnLevel(spec, a.Units))
	}
}

// Part returns the decision of the first request under the limit of that name, or nil if there is none.
// A call with one limit returns d itself.
func (d *Decision) Part(name string) *Decision {
	if d == nil || len(d.Parts) == 0 && d.Limit.name == name {
		return d
	}
	for i := range d.Parts {
		if d.Parts[i].Limit.name == name {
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
	case d.Limit.shadow != other.Limit.shadow:
		return other.Limit.shadow
	case d.RetryAfter != other.RetryAfter:
		return d.RetryAfter > other.RetryAfter
	}
	return d.Allowed && d.Remaining < other.Remaining
}
