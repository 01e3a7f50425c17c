package redislimit

import (
	"context"
	"slices"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// giveBack returns what parts were charged for a call that doesn't go through after all. It waits for
// that only while ctx lasts. What it can't return stays charged, which never admits too much.
func (l *Limiter) giveBack(ctx context.Context, op *operation, parts []part) {
	if !slices.ContainsFunc(parts, func(p part) bool { return p.charged }) {
		return
	}
	returned := make([]part, len(parts))
	copy(returned, parts)
	for i := range parts {
		parts[i].charged = false
	}
	select {
	case <-l.giveBackLater(op, returned):
		for i := range parts {
			if p := &parts[i]; returned[i].err == nil && p.site.hasState() {
				returned[i].answer.Granted = p.answer.Granted // it did fit
				p.answer = returned[i].answer
			}
		}
	case <-ctx.Done():
	}
}

// giveBackLater owns parts until it closes the channel that it returns.
func (l *Limiter) giveBackLater(op *operation, parts []part) <-chan struct{} {
	done := make(chan struct{})
	permit, booked := op.permit, op.verb == script.Book
	started := l.spawn(func() {
		defer close(done)
		for i := range parts {
			switch p := &parts[i]; {
			case p.limit.givesPermits() && (p.charged || p.mayHaveRun):
				l.ask(context.Background(), &operation{verb: script.Release, permit: permit}, parts[i:i+1], p.site)
			case p.charged:
				charge := chargeOf(p, p.answer.Granted)
				l.refund(context.Background(), parts[i:i+1], &charge, charge.units, booked)
			}
		}
	})
	if !started {
		close(done)
	}
	return done
}

// undoer returns what to do with the answers that come after a job's caller has left.
func (l *Limiter) undoer(op *operation, parts []part, at site) func(*script.Op) {
	verb, permit := op.verb, op.permit
	var orphans []part
	for _, p := range parts {
		if p.site == at {
			orphans = append(orphans, p)
		}
	}
	return func(done *script.Op) {
		collect(done, orphans, at)
		l.giveBackLater(&operation{verb: verb, permit: permit}, orphans)
	}
}

// despiteCancel runs work that must happen even if ctx has been cancelled, since a request's end is just
// when it is due. It stops waiting, though not working, at a deadline that is still to come.
func (l *Limiter) despiteCancel(ctx context.Context, work func(context.Context) error) error {
	switch {
	case ctx == nil:
		return l.usable(ctx)
	case l.closed.Load():
		return ErrClosed
	}
	deadline, ok := ctx.Deadline()
	if left := time.Until(deadline); !ok || left <= 0 || left > l.timeout || l.shared == l.local {
		return work(context.Background())
	}

	done := make(chan error, 1)
	if !l.spawn(func() { done <- work(context.Background()) }) {
		return ErrClosed
	}
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case err := <-done:
		return err
	case <-timer.C:
		return context.DeadlineExceeded
	}
}
