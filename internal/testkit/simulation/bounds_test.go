package simulation

import (
	"slices"
	"time"

	"github.com/redislimit/redislimit/internal/testkit/model"
)

// checkBounds holds every answer between the least and the most that the key can have used.
func (k *storedKey) checkBounds() {
	uses, charges := k.uses(func(p *part) bool { return p.source != byMode }), k.charges()
	for _, u := range uses {
		k.checkAdmission(u, uses, k.plans)
		k.checkNotBlocked(u)
	}
	for _, p := range k.parts {
		if p.isDirect() {
			k.checkNumbers(p, uses, charges)
		}
	}
}

// checkAdmission checks that a use fits beside the others.
func (k *storedKey) checkAdmission(u use, uses []use, plans []model.Limit) {
	k.seen[admissions]++
	if u.part.source == maybeLeased && u.from.Equal(u.to) {
		k.seen[leasedCalls]++
	}
	// Of uses that may have been paid for in either order, the larger limit may have admitted the last.
	var limit int64
	for _, other := range uses {
		if !other.to.After(u.to) && !other.paid.before(u.paid) {
			limit = max(limit, other.part.limit.Max())
		}
	}
	if used := k.least(uses, plans, u.to, u.to); used > limit {
		k.failf(u.part.record, neverMore, "with it, %v has used at least %d of %d", k.state, used, limit)
	}
}

// checkNumbers checks an answer that came straight from Redis.
func (k *storedKey) checkNumbers(p *part, uses []use, charges []charge) {
	k.seen[boundedAnswers]++
	at, limit := p.d.At, p.limit.Max()
	before := at.Add(-time.Microsecond)
	least, most := k.least(uses, k.plans, before, at), k.most(charges, instant(at), at)
	if k.changesAt(at) {
		least = 0
	}
	switch mayBeBlocked := k.mayBeBlocked(instant(at)); {
	case p.d.Blocked && !mayBeBlocked:
		k.failf(p.record, neverLess, "nothing has blocked %v", k.state)
	case p.d.Remaining > max(limit-least, 0):
		k.failf(p.record, trueNumbers, "%v has used at least %d", k.state, least)
	case p.d.Blocked || mayBeBlocked && (p.limit.Shadow || p.d.Remaining == 0 && p.fits()):
	case p.d.Remaining < limit-most:
		k.failf(p.record, chargedOnce, "%v has used at most %d", k.state, most)
	case !p.fits() && p.Verb != model.AllowUpTo && most+p.needs() <= limit:
		k.failf(p.record, neverLess, "%v has used at most %d", k.state, most)
	}
	if p.d.Allowed || p.d.Blocked || p.limit.Algorithm == model.Concurrency {
		return
	}
	retry := at.Add(p.d.RetryAfter)
	if used := k.least(uses, k.plans, before, retry); used+p.needs() > limit && !k.changesAt(at) {
		k.failf(p.record, trueNumbers, "after its RetryAfter %v has still used at least %d", k.state, used)
	}
	if used := k.most(charges, instant(at), retry.Add(-time.Microsecond)); used+p.needs() <= limit {
		k.failf(p.record, trueNumbers, "before its RetryAfter %v has used at most %d", k.state, used)
	}
}

// changesAt reports whether a Reset or a correction may have run at the very instant.
func (k *storedKey) changesAt(at time.Time) bool {
	return slices.ContainsFunc(k.all(model.Reset, model.Settle, model.Release), func(p *part) bool {
		return slices.ContainsFunc(p.ran, at.Equal)
	})
}

// mayBeBlocked reports whether a Block or a penalty may have been in force at some time in a span.
func (k *storedKey) mayBeBlocked(during span) bool {
	return slices.ContainsFunc(k.parts, func(p *part) bool {
		length := p.For
		if p.takes() && !p.waits() && (!p.admitted() || p.source == byMode) && p.cost > 0 {
			length = p.limit.Penalty
		}
		when := p.when()
		if p.mayTryTwice() {
			when.from = p.from
		}
		return length > 0 && p.mayHaveRun() && when.widen(0, length).overlaps(during) &&
			!slices.ContainsFunc(k.resets, func(lift *part) bool {
				return lift.source == byRedis && when.before(lift.when()) && lift.when().before(during)
			})
	})
}

// checkNotBlocked checks that a use doesn't lie within a Block that succeeded.
func (k *storedKey) checkNotBlocked(u use) {
	for _, block := range k.all(model.Block) {
		decided := u.span
		switch {
		case u.part.source == maybeLeased && u.part.replica != block.replica:
			decided = u.paid // another replica's Block is seen late
		case u.part.source == afterWait && u.part.replica.link.healthy(u.part.span):
			decided.from = later(u.part.from, u.to.Add(-lateness))
		}
		lifted := slices.ContainsFunc(k.resets, func(lift *part) bool {
			return !lift.when().before(block.when()) && !decided.before(lift.when())
		})
		if block.source == byRedis && block.before(decided) && decided.to.Before(block.when().from.Add(block.For)) && !lifted {
			k.failf(u.part.record, itHappened, "%s has blocked %v", block.ID, k.state)
		}
	}
}
