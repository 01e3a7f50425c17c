package grpcpolicy_test

import (
	"context"
	"log"
	"log/slog"

	"google.golang.org/grpc"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/policy"
	"github.com/redislimit/redislimit/policy/grpcpolicy"
)

func Example() {
	limiter, err := redislimit.NewInMemory()
	if err != nil {
		log.Fatal(err)
	}
	watcher, err := policy.Watch(context.Background(), "rules.yaml", slog.Default())
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(grpcpolicy.Unary(limiter, watcher)),
		grpc.ChainStreamInterceptor(grpcpolicy.Stream(limiter, watcher)),
	)
	defer server.Stop()
}
