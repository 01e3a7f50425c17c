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
// that begins while it sleeps. Only a suspended limit, whose n is 0, makes it return a refusal.
//
// A bucket books each waiter's turn up to a minute ahead, so waiters on all replicas go in order of
// arrival. Under a window they sleep until there is room, and try again.
//
// If the wait would outlast ctx's deadline, WaitN returns at once, charging nothing, with an error that
// matches [context.DeadlineExceeded]. A cancelled waiter's units go back if nobody has booked after it.
func (l *Limiter) WaitN(ctx context.Context, key string, limit Limit, n int64) (d Decision, err error) {
	defer l.observe(ctx, "wait", l.started(), &d, &err)
	d.Key, d.Limit = key, limit
	var asked part
	if err := cmp.Or(l.admit(ctx, &asked, key, &limit, n), asked.checkRate("Wait"), asked.checkSize()); err != nil {
		return d, err
	}
	if n == 0 || asked.site == offhand {
		err = l.take(ctx, script.Take, &d, n)
		return d, err
	}

	for {
		parts := [1]part{asked}
		pause, err := l.tryTurn(ctx, &d, parts[:])
		if err == nil && d.Allowed {
			l.bill(&d, &parts[0], n)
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

// tryTurn makes one attempt to get the one part admitted. If that fails, it says when to make the next.
func (l *Limiter) tryTurn(ctx context.Context, d *Decision, parts []part) (pause time.Duration, err error) {
	p := &parts[0]
	op := &operation{verb: script.Take, lenient: true}
	if p.limit.isBucket() && !p.limit.shadow {
		*op = operation{verb: script.Book, patience: patience(ctx), undo: ctx.Done() != nil}
	}
	*d = Decision{Key: d.Key, Limit: d.Limit}
	if err := l.decide(ctx, op, parts); err != nil {
		return 0, err
	}
	l.explain(d, p, p.cost)
	d.excuse()

	switch {
	case op.verb != script.Book || p.site == waved:
		return d.RetryAfter, inTime(ctx, d.RetryAfter)
	case p.charged:
		return 0, l.awaitTurn(ctx, d, op, parts)
	}
	d.Allowed = false
	wait := d.RetryAfter
	if p.limit.isPaced() {
		wait = max(wait, turn(p.limit.spec, &p.answer, 0))
	}
	if pause = d.RetryAfter - longestBooking; pause <= 0 || d.Blocked {
		pause = max(d.RetryAfter, time.Millisecond)
	}
	return pause, inTime(ctx, wait)
}

// awaitTurn sleeps until a booked turn. It gives the turn up if the caller leaves or a block has begun.
func (l *Limiter) awaitTurn(ctx context.Context, d *Decision, booking *operation, parts []part) error {
	p := &parts[0]
	wait := max(d.Delay, bucketIn(p.limit.spec, &p.answer).untilLevel(p.limit.max))
	d.Delay = 0
	if wait == 0 {
		return nil
	}
	err := inTime(ctx, wait)
	if err == nil {
		err = l.sleep(ctx, wait)
	}
	if err == nil {
		look := [1]part{*p}
		l.ask(ctx, &operation{verb: script.Look}, look[:], p.site)
		if look[0].err != nil && ctx.Err() == nil {
			return nil // the turn is paid for, whatever has become of Redis
		}
		if err = ctx.Err(); err == nil {
			now := Decision{Key: d.Key, Limit: d.Limit}
			l.explain(&now, &look[0], 0)
			if *d = now; !d.Blocked {
				d.Allowed, d.RetryAfter = true, 0
				return nil
			}
		}
	}
	// A cancelled caller waits a moment for this, so that its next call finds the units back.
	grace, cancel := context.WithTimeout(context.Background(), min(l.timeout, 10*time.Millisecond))
	defer cancel()
	l.giveBack(grace, booking, parts)
	return err
}

// bookingLevel is the highest level of a bucket at which a part can be booked: within longestBooking of
// fitting, and with its turn within the caller's patience.
func bookingLevel(p *part, patience time.Duration) (whole, fraction int64) {
	const highest = 1 << 47 // leaves the stored level room for the cost
	ahead := longestBooking
	if !p.limit.isPaced() {
		ahead = min(ahead, patience)
	}
	whole, fraction = drainedIn(p.limit.spec, ahead)
	whole += p.limit.max - p.cost
	if p.limit.isPaced() {
		if w, f := drainedIn(p.limit.spec, patience); w < whole || w == whole && f < fraction {
			whole, fraction = w, f
		}
	}
	return min(whole, highest), fraction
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

func (l *Limiter) sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-l.open.Done():
		return ErrClosed
	}
}
