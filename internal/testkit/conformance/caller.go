package conformance

import (
	"context"
	"fmt"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/model"
)

// A Caller makes the model's calls on a real limiter, and keeps the decisions
// and permits that later calls name. It is for one goroutine.
type Caller struct {
	limiter   *redislimit.Limiter
	limits    map[redislimit.Limit]model.Limit
	decisions map[string]*redislimit.Decision
	permits   map[string]*redislimit.Permit
}

// NewCaller returns a Caller of the limiter.
func NewCaller(limiter *redislimit.Limiter) *Caller {
	return &Caller{
		limiter:   limiter,
		limits:    map[redislimit.Limit]model.Limit{},
		decisions: map[string]*redislimit.Decision{},
		permits:   map[string]*redislimit.Permit{},
	}
}

// Do makes a call, and returns its answer in the model's terms.
func (c *Caller) Do(ctx context.Context, call model.Call) (model.Decision, error) {
	d, err := c.do(ctx, call)
	c.decisions[call.ID] = &d
	if d.Degraded {
		return model.Decision{}, fmt.Errorf("a degraded decision: %+v", d)
	}
	return c.translate(d), err
}

func (c *Caller) do(ctx context.Context, call model.Call) (d redislimit.Decision, err error) {
	var r redislimit.Request
	requests := make([]redislimit.Request, len(call.Requests))
	for i, request := range call.Requests {
		r = redislimit.Request{Key: request.Key, Limit: Build(request.Limit), Cost: request.Cost}
		requests[i], c.limits[r.Limit] = r, request.Limit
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
	case model.Settle:
		d, err = c.settle(ctx, call)
	case model.Acquire:
		c.permits[call.ID], d, err = l.Acquire(ctx, r.Key, r.Limit)
	case model.AcquireAll:
		c.permits[call.ID], d, err = l.AcquireAll(ctx, requests...)
	case model.Release:
		err = c.permits[call.Of].Release(ctx)
	}
	return d, err
}

// settle works on a copy of the decision as it was first given, which must
// still know what has been settled since.
func (c *Caller) settle(ctx context.Context, call model.Call) (redislimit.Decision, error) {
	d := *c.decisions[call.Of]
	if call.Part != model.Whole && d.Parts != nil {
		d = d.Parts[call.Part]
	}
	err := c.limiter.Settle(ctx, &d, call.Cost)
	if err != nil || call.Part == model.Whole {
		return redislimit.Decision{}, err
	}
	// These are the fields that Settle updates.
	return redislimit.Decision{
		Key: d.Key, Limit: d.Limit, At: d.At, Cost: d.Cost, Remaining: d.Remaining, ResetAfter: d.ResetAfter,
	}, nil
}

func (c *Caller) translate(d redislimit.Decision) model.Decision {
	out := model.Decision{
		Allowed: d.Allowed, Key: d.Key, Limit: c.limits[d.Limit], At: d.At, Cost: d.Cost,
		Remaining: d.Remaining, RetryAfter: d.RetryAfter, ResetAfter: d.ResetAfter, Delay: d.Delay,
		Blocked: d.Blocked, Shadowed: d.Shadowed,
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
	return limit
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
