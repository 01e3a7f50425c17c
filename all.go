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
	_, _, err = l.takeAll(ctx, operation{verb: script.Take}, &d, reqs, reqRoom[:0], resultRoom[:0])
	return d, err
}

// takeAll decides requests together. It returns one request and one result for each stored state that
// they name, appended to reqs and results.
func (l *Limiter) takeAll(ctx context.Context, op operation, d *Decision, asked []Request, reqs []request, results []result) ([]request, []result, error) {
	var placeOf [MaxRequests]uint8
	reqs, err := l.validateAll(ctx, op, d, asked, reqs, &placeOf)
	if err != nil {
		return nil, nil, err
	}
	results = append(results, make([]result, len(reqs))...)
	if err := l.run(ctx, op, reqs, results); err != nil {
		return reqs, results, err
	}

	passed := allPass(reqs, results)
	var returned []atomic.Int64 // requests that were charged as one count their refunds together
	if len(reqs) < len(asked) {
		returned = make([]atomic.Int64, len(reqs))
	}
	for i := range asked {
		part, place := &d.Parts[i], placeOf[i]
		if l.explain(part, &reqs[place], &results[place], reqs[place].cost); passed {
			l.bill(part, &reqs[place], &results[place], max(asked[i].Cost, 1))
		}
		if returned != nil {
			part.receipt.charge.returned = &returned[place]
		}
	}
	d.sumUp(d.Parts)
	return reqs, results, nil
}

// validateAll adds up the requests that share a state, says where each went, and names d's parts.
func (l *Limiter) validateAll(ctx context.Context, op operation, d *Decision, asked []Request, reqs []request, placeOf *[MaxRequests]uint8) ([]request, error) {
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
		case op.permit == 0:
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
