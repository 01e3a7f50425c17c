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

// Decide makes the cheapest call that covers reqs, which must not be empty.
func Decide(ctx context.Context, l *redislimit.Limiter, reqs []redislimit.Request) (*redislimit.Permit, redislimit.Decision, error) {
	first := &reqs[0]
	if len(reqs) == 1 && !NeedsPermit(*first) {
		d, err := l.AllowN(ctx, first.Key, first.Limit, cmp.Or(first.Cost, 1))
		return nil, d, err
	}
	if len(reqs) == 1 && (first.Cost == 0 || first.Cost == 1) {
		return l.Acquire(ctx, first.Key, first.Limit)
	}
	if slices.ContainsFunc(reqs, NeedsPermit) {
		return l.AcquireAll(ctx, reqs...)
	}
	d, err := l.AllowAll(ctx, reqs...)
	return nil, d, err
}

// NeedsPermit reports whether req is for a Concurrency limit.
func NeedsPermit(req redislimit.Request) bool {
	return req.Limit.Algorithm() == redislimit.AlgorithmConcurrency
}

// CanRefuse reports whether limit ever refuses a call.
func CanRefuse(limit redislimit.Limit) bool {
	return !limit.IsShadow() && limit.Algorithm() != redislimit.AlgorithmUnlimited
}

// WaiveKeyless lets a request do without a key for limits that refuse nobody,
// so that trying a limit in shadow breaks no client. An Unlimited request takes
// each one's place, which keeps a Decision's Parts in the order chosen. It
// returns false if any other limit lacks its key.
func WaiveKeyless(reqs []redislimit.Request) ([]redislimit.Request, bool) {
	for i := range reqs {
		if reqs[i].Key != "" {
			continue
		}
		if CanRefuse(reqs[i].Limit) {
			return nil, false
		}
		reqs = slices.Clone(reqs) // The caller may share its slice between requests.
		reqs[i] = redislimit.Request{Key: "none", Limit: redislimit.Unlimited(reqs[i].Limit.Name())}
	}
	return reqs, true
}

// WaitOut waits for an admitted call's Delay. If ctx ends first, or its deadline
// says that it will, the call's units go back and the error is the context's.
func WaitOut(ctx context.Context, l *redislimit.Limiter, d *redislimit.Decision) error {
	if d.Delay <= 0 {
		return nil
	}
	err := sleep(ctx, d.Delay)
	if err != nil {
		unused := *d                  // A copy, so that d needn't live on the heap.
		_ = l.Settle(ctx, &unused, 0) // At worst the charge stands.
	}
	return err
}

// Outlasts reports whether a wait of d would end after ctx's deadline.
func Outlasts(ctx context.Context, d time.Duration) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) < d
}

func sleep(ctx context.Context, d time.Duration) error {
	if Outlasts(ctx, d) {
		return context.DeadlineExceeded
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
