// Package admit is what the server adapters share: all that lies between the
// choice of a request's limits and its handler, whatever the protocol.
package admit

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/redislimit/redislimit"
)

// decide fills in d by the cheapest call that covers reqs, which must not be empty.
func decide(ctx context.Context, l *redislimit.Limiter, reqs []redislimit.Request, d *redislimit.Decision) (permit *redislimit.Permit, err error) {
	switch first := &reqs[0]; {
	case len(reqs) == 1 && !NeedsPermit(*first):
		*d, err = l.AllowN(ctx, first.Key, first.Limit, cmp.Or(first.Cost, 1))
	case len(reqs) == 1 && (first.Cost == 0 || first.Cost == 1):
		permit, *d, err = l.Acquire(ctx, first.Key, first.Limit)
	case slices.ContainsFunc(reqs, NeedsPermit):
		permit, *d, err = l.AcquireAll(ctx, reqs...)
	default:
		*d, err = l.AllowAll(ctx, reqs...)
	}
	return permit, err
}

// NeedsPermit reports whether req is for a Concurrency limit.
func NeedsPermit(req redislimit.Request) bool {
	return req.Limit.Algorithm() == redislimit.AlgorithmConcurrency
}

// CanRefuse reports whether limit refuses calls by its own numbers. One that
// doesn't must still be asked, since a ban refuses under Unlimited too.
func CanRefuse(limit redislimit.Limit) bool {
	return !limit.IsShadow() && limit.Algorithm() != redislimit.AlgorithmUnlimited
}

// Outlasts reports whether a wait of d would end after ctx's deadline.
func Outlasts(ctx context.Context, d time.Duration) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) < d
}
