package redislimit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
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
	var req request
	d.Key, d.Limit = asked.Key, asked.Limit
	if err := l.validateWait(ctx, &req, d, asked.Cost); err != nil {
		return err
	}
	op := operation{verb: script.Take, noPenalty: true}
	if !req.canRefuse() {
		return l.take(ctx, op, d, []request{req}, asked.Cost)
	}

	// Most waiters find room, so one with nobody ahead tries without a line. A pacer has a turn for every call.
	_, paced := req.limit.algorithm.(pacer)
	arrival, asks := l.lines.arrive(&req, !paced && asked.Cost > 0)
	var own *answered
	if asks {
		op.undo = ctx.Done() != nil
		switch res := l.runOne(ctx, op, req); {
		case res.isWorthRetrying():
			own = new(answered)
		case res.err != nil:
			l.lines.leave(&req)
			return res.err
		case fits(&req, &res):
			l.lines.leave(&req)
			l.explain(d, &req, &res, req.cost)
			l.bill(d, &req, &res, req.cost)
			return nil
		default:
			own = &answered{req: req, res: res, at: time.Now()}
		}
	}
	w := &waiter{ctx: ctx, arrival: arrival, asked: asked, req: req}
	if err := l.lines.wait(w, own); err != nil {
		d.RetryAfter = w.tooLong
		return err
	}
	d.Limit = w.req.limit // an override may have changed it meanwhile
	d.Limit.mode = asked.Limit.mode
	l.explain(d, &w.req, &w.seen, 0)
	d.Allowed, d.RetryAfter, d.Delay, d.Blocked = true, 0, 0, false
	l.bill(d, &w.req, &w.paid, asked.Cost)
	return nil
}

// validateWait is done again at each attempt, since an override can change the limit meanwhile.
func (l *Limiter) validateWait(ctx context.Context, req *request, d *Decision, cost int64) error {
	err := cmp.Or(l.validate(ctx, req, d.Key, &d.Limit, cost), req.checkRate("Wait"), req.checkSize())
	if err == nil && req.neverPasses() {
		d.RetryAfter = req.limit.per
		return req.suspended()
	}
	return err
}

func (r *request) suspended() error { return fmt.Errorf("%w: limit %q", ErrSuspended, r.limit.name) }

func (r *request) canRefuse() bool { return !r.limit.shadow && (!r.limit.isUnlimited() || r.banned()) }

func (r *request) neverPasses() bool { return r.limit.isSuspended() && !r.limit.shadow }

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
	if len(reqs) == 1 && !reqs[0].Limit.givesPermits() { // this one can book its turn
		only := Request{reqs[0].Key, reqs[0].Limit, merged[0].cost}
		err = l.waitFor(ctx, &d.Parts[0], only)
		d.sumUp(d.Parts)
		return nil, d, err
	}
	if i := slices.IndexFunc(merged, func(r request) bool { return r.neverPasses() }); i >= 0 {
		return nil, d, merged[i].suspended()
	}

	w := &waiter{ctx: ctx, all: slices.Clone(reqs), choices: make([]choice, len(merged))}
	for i, r := range slices.Backward(reqs) {
		w.choices[placeOf[i]] = choice{Request{r.Key, r.Limit, merged[placeOf[i]].cost}, merged[placeOf[i]]}
	}
	w.arrival, _ = l.lines.arrive(&merged[0], false)
	if err := l.lines.wait(w, nil); err != nil {
		d.RetryAfter = w.tooLong
		return nil, d, err
	}
	if delay := w.decision.Delay; delay > 0 {
		if err = inTime(ctx, delay); err == nil {
			err = l.sleep(ctx, delay)
		}
		if err != nil {
			l.spawn(func() { l.undoAll(w) })
			return nil, d, err
		}
	}
	for i := range w.decision.Parts {
		w.decision.Parts[i].Delay = 0
	}
	w.decision.Delay = 0
	return w.permit, *w.decision, nil
}

// undoAll gives back what a WaitAll was admitted with, when its caller has left.
func (l *Limiter) undoAll(w *waiter) {
	if w.permit != nil {
		_ = w.permit.release(context.Background()) // or else it runs out
	}
	_ = w.decision.settleAll(context.Background()) // or else the charges stand
}

// patience is how long ctx's caller can wait.
func patience(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return clamp(time.Until(deadline), 0, century)
	}
	return century
}

func inTime(ctx context.Context, wait time.Duration) error {
	if wait > patience(ctx) {
		return fmt.Errorf("redislimit: a wait of %v would outlast the deadline: %w", wait, context.DeadlineExceeded)
	}
	return nil
}
