package grpclimit_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/grpclimit"
)

var callers = map[string]caller{"unary": unary, "stream": upload(1)}

// forBothKinds runs f in a bubble, for a unary call and for a stream.
func forBothKinds(t *testing.T, f func(*testing.T, caller)) {
	for name, call := range callers {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { f(t, call) }) })
	}
}

func limited(l *redislimit.Limiter, limit redislimit.Limit, key grpclimit.KeyFunc, opts ...grpclimit.Option) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.UnaryInterceptor(grpclimit.Unary(l, limit, key, opts...)),
		grpc.StreamInterceptor(grpclimit.Stream(l, limit, key, opts...)),
	}
}

func chosen(l *redislimit.Limiter, reqs ...redislimit.Request) []grpc.ServerOption {
	choose := func(context.Context, string, any) ([]redislimit.Request, error) { return reqs, nil }
	return []grpc.ServerOption{
		grpc.UnaryInterceptor(grpclimit.UnaryFunc(l, choose)),
		grpc.StreamInterceptor(grpclimit.StreamFunc(l, choose)),
	}
}

func TestRefusalSaysWhenToComeBack(t *testing.T) {
	forBothKinds(t, func(t *testing.T, call caller) {
		s := serve(t, &service{}, limited(newLimiter(t), redislimit.TokenBucket("api", 3, time.Second, 1), everyone)...)
		c := s.client(t)
		wantCode(t, call(t.Context(), c), codes.OK)

		var trailer metadata.MD
		err := call(t.Context(), c, grpc.Trailer(&trailer))
		wantCode(t, err, codes.ResourceExhausted)
		wantEqual(t, "RetryInfo", retryInfo(t, err), 333_334*time.Microsecond)
		wantEqual(t, "pushback", pushback(trailer), "334")
		wantEqual(t, "calls handled", s.calls.Load(), 1)
	})
}

func TestRetryPolicyObeysPushback(t *testing.T) {
	forBothKinds(t, func(t *testing.T, call caller) {
		s := serve(t, &service{}, limited(newLimiter(t), redislimit.TokenBucket("api", 3, time.Second, 1), everyone)...)
		c := s.client(t, withRetries)
		start := time.Now()
		for range 4 {
			wantCode(t, call(t.Context(), c), codes.OK)
		}
		wantEqual(t, "time taken", time.Since(start), 3*334*time.Millisecond)
		wantEqual(t, "calls handled", s.calls.Load(), 4)
	})
}

func TestHopelessRetryIsNotMade(t *testing.T) {
	tests := []struct {
		name               string
		per, timeout, took time.Duration
		option             grpclimit.Option
		want               codes.Code
	}{
		{"past the deadline", 10 * time.Second, 5 * time.Second, 0, nil, codes.ResourceExhausted},
		{"past the default cap", time.Hour, 2 * time.Hour, 0, nil, codes.ResourceExhausted},
		{"within a raised cap", time.Hour, 2 * time.Hour, time.Hour, grpclimit.WithMaxPushback(time.Hour), codes.OK},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			forBothKinds(t, func(t *testing.T, call caller) {
				c := serve(t, &service{}, limited(newLimiter(t), redislimit.SlidingLog("api", 1, tt.per), everyone, tt.option)...).client(t, withRetries)
				start := time.Now()
				wantCode(t, call(t.Context(), c), codes.OK)
				wantCode(t, call(within(t, tt.timeout), c), tt.want)
				wantEqual(t, "time taken", time.Since(start), tt.took)
			})
		})
	}
}

func TestWithRefusalStatus(t *testing.T) {
	forBothKinds(t, func(t *testing.T, call caller) {
		l, limit := newLimiter(t), redislimit.SlidingLog("api", 0, time.Minute)
		own := grpclimit.WithRefusalStatus(func(_ context.Context, d redislimit.Decision) *status.Status {
			return status.New(codes.Aborted, "over "+d.Limit.Name())
		})
		err := call(t.Context(), serve(t, &service{}, limited(l, limit, everyone, own)...).client(t))
		wantCode(t, err, codes.Aborted)
		wantEqual(t, "message", status.Convert(err).Message(), "over api")
		wantEqual(t, "RetryInfo", retryInfo(t, err), time.Minute)

		none := grpclimit.WithRefusalStatus(func(context.Context, redislimit.Decision) *status.Status { return nil })
		wantCode(t, call(t.Context(), serve(t, &service{}, limited(l, limit, everyone, none)...).client(t)), codes.ResourceExhausted)
	})
}

func TestDelayIsWaitedOut(t *testing.T) {
	forBothKinds(t, func(t *testing.T, call caller) {
		l := newLimiter(t)
		pace, slots := redislimit.LeakyBucket("pace", 1, time.Second, 5), redislimit.Concurrency("slots", 3, time.Minute)
		s := serve(t, &service{}, chosen(l, redislimit.Request{Key: "all", Limit: pace}, redislimit.Request{Key: "all", Limit: slots})...)
		c := s.client(t)
		start := time.Now()
		for range 3 {
			wantCode(t, call(t.Context(), c), codes.OK)
		}
		wantEqual(t, "time taken", time.Since(start), 2*time.Second)

		// Calls that can't wait are not handled, and keep nothing.
		wantCode(t, call(within(t, time.Second/2), c), codes.DeadlineExceeded)
		wantEqual(t, "time taken", time.Since(start), 2*time.Second)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second/2, cancel)
		wantCode(t, call(ctx, c), codes.Canceled)
		synctest.Wait()
		wantEqual(t, "calls handled", s.calls.Load(), 3)
		wantRemaining(t, l, slots, 3)
		wantCode(t, call(t.Context(), c), codes.OK)
		wantEqual(t, "time taken", time.Since(start), 3*time.Second)
	})
}

func TestPermitIsHeldWhileTheHandlerRuns(t *testing.T) {
	forBothKinds(t, func(t *testing.T, call caller) {
		slow := &service{onCall: func(context.Context) error { time.Sleep(time.Minute); return nil }}
		c := serve(t, slow, limited(newLimiter(t), redislimit.Concurrency("slots", 1, time.Second), everyone)...).client(t)
		first := make(chan error, 1)
		go func() { first <- call(t.Context(), c) }()
		time.Sleep(30 * time.Second)
		wantCode(t, call(t.Context(), c), codes.ResourceExhausted)
		wantCode(t, <-first, codes.OK)
		synctest.Wait()
		wantCode(t, call(t.Context(), c), codes.OK)
	})
}

func TestPanicReleasesThePermit(t *testing.T) {
	l, slots := newLimiter(t), redislimit.Concurrency("slots", 1, time.Minute)
	defer func() {
		wantEqual(t, "panic", recover(), "boom")
		wantRemaining(t, l, slots, 1)
	}()
	_, _ = grpclimit.Unary(l, slots, everyone)(t.Context(), nil, &grpc.UnaryServerInfo{}, func(context.Context, any) (any, error) {
		wantRemaining(t, l, slots, 0)
		panic("boom")
	})
}

func TestSeveralLimitsAreAllOrNothing(t *testing.T) {
	forBothKinds(t, func(t *testing.T, call caller) {
		l := newLimiter(t)
		wide, narrow := redislimit.SlidingLog("wide", 10, time.Minute), redislimit.SlidingLog("narrow", 1, time.Minute)
		c := serve(t, &service{}, chosen(l, redislimit.Request{Key: "all", Limit: wide, Cost: 3}, redislimit.Request{Key: "all", Limit: narrow})...).client(t)
		wantCode(t, call(t.Context(), c), codes.OK)
		wantCode(t, call(t.Context(), c), codes.ResourceExhausted)
		wantRemaining(t, l, wide, 7)
	})
}

func TestHandlerSettlesItsDecision(t *testing.T) {
	forBothKinds(t, func(t *testing.T, call caller) {
		l, limit := newLimiter(t), redislimit.SlidingLog("tokens", 10, time.Minute)
		settles := &service{onCall: func(ctx context.Context) error {
			d, ok := grpclimit.FromContext(ctx)
			if !ok {
				return status.Error(codes.NotFound, "no decision")
			}
			return l.Settle(ctx, d, 4)
		}}
		wantCode(t, call(t.Context(), serve(t, settles, limited(l, limit, everyone)...).client(t)), codes.OK)
		wantRemaining(t, l, limit, 6)

		// With no limit chosen, the call reaches the handler without a decision.
		wantCode(t, call(t.Context(), serve(t, settles, chosen(l)...).client(t)), codes.NotFound)
	})
}

func TestChooseSeesTheMethodAndTheRequest(t *testing.T) {
	l, limit := newLimiter(t), redislimit.SlidingLog("bytes", 100, time.Hour)
	c := serve(t, &service{}, grpc.UnaryInterceptor(grpclimit.UnaryFunc(l, func(_ context.Context, method string, msg any) ([]redislimit.Request, error) {
		wantEqual(t, "method", method, pb.TestService_UnaryCall_FullMethodName)
		return []redislimit.Request{{Key: "all", Limit: limit, Cost: int64(msg.(*pb.SimpleRequest).GetResponseSize())}}, nil
	}))).client(t)

	for size, want := range map[int32]codes.Code{30: codes.OK, 101: codes.InvalidArgument} {
		_, err := c.UnaryCall(t.Context(), &pb.SimpleRequest{ResponseSize: size})
		wantCode(t, err, want)
	}
	wantRemaining(t, l, limit, 70)
}

func TestErrors(t *testing.T) {
	l, limit := newLimiter(t), redislimit.SlidingLog("api", 100, time.Hour)
	closed := newLimiter(t)
	closed.Close()
	failing := func(err error) grpclimit.KeyFunc {
		return func(context.Context, string) (string, error) { return "", err }
	}
	tests := []struct {
		name    string
		limiter *redislimit.Limiter
		limit   redislimit.Limit
		key     grpclimit.KeyFunc
		want    codes.Code
		logged  string
	}{
		{"empty key", l, limit, failing(nil), codes.InvalidArgument, ""},
		{"ErrNoKey", l, limit, failing(fmt.Errorf("secret: %w", grpclimit.ErrNoKey)), codes.InvalidArgument, ""},
		{"own status", l, limit, failing(status.Error(codes.Unauthenticated, "log in")), codes.Unauthenticated, ""},
		{"wrapped status", l, limit, failing(fmt.Errorf("%w", status.Error(codes.NotFound, "secret"))), codes.Internal, "secret"},
		{"other error", l, limit, failing(errors.New("secret")), codes.Internal, "secret"},
		{"overloaded", l, limit, failing(fmt.Errorf("secret: %w", redislimit.ErrOverloaded)), codes.Unavailable, ""},
		{"closed", closed, limit, everyone, codes.Unavailable, ""},
		{"invalid limit", l, redislimit.SlidingLog("secret", -1, time.Hour), everyone, codes.Internal, "secret"},
		{"nil limiter", nil, limit, everyone, codes.Internal, "limiter is nil"},
		{"nil key", l, limit, nil, codes.Internal, "function is nil"},
		{"shadow without a key", l, limit.Shadow(), failing(grpclimit.ErrNoKey), codes.OK, ""},
		{"shadow whose key fails", l, limit.Shadow(), failing(errors.New("secret")), codes.OK, "secret"},
	}
	for _, tt := range tests {
		for kind, call := range callers {
			t.Run(tt.name+"/"+kind, func(t *testing.T) {
				var log bytes.Buffer
				t.Cleanup(func() { // after the server has stopped
					if got := log.String(); !strings.Contains(got, tt.logged) || tt.logged == "" && got != "" {
						t.Errorf("logged %q, want %q", got, tt.logged)
					}
				})
				s := serve(t, &service{}, limited(tt.limiter, tt.limit, tt.key, grpclimit.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))...)
				err := call(t.Context(), s.client(t))
				wantCode(t, err, tt.want)
				wantEqual(t, "handled", s.calls.Load() == 1, tt.want == codes.OK)
				wantEqual(t, "error shown", strings.Contains(fmt.Sprint(err), "secret"), false)
			})
		}
	}
}

func TestOutageFollowsTheFailureMode(t *testing.T) {
	mini := miniredis.RunT(t)
	rdb := redis.NewClient(&redis.Options{Addr: mini.Addr()})
	defer rdb.Close()
	l, err := redislimit.New(rdb, redislimit.WithTimeout(time.Minute), redislimit.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	mini.SetError("NOPERM this user has no permissions")

	limit := redislimit.SlidingLog("api", 1, time.Hour)
	closed := serve(t, &service{}, limited(l, limit, everyone)...).client(t)
	open := serve(t, &service{}, limited(l, limit.OnFailure(redislimit.FailOpen()), everyone)...).client(t)
	for _, call := range callers {
		err := call(t.Context(), closed)
		wantCode(t, err, codes.Unavailable)
		wantEqual(t, "cause shown", strings.Contains(err.Error(), "NOPERM"), false)
		wantCode(t, call(t.Context(), open), codes.OK)
	}
}

func TestFairShareKeepsRoomForANewcomer(t *testing.T) {
	forBothKinds(t, func(t *testing.T, call caller) {
		pool := redislimit.FairShare("pool", 1, time.Hour, 10)
		c := serve(t, &service{}, limited(newLimiter(t), pool, grpclimit.ByMetadata("tenant"))...).client(t)
		as := func(tenant string) error {
			return call(metadata.AppendToOutgoingContext(t.Context(), "tenant", tenant), c)
		}
		for range 10 {
			_ = as("hog")
		}
		wantCode(t, as("hog"), codes.ResourceExhausted)
		wantCode(t, as("newcomer"), codes.OK)
		wantCode(t, as(""), codes.InvalidArgument)
	})
}
