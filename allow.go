package redislimit

import (
	"cmp"
	"context"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// Allow is [Limiter.AllowN] with a cost of 1.
func (l *Limiter) Allow(ctx context.Context, key string, limit Limit) (Decision, error) {
	return l.AllowN(ctx, key, limit, 1)
}

// AllowN charges n units to a key if they fit, and otherwise nothing. An n of 0 writes nothing, and is
// refused only while the key is blocked or in debt. A key is any non-empty string.
func (l *Limiter) AllowN(ctx context.Context, key string, limit Limit, n int64) (d Decision, err error) {
	defer l.observe(ctx, "allow", l.started(), &d, &err)
	d.Key, d.Limit = key, limit
	err = l.take(ctx, script.Take, &d, n)
	return d, err
}

// AllowUpTo charges as many of n units as fit, and says how many in Cost. It refuses only if none do.
// n may be more than the limit's Max.
func (l *Limiter) AllowUpTo(ctx context.Context, key string, limit Limit, n int64) (d Decision, err error) {
	defer l.observe(ctx, "allow_up_to", l.started(), &d, &err)
	d.Key, d.Limit = key, limit
	err = l.take(ctx, script.TakeUpTo, &d, n)
	return d, err
}

// take decides a plain call on d's key and limit.
func (l *Limiter) take(ctx context.Context, verb script.Verb, d *Decision, n int64) error {
	var reqs [1]request
	var results [1]result
	req, res := &reqs[0], &results[0]
	if err := cmp.Or(l.validate(ctx, req, d.Key, &d.Limit, n), req.checkRate("Allow")); err != nil {
		return err
	}
	switch {
	case n == 0:
		verb = script.Look
	case verb == script.TakeUpTo:
		req.cost = min(n, req.limit.max)
	case n > req.limit.max && req.checkSize() != nil:
		return req.checkSize()
	}
	op := operation{verb: verb}
	if err := l.run(ctx, op, reqs[:], results[:]); err != nil {
		return err
	}

	if l.explain(d, req, res, op.needed(req)); d.Allowed {
		l.bill(d, req, res, n)
	}
	if verb == script.TakeUpTo && req.limit.shadow {
		d.Cost, d.Shadowed = n, d.Shadowed || res.charged() && d.Cost < n // the caller goes by Cost
	}
	return nil
}
