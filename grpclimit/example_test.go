package grpclimit_test

import (
	"context"
	"errors"
	"log"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/grpclimit"
)

func Example() {
	limiter, err := redislimit.NewInMemory() // A service calls redislimit.New.
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	api := redislimit.TokenBucket("api", 100, time.Second, 200)
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(grpclimit.Unary(limiter, api, grpclimit.ByIP())),
		grpc.ChainStreamInterceptor(grpclimit.Stream(limiter, api, grpclimit.ByIP())),
	)
	defer server.Stop()
}

func ExampleUnaryFunc() {
	limiter, err := redislimit.NewInMemory() // A service calls redislimit.New.
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	perAddress := redislimit.TokenBucket("address", 100, time.Second, 200)
	perKey := redislimit.Quota("key", 10_000, redislimit.Daily, time.UTC)
	byIP, byKey := grpclimit.ByIP(), grpclimit.ByMetadata("x-api-key")

	choose := func(ctx context.Context, method string, _ any) ([]redislimit.Request, error) {
		if strings.HasPrefix(method, "/grpc.health.v1.Health/") {
			return nil, nil
		}
		address, addressErr := byIP(ctx, method)
		key, keyErr := byKey(ctx, method)
		return []redislimit.Request{{Key: address, Limit: perAddress}, {Key: key, Limit: perKey}}, errors.Join(addressErr, keyErr)
	}
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(grpclimit.UnaryFunc(limiter, choose)))
	defer server.Stop()
}

func ExampleMessages() {
	limiter, err := redislimit.NewInMemory() // A service calls redislimit.New.
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	streams := redislimit.Concurrency("streams", 10, 30*time.Second)
	messages := redislimit.LeakyBucket("messages", 50, time.Second, 20)
	server := grpc.NewServer(grpc.ChainStreamInterceptor(
		grpclimit.Stream(limiter, streams, grpclimit.ByIP()),
		grpclimit.Messages(limiter, messages, grpclimit.ByIP()),
	))
	defer server.Stop()
}

func ExampleUnaryClient() {
	limiter, err := redislimit.NewInMemory() // A service calls redislimit.New.
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	upstream := redislimit.TokenBucket("billing", 20, time.Second, 1)
	inFlight := grpclimit.WithLimits(redislimit.Concurrency("billing-calls", 8, 30*time.Second))
	conn, err := grpc.NewClient("billing.example.com:443",
		grpc.WithTransportCredentials(credentials.NewTLS(nil)),
		grpc.WithChainUnaryInterceptor(grpclimit.UnaryClient(limiter, upstream, nil, inFlight)),
		grpc.WithChainStreamInterceptor(grpclimit.StreamClient(limiter, upstream, nil, inFlight)),
	)
	if err != nil {
		log.Print(err)
		return
	}
	defer conn.Close()
}
