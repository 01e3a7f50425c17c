package grpclimit

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/status"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
	"github.com/redislimit/redislimit/internal/adapter/caller"
)

var errMessagePermit = errors.New("grpclimit: a message can't hold a permit; give a Concurrency limit to Stream instead")

// A gate gives the answers of an admit.Gate in gRPC, for a call or a message.
type gate struct {
	admit.Gate
	choose        ChooseFunc
	forMessages   bool
	maxPushback   time.Duration
	refusalStatus func(context.Context, redislimit.Decision) *status.Status // nil for the default
}

func newGate(l *redislimit.Limiter, opts []Option) *gate {
	shared := admit.Gate{Package: "grpclimit", Limiter: l, IsInternal: isInternal}
	g := admit.Apply(&gate{Gate: shared, maxPushback: DefaultMaxPushback}, opts)
	g.CheckLimiter()
	return g
}

func (g *gate) chargeChosen(choose ChooseFunc) *gate {
	if choose == nil {
		g.LogMistake(admit.ErrNoFunc)
	}
	g.choose = orMissing(choose)
	return g
}

// orMissing replaces a nil choose with one that fails every call.
func orMissing(choose ChooseFunc) ChooseFunc {
	if choose != nil {
		return choose
	}
	return func(context.Context, string, any) ([]redislimit.Request, error) { return nil, admit.ErrNoFunc }
}

func (g *gate) chargeOne(limit redislimit.Limit, keyOf KeyFunc) *gate {
	if keyOf == nil {
		return g.chargeChosen(nil)
	}
	g.CheckLimit(limit)
	if g.forMessages && admit.NeedsPermit(redislimit.Request{Limit: limit}) {
		g.LogMistake(errMessagePermit)
	}
	return g.chargeChosen(func(ctx context.Context, method string, _ any) ([]redislimit.Request, error) {
		key, err := keyOf(ctx, method)
		req, err := g.Request(ctx, limit, key, err)
		return []redislimit.Request{req}, err
	})
}

// admit returns, once any Delay is over, the handler's context and the permit to
// release after it.
func (g *gate) admit(ctx context.Context, method string, msg any) (context.Context, *redislimit.Permit, *rejection) {
	reqs, err := g.choose(caller.WithLogger(ctx, g.Logger), method, msg)
	switch {
	case err != nil:
		return nil, nil, g.failure(ctx, err)
	case len(reqs) == 0:
		return ctx, nil, nil
	case g.forMessages && slices.ContainsFunc(reqs, admit.NeedsPermit):
		return nil, nil, g.failure(ctx, errMessagePermit)
	}
	var d redislimit.Decision
	permit, err := g.Admit(ctx, reqs, &d)
	switch {
	case err != nil:
		return nil, nil, g.failure(ctx, err)
	case !d.Allowed:
		return nil, nil, g.refusal(ctx, &d)
	}
	return admit.NewContext(ctx, &d), permit, nil
}
