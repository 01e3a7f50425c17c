package simulation

import (
	"slices"
	"time"

	"github.com/redislimit/redislimit/internal/testkit/model"
)

// checkBounds holds every answer between the least and the most that the key can have used.
func (k *storedKey) checkBounds() {
	admitted := k.uses(func(p *part) bool { return p.takes() && p.source != byMode })
	for _, u := range admitted {
		k.checkAdmission(u, admitted, k.plans, func(p *part) int64 { return p.limit.Max() })
		k.checkNotBlocked(u)
	}
	counted := k.uses(func(p *part) bool { return p.counted() && p.source != byMode })
	uses, charges := slices.Concat(admitted, counted, k.payments()), k.charges()
	k.checkWaits(charges)
	for _, p := range k.parts {
		if p.isDirect() {
			k.checkNumbers(p, uses, charges)
		}
	}
}

// checkAdmission checks that a use fits beside the others.
func (k *storedKey) checkAdmission(u use, uses []use, plans []model.Limit, maxOf func(*part) int64) {
	k.seen[admissions]++
	if u.part.source == maybeLeased && u.from.Equal(u.to) {
		k.seen[leasedCalls]++
	}
	// Of uses that may have been paid for in either order, the larger limit may have admitted the last.
	var limit int64
	for _, other := range uses {
		if !other.to.After(u.to) && !other.paid.before(u.paid) {
			limit = max(limit, maxOf(other.part))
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
	switch mayBeBlocked := p.limit.IsBanned() || k.possibleBlocks(p, instant(at)) > 0; {
	case p.d.Used < least:
		k.failf(p.record, trueNumbers, "%v has used at least %d", k.state, least)
	case p.d.Used > most:
		k.failf(p.record, chargedOnce, "%v has used at most %d", k.state, most)
	case p.d.Blocked && !mayBeBlocked:
		k.failf(p.record, neverLess, "nothing has blocked %v", k.state)
	case mayBeBlocked && p.d.Remaining == 0 && (p.d.Blocked || p.d.Allowed):
	case k.isPool() && p.d.Remaining <= max(limit-p.d.Used, 0) && !p.admitted(): // its member may have less room
	case !k.isPool() && p.d.Remaining != max(limit-p.d.Used, 0):
		k.failf(p.record, trueNumbers, "its Remaining and Used don't add up")
	case !p.d.Allowed && p.d.Used+p.needs() <= limit:
		k.failf(p.record, neverLess, "by its own numbers it fits")
	case p.admitted() && p.d.Used > limit:
		k.failf(p.record, neverMore, "by its own numbers it doesn't fit")
	}
	if p.d.Allowed || p.d.Blocked || p.limit.Algorithm == model.Concurrency {
		return
	}
	retry := at.Add(p.d.RetryAfter)
	if used := k.least(uses, k.plans, before, retry); used+p.needs() > limit && !k.changesAt(at) {
		k.failf(p.record, trueNumbers, "after its RetryAfter %v has still used at least %d", k.state, used)
	}
	if used := k.most(charges, instant(at), retry.Add(-time.Microsecond)); used+p.needs() <= limit && !k.isPool() {
		k.failf(p.record, trueNumbers, "before its RetryAfter %v has used at most %d", k.state, used)
	}
}

// changesAt reports whether a Reset or a correction may have run at the very instant.
func (k *storedKey) changesAt(at time.Time) bool {
	return slices.ContainsFunc(k.all(model.Reset, model.Settle, model.Release), func(p *part) bool {
		return slices.ContainsFunc(p.ran, at.Equal)
	})
}

// possibleBlocks returns how many Blocks and penalties may have shut a part's caller out at some time in a span.
func (k *storedKey) possibleBlocks(caller *part, during span) (count int64) {
	for _, p := range k.parts {
		length, when := p.For, p.when()
		if p.takes() && !p.waits() && (!p.admitted() || p.source == byMode) && p.cost > 0 {
			length = p.limit.Penalty
		}
		if p.mayTryTwice() {
			when.from = p.from
		}
		lifts := func(lift *part) bool {
			return lift.source == byRedis && lift.hasMemberOf(p) && when.before(lift.when()) && lift.when().before(during)
		}
		if length > 0 && p.hasMemberOf(caller) && p.mayHaveRun() && when.widen(0, length).overlaps(during) && !slices.ContainsFunc(k.lifts, lifts) {
			count++
		}
	}
	return count
}

// checkNotBlocked checks that a use doesn't lie within a Block that succeeded.
func (k *storedKey) checkNotBlocked(u use) {
	for _, block := range k.all(model.Block) {
		decided := u.span
		switch {
		case u.part.source == maybeLeased && u.part.replica != block.replica:
			decided = u.paid // another replica's Block is seen late
		case u.part.standsInOneLine():
			decided.from = u.part.from
			if u.part.replica.link.healthy(u.part.span) {
				decided.from = later(u.part.from, u.to.Add(-lateness))
			}
		}
		lifted := slices.ContainsFunc(k.lifts, func(lift *part) bool {
			return lift.hasMemberOf(block) && !lift.when().before(block.when()) && !decided.before(lift.when())
		})
		if block.source == byRedis && block.hasMemberOf(u.part) && block.before(decided) && decided.to.Before(block.when().from.Add(block.For)) && !lifted {
			k.failf(u.part.record, itHappened, "%s has blocked %v", block.ID, k.state)
		}
	}
}
