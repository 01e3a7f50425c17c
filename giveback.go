package redislimit

import (
	"context"
	"slices"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// giveBack returns what was charged for a call that doesn't go through after all. It waits for that only
// while ctx lasts. What it can't return stays charged, which never admits too much.
func (l *Limiter) giveBack(ctx context.Context, c *call) {
	if !slices.ContainsFunc(c.results, func(r result) bool { return r.charged() }) {
		return
	}
	if l.shared == l.local {
		ctx = context.Background() // memory answers at once
	}
	after := c.clone()
	select {
	case <-l.giveBackLater(after):
		for i, res := range after.results {
			c.results[i].answer.At, c.results[i].answer.Report = res.answer.At, res.answer.Report
		}
	case <-ctx.Done():
	}
	for i := range c.results {
		c.results[i].answer.Units = 0
	}
}

// clone copies by append, since slices.Clone would move every caller's requests to the heap.
func (c *call) clone() call {
	return call{c.operation, append([]request(nil), c.reqs...), append([]result(nil), c.results...)}
}

func (l *Limiter) giveBackOne(op operation, req request, res result) {
	l.giveBackLater(call{op, []request{req}, []result{res}})
}

// giveBackLater owns the call until it closes the channel that it returns. By then the results show what
// the keys have left.
func (l *Limiter) giveBackLater(c call) <-chan struct{} {
	done := make(chan struct{})
	started := l.spawn(func() {
		defer close(done)
		for i, req := range c.reqs {
			var after result
			res := &c.results[i]
			if req.site = res.site; res.charged() && req.limit.givesPermits() {
				after = l.runOne(context.Background(), operation{verb: script.Release, fallback: onlyShadows, permit: c.permit}, req)
			} else if res.charged() {
				paid := chargeOf(&req, res, res.answer.Units)
				paid.hasTurn = paid.hasTurn || c.verb == script.Book
				after = l.refund(context.Background(), req, &paid, paid.units)
			}
			if after.answer.At != 0 {
				*res = after
			}
		}
	})
	if !started {
		close(done)
	}
	return done
}

// undoer returns what to do with the answers that come after a job's caller has left.
func (l *Limiter) undoer(c *call, at site) func(*script.Op) {
	late := c.clone()
	return func(done *script.Op) {
		for i := range late.results {
			late.results[i].answer.Units = 0 // what other sites charged is the caller's to give back
		}
		late.collect(done, 0, at)
		l.giveBackLater(late)
	}
}
