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

// AllowN charges n units to a key if they fit, and otherwise nothing. An n of 0 is allowed and writes
// nothing. A key is any non-empty string.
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
	var parts [1]part
	p := &parts[0]
	if err := cmp.Or(l.admit(ctx, p, d.Key, &d.Limit, n), p.checkRate("Allow")); err != nil {
		return err
	}
	if verb == script.TakeUpTo {
		p.cost = min(n, p.limit.max)
	} else if err := p.checkSize(); err != nil {
		return err
	}
	if n == 0 {
		verb = script.Look
	}
	var err error
	if op := (&operation{verb: verb}); l.leases != nil && verb == script.Take && p.limit.canBeLeased() && l.leased(ctx, parts[:]) {
		err = l.conclude(ctx, op, parts[:])
	} else {
		err = l.decideOrRecall(ctx, op, parts[:])
	}
	if err != nil {
		return err
	}

	l.explain(d, p, p.least(verb))
	if n == 0 && p.site.hasState() {
		d.Allowed, d.RetryAfter, d.Blocked = true, 0, false
	}
	d.excuse()
	if !d.Allowed {
		return nil
	}
	if verb == script.TakeUpTo && p.site.hasState() && !p.limit.shadow {
		n = p.answer.Granted
	}
	l.bill(d, p, n)
	if verb == script.TakeUpTo && p.limit.shadow {
		// The caller goes by Cost, and a shadow limit holds nothing back.
		d.Cost, d.Shadowed = n, d.Shadowed || p.charged && p.answer.Granted < n
	}
	return nil
}
