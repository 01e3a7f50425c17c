package simulation

import (
	"slices"
	"time"

	"github.com/redislimit/redislimit/internal/testkit/model"
)

const (
	// lateness is how long after its turn a waiter may leave: an answer can take that long.
	lateness = timeout
	// slowestWaiter is how long the front of a line may take to see a change.
	slowestWaiter = 2 * time.Second
	// bunching is how much closer than their turns two waiters may leave, by their trips and late timers.
	bunching = 4 * longestDelay
)

// checkWaits checks each waiter against the others on its replica, and against the key's charges.
func (k *storedKey) checkWaits(charges []charge) {
	for _, p := range k.parts {
		if !p.waits() || p.cost == 0 || p.limit.Shadow {
			continue
		}
		k.checkLimitIsCurrent(p)
		if !p.standsInOneLine() {
			continue
		}
		k.checkOrder(p)
		k.checkPace(p)
		if p.replica.link.healthy(p.span) {
			k.checkPatience(p, charges)
		}
	}
}

// standsInOneLine reports whether a call waits for one rate, and so never changes lines.
func (c *record) standsInOneLine() bool {
	return c.waits() && len(c.Requests) == 1 && c.Requests[0].Limit.Algorithm != model.Concurrency
}

// isAheadOf reports whether two parts stand in one line, and this one came first.
func (p *part) isAheadOf(other *part) bool {
	return p.standsInOneLine() && other.standsInOneLine() && p.replica == other.replica && p.from.Before(other.from) &&
		p.asked.Requests[0].Limit == other.asked.Requests[0].Limit
}

func (k *storedKey) checkOrder(p *part) {
	for _, ahead := range k.parts {
		if p.Err != nil || !ahead.isAheadOf(p) || !ahead.to.After(p.from) {
			continue
		}
		k.seen[waitersInLine]++
		if ahead.to.After(p.to) {
			k.failf(p.record, neverLess, "it overtook %s", ahead.ID)
		}
	}
}

// checkPace checks that a leaky bucket's line leaves no faster than its rate, even after a stall.
func (k *storedKey) checkPace(p *part) {
	if p.limit.Algorithm != model.LeakyBucket || p.source != afterWait {
		return
	}
	fastest := slices.MaxFunc(k.plans, slower)
	var left int64
	for _, ahead := range slices.Backward(k.parts) {
		if ahead.source != afterWait || !ahead.isAheadOf(p) || !ahead.to.After(p.from) {
			continue
		}
		u := use{part: ahead, paid: ahead.span}
		if k.mayBeReset(u, p.to) {
			return
		}
		left += k.kept(ahead)(p.to)
		if total([]amount{{ahead.to, left}}, fastest, p.to.Add(bunching)) > 0 {
			k.failf(p.record, neverMore, "it left too soon after %s", ahead.ID)
		}
	}
}

// checkPatience checks that a waiter neither slept nor gave up while it was at the front and would have fitted.
func (k *storedKey) checkPatience(p *part, charges []charge) {
	front := p.from
	for _, other := range k.parts {
		if other != p && other.waits() && other.replica == p.replica && !other.from.After(p.from) {
			front = later(front, other.to)
		}
	}
	others := slices.DeleteFunc(slices.Clone(charges), func(c charge) bool { return c.part == p || p.isAheadOf(c.part) })
	room := p.limit.Max() - p.cost
	if k.overridesDuring(p.record) > 0 {
		room = slices.MinFunc(k.plans, smallerMax).Max() - p.cost
	}
	if p.limit.Algorithm == model.LeakyBucket || k.isPool() {
		room = min(room, 0) // its turn, or its share, may come only when the bucket is empty
	}
	fits := func(known span, at time.Time) bool {
		return k.most(others, known, at) <= room && k.possibleBlocks(p, known) == 0 && !k.mayBeBanned(known)
	}

	for from := front; from.Add(slowestWaiter).Before(p.to); from = from.Add(slowestWaiter / 4) {
		if during := (span{from, from.Add(slowestWaiter)}); fits(during, from) {
			k.failf(p.record, neverLess, "it slept through %s, when it fitted", k.show(during))
		}
	}
	deadline := p.from.Add(p.leaves.after)
	if gaveUp := p.leftEarly() && p.to.Before(deadline); gaveUp && front.Equal(p.from) && p.leaves.after > lateness {
		if fits(p.span, deadline.Add(-lateness)) {
			k.failf(p.record, neverLess, "it gave up, and would have fitted in time")
		}
	}
}

// checkLimitIsCurrent checks that a waiter was admitted under a limit that was lately in force.
func (k *storedKey) checkLimitIsCurrent(p *part) {
	if p.Err != nil {
		return
	}
	lately := span{later(p.from, p.to.Add(-slowestWaiter)), p.to}
	if !p.standsInOneLine() { // it may have waited out a Delay since
		lately.from = p.from
	}
	times := []time.Time{lately.from}
	for _, o := range k.overrides {
		times = append(times, o.from, o.to.Add(time.Microsecond))
	}
	if !slices.ContainsFunc(times, func(t time.Time) bool {
		return lately.overlaps(instant(t)) && k.overridden(p.asked, t).Requests[p.indexes[0]].Limit == p.limit
	}) || p.limit.IsBanned() {
		k.failf(p.record, neverMore, "it was admitted under %v, which wasn't in force", p.limit)
	}
}
