package redislimit

import (
	"cmp"
	"context"
	"slices"

	"github.com/redislimit/redislimit/internal/engine/decide"
	"github.com/redislimit/redislimit/internal/engine/script"
	"github.com/redislimit/redislimit/internal/engine/waiting"
)

// Wait is [Limiter.WaitN] with a cost of 1.
func (l *Limiter) Wait(ctx context.Context, key string, limit Limit) (Decision, error) {
	return l.WaitN(ctx, key, limit, 1)
}

// WaitN blocks until n units are admitted and any Delay is over, so a nil error always means admitted. It
// starts no penalty, and obeys a block that begins while it sleeps. A suspended limit gives [ErrSuspended].
//
// A replica's waiters on one key, limit and Max stand in one line and leave in order. Only the front of
// the line talks to Redis. A bucket books turns up to a second ahead, or one for each replica, so replicas
// take turns. A waiter sees a Reset, an Unblock or an override within 2 s.
//
// If the wait would outlast ctx's deadline, counting the line ahead, WaitN returns at once with an error
// that matches [context.DeadlineExceeded]. A cancelled waiter's units go back if nobody has booked after it.
func (l *Limiter) WaitN(ctx context.Context, key string, limit Limit, n int64) (d Decision, err error) {
	defer l.observe(ctx, "wait", l.started(), &d, &err)
	err = l.waitFor(ctx, &d, Request{key, limit, n})
	return d, err
}

func (l *Limiter) waitFor(ctx context.Context, d *Decision, asked Request) error {
	var req decide.Request
	d.Key, d.Limit = asked.Key, asked.Limit
	if err := cmp.Or(l.validate(ctx, &req, d.Key, &d.Limit, asked.Cost), checkRate(&req, "Wait"), req.CheckSize()); err != nil {
		return err
	}
	if err := waiting.CheckSuspended(&req); err != nil {
		d.RetryAfter = req.Limit.Per
		return err
	}
	if !req.CanRefuse() {
		c := decide.NewCall(script.Take)
		c.Reqs[0], c.NoPenalty = req, true
		return l.take(ctx, c, d, asked.Cost)
	}
	a, err := l.lines.Wait(ctx, waiting.Ask{Key: asked.Key, Limit: asked.Limit.def, Cost: asked.Cost}, &req)
	if err != nil {
		d.RetryAfter = waiting.TooLong(err)
		return err
	}
	d.Limit.def = a.Req.Limit // an override may have changed it meanwhile
	d.Limit.def.Mode = asked.Limit.def.Mode
	l.fill(d, &a.Req, &a.Seen, 0)
	d.markAllowed()
	l.bill(d, &a.Req, &a.Paid, asked.Cost)
	return nil
}

// revalidate makes a waiter's request afresh, since an override can change the limit while it waits.
func (l *Limiter) revalidate(asked waiting.Ask) (req decide.Request, err error) {
	err = l.validate(context.Background(), &req, asked.Key, &Limit{asked.Limit}, asked.Cost)
	return req, err
}

// WaitAll blocks until all the requests pass together, as in [Limiter.AcquireAll], and any Delay is over.
// It holds nothing meanwhile, and stands only in the line of the request that last refused it. Otherwise
// it is like [Limiter.WaitN]. The permit is nil unless one of the limits is a [Concurrency] limit.
func (l *Limiter) WaitAll(ctx context.Context, reqs ...Request) (permit *Permit, d Decision, err error) {
	defer l.observe(ctx, "wait_all", l.started(), &d, &err)
	var placeOf [MaxRequests]uint8
	merged, err := l.validateAll(ctx, &d, reqs, nil, &placeOf, true)
	if err != nil {
		return nil, d, err
	}
	if len(reqs) == 1 && !reqs[0].Limit.def.GivesPermits() { // this one can book its turn
		only := Request{reqs[0].Key, reqs[0].Limit, merged[0].Cost}
		err = l.waitFor(ctx, &d.Parts[0], only)
		d.sumUp(d.Parts)
		return nil, d, err
	}

	choices := make([]waiting.Choice, len(merged))
	for i, r := range slices.Backward(reqs) {
		req := merged[placeOf[i]]
		choices[placeOf[i]] = waiting.Choice{Asked: waiting.Ask{Key: r.Key, Limit: r.Limit.def, Cost: req.Cost}, Req: req}
	}
	all := &together{limiter: l, reqs: slices.Clone(reqs)}
	if err := l.lines.WaitAll(ctx, choices, all); err != nil {
		d.RetryAfter = waiting.TooLong(err)
		return nil, d, err
	}
	if err := l.lines.Sleep(ctx, all.decision.Delay); err != nil {
		all.Undo()
		return nil, d, err
	}
	for i := range all.decision.Parts {
		all.decision.Parts[i].Delay = 0
	}
	all.decision.Delay = 0
	return all.permit, all.decision, nil
}

// together is the requests of a WaitAll, and what its last try gave.
type together struct {
	limiter  *Limiter
	reqs     []Request
	call     decide.Call
	decision Decision
	permit   *Permit
}

func (t *together) Try() (_ *decide.Call, admitted bool, err error) {
	t.decision = Decision{}
	t.permit, t.call, err = t.limiter.acquire(context.Background(), decide.Operation{NoPenalty: true}, &t.decision, t.reqs)
	return &t.call, t.decision.Allowed, err
}

func (t *together) Undo() {
	if t.permit != nil {
		t.permit.stop()
	}
	t.limiter.decider.Undo(&t.call)
}
