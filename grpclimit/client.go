package grpclimit

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
	"github.com/redislimit/redislimit/internal/adapter/outbound"
)

// UnaryClient waits for one unit of limit, and of any [WithLimits], before each
// unary call. Calls share an allowance by key or, if key is nil, by the
// connection's target. The permit of a Concurrency limit is held until the call
// ends.
//
// When the upstream answers ResourceExhausted, Unavailable or PermissionDenied
// with a RetryInfo, the key is blocked for that long on every replica. The caller
// still gets the error. The attempts of a retry policy happen below the
// interceptor, and count as one call.
//
// A call whose wait would outlast its deadline fails at once, unsent, with
// DeadlineExceeded, and one on a limit of 0 with ResourceExhausted. Other errors
// have the codes that a server gives them, and [errors.Is] matches their cause.
func UnaryClient(l *redislimit.Limiter, limit redislimit.Limit, key KeyFunc, opts ...ClientOption) grpc.UnaryClientInterceptor {
	return newPacer(&pacer{limiter: l, limits: []redislimit.Limit{limit}, keyOf: key}, opts).unary
}

// UnaryClientFunc is [UnaryClient] for the limits, keys and costs that choose
// gives for each call. The call waits until they all pass together. Of its
// several keys, a pause blocks only the first.
func UnaryClientFunc(l *redislimit.Limiter, choose ChooseFunc, opts ...ClientOption) grpc.UnaryClientInterceptor {
	return newPacer(&pacer{limiter: l, choose: orMissing(choose)}, opts).unary
}

// StreamClient is [UnaryClient] for the opening of a stream. A permit is held
// until the stream ends: Recv has returned its last message or an error, or the
// stream's context or connection has ended.
func StreamClient(l *redislimit.Limiter, limit redislimit.Limit, key KeyFunc, opts ...ClientOption) grpc.StreamClientInterceptor {
	return newPacer(&pacer{limiter: l, limits: []redislimit.Limit{limit}, keyOf: key}, opts).stream
}

// StreamClientFunc is [UnaryClientFunc] for the opening of a stream.
func StreamClientFunc(l *redislimit.Limiter, choose ChooseFunc, opts ...ClientOption) grpc.StreamClientInterceptor {
	return newPacer(&pacer{limiter: l, choose: orMissing(choose)}, opts).stream
}

// A Reply is how an outbound call or stream ended.
type Reply struct {
	Method          string
	Err             error // nil if it succeeded
	Header, Trailer metadata.MD
}

// A pacer is what the client interceptors share.
type pacer struct {
	limiter  *redislimit.Limiter
	limits   []redislimit.Limit
	keyOf    KeyFunc                   // nil for the target
	choose   ChooseFunc                // optional
	pause    func(Reply) time.Duration // optional
	maxBlock time.Duration
}

func newPacer(p *pacer, opts []ClientOption) *pacer {
	p.maxBlock = outbound.DefaultMaxBlock
	admit.Apply(p, opts)
	setUp := admit.Gate{Package: "grpclimit", Limiter: p.limiter}
	setUp.CheckLimiter()
	for _, limit := range p.limits {
		setUp.CheckLimit(limit)
	}
	return p
}

func (p *pacer) unary(ctx context.Context, method string, req, resp any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	call, err := p.wait(ctx, cc, method, req)
	if err != nil {
		return unsentError{err}
	}
	defer call.Release()
	reply := &Reply{Method: method}
	err = invoke(ctx, method, req, resp, cc, p.recording(reply, opts)...)
	call.Pause(p.pauseFor(reply, err))
	return err
}

func (p *pacer) stream(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	call, err := p.wait(ctx, cc, method, nil)
	if err != nil {
		return nil, unsentError{err}
	}
	reply := &Reply{Method: method}
	s := &pacedStream{call: call, oneReply: !desc.ServerStreams, pauseFor: func(err error) time.Duration { return p.pauseFor(reply, err) }}
	return s.open(ctx, p.recording(reply, opts), func(opts []grpc.CallOption) (grpc.ClientStream, error) {
		return open(ctx, desc, cc, method, opts...)
	})
}

func (p *pacer) wait(ctx context.Context, cc *grpc.ClientConn, method string, msg any) (outbound.Call, error) {
	var chosen []redislimit.Request
	var err error
	if p.choose != nil {
		if chosen, err = p.choose(ctx, method, msg); err != nil {
			return outbound.Call{}, err
		}
	}
	reqs, err := outbound.Requests(p.limits, func() (string, error) { return p.key(ctx, cc, method) }, chosen)
	if err != nil {
		return outbound.Call{}, err
	}
	return outbound.Wait(ctx, p.limiter, reqs)
}

func (p *pacer) key(ctx context.Context, cc *grpc.ClientConn, method string) (string, error) {
	if p.keyOf == nil {
		return cc.CanonicalTarget(), nil
	}
	return p.keyOf(ctx, method)
}

// recording has gRPC fill in reply's metadata, if anything will read it.
func (p *pacer) recording(reply *Reply, opts []grpc.CallOption) []grpc.CallOption {
	if p.pause == nil {
		return opts
	}
	return append(slices.Clip(opts), grpc.Header(&reply.Header), grpc.Trailer(&reply.Trailer))
}

// pauseFor returns how long to pause after a call that ended with err.
func (p *pacer) pauseFor(reply *Reply, err error) time.Duration {
	if errors.Is(err, io.EOF) {
		err = nil // That is how a stream succeeds.
	}
	d := retryDelay(err)
	if p.pause != nil {
		d = max(d, p.pause(Reply{Method: reply.Method, Err: err, Header: reply.Header, Trailer: reply.Trailer}))
	}
	return min(d, p.maxBlock)
}

// retryDelay returns the wait that err's RetryInfo asks for, under the codes
// that stand for HTTP's 429, 503 and 403.
func retryDelay(err error) time.Duration {
	st := status.Convert(err)
	if code := st.Code(); code != codes.ResourceExhausted && code != codes.Unavailable && code != codes.PermissionDenied {
		return 0
	}
	for _, detail := range st.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			return info.GetRetryDelay().AsDuration()
		}
	}
	return 0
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
