package grpclimit_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/grpclimit"
)

func paced(l *redislimit.Limiter, limit redislimit.Limit, key grpclimit.KeyFunc, opts ...grpclimit.ClientOption) []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithUnaryInterceptor(grpclimit.UnaryClient(l, limit, key, opts...)),
		grpc.WithStreamInterceptor(grpclimit.StreamClient(l, limit, key, opts...)),
	}
}

func TestClientsOfOneTargetShareItsRate(t *testing.T) {
	forBothKinds(t, func(t *testing.T, call caller) {
		s, opts := serve(t, &service{}), paced(newLimiter(t), redislimit.TokenBucket("upstream", 1, time.Second, 1), nil)
		a, b, start := s.client(t, opts...), s.client(t, opts...), time.Now()
		for range 2 {
			wantCode(t, call(t.Context(), a), codes.OK)
			wantCode(t, call(t.Context(), b), codes.OK)
		}
		wantCode(t, call(within(t, time.Second/2), a), codes.DeadlineExceeded)
		wantEqual(t, "time taken", time.Since(start), 3*time.Second)
		wantEqual(t, "calls sent", s.calls.Load(), 4)
	})
}

func TestClientObeysRetryInfo(t *testing.T) {
	tests := []struct {
		name        string
		code        codes.Code
		asked, want time.Duration
		option      grpclimit.ClientOption
	}{
		{"as asked", codes.ResourceExhausted, 7 * time.Second, 7 * time.Second, nil},
		{"default cap", codes.ResourceExhausted, 1000 * time.Hour, 5 * time.Minute, nil},
		{"own cap", codes.ResourceExhausted, time.Hour, time.Second, grpclimit.WithMaxBlock(time.Second)},
		{"switched off", codes.ResourceExhausted, time.Hour, 0, grpclimit.WithMaxBlock(0)},
		{"negative", codes.ResourceExhausted, -time.Hour, 0, nil},
		{"unavailable", codes.Unavailable, time.Minute, time.Minute, nil},
		{"denied", codes.PermissionDenied, time.Minute, time.Minute, nil},
		{"a longer sign", codes.ResourceExhausted, time.Second, time.Minute, grpclimit.WithPause(func(grpclimit.Reply) time.Duration { return time.Minute })},
		{"a shorter sign", codes.ResourceExhausted, time.Minute, time.Minute, grpclimit.WithPause(func(grpclimit.Reply) time.Duration { return time.Second })},
		{"not a refusal", codes.Aborted, time.Hour, 0, nil},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			forBothKinds(t, func(t *testing.T, call caller) {
				reply, err := status.New(tt.code, "slow down").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(tt.asked)})
				wantCode(t, err, codes.OK)
				s := serve(t, &service{onCall: func(context.Context) error { return reply.Err() }})
				opts := paced(newLimiter(t), redislimit.TokenBucket("upstream", 100, time.Second, 100), everyone, tt.option)
				start := time.Now()
				for range 2 {
					wantCode(t, call(t.Context(), s.client(t, opts...)), tt.code)
				}
				wantEqual(t, "the second client's wait", time.Since(start), tt.want)
			})
		})
	}
}

func TestClientErrorsSendNothing(t *testing.T) {
	l, limit := newLimiter(t), redislimit.TokenBucket("upstream", 1, time.Second, 1)
	closed := newLimiter(t)
	closed.Close()
	var log strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	tests := []struct {
		name  string
		opts  []grpc.DialOption
		want  codes.Code
		cause error
	}{
		{"suspended", paced(l, redislimit.TokenBucket("upstream", 0, time.Second, 1), nil), codes.ResourceExhausted, redislimit.ErrSuspended},
		{"closed", paced(closed, limit, nil), codes.Unavailable, redislimit.ErrClosed},
		{"invalid", paced(l, limit, nil, grpclimit.WithLimits(redislimit.Limit{})), codes.Internal, redislimit.ErrInvalid},
		{"empty key", paced(l, limit, func(context.Context, string) (string, error) { return "", nil }), codes.InvalidArgument, grpclimit.ErrNoKey},
		{"nil limiter", paced(nil, limit, nil), codes.Internal, nil},
		{"nil choose", []grpc.DialOption{
			grpc.WithUnaryInterceptor(grpclimit.UnaryClientFunc(l, nil)), grpc.WithStreamInterceptor(grpclimit.StreamClientFunc(l, nil)),
		}, codes.Internal, nil},
	}
	wantEqual(t, "invalid limits logged at start-up", strings.Count(log.String(), "zero Limit"), 2)
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			s := serve(t, &service{})
			for _, call := range callers {
				err := call(t.Context(), s.client(t, tt.opts...))
				wantCode(t, err, tt.want)
				if tt.cause != nil && !errors.Is(err, tt.cause) {
					t.Errorf("%v does not match %v", err, tt.cause)
				}
			}
			wantEqual(t, "calls sent", s.calls.Load(), 0)
		})
	}
}

func TestClientReadsOtherSigns(t *testing.T) {
	forBothKinds(t, func(t *testing.T, call caller) {
		s := serve(t, &service{onCall: func(ctx context.Context) error {
			return errors.Join(grpc.SetHeader(ctx, metadata.Pairs("remaining", "0")), grpc.SetTrailer(ctx, metadata.Pairs("reset", "9s")))
		}})
		untilReset := grpclimit.WithPause(func(reply grpclimit.Reply) time.Duration {
			if reply.Err != nil || !strings.HasPrefix(reply.Method, "/grpc.testing.") || len(reply.Header.Get("remaining")) != 1 {
				t.Errorf("reply = %+v", reply)
			}
			d, _ := time.ParseDuration(strings.Join(reply.Trailer.Get("reset"), ""))
			return d
		})
		c := s.client(t, paced(newLimiter(t), redislimit.TokenBucket("upstream", 100, time.Second, 100), nil, untilReset)...)
		start := time.Now()
		for range 2 {
			wantCode(t, call(t.Context(), c), codes.OK)
		}
		wantEqual(t, "the second call's wait", time.Since(start), 9*time.Second)
	})
}

func TestClientKeepsSeveralLimits(t *testing.T) {
	forBothKinds(t, func(t *testing.T, call caller) {
		l, slots := newLimiter(t), redislimit.Concurrency("slots", 2, time.Minute)
		s := serve(t, &service{onCall: func(context.Context) error { wantRemaining(t, l, slots, 1); return nil }})
		more := grpclimit.WithLimits(redislimit.FixedWindow("minute", 2, time.Minute), slots)
		c, start := s.client(t, paced(l, redislimit.TokenBucket("second", 1, time.Second, 1), everyone, more)...), time.Now()
		for _, want := range []time.Duration{0, time.Second, time.Minute, time.Minute + time.Second} {
			wantCode(t, call(t.Context(), c), codes.OK)
			wantEqual(t, "time taken", time.Since(start), want)
			wantRemaining(t, l, slots, 2)
		}
	})
}

func TestClientChoosesItsCost(t *testing.T) {
	l, limit := newLimiter(t), redislimit.SlidingLog("bytes", 100, time.Hour)
	choose := func(_ context.Context, _ string, msg any) ([]redislimit.Request, error) {
		if req, ok := msg.(*pb.SimpleRequest); ok {
			return []redislimit.Request{{Key: "all", Limit: limit, Cost: int64(req.GetResponseSize())}}, nil
		}
		return nil, nil
	}
	c := serve(t, &service{}).client(t, grpc.WithUnaryInterceptor(grpclimit.UnaryClientFunc(l, choose)), grpc.WithStreamInterceptor(grpclimit.StreamClientFunc(l, choose)))
	_, err := c.UnaryCall(t.Context(), &pb.SimpleRequest{ResponseSize: 30})
	wantCode(t, err, codes.OK)
	wantCode(t, upload(1)(t.Context(), c), codes.OK)
	wantRemaining(t, l, limit, 70)
}

func TestStreamHoldsItsPermitUntilItEnds(t *testing.T) {
	type stream struct {
		pb.TestService_FullDuplexCallClient
		cancel func()
		conn   *grpc.ClientConn
	}
	for name, end := range map[string]func(stream){
		"it is read to its end": func(s stream) { _ = s.CloseSend(); _, _ = s.Recv() },
		"it is cancelled":       func(s stream) { s.cancel() },
		"its connection closes": func(s stream) { s.conn.Close() },
		"a message is too big": func(s stream) {
			_ = s.Send(&pb.StreamingOutputCallRequest{Payload: &pb.Payload{Body: make([]byte, 200)}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l, slots := newLimiter(t), redislimit.Concurrency("slots", 1, time.Second)
				var conn *grpc.ClientConn
				noteConn := grpc.WithChainStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
					conn = cc
					return open(ctx, desc, cc, method, opts...)
				})
				c := serve(t, &service{}).client(t, append(paced(l, slots, everyone), noteConn)...)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				opened, err := c.FullDuplexCall(ctx, grpc.MaxCallSendMsgSize(100))
				wantCode(t, err, codes.OK)

				time.Sleep(10 * time.Second) // Far past the ttl.
				wantRemaining(t, l, slots, 0)
				end(stream{opened, cancel, conn})
				synctest.Wait()
				wantRemaining(t, l, slots, 1)
			})
		})
	}
}

func TestFailedCallReleasesItsPermit(t *testing.T) {
	forBothKinds(t, func(t *testing.T, call caller) {
		l, slots := newLimiter(t), redislimit.Concurrency("slots", 1, time.Minute)
		s := serve(t, &service{})
		s.listener.Close()
		wantCode(t, call(t.Context(), s.client(t, paced(l, slots, everyone)...)), codes.Unavailable)
		wantRemaining(t, l, slots, 1)
	})
}
