package grpclimit

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
)

// UnaryClient waits for one unit of limit before each unary call. Calls share an
// allowance by key or, if key is nil, by the connection's target. The limit
// can't be a Concurrency limit.
//
// When the upstream answers ResourceExhausted with a RetryInfo, the key is
// blocked for that long on every replica. The caller still gets the error. The
// attempts of a retry policy happen below the interceptor, and count as one call.
//
// A call whose wait would outlast its deadline fails at once, unsent, with
// DeadlineExceeded, and one on a limit of 0 with ResourceExhausted. Other errors
// have the codes that a server gives them, and [errors.Is] matches their cause.
func UnaryClient(l *redislimit.Limiter, limit redislimit.Limit, key KeyFunc, opts ...ClientOption) grpc.UnaryClientInterceptor {
	return newPacer(l, limit, key, opts).unary
}

// StreamClient is [UnaryClient] for the opening of a stream.
func StreamClient(l *redislimit.Limiter, limit redislimit.Limit, key KeyFunc, opts ...ClientOption) grpc.StreamClientInterceptor {
	return newPacer(l, limit, key, opts).stream
}

// A pacer is what the client interceptors share.
type pacer struct {
	limiter  *redislimit.Limiter
	limit    redislimit.Limit
	keyOf    KeyFunc // nil for the target
	maxBlock time.Duration
}

func newPacer(l *redislimit.Limiter, limit redislimit.Limit, key KeyFunc, opts []ClientOption) *pacer {
	return admit.Apply(&pacer{limiter: l, limit: limit, keyOf: key, maxBlock: httplimit.DefaultMaxBlock}, opts)
}

func (p *pacer) unary(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	key, err := p.wait(ctx, cc, method)
	if err != nil {
		return err
	}
	err = invoke(ctx, method, req, reply, cc, opts...)
	p.obey(ctx, key, err)
	return err
}

func (p *pacer) stream(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	key, err := p.wait(ctx, cc, method)
	if err != nil {
		return nil, err
	}
	cs, err := open(ctx, desc, cc, method, opts...)
	if err != nil {
		p.obey(ctx, key, err)
		return nil, err
	}
	return &watchedStream{ClientStream: cs, onEnd: func(err error) { p.obey(ctx, key, err) }}, nil
}

// wait returns the call's key once the limit has admitted it.
func (p *pacer) wait(ctx context.Context, cc *grpc.ClientConn, method string) (string, error) {
	if p.limiter == nil {
		return "", unsentError{admit.ErrNoLimiter}
	}
	key, err := p.key(ctx, cc, method)
	if err != nil {
		return "", unsentError{err}
	}
	if _, err := p.limiter.Wait(ctx, key, p.limit); err != nil {
		return "", unsentError{err}
	}
	return key, nil
}

func (p *pacer) key(ctx context.Context, cc *grpc.ClientConn, method string) (string, error) {
	if p.keyOf == nil {
		return cc.CanonicalTarget(), nil
	}
	key, err := p.keyOf(ctx, method)
	if err == nil && key == "" {
		err = ErrNoKey
	}
	return key, err
}

// obey blocks key for as long as the upstream's error asks.
func (p *pacer) obey(ctx context.Context, key string, err error) {
	if d := min(retryDelay(err), p.maxBlock); d > 0 {
		// The other replicas need the block even if this caller has left. If it
		// fails, observers are told, and the caller still needs its own error.
		_ = p.limiter.Block(context.WithoutCancel(ctx), key, p.limit, d)
	}
}

// retryDelay returns the wait that a refusal asks for, and 0 for other errors.
func retryDelay(err error) time.Duration {
	st := status.Convert(err)
	if st.Code() != codes.ResourceExhausted {
		return 0
	}
	for _, detail := range st.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			return info.GetRetryDelay().AsDuration()
		}
	}
	return 0
}

// A watchedStream reports the error that ends it, once.
type watchedStream struct {
	grpc.ClientStream
	onEnd func(error)
	ended sync.Once
}

func (s *watchedStream) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	if err != nil {
		s.ended.Do(func() { s.onEnd(err) })
	}
	return err
}

// An unsentError says why a call was never made. Its status leaves the cause
// out, since a handler may return that to a client of its own.
type unsentError struct{ cause error }

func (e unsentError) Error() string { return "grpclimit: the call was not sent: " + e.cause.Error() }
func (e unsentError) Unwrap() error { return e.cause }

func (e unsentError) GRPCStatus() *status.Status {
	if errors.Is(e.cause, redislimit.ErrSuspended) {
		return status.New(codes.ResourceExhausted, "the rate limit is suspended")
	}
	return errorStatus(e.cause)
}
