package simulation

import (
	"slices"
	"time"

	"github.com/redislimit/redislimit/internal/testkit/model"
)

// checkFailLocal checks what each replica decided in memory.
func (k *storedKey) checkFailLocal() {
	for _, rep := range k.replicas {
		mode := rep.modeFor(k.plans[0])
		if mode.Kind != model.FailLocal {
			continue
		}
		var shares []model.Limit
		for _, plan := range k.plans {
			shares = append(shares, share(plan, mode))
		}
		admitted := k.uses(func(p *part) bool { return p.replica == rep && p.takes() && p.isLocal() })
		for _, u := range admitted {
			// A cost above the share passes alone, as a debt.
			k.checkAdmission(u, admitted, shares, func(p *part) int64 {
				whole := share(p.limit, mode).Max()
				return min(max(whole, p.needs()), 2*whole)
			})
		}
		for _, p := range k.parts {
			if p.replica == rep && p.takes() && p.isLocal() {
				k.checkLastAnswerStands(p)
				k.checkFreshShare(p)
			}
		}
	}
}

// share returns the limit that FailLocal decides by.
func share(l model.Limit, mode model.FailureMode) model.Limit {
	replicas := int64(mode.Replicas)
	l.N, l.Burst = (l.N+replicas-1)/replicas, (l.Burst+replicas-1)/replicas
	return l
}

// isLocal reports whether FailLocal decided a part. A shadow that it can't decide fails open instead.
func (p *part) isLocal() bool {
	mode := p.replica.modeFor(p.limit)
	return p.source == byMode && mode.Kind == model.FailLocal && (!p.takes() || !p.hasBan()) &&
		(!p.limit.Shadow || p.d.Used > 0)
}

// usedLocally reports whether a part leaves units in memory that Redis may be charged for later.
func (p *part) usedLocally() bool {
	pending := p.Verb == model.Charge && p.leftEarly() && p.replica.modeFor(p.limit).Kind == model.FailLocal && !p.replica.link.healthy(p.widen(0, timeout))
	return pending || p.isLocal() && p.Decision.Allowed && p.limit.Algorithm != model.Concurrency
}

// checkLastAnswerStands checks that a key which Redis last refused or blocked isn't admitted before its time.
func (k *storedKey) checkLastAnswerStands(p *part) {
	for _, last := range k.parts {
		if last.replica != p.replica || last.source != byRedis || !last.before(p.span) || len(last.ran) != 1 {
			continue
		}
		var until time.Time
		switch {
		case last.Verb == model.Block && last.hasMemberOf(p):
			until = last.ran[0].Add(last.For)
		case last.takes() && !last.d.Allowed && last.limit == p.limit && last.needs() <= p.needs():
			until = last.d.At.Add(last.d.RetryAfter)
		}
		// No other answer may have come with it, or since.
		if !p.to.Before(until) || len(p.replica.link.ran(span{last.from.Add(-2 * p.replica.delay), p.to}, k.redisKey)) > 1 ||
			slices.ContainsFunc(k.parts, func(other *part) bool {
				return other != last && other.replica == p.replica && other.source == byRedis && other.overlaps(last.span)
			}) {
			continue
		}
		k.seen[recalled]++
		if p.fits() {
			k.failf(p.record, neverMore, "%s shut %v out until %s", last.ID, k.state, k.show(instant(until)))
		}
	}
}

// checkFreshShare checks that a replica which has used none of its share, and knows of no refusal, admits a call.
func (k *storedKey) checkFreshShare(p *part) {
	gotSome := p.Verb == model.AllowUpTo && p.d.Shadowed // a shadow reports a part of its cost that way
	if !p.fits() && !gotSome && p.needs() <= min(p.limit.Max(), 2*share(p.limit, p.replica.modeFor(p.limit)).Max()) &&
		!slices.ContainsFunc(k.parts, func(other *part) bool {
			hadRoom := other.isDirect() && other.fits() && other.d.Remaining > 0
			return other != p && other.replica == p.replica && !other.from.After(p.to) && !hadRoom
		}) {
		k.failf(p.record, neverLess, "the replica has its whole share of %v", k.state)
	}
}

// localExpiry returns when a unit stops counting in memory, which goes by the replica's clock.
func (k *storedKey) localExpiry(l model.Limit, t time.Time) time.Time {
	return l.Expiry(t.Add(-k.clock.skew)).Add(k.clock.skew)
}

// paidBy returns when Redis has been charged for what a part used locally, at the latest.
func (p *part) paidBy() time.Time {
	return p.replica.link.clearOf(p.to.Add(afterLeaving), recovery)
}

// mayBePaid reports whether what a part used locally may still count when its link is back.
func (k *storedKey) mayBePaid(p *part) bool {
	return p.limit.IsBucket() || k.shards > 1 || p.Err != nil ||
		k.localExpiry(p.limit, p.to).After(p.replica.link.clearOf(p.to, 0).Add(-timeout))
}

// payments returns the local uses that Redis must have been charged for. Their calls never left the
// replica, they still counted when Redis was back, and no new fault can have lost the payment.
func (k *storedKey) payments() (paid []use) {
	for _, u := range k.uses(func(p *part) bool { return p.usedLocally() && p.isLocal() }) {
		p, link := u.part, u.part.replica.link
		if link.sent(p.span, k.redisKey) || !p.limit.IsBucket() && !u.ends.After(p.paidBy()) ||
			slices.ContainsFunc(link.faults, func(f fault) bool { return f.from.After(p.from) && f.from.Before(p.paidBy()) }) {
			continue
		}
		if u.to = p.paidBy(); p.limit.IsBucket() { // what has drained locally by then no longer counts
			kept, local := u.units, share(slices.MaxFunc(k.plans, slower), p.replica.modeFor(p.limit))
			u.units = func(at time.Time) int64 { return max(total([]amount{{p.from, kept(at)}}, local, p.paidBy())-1, 0) }
		} else {
			u.ends = earlier(u.ends, p.limit.Expiry(p.from))
		}
		u.paid = u.span
		k.seen[payments]++
		paid = append(paid, u)
	}
	return paid
}
