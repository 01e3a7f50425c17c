package redislimit

import (
	"context"
	"slices"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// giveBack returns what was charged for a call that doesn't go through after all. It waits for that only
// while ctx lasts. What it can't return stays charged, which never admits too much.
func (l *Limiter) giveBack(ctx context.Context, op operation, reqs []request, results []result) {
	if !slices.ContainsFunc(results, func(r result) bool { return r.charged() }) {
		return
	}
	if l.shared == l.local {
		ctx = context.Background() // memory answers at once
	}
	after := append([]result(nil), results...)
	select {
	case <-l.giveBackLater(op, append([]request(nil), reqs...), after):
		for i := range results {
			results[i].answer.At, results[i].answer.Report = after[i].answer.At, after[i].answer.Report
		}
	case <-ctx.Done():
	}
	for i := range results {
		results[i].answer.Units = 0
	}
}

// giveBackLater owns its slices until it closes the channel that it returns. By then the results show what
// the keys have left.
func (l *Limiter) giveBackLater(op operation, reqs []request, results []result) <-chan struct{} {
	done := make(chan struct{})
	started := l.spawn(func() {
		defer close(done)
		for i, req := range reqs {
			if !results[i].charged() {
				continue
			}
			var after [1]result
			if req.site = results[i].site; req.limit.givesPermits() {
				_ = l.run(context.Background(), operation{verb: script.Release, fallback: onlyShadows, permit: op.permit}, []request{req}, after[:])
			} else {
				c := chargeOf(&req, &results[i], results[i].answer.Units)
				c.hasTurn = c.hasTurn || op.verb == script.Book
				after[0] = l.refund(context.Background(), req, &c, c.units)
			}
			if after[0].answer.At != 0 {
				results[i] = after[0]
			}
		}
	})
	if !started {
		close(done)
	}
	return done
}

// undoer returns what to do with the answers that come after a job's caller has left.
func (l *Limiter) undoer(op operation, reqs []request, results []result, at site) func(*script.Op) {
	orphans := append([]request(nil), reqs...)
	late := make([]result, len(results))
	for i := range results {
		late[i].site = results[i].site
	}
	return func(done *script.Op) {
		collect(done, late, at)
		l.giveBackLater(op, orphans, late)
	}
}
