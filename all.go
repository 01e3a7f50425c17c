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
// It is one script on a server that isn't sharded, or where all the requests have one key. Elsewhere it
// looks at every part and then charges each, giving back if it loses a race: that can briefly refuse
// others, but never admits too much.
func (l *Limiter) AllowAll(ctx context.Context, reqs ...Request) (d Decision, err error) {
	defer l.observe(ctx, "allow_all", l.started(), &d, &err)
	var few [4]part
	_, err = l.takeAll(ctx, &operation{verb: script.All}, &d, reqs, few[:0])
	return d, err
}

// takeAll decides requests together, and returns parts with theirs appended.
func (l *Limiter) takeAll(ctx context.Context, op *operation, d *Decision, reqs []Request, parts []part) ([]part, error) {
	if len(reqs) == 0 || len(reqs) > MaxRequests {
		return nil, invalid("there are %d requests, want 1 to %d; call again for the rest, or use Unlimited for none",
			len(reqs), MaxRequests)
	}
	var partOf [MaxRequests]uint8
	for i := range reqs {
		r := &reqs[i]
		d.Key, d.Limit = r.Key, r.Limit
		var err error
		if parts, partOf[i], err = l.addPart(ctx, op, parts, r); err != nil {
			return nil, err
		}
	}
	d.Key, d.Limit = reqs[0].Key, reqs[0].Limit
	d.Parts = make([]Decision, len(reqs))
	for i := range reqs {
		d.Parts[i].Key, d.Parts[i].Limit = reqs[i].Key, reqs[i].Limit
	}
	if err := l.decideOrRecall(ctx, op, parts); err != nil {
		return nil, err
	}

	passed := allPass(parts)
	for i := range reqs {
		one, p := &d.Parts[i], &parts[partOf[i]]
		l.explain(one, p, p.cost)
		one.excuse()
		if passed {
			l.bill(one, p, max(reqs[i].Cost, 1))
		}
	}
	d.sumUp(d.Parts)
	return parts, nil
}

// addPart adds a request to the part that has its state, or else to a new one, and says which.
func (l *Limiter) addPart(ctx context.Context, op *operation, parts []part, r *Request) ([]part, uint8, error) {
	var p part
	if err := l.admit(ctx, &p, r.Key, &r.Limit, cmp.Or(r.Cost, 1)); err != nil {
		return nil, 0, err
	}
	if op.permit == 0 {
		if err := p.checkRate("AllowAll"); err != nil {
			return nil, 0, err
		}
	} else if r.Limit.givesPermits() && r.Cost > 1 {
		return nil, 0, invalid("limit %q: cost is %d, want 0 or 1 for a permit", r.Limit.name, r.Cost)
	}

	i := 0
	for i < len(parts) && !parts[i].sharesState(&p) {
		i++
	}
	if i == len(parts) {
		parts = append(parts, p)
	} else if twin := &parts[i]; !twin.sharesNumbers(&p) {
		return nil, 0, invalid("limit %q comes twice for one key with different numbers; give one another name", p.limit.name)
	} else {
		twin.cost, twin.returned = twin.cost+min(p.cost, math.MaxInt64-twin.cost), new(atomic.Int64)
	}
	return parts, uint8(i), parts[i].checkSize()
}

func (p *part) sharesState(other *part) bool {
	return p.tag == other.tag && p.limit.name == other.limit.name && p.limit.state() == other.limit.state()
}

func (p *part) sharesNumbers(other *part) bool {
	a, b := &p.limit, &other.limit
	return a.n == b.n && a.max == b.max && a.penalty == b.penalty && a.mode == b.mode
}

// Part returns the decision of the first request under the limit of that name, or nil if there is none.
// A call with one limit returns d itself.
func (d *Decision) Part(name string) *Decision {
	if d == nil || len(d.Parts) == 0 && d.Limit.name == name {
		return d
	}
	for i := range d.Parts {
		if d.Parts[i].Limit.name == name {
			return &d.Parts[i]
		}
	}
	return nil
}

// sumUp makes d the decision of a whole call.
func (d *Decision) sumUp(parts []Decision) {
	binding := &parts[0]
	for i := range parts {
		if parts[i].bindsBefore(binding) {
			binding = &parts[i]
		}
	}
	*d = *binding
	d.Parts, d.receipt = parts, receipt{}
	for i := range parts {
		d.Delay = max(d.Delay, parts[i].Delay)
		d.Blocked = d.Blocked || parts[i].Blocked
		d.Shadowed = d.Shadowed || parts[i].Shadowed
		d.Degraded = d.Degraded || parts[i].Degraded
	}
}

func (d *Decision) bindsBefore(other *Decision) bool {
	switch {
	case d.Limit.shadow != other.Limit.shadow:
		return other.Limit.shadow
	case d.RetryAfter != other.RetryAfter:
		return d.RetryAfter > other.RetryAfter
	}
	return d.Allowed && d.Remaining < other.Remaining
}
