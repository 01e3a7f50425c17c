package redislimit

import (
	"cmp"
	"context"
	"math"
	"sync/atomic"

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
	var reqRoom [4]request
	var resultRoom [4]result
	_, err = l.takeAll(ctx, call{operation{verb: script.Take}, reqRoom[:0], resultRoom[:0]}, &d, reqs)
	return d, err
}

// takeAll decides requests together. It returns c with a request and a result for each state that they name.
func (l *Limiter) takeAll(ctx context.Context, c call, d *Decision, asked []Request) (_ call, err error) {
	var placeOf [MaxRequests]uint8
	if c.reqs, err = l.validateAll(ctx, d, asked, c.reqs, &placeOf, c.permit != 0); err != nil {
		return c, err
	}
	c.results = append(c.results, make([]result, len(c.reqs))...)
	if err := l.run(ctx, &c); err != nil {
		return c, err
	}

	passed := c.allPass()
	var returned []atomic.Int64 // requests that were charged as one count their refunds together
	if len(c.reqs) < len(asked) {
		returned = make([]atomic.Int64, len(c.reqs))
	}
	for i := range asked {
		part, req, res := &d.Parts[i], &c.reqs[placeOf[i]], &c.results[placeOf[i]]
		if l.explain(part, req, res, req.cost); passed {
			l.bill(part, req, res, max(asked[i].Cost, 1))
		}
		if returned != nil {
			part.receipt.charge.returned = &returned[placeOf[i]]
		}
	}
	d.sumUp(d.Parts)
	return c, nil
}

// validateAll adds up the requests that share a state, says where each went, and names d's parts.
func (l *Limiter) validateAll(ctx context.Context, d *Decision, asked []Request, reqs []request, placeOf *[MaxRequests]uint8, takesPermits bool) ([]request, error) {
	if len(asked) == 0 || len(asked) > MaxRequests {
		return nil, invalid("there are %d requests, want 1 to %d; call again for the rest, or use Unlimited for none",
			len(asked), MaxRequests)
	}
	parts := make([]Decision, len(asked))
	for i := range asked {
		part := &parts[i]
		part.Key, part.Limit = asked[i].Key, asked[i].Limit
		var req request
		err := l.validate(ctx, &req, part.Key, &part.Limit, cmp.Or(asked[i].Cost, 1))
		switch {
		case err != nil:
		case !takesPermits:
			err = req.checkRate("AllowAll")
		case req.limit.givesPermits() && req.cost > 1:
			err = invalid("limit %q: cost is %d, want 0 or 1 for a permit", req.limit.name, req.cost)
		}
		if err == nil {
			reqs, placeOf[i], err = merge(reqs, &req)
		}
		if err != nil {
			d.Key, d.Limit = part.Key, part.Limit
			return nil, err
		}
	}
	d.Key, d.Limit, d.Parts = parts[0].Key, parts[0].Limit, parts
	return reqs, nil
}

// merge adds req to the request that has its state, or else appends it, and says which that is.
func merge(reqs []request, req *request) ([]request, uint8, error) {
	for i := range reqs {
		twin := &reqs[i]
		if twin.tag != req.tag || twin.limit.name != req.limit.name || twin.keyID() != req.keyID() {
			continue
		}
		if a, b := &twin.limit, &req.limit; a.n != b.n || a.max != b.max || a.penalty != b.penalty || a.mode != b.mode ||
			a.memberID != b.memberID || a.weight != b.weight {
			return nil, 0, invalid("limit %q comes twice for one key with different numbers or members; give one another name", a.name)
		}
		twin.cost += min(req.cost, math.MaxInt64-twin.cost)
		twin.limit.bannedUntil = max(twin.limit.bannedUntil, req.limit.bannedUntil)
		return reqs, uint8(i), twin.checkSize()
	}
	return append(reqs, *req), uint8(len(reqs)), req.checkSize()
}
