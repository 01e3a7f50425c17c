package decide

import (
	"math"
	"time"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// An Explanation is the numbers of a public Decision, which describes them.
type Explanation struct {
	At, PeriodEnd                              time.Time
	Remaining, Used                            int64
	RetryAfter, RefillAfter, ResetAfter, Delay time.Duration
	Allowed, Blocked, Shadowed, Degraded       bool
}

// Explain gives a result's numbers. The wait is that of a call of some cost.
func (d *Decider) Explain(req *Request, res *Result, cost int64) (e Explanation) {
	e.Degraded = res.Site != InShared && res.Site != Stateless
	switch limit := &req.Limit; {
	case res.Site.HasState():
		e.readAnswer(req, res, cost)
	case limit.Unlimited:
		e.At, e.Allowed, e.Remaining = d.Now(), true, math.MaxInt64
	case limit.IsSuspended():
		e.At, e.RetryAfter, e.RefillAfter, e.ResetAfter = d.Now(), limit.Per, limit.Per, limit.Per
	default:
		e.At, e.Allowed, e.Remaining = d.Now(), true, max(limit.Max-req.Cost, 0)
	}
	if req.Banned() {
		left := max(script.Until(d.Now().UnixMicro(), req.Limit.BannedUntil), time.Microsecond)
		e.Remaining, e.RefillAfter, e.ResetAfter = 0, max(e.RefillAfter, left), max(e.ResetAfter, left)
		e.Allowed, e.Blocked, e.RetryAfter = false, true, max(e.RetryAfter, left)
	}
	if req.Limit.Shadow {
		e.Shadowed = !e.Allowed
		e.Allowed, e.RetryAfter, e.Delay, e.Blocked = true, 0, 0, false
	}
	return e
}

func (e *Explanation) readAnswer(req *Request, res *Result, cost int64) {
	a, spec := &res.Answer, req.SpecAt(res.Site)
	canFit := cost <= req.Limit.Max
	o := req.Limit.Algorithm.Explain(spec, a.At, a.Report, min(cost, spec.Max+script.Flag(!canFit)))
	if e.Used = o.Used; o.PeriodEnd != 0 {
		e.PeriodEnd = time.UnixMicro(o.PeriodEnd)
	}
	blocked := max(script.Until(a.At, a.Blocked)-res.Age, 0)
	e.At, e.ResetAfter = time.UnixMicro(a.At+res.Age.Microseconds()), max(o.UntilEmpty-res.Age, blocked)
	e.Remaining, e.RefillAfter = max(o.Room, 0), max(o.UntilRefill-res.Age, 0)
	if blocked > 0 && (o.Room > 0 || blocked > e.RefillAfter) {
		e.Remaining, e.RefillAfter = 0, blocked
	}
	if !res.Charged() {
		e.RetryAfter, e.Blocked = max(o.UntilFits-res.Age, blocked), blocked > 0
		e.Allowed = e.RetryAfter == 0 && canFit
		return
	}
	e.Allowed = true
	if p, ok := req.Limit.Algorithm.(algorithm.Pacer); ok {
		e.Delay = p.UntilLevel(spec, a.Report, p.TurnLevel(spec, a.Units))
	}
}
