package redislimit

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// longestBooking bounds what a crashed replica's waiters can hold.
const longestBooking = time.Minute

// Wait is [Limiter.WaitN] with a cost of 1.
func (l *Limiter) Wait(ctx context.Context, key string, limit Limit) (Decision, error) {
	return l.WaitN(ctx, key, limit, 1)
}

// WaitN blocks until n units are admitted and any Delay is over. It starts no penalty, and obeys a block
// that begins while it sleeps. A suspended limit, whose n is 0, gives [ErrSuspended].
//
// A bucket books each waiter's turn up to a minute ahead, so waiters on all replicas go in order of
// arrival. Under a window they sleep until there is room, and try again.
//
// If the wait would outlast ctx's deadline, WaitN returns at once, charging nothing, with an error that
// matches [context.DeadlineExceeded]. A cancelled waiter's units go back if nobody has booked after it.
func (l *Limiter) WaitN(ctx context.Context, key string, limit Limit, n int64) (d Decision, err error) {
	defer l.observe(ctx, "wait", l.started(), &d, &err)
	d.Key, d.Limit = key, limit
	var reqs [1]request
	req := &reqs[0]
	if err := cmp.Or(l.validate(ctx, req, key, &d.Limit, n), req.checkRate("Wait"), req.checkSize()); err != nil {
		return d, err
	}
	for {
		var results [1]result
		d = Decision{Key: d.Key, Limit: d.Limit}
		pause, err := l.tryTurn(ctx, &d, reqs[:], results[:])
		if err == nil && d.Allowed {
			l.bill(&d, req, &results[0], n)
			return d, nil
		}
		if err == nil {
			err = l.sleep(ctx, pause)
		}
		if err != nil {
			d.Allowed = false
			return d, err
		}
	}
}

// tryTurn makes one attempt to get the one request admitted. If that fails, it says when to make the next.
func (l *Limiter) tryTurn(ctx context.Context, d *Decision, reqs []request, results []result) (pause time.Duration, err error) {
	req, res, op := &reqs[0], &results[0], operation{verb: script.Take, noPenalty: true}
	b, books := req.limit.algorithm.(booker)
	if req.cost == 0 {
		op.verb = script.Look
	} else if books && !req.limit.shadow {
		op.verb, op.undo = script.Book, ctx.Done() != nil
		req.args = []int64{min(longestBooking, patience(ctx)).Microseconds(), b.turnLevel(req.limit.spec, req.cost)}
	}
	if err := l.run(ctx, op, reqs, results); err != nil {
		return 0, err
	}
	if l.explain(d, req, res, req.cost); req.limit.isSuspended() && !d.Allowed {
		return 0, ErrSuspended
	}
	if op.verb != script.Book || !res.site.hasState() {
		return d.RetryAfter, inTime(ctx, d.RetryAfter)
	}
	spec := req.specAt(res.site)
	turn := b.untilLevel(spec, res.answer.Report, b.turnLevel(spec, req.cost)-req.cost+res.answer.Units)
	if res.charged() {
		d.Delay = 0
		return 0, l.awaitTurn(ctx, d, turn, reqs, results)
	}
	if d.Allowed, pause = false, turn-longestBooking; pause <= 0 || d.Blocked {
		pause = max(d.RetryAfter, time.Millisecond)
	}
	return pause, inTime(ctx, max(turn, d.RetryAfter))
}

// awaitTurn sleeps until a booked turn. It gives the turn up if the caller leaves or a block has begun.
func (l *Limiter) awaitTurn(ctx context.Context, d *Decision, turn time.Duration, reqs []request, results []result) error {
	if turn == 0 {
		return nil
	}
	err := l.sleep(ctx, turn)
	if err == nil {
		look, looked := reqs[0], make([]result, 1)
		look.site = results[0].site
		if l.run(ctx, operation{verb: script.Look, fallback: noFallback}, []request{look}, looked) != nil && ctx.Err() == nil {
			return nil // the turn is paid for, whatever has become of Redis
		}
		if err = ctx.Err(); err == nil {
			*d = Decision{Key: d.Key, Limit: d.Limit}
			if l.explain(d, &look, &looked[0], 0); !d.Blocked {
				d.Allowed, d.RetryAfter = true, 0
				return nil
			}
		}
	}
	l.giveBack(ctx, operation{verb: script.Book}, reqs, results)
	return err
}

// patience is how long ctx's caller can wait.
func patience(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(max(time.Until(deadline), 0), century)
	}
	return century
}

func inTime(ctx context.Context, wait time.Duration) error {
	if wait > patience(ctx) {
		return fmt.Errorf("redislimit: a wait of %v would outlast the deadline: %w", wait, context.DeadlineExceeded)
	}
	return nil
}
