package redislimit

import (
	"cmp"
	"context"

	"github.com/redislimit/redislimit/internal/engine/decide"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// Allow is [Limiter.AllowN] with a cost of 1.
func (l *Limiter) Allow(ctx context.Context, key string, limit Limit) (d Decision, err error) {
	d.Key, d.Limit = key, limit
	err = l.allow(ctx, &d, 1)
	return d, err
}

// AllowN charges n units to a key if they fit, and otherwise nothing. An n of 0 writes nothing, and is
// refused only while the key is blocked or in debt. A key is any non-empty string.
func (l *Limiter) AllowN(ctx context.Context, key string, limit Limit, n int64) (d Decision, err error) {
	d.Key, d.Limit = key, limit
	err = l.allow(ctx, &d, n)
	return d, err
}

func (l *Limiter) allow(ctx context.Context, d *Decision, n int64) (err error) {
	defer l.observe(ctx, "allow", l.started(), d, &err)
	c := decide.NewCall(script.Take)
	req := &c.Reqs[0]
	if err := cmp.Or(l.validate(ctx, req, d.Key, &d.Limit, n), checkRate(req, "Allow"), req.CheckSize()); err != nil {
		return err
	}
	return l.take(ctx, c, d, n)
}

// AllowUpTo charges as many of n units as fit, and says how many in Cost. It refuses only if none do.
// n may be more than the limit's Max.
func (l *Limiter) AllowUpTo(ctx context.Context, key string, limit Limit, n int64) (d Decision, err error) {
	defer l.observe(ctx, "allow_up_to", l.started(), &d, &err)
	d.Key, d.Limit = key, limit
	c := decide.NewCall(script.TakeUpTo)
	req := &c.Reqs[0]
	if err := cmp.Or(l.validate(ctx, req, key, &d.Limit, n), checkRate(req, "Allow")); err != nil {
		return d, err
	}
	req.Cost, c.Least = min(n, req.Limit.Max), min(n, 1)
	if err = l.take(ctx, c, &d, n); err == nil && limit.def.Shadow {
		d.Cost, d.Shadowed = n, d.Shadowed || d.Cost < n && d.receipt.site.HasState() // the caller goes by Cost
	}
	return d, err
}

// take decides a call's one request, which asked for n units.
func (l *Limiter) take(ctx context.Context, c *decide.Call, d *Decision, n int64) error {
	if n == 0 {
		c.Verb = script.Look
	}
	if err := l.decider.Run(ctx, c); err != nil {
		return err
	}
	req, res := &c.Reqs[0], &c.Results[0]
	if l.fill(d, req, res, c.Needed(req)); d.Allowed {
		l.bill(d, req, res, n)
	}
	return nil
}
