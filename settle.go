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
		return settled.settleAll(ctx)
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

// settleAll settles a whole call to 0, one part at a time.
func (d *Decision) settleAll(ctx context.Context) (err error) {
	for i := range d.Parts {
		if part := &d.Parts[i]; part.receipt.ledger != nil && !part.Limit.givesPermits() {
			err = cmp.Or(err, part.settle(ctx, 0))
		}
	}
	d.sumUp(d.Parts)
	return err
}

// settle settles one request, where it was charged.
func (d *Decision) settle(ctx context.Context, cost int64) error {
	l, ledger := d.receipt.owner, d.receipt.open()
	ledger.mu.Lock()
	defer ledger.mu.Unlock()
	if ledger.cost != cost && d.receipt.site.hasState() {
		var req request
		l.prepare(&req, d.Key, &d.Limit, 0)
		req.site, req.limit.outdated = d.receipt.site, true
		res := l.correct(ctx, req, ledger, cost)
		if res.err != nil {
			return res.err
		}
		if res.site.hasState() {
			var now Decision
			l.explain(&now, &req, &res, 0)
			d.At, d.Remaining, d.Used, d.PeriodEnd = now.At, now.Remaining, now.Used, now.PeriodEnd
			d.RefillAfter, d.ResetAfter = now.RefillAfter, now.ResetAfter
		}
	}
	ledger.cost, d.Cost = cost, cost
	return nil
}

// correct charges or refunds a key until a ledger's charges add up to cost, and returns the last result.
// A correction that may have run counts as done, so that a retry doesn't repeat it.
func (l *Limiter) correct(ctx context.Context, req request, ledger *ledger, cost int64) (res result) {
	var standing int64
	for _, c := range ledger.charges {
		standing += c.units
	}
	ledger.cost = -1 // unknown, should this stop half-way

	if cost > standing {
		req.cost = cost - standing
		op := operation{verb: script.Force, fallback: onlyShadows}
		if req.site == inLocal { // Redis may be back
			op.fallback, req.site = byFailureMode, inShared
		}
		res = l.runOne(ctx, op, req)
		counted := res.answer.Units // less than the cost where a debt saturates
		ledger.charges = append(ledger.charges, chargeOf(&req, &res, counted))
		if (res.err == nil || res.mayHaveRun) && counted < req.cost {
			ledger.charges = append(ledger.charges, charge{units: req.cost - counted})
		}
		return res
	}
	// The latest charge goes first, as it is the likeliest to count still.
	for i := len(ledger.charges) - 1; standing > cost && res.err == nil; i-- {
		units := min(ledger.charges[i].units, standing-cost)
		res, standing = l.refund(ctx, req, &ledger.charges[i], units), standing-units
	}
	if res.err == nil && res.site == inShared && res.answer.At == 0 { // nothing went back, but the numbers are wanted
		res = l.runOne(ctx, operation{verb: script.Look, fallback: onlyShadows}, req)
	}
	return res
}

// refund asks a key to give back units of a charge.
func (l *Limiter) refund(ctx context.Context, req request, c *charge, units int64) (res result) {
	if a, ok := req.limit.algorithm.(refunder); ok && units > 0 && c.at != 0 {
		if c.returned == nil {
			c.returned = new(atomic.Int64)
		}
		req.site, req.limit.outdated = c.site, true
		req.cost, req.args = units, a.refundArgs(req.specAt(req.site), *c, c.returned.Add(units)-units)
		res = l.runOne(ctx, operation{verb: script.Refund, fallback: onlyShadows, doubtful: c.doubtful}, req)
		if !res.charged() && !res.mayHaveRun {
			c.returned.Add(-units)
		}
	}
	if res.err == nil || res.mayHaveRun {
		c.units -= units
	}
	res.answer.Units = 0
	return res
}
