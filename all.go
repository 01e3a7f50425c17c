package redislimit

import (
	"cmp"
	"context"
	"math"
	"sync/atomic"

	"github.com/redislimit/redislimit/internal/engine/decide"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// MaxRequests is the most requests in one [Limiter.AllowAll] or [Limiter.AcquireAll].
const MaxRequests = 64

// AllowAll charges every request or none, whatever their algorithms. The decision is that of the limit
// that binds: the one with the longest RetryAfter or, when all pass, the least Remaining. Each of its
// Parts says whether that request alone fits. Requests for one key and limit add up.
//
// It is one script where the keys are known to be on one server, as requests for one key are. Elsewhere it
// looks at every part and then charges each, giving back if it loses a race: that can briefly refuse
// others, but never admits too much.
func (l *Limiter) AllowAll(ctx context.Context, reqs ...Request) (d Decision, err error) {
	defer l.observe(ctx, "allow_all", l.started(), &d, &err)
	var reqRoom [4]decide.Request
	var resultRoom [4]decide.Result
	_, err = l.takeAll(ctx, decide.Call{Operation: decide.Operation{Verb: script.Take}, Reqs: reqRoom[:0], Results: resultRoom[:0]}, &d, reqs)
	return d, err
}

// takeAll decides requests together. It returns c with a request and a result for each state that they name.
func (l *Limiter) takeAll(ctx context.Context, c decide.Call, d *Decision, asked []Request) (_ decide.Call, err error) {
	var placeOf [MaxRequests]uint8
	if c.Reqs, err = l.validateAll(ctx, d, asked, c.Reqs, &placeOf, c.Permit != 0); err != nil {
		return c, err
	}
	c.Results = append(c.Results, make([]decide.Result, len(c.Reqs))...)
	if err := l.decider.Run(ctx, &c); err != nil {
		return c, err
	}

	passed := c.AllPass()
	var returned []atomic.Int64 // requests that were charged as one count their refunds together
	if len(c.Reqs) < len(asked) {
		returned = make([]atomic.Int64, len(c.Reqs))
	}
	for i := range asked {
		part, req, res := &d.Parts[i], &c.Reqs[placeOf[i]], &c.Results[placeOf[i]]
		if l.fill(part, req, res, req.Cost); passed {
			l.bill(part, req, res, max(asked[i].Cost, 1))
		}
		if returned != nil {
			part.receipt.charge.Returned = &returned[placeOf[i]]
		}
	}
	d.sumUp(d.Parts)
	return c, nil
}

// validateAll adds up the requests that share a state, says where each went, and names d's parts.
func (l *Limiter) validateAll(ctx context.Context, d *Decision, asked []Request,
	reqs []decide.Request, placeOf *[MaxRequests]uint8, takesPermits bool,
) ([]decide.Request, error) {
	if len(asked) == 0 || len(asked) > MaxRequests {
		return nil, invalid("there are %d requests, want 1 to %d; call again for the rest, or use Unlimited for none",
			len(asked), MaxRequests)
	}
	parts := make([]Decision, len(asked))
	for i := range asked {
		part := &parts[i]
		part.Key, part.Limit = asked[i].Key, asked[i].Limit
		var req decide.Request
		err := l.validate(ctx, &req, part.Key, &part.Limit, cmp.Or(asked[i].Cost, 1))
		switch {
		case err != nil:
		case !takesPermits:
			err = checkRate(&req, "AllowAll")
		case req.Limit.GivesPermits() && req.Cost > 1:
			err = invalid("limit %q: cost is %d, want 0 or 1 for a permit", req.Limit.Name, req.Cost)
		}
		if err == nil {
			reqs, placeOf[i], err = addRequest(reqs, &req)
		}
		if err != nil {
			d.Key, d.Limit = part.Key, part.Limit
			return nil, err
		}
	}
	d.Key, d.Limit, d.Parts = parts[0].Key, parts[0].Limit, parts
	return reqs, nil
}

// addRequest adds req to the request that has its state, or else appends it, and says which that is.
func addRequest(reqs []decide.Request, req *decide.Request) ([]decide.Request, uint8, error) {
	for i := range reqs {
		twin := &reqs[i]
		if twin.Tag != req.Tag || twin.Limit.Name != req.Limit.Name || twin.KeyID() != req.KeyID() {
			continue
		}
		if a, b := &twin.Limit, &req.Limit; a.N != b.N || a.Max != b.Max || a.Penalty != b.Penalty || a.Mode != b.Mode ||
			a.MemberID != b.MemberID || a.Weight != b.Weight {
			return nil, 0, invalid("limit %q comes twice for one key with different numbers or members; give one another name", a.Name)
		}
		twin.Cost += min(req.Cost, math.MaxInt64-twin.Cost)
		twin.Limit.BannedUntil = max(twin.Limit.BannedUntil, req.Limit.BannedUntil)
		return reqs, uint8(i), twin.CheckSize()
	}
	return append(reqs, *req), uint8(len(reqs)), req.CheckSize()
}
