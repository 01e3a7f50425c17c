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
	var reqs [1]decide.Request
	if err := cmp.Or(l.validate(ctx, &reqs[0], d.Key, &d.Limit, n), checkRate(&reqs[0], "Allow"), reqs[0].CheckSize()); err != nil {
		return err
	}
	return l.take(ctx, decide.Operation{Verb: script.Take}, d, reqs[:], n)
}

// AllowUpTo charges as many of n units as fit, and says how many in Cost. It refuses only if none do.
// n may be more than the limit's Max.
func (l *Limiter) AllowUpTo(ctx context.Context, key string, limit Limit, n int64) (d Decision, err error) {
	defer l.observe(ctx, "allow_up_to", l.started(), &d, &err)
	d.Key, d.Limit = key, limit
	var reqs [1]decide.Request
	if err := cmp.Or(l.validate(ctx, &reqs[0], key, &d.Limit, n), checkRate(&reqs[0], "Allow")); err != nil {
		return d, err
	}
	reqs[0].Cost = min(n, d.Limit.def.Max)
	if err = l.take(ctx, decide.Operation{Verb: script.TakeUpTo, Least: min(n, 1)}, &d, reqs[:], n); err == nil && limit.def.Shadow {
		d.Cost, d.Shadowed = n, d.Shadowed || d.Cost < n && d.receipt.site.HasState() // the caller goes by Cost
	}
	return d, err
}

// take decides a call's one request, which asked for n units.
func (l *Limiter) take(ctx context.Context, op decide.Operation, d *Decision, reqs []decide.Request, n int64) error {
	c := decide.Call{Operation: op, Reqs: reqs, Results: make([]decide.Result, 1)}
	if n == 0 {
		c.Verb = script.Look
	}
	if err := l.decider.Run(ctx, &c); err != nil {
		return err
	}
	if l.fill(d, &reqs[0], &c.Results[0], op.Needed(&reqs[0])); d.Allowed {
		l.bill(d, &reqs[0], &c.Results[0], n)
	}
	return nil
}
