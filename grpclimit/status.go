package grpclimit

import (
	"context"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
)

const (
	pushbackTrailer = "grpc-retry-pushback-ms"
	doNotRetry      = "-1"
)

// A rejection is the whole reply to a call that won't reach its handler. It has
// no header, since a client retries only a reply that is all trailers.
type rejection struct {
	err     error
	trailer metadata.MD
}

func (g *gate) refusal(ctx context.Context, d *redislimit.Decision) *rejection {
	st := status.New(codes.ResourceExhausted, "a rate limit was exceeded")
	if g.refusalStatus != nil {
		if own := g.refusalStatus(ctx, *d); own.Code() != codes.OK {
			st = own
		}
	}
	if detailed, err := st.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(d.RetryAfter)}); err == nil {
		st = detailed
	}
	return &rejection{err: st.Err(), trailer: metadata.Pairs(pushbackTrailer, g.pushback(ctx, d.RetryAfter))}
}

// pushback forbids a retry that would come after the deadline: the client would
// sleep until then, and report a timeout in place of the refusal.
func (g *gate) pushback(ctx context.Context, retryAfter time.Duration) string {
	if retryAfter > g.maxPushback || admit.Outlasts(ctx, retryAfter) {
		return doNotRetry
	}
	roundedUp := retryAfter + time.Millisecond - 1
	return strconv.FormatInt(roundedUp.Milliseconds(), 10)
}

// failure leaves retries to the client's own backoff.
func (g *gate) failure(ctx context.Context, err error) *rejection {
	g.LogIfInternal(ctx, err)
	return &rejection{err: errorStatus(err).Err()}
}

var failureCodes = map[admit.Failure]codes.Code{
	admit.Internal:    codes.Internal,
	admit.BadRequest:  codes.InvalidArgument,
	admit.TooLarge:    codes.InvalidArgument,
	admit.Unavailable: codes.Unavailable,
	admit.Canceled:    codes.Canceled,
	admit.Deadline:    codes.DeadlineExceeded,
}

// errorStatus never holds err's text, unless err is itself a status.
func errorStatus(err error) *status.Status {
	// Not errors.As: a wrapped status is some other service's, and not for our client.
	if own, ok := err.(interface{ GRPCStatus() *status.Status }); ok && own.GRPCStatus().Code() != codes.OK {
		return own.GRPCStatus()
	}
	failure, message := admit.Explain(err, "call")
	return status.New(failureCodes[failure], message)
}

func isInternal(err error) bool { return errorStatus(err).Code() == codes.Internal }
