package grpclimit

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"google.golang.org/grpc/status"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
)

var (
	errNoLimiter     = errors.New("grpclimit: the limiter is nil")
	errNoFunc        = errors.New("grpclimit: the key or choose function is nil")
	errMessagePermit = errors.New("grpclimit: a message can't hold a permit; give a Concurrency limit to Stream instead")
)

// A gate is what the server interceptors share: it admits a call or a message,
// or says how to reject it.
type gate struct {
	limiter       *redislimit.Limiter
	choose        ChooseFunc
	forMessages   bool
	maxPushback   time.Duration
	refusalStatus func(context.Context, redislimit.Decision) *status.Status // nil for the default
	logger        *slog.Logger                                              // nil for slog.Default
}

func newGate(l *redislimit.Limiter, opts []Option) *gate {
	return apply(&gate{limiter: l, maxPushback: DefaultMaxPushback}, opts)
}

func (g *gate) chargeChosen(choose ChooseFunc) *gate {
	g.choose = choose
	return g
}

func (g *gate) chargeOne(limit redislimit.Limit, keyOf KeyFunc) *gate {
	if keyOf == nil {
		return g
	}
	return g.chargeChosen(func(ctx context.Context, method string, _ any) ([]redislimit.Request, error) {
		key, err := keyOf(ctx, method)
		if err != nil {
			if admit.CanRefuse(limit) {
				return nil, err
			}
			g.logFault(ctx, err)
			key = ""
		}
		return []redislimit.Request{{Key: key, Limit: limit}}, nil
	})
}

// admit returns, once any Delay is over, the handler's context and the permit to
// release after it.
func (g *gate) admit(ctx context.Context, method string, msg any) (context.Context, *redislimit.Permit, *rejection) {
	reqs, err := g.requests(ctx, method, msg)
	if err != nil {
		return nil, nil, g.failure(ctx, err)
	}
	if len(reqs) == 0 {
		return ctx, nil, nil
	}
	permit, d, err := admit.Decide(ctx, g.limiter, reqs)
	if err != nil {
		return nil, nil, g.failure(ctx, err)
	}
	if !d.Allowed {
		return nil, nil, g.refusal(ctx, &d)
	}
	if err := admit.WaitOut(ctx, g.limiter, &d); err != nil {
		_ = permit.Release(ctx) // Observers see the error, and the permit runs out by itself.
		return nil, nil, g.failure(ctx, err)
	}
	return admit.NewContext(ctx, &d), permit, nil
}

func (g *gate) requests(ctx context.Context, method string, msg any) ([]redislimit.Request, error) {
	switch {
	case g.limiter == nil:
		return nil, errNoLimiter
	case g.choose == nil:
		return nil, errNoFunc
	}
	reqs, err := g.choose(ctx, method, msg)
	if err != nil {
		return nil, err
	}
	if g.forMessages && slices.ContainsFunc(reqs, admit.NeedsPermit) {
		return nil, errMessagePermit
	}
	reqs, ok := admit.WaiveKeyless(reqs)
	if !ok {
		return nil, ErrNoKey
	}
	return reqs, nil
}
