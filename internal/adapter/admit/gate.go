package admit

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/caller"
)

// Mistakes in how an adapter was set up.
var (
	ErrNoLimiter = errors.New("redislimit: the limiter is nil")
	ErrNoFunc    = errors.New("redislimit: the key or choose function is nil")
)

// A Gate admits the requests of one middleware or interceptor.
type Gate struct {
	Package string // the adapter's name, for the log
	Limiter *redislimit.Limiter
	Logger  *slog.Logger // nil for slog.Default

	// IsInternal reports whether the reply to an error hides its cause. If it is
	// nil, [Explain] says.
	IsInternal func(error) bool
}

// Apply runs the options that aren't nil on to, and returns it.
func Apply[T any, O ~func(*T)](to *T, opts []O) *T {
	for _, opt := range opts {
		if opt != nil {
			opt(to)
		}
	}
	return to
}

// GlobalKey is the key of a limit that all clients share, such as the pool of a
// FairShare.
const GlobalKey = "global"

// Request returns the request for one unit of limit, given the results of a key
// function. A limit that refuses nobody does without its key. For a FairShare
// that has no member yet, the key is the member.
func (g *Gate) Request(ctx context.Context, limit redislimit.Limit, key string, keyErr error) (redislimit.Request, error) {
	if keyErr != nil {
		if CanRefuse(limit) {
			return redislimit.Request{}, keyErr
		}
		g.LogIfInternal(ctx, keyErr)
		key = ""
	}
	if _, weight := limit.Member(); weight == 0 && limit.Algorithm() == redislimit.AlgorithmFairShare {
		return redislimit.Request{Key: GlobalKey, Limit: limit.For(key, 1)}, nil
	}
	return redislimit.Request{Key: key, Limit: limit}, nil
}

// Admit fills in d for reqs, which must not be empty, and waits out any Delay. If
// ctx ends first, or its deadline says that it will, the units and the permit go
// back and the error is the context's. Otherwise the caller releases the permit.
func (g *Gate) Admit(ctx context.Context, reqs []redislimit.Request, d *redislimit.Decision) (*redislimit.Permit, error) {
	if g.Limiter == nil {
		return nil, ErrNoLimiter
	}
	reqs, err := SkipKeyless(reqs)
	if err != nil {
		return nil, err
	}
	permit, err := decide(ctx, g.Limiter, reqs, d)
	if err != nil || !d.Allowed || d.Delay <= 0 {
		return permit, err
	}
	if err := sleep(ctx, d.Delay); err != nil {
		_ = g.Limiter.Settle(ctx, new(*d), 0) // A copy, so that d needn't live on the heap. At worst the charge stands.
		_ = permit.Release(ctx)               // At worst the permit expires by itself.
		return nil, err
	}
	return permit, nil
}

// SkipKeyless lets a request do without a key for limits that refuse nobody, so
// that trying a limit in shadow breaks no client. It returns [caller.ErrNoKey]
// if any other limit lacks its key. An empty member counts as no key.
func SkipKeyless(reqs []redislimit.Request) ([]redislimit.Request, error) {
	for i := range reqs {
		if member, weight := reqs[i].Limit.Member(); reqs[i].Key != "" && (member != "" || weight == 0) {
			continue
		}
		if CanRefuse(reqs[i].Limit) {
			return nil, caller.ErrNoKey
		}
		reqs = slices.Clone(reqs) // The caller may share its slice between requests.
		// A stand-in keeps the Decision's Parts in the order chosen. It is a
		// shadow so that a ban on a real key of this name doesn't match it.
		reqs[i] = redislimit.Request{Key: "none", Limit: redislimit.Unlimited(reqs[i].Limit.Name()).Shadow()}
	}
	return reqs, nil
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

// CheckLimiter logs at start-up that the limiter is nil, if it is.
func (g *Gate) CheckLimiter() {
	if g.Limiter == nil {
		g.LogMistake(ErrNoLimiter)
	}
}

// CheckLimit logs at start-up that limit is invalid, if it is.
func (g *Gate) CheckLimit(limit redislimit.Limit) {
	if err := limit.Validate(); err != nil {
		g.LogMistake(err)
	}
}

// LogMistake logs a mistake in the set-up. The constructors can't return one.
func (g *Gate) LogMistake(err error) {
	g.logger().Error(g.Package+": the rate limit is set up wrongly, so every request will fail", "error", err)
}

// LogIfInternal logs an error that the reply doesn't explain. The limiter logs
// outages itself.
func (g *Gate) LogIfInternal(ctx context.Context, err error) {
	isInternal := g.IsInternal
	if isInternal == nil {
		isInternal = explainsAsInternal
	}
	if isInternal(err) {
		g.logger().ErrorContext(ctx, g.Package+": cannot apply the rate limit", "error", err)
	}
}

func (g *Gate) logger() *slog.Logger { return cmp.Or(g.Logger, slog.Default()) }
