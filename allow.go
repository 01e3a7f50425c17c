package redislimit

import (
	"cmp"
	"context"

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
	var reqs [1]request
	if err := cmp.Or(l.validate(ctx, &reqs[0], d.Key, &d.Limit, n), reqs[0].checkRate("Allow"), reqs[0].checkSize()); err != nil {
		return err
	}
	return l.take(ctx, operation{verb: script.Take}, d, reqs[:], n)
}

// AllowUpTo charges as many of n units as fit, and says how many in Cost. It refuses only if none do.
// n may be more than the limit's Max.
func (l *Limiter) AllowUpTo(ctx context.Context, key string, limit Limit, n int64) (d Decision, err error) {
	defer l.observe(ctx, "allow_up_to", l.started(), &d, &err)
	d.Key, d.Limit = key, limit
	var reqs [1]request
	if err := cmp.Or(l.validate(ctx, &reqs[0], key, &d.Limit, n), reqs[0].checkRate("Allow")); err != nil {
		return d, err
	}
	reqs[0].cost = min(n, d.Limit.max)
	if err = l.take(ctx, operation{verb: script.TakeUpTo, least: min(n, 1)}, &d, reqs[:], n); err == nil && limit.shadow {
		d.Cost, d.Shadowed = n, d.Shadowed || d.Cost < n && d.receipt.site.hasState() // the caller goes by Cost
	}
	return d, err
}

// take decides a call's one request, which asked for n units.
func (l *Limiter) take(ctx context.Context, op operation, d *Decision, reqs []request, n int64) error {
	c := call{op, reqs, make([]result, 1)}
	if n == 0 {
		c.verb = script.Look
	}
	if err := l.run(ctx, &c); err != nil {
		return err
	}
	if l.explain(d, &reqs[0], &c.results[0], op.needed(&reqs[0])); d.Allowed {
		l.bill(d, &reqs[0], &c.results[0], n)
	}
	return nil
}
