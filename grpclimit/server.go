package grpclimit

import (
	"context"

	"google.golang.org/grpc"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
)

// A ChooseFunc picks the limits, keys and costs for a call. With none, the call
// passes. Its msg is the request for [UnaryFunc] and [UnaryClientFunc], the
// message just received for [MessagesFunc], and nil as a stream opens.
type ChooseFunc func(ctx context.Context, method string, msg any) ([]redislimit.Request, error)

// Unary charges each unary call one unit of limit, under the key that key gives
// for it. Otherwise it works as [UnaryFunc] does. An invalid limit is logged at
// once, and every call then gets Internal.
//
// With a FairShare, each key is a member of weight 1 in the pool "global".
func Unary(l *redislimit.Limiter, limit redislimit.Limit, key KeyFunc, opts ...Option) grpc.UnaryServerInterceptor {
	return newGate(l, opts).chargeOne(limit, key).unary
}

// UnaryFunc charges each unary call to all the limits that choose gives for it,
// or to none if one of them refuses.
//
// An admitted call waits out a LeakyBucket's Delay, and holds the permits of its
// Concurrency limits until the handler returns or panics. One whose context ends
// during the Delay never reaches the handler, and gets its units back.
//
// A request with an empty key fails with [ErrNoKey], unless that limit is Shadow
// or Unlimited.
func UnaryFunc(l *redislimit.Limiter, choose ChooseFunc, opts ...Option) grpc.UnaryServerInterceptor {
	return newGate(l, opts).chargeChosen(choose).unary
}

// Stream is [Unary] for the opening of a stream.
func Stream(l *redislimit.Limiter, limit redislimit.Limit, key KeyFunc, opts ...Option) grpc.StreamServerInterceptor {
	return newGate(l, opts).chargeOne(limit, key).stream
}

// StreamFunc is [UnaryFunc] for the opening of a stream. A Concurrency limit
// here bounds the streams that are open at once.
func StreamFunc(l *redislimit.Limiter, choose ChooseFunc, opts ...Option) grpc.StreamServerInterceptor {
	return newGate(l, opts).chargeChosen(choose).stream
}

// FromContext returns the decision that admitted a call or opened a stream, for
// the handler to read or to pass to [redislimit.Limiter.Settle]. With several
// limits, [redislimit.Decision.Part] finds each one's decision by its name.
// In a chain it comes from the last interceptor that applied a limit.
func FromContext(ctx context.Context) (*redislimit.Decision, bool) {
	return admit.FromContext(ctx)
}

func (g *gate) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	admitted, permit, rejected := g.admit(ctx, info.FullMethod, req)
	if rejected != nil {
		_ = grpc.SetTrailer(ctx, rejected.trailer) // It fails only if there is no client to tell.
		return nil, rejected.err
	}
	defer permit.Release(ctx) //nolint:errcheck // Observers see the error, and the permit expires by itself.
	return handler(admitted, req)
}

func (g *gate) stream(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	admitted, permit, rejected := g.admit(ss.Context(), info.FullMethod, nil)
	if rejected != nil {
		ss.SetTrailer(rejected.trailer)
		return rejected.err
	}
	defer permit.Release(ss.Context()) //nolint:errcheck // As for a unary call.
	return handler(srv, &admittedStream{ServerStream: ss, ctx: admitted})
}

// An admittedStream has its decision in its context.
type admittedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s *admittedStream) Context() context.Context { return s.ctx }
