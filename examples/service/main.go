// Service is a small API with limits by address, by API key and by plan, a usage
// page, live overrides and Prometheus metrics. Any number of copies on one Redis
// share the limits.
//
//	go run ./examples/service -redis redis://localhost:6379
//	curl -i localhost:8080/v1/status
//	curl -i -H 'X-API-Key: demo-free-1' localhost:8080/v1/account
//	curl -H 'X-API-Key: demo-free-1' localhost:8080/usage
//	curl localhost:8080/metrics
//
// While it runs, raise an account's plan or ban an API key:
//
//	export REDIS_URL=redis://localhost:6379
//	go run ./cmd/redislimit override set plan free-account 500 --for 7d
//	go run ./cmd/redislimit ban header:demo-free-2 1h
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/overrides"
	"github.com/redislimit/redislimit/promlimit"
)

const (
	readHeaderTimeout = 10 * time.Second
	shutdownTimeout   = 10 * time.Second
)

type config struct {
	listen         string
	redisURL       string
	timeout        time.Duration
	trustedProxies []netip.Prefix
}

func main() {
	var c config
	flag.StringVar(&c.listen, "listen", "127.0.0.1:8080", "the `address` to serve on")
	flag.StringVar(&c.redisURL, "redis", "redis://localhost:6379", "Redis's `URL`")
	flag.DurationVar(&c.timeout, "timeout", 500*time.Millisecond, "how long to wait for Redis")
	flag.Func("trusted-proxy", "a `network` of proxies that set X-Forwarded-For; may be repeated", func(s string) error {
		prefix, err := netip.ParsePrefix(s)
		c.trustedProxies = append(c.trustedProxies, prefix)
		return err
	})
	flag.Parse()

	if err := run(c); err != nil {
		log.Fatal(err)
	}
}

func run(c config) error {
	redisOptions, err := redis.ParseURL(c.redisURL)
	if err != nil {
		return fmt.Errorf("-redis: %w", err)
	}
	rdb := redis.NewClient(redisOptions)
	defer rdb.Close()

	metrics, err := promlimit.New(prometheus.DefaultRegisterer)
	if err != nil {
		return err
	}
	store, err := overrides.Open(context.Background(), rdb)
	if err != nil {
		return err
	}
	defer store.Close()
	limiter, err := redislimit.New(rdb, redislimit.WithTimeout(c.timeout), redislimit.WithObserver(metrics), redislimit.WithOverrides(store))
	if err != nil {
		return err
	}
	defer limiter.Close()

	mux := http.NewServeMux()
	mux.Handle("/", newAPI(limiter, c.trustedProxies))
	// No limit here, so that a flood or an outage can still be seen. Keep this
	// path off the public internet.
	mux.Handle("GET /metrics", promhttp.Handler())
	return serve(c.listen, mux)
}

// serve runs until it is told to stop, and then lets open requests finish.
func serve(addr string, h http.Handler) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	fmt.Printf("listening on http://%s\n", listener.Addr())

	server := &http.Server{Handler: h, ReadHeaderTimeout: readHeaderTimeout}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	return server.Shutdown(ctx)
}
