package waiting

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/decide"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// A lateError is a wait that would outlast its caller's deadline.
type lateError struct{ wait time.Duration }

func (e lateError) Error() string {
	return fmt.Sprintf("redislimit: a wait of %v would outlast the deadline: %v", e.wait, context.DeadlineExceeded)
}

func (lateError) Unwrap() error { return context.DeadlineExceeded }

// TooLong returns the wait that would have outlasted a deadline, or 0 for any other error.
func TooLong(err error) time.Duration {
	late, _ := errors.AsType[lateError](err)
	return late.wait
}

// patience is how long ctx's caller can wait.
func patience(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(max(time.Until(deadline), 0), script.Century)
	}
	return script.Century
}

func inTime(ctx context.Context, wait time.Duration) error {
	if wait > patience(ctx) {
		return lateError{wait}
	}
	return nil
}

// Sleep waits out a delay, or fails at once if that would outlast ctx's deadline.
func (s *Lines) Sleep(ctx context.Context, delay time.Duration) error {
	if err := inTime(ctx, delay); err != nil || delay == 0 {
		return err
	}
	return s.decider.Sleep(ctx, delay)
}

// checkDeadline ends a waiter that can't be admitted in time, with some units ahead of it in the queue.
func (n *line) checkDeadline(w *waiter, ahead int64) {
	if _, ok := w.ctx.Deadline(); ok {
		if err := inTime(w.ctx, n.shortestWait(w, ahead)); err != nil {
			w.end(err)
		}
	}
}

// shortestWait is how long a waiter has to wait at least, by the last answer.
func (n *line) shortestWait(w *waiter, ahead int64) time.Duration {
	req, res, age := &w.Req, decide.Result{Site: w.Req.Site}, time.Duration(0)
	if !n.last.at.IsZero() {
		req, res, age = &n.last.req, n.last.res, time.Since(n.last.at)
	}
	res.Answer.Units = 0
	d := n.decider.Explain(req, &res, w.asked.Cost)
	wait, spec, total := script.Until(res.Answer.At, res.Answer.Blocked), req.SpecAt(res.Site), ahead+w.asked.Cost
	switch a := req.Limit.Algorithm.(type) {
	case algorithm.Holder: // nobody knows when a permit comes back
		d.RetryAfter = 0
	case algorithm.Booker:
		wait = max(wait, a.UntilLevel(spec, res.Answer.Report, a.TurnLevel(spec, w.asked.Cost)-total))
	case algorithm.Drainer:
		wait = max(wait, a.UntilLevel(spec, res.Answer.Report, spec.Max-total))
	default:
		if beyond := total - d.Remaining; beyond > 0 && spec.Max > 0 {
			wait = max(wait, d.RefillAfter+time.Duration(min((beyond-1)/spec.Max, int64(script.Century/max(spec.Per, 1))))*spec.Per)
		}
	}
	switch {
	case req.Banned():
		return script.Until(n.decider.Now().UnixMicro(), req.Limit.BannedUntil)
	case !res.Site.HasState() || req.Limit.Shadow || w.asked.Cost > spec.Max:
		return 0
	case w.asked.Cost >= req.Cost: // a log says when the cost that it was asked fits, and no other
		wait = max(wait, d.RetryAfter)
	}
	return wait - age
}
