package decide

import (
	"context"
	"sync/atomic"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// A Charge is some units that were charged, and may go back.
type Charge struct {
	algorithm.Charge
	Site     Site
	doubtful bool // it is local, and its call may have run in Redis too
	// Returned counts the units that the script took back. Requests that were charged as one share it.
	Returned *atomic.Int64
}

// ChargeOf returns some of the units that a request was charged.
func ChargeOf(req *Request, res *Result, units int64) Charge {
	_, paced := req.Limit.Algorithm.(algorithm.Pacer)
	a := &res.Answer
	return Charge{
		Charge: algorithm.Charge{Units: units, At: a.At, Epoch: a.Epoch, Report: a.Report, HasTurn: paced},
		Site:   res.Site, doubtful: res.MayHaveRun,
	}
}

// Refund asks a key to give back units of a charge.
func (d *Decider) Refund(ctx context.Context, req Request, c *Charge, units int64) (res Result) {
	if a, ok := req.Limit.Algorithm.(algorithm.Refunder); ok && units > 0 && c.At != 0 {
		if c.Returned == nil {
			c.Returned = new(atomic.Int64)
		}
		req.Site, req.Limit.Outdated = c.Site, true
		req.Cost, req.Args = units, a.RefundArgs(req.SpecAt(req.Site), c.Charge, c.Returned.Add(units)-units)
		res = d.RunOne(ctx, Operation{Verb: script.Refund, Fallback: OnlyShadows, doubtful: c.doubtful}, req)
		if !res.Charged() && !res.MayHaveRun {
			c.Returned.Add(-units)
		}
	}
	if res.Err == nil || res.MayHaveRun {
		c.Units -= units
	}
	res.Answer.Units = 0
	return res
}
