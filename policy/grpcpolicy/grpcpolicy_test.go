package grpcpolicy_test

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/grpclimit"
	"github.com/redislimit/redislimit/policy"
	"github.com/redislimit/redislimit/policy/grpcpolicy"
)

const text = `
trusted_proxies: [127.0.0.1]
limits:
  checks: {algorithm: sliding_log, rate: 1/h}
  api: {algorithm: sliding_log, rate: 1/h}
  streams: {algorithm: concurrency, max: 1}
plans:
  pro: {checks: {rate: 2/h}}
routes:
  - {match: /grpc.health.v1.Health/Check, use: {limit: checks, key: identity}}
  - {match: POST /grpc.health.v1.Health/Watch, use: {limit: streams, key: ip}}
  - {match: /, use: {limit: api, key: "header:X-Api-Key", missing: refuse}}
  - {match: internal.example/, use: []}
`

const ok, refused = codes.OK, codes.ResourceExhausted

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// authenticate stands for a service's own interceptor.
func authenticate(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if user := metadata.ValueFromIncomingContext(ctx, "user"); len(user) == 2 {
		ctx = policy.WithIdentity(ctx, policy.Identity{Key: user[0], Plan: user[1]})
	}
	return handler(ctx, req)
}

type service struct {
	healthpb.HealthClient
	limiter *redislimit.Limiter
	rules   *policy.Rules
}

func start(t *testing.T, authority string) service {
	t.Helper()
	rules, err := policy.Parse([]byte(text))
	must(t, err)
	limiter, err := redislimit.NewInMemory()
	must(t, err)
	t.Cleanup(func() { limiter.Close() })

	quiet := grpclimit.WithLogger(slog.New(slog.DiscardHandler))
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(authenticate, grpcpolicy.Unary(limiter, rules, quiet)),
		grpc.ChainStreamInterceptor(grpcpolicy.Stream(limiter, rules, quiet)),
	)
	healthpb.RegisterHealthServer(server, health.NewServer())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	go server.Serve(listener) //nolint:errcheck // The calls would fail.
	t.Cleanup(server.Stop)

	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithAuthority(authority))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return service{healthpb.NewHealthClient(conn), limiter, rules}
}

func (s service) check(ctx context.Context) error {
	_, err := s.Check(ctx, &healthpb.HealthCheckRequest{})
	return err
}

func (s service) list(ctx context.Context) error {
	_, err := s.List(ctx, &healthpb.HealthListRequest{})
	return err
}

func (s service) watch(ctx context.Context) error {
	stream, err := s.Watch(ctx, &healthpb.HealthCheckRequest{})
	if err == nil {
		_, err = stream.Recv()
	}
	return err
}

func wantCodes(t *testing.T, call func(context.Context) error, pairs []string, want ...codes.Code) {
	t.Helper()
	var got []codes.Code
	for range want {
		got = append(got, status.Code(call(metadata.AppendToOutgoingContext(t.Context(), pairs...))))
	}
	if !slices.Equal(got, want) {
		t.Errorf("with %v: got %v, want %v", pairs, got, want)
	}
}

func TestMethodsMeetTheirRoutes(t *testing.T) {
	s := start(t, "api.example")
	wantCodes(t, s.check, []string{"user", "ann", "user", ""}, ok, refused)
	wantCodes(t, s.check, []string{"user", "ann", "user", "pro"}, ok, refused)
	wantCodes(t, s.check, []string{"user", "bob", "user", "gold"}, codes.Internal)
	wantCodes(t, s.check, nil, ok, refused)
	wantCodes(t, s.check, []string{"x-forwarded-for", "203.0.113.9"}, ok, refused)

	wantCodes(t, s.list, []string{"x-api-key", "a"}, ok, refused)
	wantCodes(t, s.list, []string{"x-api-key", "b", "x-api-key", "c"}, codes.InvalidArgument)
	wantCodes(t, s.list, nil, codes.InvalidArgument)

	wantCodes(t, s.watch, nil, ok, refused)
	wantCodes(t, start(t, "internal.example:443").check, nil, ok, ok)
}

func TestHTTPAndGRPCShareAnAllowance(t *testing.T) {
	s := start(t, "api.example")
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set("X-Api-Key", "a")
	s.rules.Middleware(s.limiter)(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), r)
	wantCodes(t, s.list, []string{"x-api-key", "a"}, refused)
}
