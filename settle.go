package redislimit

import (
	"cmp"
	"context"
	"slices"

	"github.com/redislimit/redislimit/internal/engine/decide"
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
	name, whole := d.Limit.def.Name, len(d.Parts) > 0
	switch {
	case cost < 0 || cost > script.MostUnits && !d.Limit.def.Unlimited:
		return invalid("limit %q: cost is %d, want 0 to %d", name, cost, int64(script.MostUnits))
	case !d.Allowed || !whole && d.receipt.ledger == nil:
		return invalid("limit %q: only an admitted call can be settled, and nothing was charged for this one; call AllowN or Wait", name)
	case whole && cost != 0:
		return invalid("cost is %d, but a whole AllowAll settles only to 0; call Settle on one of its Parts", cost)
	case !whole && d.Limit.def.GivesPermits():
		return invalid("limit %q: a permit can't be settled; call Release", name)
	}
	return d.Limit.Validate()
}

// settleAll settles a whole call to 0, one part at a time.
func (d *Decision) settleAll(ctx context.Context) (err error) {
	for i := range d.Parts {
		if part := &d.Parts[i]; part.receipt.ledger != nil && !part.Limit.def.GivesPermits() {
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
	if ledger.cost != cost && d.receipt.site.HasState() {
		var req decide.Request
		l.prepare(&req, d.Key, &d.Limit, 0)
		req.Site, req.Limit.Outdated = d.receipt.site, true
		res := l.correct(ctx, req, ledger, cost)
		if res.Err != nil {
			return res.Err
		}
		if res.Site.HasState() {
			d.setState(new(l.decider.Explain(&req, &res, 0)))
		}
	}
	ledger.cost, d.Cost = cost, cost
	return nil
}

// correct charges or refunds a key until a ledger's charges add up to cost, and returns the last result.
// A correction that may have run counts as done, so that a retry doesn't repeat it.
func (l *Limiter) correct(ctx context.Context, req decide.Request, ledger *ledger, cost int64) (res decide.Result) {
	var standing int64
	for _, c := range ledger.charges {
		standing += c.Units
	}
	ledger.cost = -1 // unknown, should this stop half-way

	if cost > standing {
		req.Cost = cost - standing
		op := decide.Operation{Verb: script.Force, Fallback: decide.OnlyShadows}
		if req.Site == decide.InLocal { // Redis may be back
			op.Fallback, req.Site = decide.ByFailureMode, decide.InShared
		}
		res = l.decider.RunOne(ctx, op, req)
		counted := res.Answer.Units // less than the cost where a debt saturates
		ledger.charges = append(ledger.charges, decide.ChargeOf(&req, &res, counted))
		if (res.Err == nil || res.MayHaveRun) && counted < req.Cost {
			ledger.charges = append(ledger.charges, decide.ChargeOf(&req, &decide.Result{}, req.Cost-counted))
		}
		return res
	}
	// The latest charge goes first, as it is the likeliest to count still.
	for i := len(ledger.charges) - 1; standing > cost && res.Err == nil; i-- {
		units := min(ledger.charges[i].Units, standing-cost)
		res, standing = l.decider.Refund(ctx, req, &ledger.charges[i], units), standing-units
	}
	if res.Err == nil && res.Site == decide.InShared && res.Answer.At == 0 { // nothing went back, but the numbers are wanted
		res = l.decider.RunOne(ctx, decide.Operation{Verb: script.Look, Fallback: decide.OnlyShadows}, req)
	}
	return res
}
