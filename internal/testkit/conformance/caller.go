package conformance

import (
	"context"
	"sync"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/model"
)

// A Caller makes the model's calls on a real limiter, and keeps the decisions
// and permits that later calls name. It is safe for concurrent use.
type Caller struct {
	limiter *redislimit.Limiter

	mu      sync.Mutex
	limits  map[redislimit.Limit]model.Limit
	results map[string]result // by the call's ID
}

// A result is what a call returned, other than its error.
type result struct {
	decision redislimit.Decision
	permit   *redislimit.Permit
}

// NewCaller returns a Caller of the limiter.
func NewCaller(limiter *redislimit.Limiter) *Caller {
	return &Caller{limiter: limiter, limits: map[redislimit.Limit]model.Limit{}, results: map[string]result{}}
}

// Do makes a call, and returns its answer in the model's terms.
func (c *Caller) Do(ctx context.Context, call model.Call) (model.Decision, error) {
	permit, d, err := c.do(ctx, call)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.results[call.ID] = result{d, permit}
	return c.translate(d), err
}

// Permit returns the permit that a call got, or nil.
func (c *Caller) Permit(id string) *redislimit.Permit { return c.result(id).permit }

func (c *Caller) result(id string) result {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.results[id]
}

// Build is [Build] for a limit that may come back in a decision.
func (c *Caller) Build(l model.Limit) redislimit.Limit {
	limit := Build(l)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limits[limit] = l
	return limit
}

func (c *Caller) do(ctx context.Context, call model.Call) (permit *redislimit.Permit, d redislimit.Decision, err error) {
	var r redislimit.Request
	requests := make([]redislimit.Request, len(call.Requests))
	for i, request := range call.Requests {
		r = redislimit.Request{Key: request.Key, Limit: c.Build(request.Limit), Cost: request.Cost}
		requests[i] = r
	}

	switch l := c.limiter; call.Verb {
	case model.AllowN:
		d, err = l.AllowN(ctx, r.Key, r.Limit, r.Cost)
	case model.AllowUpTo:
		d, err = l.AllowUpTo(ctx, r.Key, r.Limit, r.Cost)
	case model.AllowAll:
		d, err = l.AllowAll(ctx, requests...)
	case model.Peek:
		d, err = l.Peek(ctx, r.Key, r.Limit)
	case model.Reset:
		err = l.Reset(ctx, r.Key, r.Limit)
	case model.Block:
		err = l.Block(ctx, r.Key, r.Limit, call.For)
	case model.Unblock:
		err = l.Unblock(ctx, r.Key, r.Limit)
	case model.Charge:
		d, err = l.Charge(ctx, r.Key, r.Limit, r.Cost)
	case model.Settle:
		d, err = c.settle(ctx, call)
	case model.Acquire:
		permit, d, err = l.Acquire(ctx, r.Key, r.Limit)
	case model.AcquireAll:
		permit, d, err = l.AcquireAll(ctx, requests...)
	case model.Release:
		err = c.Permit(call.Of).Release(ctx)
	case model.WaitN:
		d, err = l.WaitN(ctx, r.Key, r.Limit, r.Cost)
	case model.WaitAll:
		permit, d, err = l.WaitAll(ctx, requests...)
	}
	return permit, d, err
}

// settle works on a copy of the decision as it was first given, which must
// still know what has been settled since.
func (c *Caller) settle(ctx context.Context, call model.Call) (redislimit.Decision, error) {
	d := c.result(call.Of).decision
	if call.Part != model.Whole && d.Parts != nil {
		d = d.Parts[call.Part]
	}
	err := c.limiter.Settle(ctx, &d, call.Cost)
	if err != nil || call.Part == model.Whole {
		return redislimit.Decision{}, err
	}
	// These are the fields that Settle updates.
	return redislimit.Decision{
		Key: d.Key, Limit: d.Limit, At: d.At, Cost: d.Cost, Remaining: d.Remaining, Used: d.Used,
		RefillAfter: d.RefillAfter, ResetAfter: d.ResetAfter, PeriodEnd: d.PeriodEnd,
	}, nil
}

func (c *Caller) translate(d redislimit.Decision) model.Decision {
	out := model.Decision{
		Allowed: d.Allowed, Key: d.Key, Limit: c.limits[d.Limit], At: d.At, Cost: d.Cost,
		Remaining: d.Remaining, Used: d.Used, RetryAfter: d.RetryAfter, RefillAfter: d.RefillAfter, ResetAfter: d.ResetAfter,
		PeriodEnd: d.PeriodEnd, Delay: d.Delay, Blocked: d.Blocked, Shadowed: d.Shadowed, Degraded: d.Degraded,
	}
	for _, part := range d.Parts {
		out.Parts = append(out.Parts, c.translate(part))
	}
	return out
}

// Build returns the real limit that the model's describes.
func Build(l model.Limit) redislimit.Limit {
	var limit redislimit.Limit
	switch l.Algorithm {
	case model.FixedWindow:
		limit = redislimit.FixedWindow(l.Name, l.N, l.Per)
	case model.SlidingLog:
		limit = redislimit.SlidingLog(l.Name, l.N, l.Per)
	case model.SlidingWindow:
		limit = redislimit.SlidingWindow(l.Name, l.N, l.Per, l.Precision)
	case model.TokenBucket:
		limit = redislimit.TokenBucket(l.Name, l.N, l.Per, l.Burst)
	case model.LeakyBucket:
		limit = redislimit.LeakyBucket(l.Name, l.N, l.Per, l.Burst)
	case model.FairShare:
		limit = redislimit.FairShare(l.Name, l.N, l.Per, l.Burst).For(l.Member, l.Weight)
	case model.Quota:
		limit = redislimit.Quota(l.Name, l.N, buildPeriod(l.Calendar), l.Calendar.Zone)
	case model.Concurrency:
		limit = redislimit.Concurrency(l.Name, l.N, l.Per)
	case model.Unlimited:
		limit = redislimit.Unlimited(l.Name)
	}
	if l.FromFirst {
		limit = limit.FromFirstRequest()
	}
	if l.Shadow {
		limit = limit.Shadow()
	}
	if l.Penalty > 0 {
		limit = limit.Penalty(l.Penalty)
	}
	if !l.BannedUntil.IsZero() {
		limit = limit.Ban(l.BannedUntil)
	}
	if l.OnFailure.Kind != "" {
		limit = limit.OnFailure(BuildMode(l.OnFailure))
	}
	return limit
}

// BuildMode returns the real failure mode that the model's describes.
func BuildMode(m model.FailureMode) redislimit.FailureMode {
	switch m.Kind {
	case model.FailOpen:
		return redislimit.FailOpen()
	case model.FailLocal:
		return redislimit.FailLocal(m.Replicas)
	default:
		return redislimit.FailClosed()
	}
}

func buildPeriod(c model.Calendar) redislimit.Period {
	switch {
	case c.Unit == model.Days:
		return redislimit.Daily
	case c.Unit == model.Weeks:
		return redislimit.Weekly
	case c.Day == 1:
		return redislimit.Monthly
	default:
		return redislimit.MonthlyFrom(c.Day)
	}
}
