package redislimit

import (
	"cmp"
	"context"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// Charge counts n units that were used already, even past the limit or while the key is blocked. Later
// calls wait out any debt. Its decision is always Allowed, and can be settled.
//
// Like [Limiter.Settle], it goes through a cancelled context and a full queue. Unlike Settle, it isn't
// safe to repeat: after an error it may have counted.
func (l *Limiter) Charge(ctx context.Context, key string, limit Limit, n int64) (d Decision, err error) {
	defer l.observe(ctx, "charge", l.started(), &d, &err)
	d.Key, d.Limit = key, limit
	var req request
	if err := cmp.Or(l.validate(context.Background(), &req, key, &d.Limit, n), req.checkRate("Charge")); err != nil {
		return d, err
	}
	if err := checkCount("cost", n, 0, mostUnits); err != nil {
		return d, invalid("limit %q: %v", limit.name, err)
	}
	op, results := operation{verb: script.Force}, make([]result, 1)
	if n == 0 {
		op = operation{verb: script.Look, fallback: onlyShadows}
	}
	if req.limit.isSuspended() {
		req.site, req.limit.outdated = inShared, true // it has no rate of its own
	}
	err = l.despiteCancel(ctx, func(ctx context.Context) error { return l.run(ctx, &call{op, []request{req}, results}) })
	if err != nil {
		return d, err
	}

	l.explain(&d, &req, &results[0], 0)
	d.Allowed, d.RetryAfter, d.Delay, d.Blocked, d.Shadowed = true, 0, 0, false, false
	l.bill(&d, &req, &results[0], n)
	return d, nil
}
