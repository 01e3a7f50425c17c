package grpclimit

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
	"github.com/redislimit/redislimit/internal/adapter/outcome"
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
	g.logFault(ctx, err)
	return &rejection{err: errorStatus(err).Err()}
}

// logFault logs an error that the reply doesn't explain. The limiter logs
// outages itself.
func (g *gate) logFault(ctx context.Context, err error) {
	if errorStatus(err).Code() == codes.Internal {
		cmp.Or(g.logger, slog.Default()).ErrorContext(ctx, "grpclimit: cannot apply the rate limit", "error", err)
	}
}

// errorStatus never holds err's text, unless err is itself a status.
func errorStatus(err error) *status.Status {
	// Not errors.As: a wrapped status is some other service's, and not for our client.
	if own, ok := err.(interface{ GRPCStatus() *status.Status }); ok && own.GRPCStatus().Code() != codes.OK {
		return own.GRPCStatus()
	}
	if missing, ok := errors.AsType[noKeyError](err); ok {
		return status.New(codes.InvalidArgument, "the call has no rate limit key: "+missing.reason)
	}
	if errors.Is(err, ErrNoKey) {
		return status.New(codes.InvalidArgument, "the call has no rate limit key")
	}
	switch outcome.OfError(err) {
	case outcome.TooLarge:
		return status.New(codes.InvalidArgument, "the call costs more than the rate limit can ever allow")
	case outcome.Unavailable, outcome.Overloaded, outcome.Closed:
		return status.New(codes.Unavailable, "the rate limiter is unavailable")
	case outcome.Canceled:
		return status.New(codes.Canceled, "the call ended before it could be admitted")
	case outcome.Deadline:
		return status.New(codes.DeadlineExceeded, "the call could not be admitted before its deadline")
	default:
		return status.New(codes.Internal, "the rate limit could not be applied")
	}
}
