// Package outbound is what the client adapters share: waiting before a call to
// an upstream, pausing when the upstream asks, and releasing the call's permit.
package outbound

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
)

// DefaultMaxBlock caps a pause, so that one wrong reply can't stop every replica
// for days.
const DefaultMaxBlock = 5 * time.Minute

// Requests returns a request for one unit of each limit, and then the chosen
// ones. It calls keyOf only if there are limits.
func Requests(limits []redislimit.Limit, keyOf func() (string, error), chosen []redislimit.Request) ([]redislimit.Request, error) {
	if len(limits) == 0 {
		return chosen, nil
	}
	key, err := keyOf()
	if err != nil {
		return nil, err
	}
	reqs := make([]redislimit.Request, 0, len(limits)+len(chosen))
	for _, limit := range limits {
		reqs = append(reqs, redislimit.Request{Key: key, Limit: limit})
	}
	return append(reqs, chosen...), nil
}

// A Call is an outbound call that its limits have admitted.
type Call struct {
	ctx     context.Context
	limiter *redislimit.Limiter
	reqs    []redislimit.Request
	permit  *redislimit.Permit
}

// Wait blocks until all of reqs pass together. With none, the call passes.
func Wait(ctx context.Context, l *redislimit.Limiter, reqs []redislimit.Request) (Call, error) {
	if l == nil {
		return Call{}, admit.ErrNoLimiter
	}
	reqs, err := admit.SkipKeyless(reqs)
	if err != nil || len(reqs) == 0 {
		return Call{}, err
	}
	c := Call{ctx: ctx, limiter: l, reqs: reqs}
	if first := &reqs[0]; len(reqs) == 1 && !admit.NeedsPermit(*first) {
		_, err = l.WaitN(ctx, first.Key, first.Limit, cmp.Or(first.Cost, 1))
	} else {
		c.permit, _, err = l.WaitAll(ctx, reqs...)
	}
	return c, err
}

// Pause blocks the call's key for d on every replica. Call it before Release, so
// that the next holder of the permit pauses too.
//
// Where the requests have several keys, only the first enforced one is blocked.
// A reply about one tenant then needn't stop a limit that all tenants share.
func (c Call) Pause(d time.Duration) {
	if d <= 0 || len(c.reqs) == 0 {
		return
	}
	first := slices.IndexFunc(c.reqs, func(req redislimit.Request) bool { return admit.CanRefuse(req.Limit) })
	key := c.reqs[max(first, 0)].Key

	// The other replicas need the block even if this caller has left.
	ctx := context.WithoutCancel(c.ctx)
	for _, req := range c.reqs {
		if req.Key != key || req.Limit.Algorithm() == redislimit.AlgorithmUnlimited {
			continue
		}
		if c.limiter.Block(ctx, req.Key, req.Limit, d) != nil {
			return // Observers see the error, and the caller needs its reply without more timeouts.
		}
	}
}

// HasPermit reports whether the call holds a place in a Concurrency limit.
func (c Call) HasPermit() bool { return c.permit != nil }

// Release gives back the call's permit, if it has one. It is safe to repeat.
func (c Call) Release() {
	_ = c.permit.Release(c.ctx) // Observers see the error, and the permit expires by itself.
}
