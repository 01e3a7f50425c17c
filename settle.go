package redislimit

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// Settle corrects the cost of an admitted call afterwards, and updates d. It takes one request's
// decision: &d, or &d.Parts[i]. On a whole AllowAll, only 0 is valid.
//
// A higher cost is charged now, even past the limit, and later calls wait. A lower one gives back only
// what still counts, and nothing across a Reset; a LeakyBucket gives back only to its latest call.
//
// No repeat, retry or copy of d counts twice, so after an error it is safe to call again. Settle goes
// through a cancelled context and a full queue.
func (l *Limiter) Settle(ctx context.Context, d *Decision, cost int64) (err error) {
	if d == nil {
		return invalid("the decision is nil")
	}
	defer l.observe(ctx, "settle", l.started(), d, &err)
	if err := checkSettlement(d, cost); err != nil {
		return err
	}

	settled := *d // d may be the caller's again before the work ends
	settled.Parts = slices.Clone(d.Parts)
	err = l.despiteCancel(ctx, func(ctx context.Context) error {
		if len(settled.Parts) == 0 {
			return settled.settle(ctx, cost)
		}
		var err error
		for i := range settled.Parts {
			if one := &settled.Parts[i]; one.receipt.ledger != nil && !one.Limit.givesPermits() {
				err = cmp.Or(err, one.settle(ctx, 0))
			}
		}
		settled.sumUp(settled.Parts)
		return err
	})
	if err == nil {
		*d = settled
	}
	return err
}

func checkSettlement(d *Decision, cost int64) error {
	name, whole := d.Limit.name, len(d.Parts) > 0
	switch {
	case cost < 0 || cost > mostUnits && !d.Limit.isUnlimited():
		return invalid("limit %q: cost is %d, want 0 to %d", name, cost, int64(mostUnits))
	case !d.Allowed || !whole && d.receipt.ledger == nil:
		return invalid("limit %q: only an admitted call can be settled, and nothing was charged for this one; call AllowN or Wait", name)
	case whole && cost != 0:
		return invalid("cost is %d, but a whole AllowAll settles only to 0; call Settle on one of its Parts", cost)
	case !whole && d.Limit.givesPermits():
		return invalid("limit %q: a permit can't be settled; call Release", name)
	}
	return d.Limit.Validate()
}

// settle settles one request, where it was charged.
func (d *Decision) settle(ctx context.Context, cost int64) error {
	l, site, ledger := d.receipt.owner, d.receipt.site, d.receipt.open()
	ledger.mu.Lock()
	defer ledger.mu.Unlock()
	if ledger.cost != cost && site.hasState() {
		parts := [1]part{{tag: script.Tag(d.Key), limit: d.Limit, site: site}}
		p := &parts[0]
		if site == inLocal {
			p.limit = cmp.Or(d.Limit.mode, l.mode).share(d.Limit)
		}
		l.correct(ctx, parts[:], ledger, cost)
		if p.err == nil && p.answer.At == 0 { // there was nothing to change, but d is to be updated
			l.ask(ctx, &operation{verb: script.Look}, parts[:], p.site)
		}
		if l.refusals != nil {
			l.refusals.Remove(l.refusals.placeOf(parts[:]))
		}
		switch {
		case p.err != nil && !d.Limit.shadow:
			return p.err
		case p.err == nil:
			var now Decision
			l.explain(&now, p, 0)
			d.At, d.Remaining, d.ResetAfter = now.At, now.Remaining, now.ResetAfter
		}
	}
	ledger.cost, d.Cost = cost, cost
	return nil
}

// correct charges or refunds the one part until a ledger's charges add up to cost. A correction that may
// have run counts as done, so that a retry doesn't repeat it.
func (l *Limiter) correct(ctx context.Context, parts []part, ledger *ledger, cost int64) {
	p, standing := &parts[0], int64(0)
	for _, c := range ledger.charges {
		standing += c.units
	}
	ledger.cost = -1 // unknown, should this stop half-way

	if cost > standing {
		p.cost = cost - standing
		l.ask(ctx, &operation{verb: script.Force}, parts, p.site)
		var counted int64 // less than the cost where a debt saturates
		if p.err == nil {
			counted = p.answer.Granted
			ledger.charges = append(ledger.charges, chargeOf(p, counted))
		}
		if (p.err == nil || p.mayHaveRun) && counted < p.cost {
			ledger.charges = append(ledger.charges, charge{units: p.cost - counted})
		}
		return
	}
	// The latest charge goes first, as it is the likeliest to count still.
	for i := len(ledger.charges) - 1; standing > cost && p.err == nil; i-- {
		units := min(ledger.charges[i].units, standing-cost)
		l.refund(ctx, parts, &ledger.charges[i], units, false)
		standing -= units
	}
}

// refund asks the one part's key to give back units of a charge. A booked one goes back only if no later
// call was given its time by it.
func (l *Limiter) refund(ctx context.Context, parts []part, c *charge, units int64, booked bool) {
	p := &parts[0]
	if units == 0 || c.at == 0 {
		c.units -= units
		return
	}
	if c.returned == nil {
		c.returned = new(atomic.Int64)
	}
	var latestOnly int64
	if booked || p.limit.isPaced() {
		latestOnly = 1
	}
	p.cost = units
	returned := c.returned.Add(units) - units
	args := [...]int64{c.epoch, c.at, c.report[0], c.report[1], c.report[2], c.report[3], c.report[4], c.units, returned, latestOnly}
	l.ask(ctx, &operation{verb: script.Refund, args: args[:]}, parts, p.site)
	if p.answer.Granted == 0 && !p.mayHaveRun {
		c.returned.Add(-units)
	}
	if p.err == nil || p.mayHaveRun {
		c.units -= units
	}
}
