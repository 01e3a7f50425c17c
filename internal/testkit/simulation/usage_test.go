package simulation

import (
	"math"
	"slices"
	"time"

	"github.com/redislimit/redislimit/internal/testkit/conformance"
	"github.com/redislimit/redislimit/internal/testkit/model"
)

// A use is units that a caller was certainly given.
type use struct {
	span // when
	part *part
	paid span      // when Redis charged for them, which is earlier for a lease or a booked turn
	ends time.Time // they count until then at least, unless they drain
	// units returns how many of them are certainly still charged at a time.
	units func(at time.Time) int64
}

// A charge is units that Redis may have counted.
type charge struct {
	span // when
	part *part
	ends time.Time // they count no longer than that, unless they drain
	// units returns how many of them may still be charged at a time.
	units func(at time.Time) int64
}

// charged returns the Cost of one of an answered part's requests.
func (p *part) charged(index int) int64 { return conformance.PartsOf(p.Decision)[index].Cost }

// uses returns what some of the parts certainly used.
func (k *storedKey) uses(by func(*part) bool) (uses []use) {
	for _, p := range k.parts {
		if !p.admitted() && !p.counted() || !by(p) {
			continue
		}
		u := use{span: p.when(), part: p, paid: p.when()}
		switch p.source {
		case byMode:
			u.span, u.paid = p.span, p.span
		case maybeLeased:
			u.span, u.paid = p.span, p.widen(p.replica.leaseAge, 0)
		case afterWait:
			u.span, u.paid = p.span, p.span
			if !p.standsInOneLine() { // it books nothing
				u.span, u.paid = instant(p.d.At), instant(p.d.At)
			} else if len(k.plans) == 1 {
				u.from = later(p.from, p.to.Add(-lateness))
			}
		}
		switch {
		case p.limit.Algorithm == model.Concurrency:
			if u.ends = p.lost; p.limit.Shadow && !p.replica.link.healthy(span{p.from, p.lost}) {
				u.ends = earlier(p.lost, p.from.Add(p.limit.Per)) // a shadow's place runs out unannounced
			}
		case p.limit.FromFirst && p.isDirect():
			u.ends = p.d.PeriodEnd
		case p.limit.FromFirst:
			u.ends = u.from
		case p.source == byMode && !p.limit.IsBucket():
			u.ends = k.localExpiry(p.limit, u.from)
		case !p.limit.IsBucket():
			u.ends = p.limit.Expiry(u.from)
		}
		u.units = k.kept(p)
		uses = append(uses, u)
	}
	return uses
}

// kept returns how to tell what a part was charged, less all that Settles may have given back by a time.
func (k *storedKey) kept(p *part) func(time.Time) int64 {
	corrections := map[int][]*part{}
	for _, i := range p.indexes {
		corrections[i] = k.corrections(p, i)
	}
	return func(at time.Time) (total int64) {
		for _, i := range p.indexes {
			units := p.charged(i)
			for _, c := range corrections[i] {
				if !c.from.After(at) {
					units = min(units, c.Cost)
				}
			}
			total += units
		}
		return total
	}
}

// least returns the fewest units that count at a time, of the uses that were over by an earlier one.
func (k *storedKey) least(uses []use, plans []model.Limit, by, at time.Time) int64 {
	var counting []amount
	for _, u := range uses {
		if u.to.After(by) || !plans[0].IsBucket() && !u.ends.After(at) || k.mayBeReset(u, by) {
			continue
		}
		counting = append(counting, amount{u.from, u.units(by)})
	}
	return total(counting, slices.MaxFunc(plans, slower), at)
}

// mayBeReset reports whether a Reset may have wiped a use out by a time.
func (k *storedKey) mayBeReset(u use, by time.Time) bool {
	return slices.ContainsFunc(k.resets, func(reset *part) bool {
		seen := reset.replica == u.part.replica && reset.source == byRedis && reset.before(u.part.span)
		return !seen && !reset.when().before(u.paid) && !reset.when().from.After(by)
	})
}

// charges returns all that Redis may have counted.
func (k *storedKey) charges() (charges []charge) {
	add := func(p *part, when span, units func(time.Time) int64) {
		c := charge{span: when, part: p, units: units}
		switch {
		case p.limit.Algorithm == model.Concurrency:
			c.ends = k.freed(p, when)
		case !p.limit.IsBucket():
			c.ends = p.limit.Expiry(when.to)
		}
		charges = append(charges, c)
	}
	for _, p := range k.parts {
		if !p.takes() && p.Verb != model.Charge || p.source == byBan {
			continue
		}
		when, units := p.when(), p.cost
		if p.takes() {
			units = min(units, slices.MaxFunc(k.plans, smallerMax).Max())
		}
		if p.source == maybeLeased || p.source == afterWait {
			when = p.span
		}
		switch {
		case p.usedLocally() && k.mayBePaid(p):
			add(p, span{p.from, later(when.to, p.paidBy())}, always(units))
		case (p.admitted() || p.counted()) && p.source != byMode:
			for _, i := range p.indexes {
				add(p, when, k.standing(p, i))
			}
		case p.mayHaveRun() && (p.source == unanswered || p.source == byMode || p.mayLoseRace || p.Verb == model.AllowUpTo && p.limit.Shadow):
			add(p, when, always(units))
		}
		if p.waits() {
			add(p, p.span, always(units*k.wastedTries(p)))
		}
		if p.Err == nil && p.Decision.Allowed {
			for _, i := range p.indexes {
				k.eachSurcharge(p, i, add)
			}
		}
		if p.mayLease() && p.mayHaveRun() && (p.limit.IsBucket() || !k.givesBackLease(p)) {
			add(p, p.when(), always(p.replica.leaseSize(p.limit)))
		}
	}
	return charges
}

// wastedTries returns how often a waiter may have been charged in vain, and not given it all back.
func (k *storedKey) wastedTries(p *part) (tries int64) {
	switch {
	case p.standsInOneLine() && p.limit.IsBucket() && !k.isPool(): // a turn that meets a block or an override may drain unused
		return k.possibleBlocks(p, p.span) + 2*k.overridesDuring(p.record)
	case len(p.indexes) < len(p.Requests) && (k.shards > 1 && p.limit.IsBucket() || !p.replica.link.healthy(p.span)):
		return int64(len(p.ran)) // it may have lost races
	}
	return 0
}

func always(units int64) func(time.Time) int64 { return func(time.Time) int64 { return units } }

// standing returns how to tell what a request was charged, less what a Settle certainly gave back by
// a time. What a bucket gives back depends on too much to say.
func (k *storedKey) standing(p *part, index int) func(time.Time) int64 {
	corrections := k.corrections(p, index)
	return func(at time.Time) int64 {
		if len(corrections) > 0 && !p.limit.IsBucket() && p.limit.Algorithm != model.Concurrency {
			if first := corrections[0]; first.source == byRedis && first.to.Before(at) {
				return min(p.charged(index), first.Cost)
			}
		}
		return p.charged(index)
	}
}

// eachSurcharge visits what the Settles of a request may have added.
func (k *storedKey) eachSurcharge(p *part, index int, visit func(*part, span, func(time.Time) int64)) {
	cost, corrections := p.charged(index), k.corrections(p, index)
	if p.d.Shadowed {
		cost = 0
	}
	for _, c := range corrections {
		if when := c.when(); c.Cost > cost {
			if c.source == unanswered { // a later one may do it instead
				when.to = later(when.to, corrections[len(corrections)-1].when().to)
			}
			if p.source == byMode { // it may be charged locally, and paid later
				when = span{c.from, later(when.to, c.paidBy())}
			}
			visit(c, when, always(c.Cost-cost))
		}
		cost = c.Cost
	}
}

// freed returns the latest time at which Redis may hold a part's permit.
func (k *storedKey) freed(p *part, taken span) time.Time {
	if p.source == byMode || p.lost.IsZero() {
		return taken.to.Add(p.limit.Per)
	}
	for _, release := range k.corrections(p, p.indexes[0]) {
		if release.source == byRedis && p.replica.link.healthy(release.widen(timeout, 0)) {
			return release.to
		}
	}
	// A renewal may have been stalled on its way.
	return p.lost.Add(k.period + p.limit.Per)
}

// leaseSize returns the most that one lease keeps from other calls.
func (r *replica) leaseSize(l model.Limit) int64 {
	units := min(r.leaseUnits, l.Max()/10)
	if l.IsBucket() {
		units += l.Max()/10 + 1
	}
	return units
}

// leaseTerm returns the span in which a lease that a part bought may hold units.
func (p *part) leaseTerm() span { return p.widen(0, p.replica.leaseAge+timeout) }

// givesBackLease reports whether a lease that a part bought gives back all that it doesn't use.
func (k *storedKey) givesBackLease(p *part) bool { return p.replica.link.healthy(p.leaseTerm()) }

// held returns the most units that a window's leases hold unused. A replica has one lease for each
// plan, and may be giving back the one before.
func (k *storedKey) held(during span) (units int64) {
	for _, rep := range k.replicas {
		for _, plan := range k.plans {
			if !plan.IsBucket() && slices.ContainsFunc(k.parts, func(p *part) bool {
				return p.replica == rep && p.limit == plan && p.mayLease() && p.leaseTerm().overlaps(during)
			}) {
				units += 2 * rep.leaseSize(plan)
			}
		}
	}
	return units
}

// most returns the most units that count at a time, of the charges that may have been made by the
// end of a span, and that weren't certainly wiped out before it.
func (k *storedKey) most(charges []charge, known span, at time.Time) int64 {
	var counting []amount
	for _, c := range charges {
		wiped := slices.ContainsFunc(k.resets, func(reset *part) bool {
			return reset.source == byRedis && c.before(reset.when()) && reset.when().before(known)
		})
		if c.from.After(known.to) || !k.plans[0].IsBucket() && !c.ends.After(at) || wiped {
			continue
		}
		counting = append(counting, amount{earlier(c.to, at), c.units(known.from)})
	}
	return total(counting, slices.MinFunc(k.plans, slower), at) + k.held(known)
}

// An amount is some units that were charged at a time.
type amount struct {
	at    time.Time
	units int64
}

// total returns how many whole units are left at a time, if a bucket drains them at the limit's rate.
func total(amounts []amount, l model.Limit, at time.Time) int64 {
	slices.SortFunc(amounts, func(a, b amount) int { return a.at.Compare(b.at) })
	per, rate := int64(1), int64(0)
	if l.IsBucket() {
		per, rate = l.Per.Microseconds(), l.N
	}
	var level, last int64 = 0, math.MaxInt64
	for _, a := range append(amounts, amount{at: at}) {
		level = max(0, level-rate*max(0, a.at.UnixMicro()-last)) + a.units*per
		last = a.at.UnixMicro()
	}
	return (level + per - 1) / per
}

func smallerMax(a, b model.Limit) int { return int(a.Max() - b.Max()) }

func slower(a, b model.Limit) int { return int(a.N - b.N) }

func earlier(a, b time.Time) time.Time { return slices.MinFunc([]time.Time{a, b}, time.Time.Compare) }

func later(a, b time.Time) time.Time { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }
