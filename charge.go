package redislimit

import (
	"cmp"
	"context"

	"github.com/redislimit/redislimit/internal/engine/decide"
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
	var req decide.Request
	if err := cmp.Or(l.validate(context.Background(), &req, key, &d.Limit, n), checkRate(&req, "Charge")); err != nil {
		return d, err
	}
	if err := checkCount("cost", n, 0, script.MostUnits); err != nil {
		return d, invalid("limit %q: %v", limit.def.Name, err)
	}
	op := decide.Operation{Verb: script.Force}
	if n == 0 {
		op = decide.Operation{Verb: script.Look, Fallback: decide.OnlyShadows}
	}
	if req.Limit.IsSuspended() {
		req.Site, req.Limit.Outdated = decide.InShared, true // it has no rate of its own
	}
	c := op.On(req)
	if err := l.despiteCancel(ctx, func(ctx context.Context) error { return l.decider.Run(ctx, c) }); err != nil {
		return d, err
	}

	l.fill(&d, &req, &c.Results[0], 0)
	d.markAllowed()
	l.bill(&d, &req, &c.Results[0], n)
	return d, nil
}
