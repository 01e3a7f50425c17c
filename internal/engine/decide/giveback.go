package decide

import (
	"context"
	"slices"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// GiveBack returns what was charged for a call that doesn't go through after all. It waits for that only
// while ctx lasts. What it can't return stays charged, which never admits too much.
func (d *Decider) GiveBack(ctx context.Context, c *Call) {
	if !slices.ContainsFunc(c.Results, func(r Result) bool { return r.Charged() }) {
		return
	}
	if d.InMemory() {
		ctx = context.Background() // memory answers at once
	}
	after := c.clone()
	select {
	case <-d.giveBackLater(after):
		for i, res := range after.Results {
			c.Results[i].Answer.At, c.Results[i].Answer.Report = res.Answer.At, res.Answer.Report
		}
	case <-ctx.Done():
	}
	for i := range c.Results {
		c.Results[i].Answer.Units = 0
	}
}

// clone copies by append, since slices.Clone would move every caller's requests to the heap.
func (c *Call) clone() Call {
	return Call{c.Operation, append([]Request(nil), c.Reqs...), append([]Result(nil), c.Results...)}
}

// Undo is GiveBack for a caller that has left, and doesn't wait.
func (d *Decider) Undo(c *Call) { d.giveBackLater(c.clone()) }

// GiveBackOne is Undo for one request.
func (d *Decider) GiveBackOne(op Operation, req Request, res Result) {
	d.giveBackLater(Call{op, []Request{req}, []Result{res}})
}

// giveBackLater owns the call until it closes the channel that it returns. By then the results show what
// the keys have left.
func (d *Decider) giveBackLater(c Call) <-chan struct{} {
	done := make(chan struct{})
	started := d.Spawn(func() {
		defer close(done)
		for i, req := range c.Reqs {
			var after Result
			res := &c.Results[i]
			if req.Site = res.Site; res.Charged() && req.Limit.GivesPermits() {
				after = d.RunOne(context.Background(), Operation{Verb: script.Release, Fallback: OnlyShadows, Permit: c.Permit}, req)
			} else if res.Charged() {
				paid := ChargeOf(&req, res, res.Answer.Units)
				paid.HasTurn = paid.HasTurn || c.Verb == script.Book
				after = d.Refund(context.Background(), req, &paid, paid.Units)
			}
			if after.Answer.At != 0 {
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
func (d *Decider) undoer(c *Call, at Site) func(*script.Op) {
	late := c.clone()
	return func(done *script.Op) {
		for i := range late.Results {
			late.Results[i].Answer.Units = 0 // what other sites charged is the caller's to give back
		}
		late.collect(done, 0, at)
		d.giveBackLater(late)
	}
}
