package grpclimit_test

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/redislimit/redislimit"
)

// Most tests run a real client and server over an in-process connection in a
// synctest bubble, where waits are exact and take no time.

// withRetries backs off for only a millisecond, so a longer wait is the server's doing.
var withRetries = grpc.WithDefaultServiceConfig(`{"methodConfig": [{
	"name": [{}],
	"retryPolicy": {
		"maxAttempts": 3, "initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1,
		"retryableStatusCodes": ["RESOURCE_EXHAUSTED", "UNAVAILABLE"]
	}
}]}`)

type service struct {
	pb.UnimplementedTestServiceServer
	onCall   func(context.Context) error // optional
	calls    atomic.Int64
	messages atomic.Int64
}

func (s *service) enter(ctx context.Context) error {
	s.calls.Add(1)
	if s.onCall == nil {
		return nil
	}
	return s.onCall(ctx)
}

func (s *service) UnaryCall(ctx context.Context, _ *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{}, s.enter(ctx)
}

// StreamingInputCall sends nothing until the client has finished.
func (s *service) StreamingInputCall(stream pb.TestService_StreamingInputCallServer) error {
	if err := s.enter(stream.Context()); err != nil {
		return err
	}
	for {
		if _, err := stream.Recv(); errors.Is(err, io.EOF) {
			return stream.SendAndClose(&pb.StreamingInputCallResponse{})
		} else if err != nil {
			return err
		}
		s.messages.Add(1)
	}
}

// FullDuplexCall is careless: it reads three times, and ignores errors.
func (s *service) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	for range 3 {
		if _, err := stream.Recv(); err == nil {
			s.messages.Add(1)
		}
		time.Sleep(time.Second / 2)
	}
	return nil
}

type server struct {
	*service
	listener *bufconn.Listener
}

func serve(t *testing.T, svc *service, opts ...grpc.ServerOption) server {
	listener := bufconn.Listen(1 << 16)
	serveOn(t, listener, svc, opts...)
	return server{svc, listener}
}

func serveOn(t *testing.T, listener net.Listener, svc *service, opts ...grpc.ServerOption) {
	s := grpc.NewServer(append(opts, grpc.WaitForHandlers(true))...)
	pb.RegisterTestServiceServer(s, svc)
	go s.Serve(listener) //nolint:errcheck // A server that fails, fails the calls.
	t.Cleanup(s.Stop)
}

func (s server) client(t *testing.T, opts ...grpc.DialOption) pb.TestServiceClient {
	dial := func(ctx context.Context, _ string) (net.Conn, error) { return s.listener.DialContext(ctx) }
	return connect(t, "passthrough:///upstream", append(opts, grpc.WithContextDialer(dial))...)
}

func connect(t *testing.T, target string, opts ...grpc.DialOption) pb.TestServiceClient {
	t.Helper()
	conn, err := grpc.NewClient(target, append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return pb.NewTestServiceClient(conn)
}

// A caller makes one call of some kind.
type caller func(context.Context, pb.TestServiceClient, ...grpc.CallOption) error

func unary(ctx context.Context, c pb.TestServiceClient, opts ...grpc.CallOption) error {
	_, err := c.UnaryCall(ctx, &pb.SimpleRequest{}, opts...)
	return err
}

// upload returns a caller that streams a message of each size.
func upload(sizes ...int) caller {
	return func(ctx context.Context, c pb.TestServiceClient, opts ...grpc.CallOption) error {
		stream, err := c.StreamingInputCall(ctx, opts...)
		if err != nil {
			return err
		}
		for _, size := range sizes {
			if stream.Send(&pb.StreamingInputCallRequest{Payload: &pb.Payload{Body: make([]byte, size)}}) != nil {
				break // The status comes with the reply.
			}
		}
		_, err = stream.CloseAndRecv()
		return err
	}
}

func newLimiter(t *testing.T, opts ...redislimit.Option) *redislimit.Limiter {
	t.Helper()
	l, err := redislimit.NewInMemory(opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return l
}

func everyone(context.Context, string) (string, error) { return "all", nil }

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func wantCode(t *testing.T, err error, want codes.Code) {
	t.Helper()
	if status.Code(err) != want {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func wantRemaining(t *testing.T, l *redislimit.Limiter, limit redislimit.Limit, want int64) {
	t.Helper()
	d, err := l.Peek(t.Context(), "all", limit)
	if err != nil || d.Remaining != want {
		t.Errorf("%s has %d remaining (%v), want %d", limit.Name(), d.Remaining, err, want)
	}
}

func retryInfo(t *testing.T, err error) time.Duration {
	t.Helper()
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			return info.GetRetryDelay().AsDuration()
		}
	}
	t.Fatalf("no RetryInfo in %v", err)
	return 0
}

func pushback(trailer metadata.MD) string {
	if values := trailer.Get("grpc-retry-pushback-ms"); len(values) == 1 {
		return values[0]
	}
	return "none"
}
