package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
	"github.com/redislimit/redislimit/policy"
	"github.com/redislimit/redislimit/promlimit"
)

const (
	defaultListen = "127.0.0.1:8080"

	decisionTimeout = 500 * time.Millisecond
	readyTimeout    = 2 * time.Second
	readTimeout     = 5 * time.Second
	writeTimeout    = 10 * time.Second
	idleTimeout     = 150 * time.Second // above nginx's and Caddy's, so that they close first
	stopTimeout     = 20 * time.Second  // within Kubernetes' default grace period

	// A header takes about 20 times its size in memory if it is tiny. nginx lets
	// through 32 KiB by default.
	maxHeaderBytes = 64 << 10
)

// readyLimit is charged by /readyz, and never used up.
var readyLimit = redislimit.FixedWindow("readyz", 1_000_000_000, time.Second).OnFailure(redislimit.FailClosed())

func (a *app) serveCommand() *cobra.Command {
	var listen string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Answer a gateway's forward-auth requests",
		Long: `Answer a gateway's forward-auth requests with 200 or 429, so that it can limit any
back end. The gateway must be in trusted_proxies, and send X-Forwarded-Method,
X-Forwarded-Uri and X-Forwarded-For. The rules reload when their file changes,
and overrides and bans apply as soon as they are set.

  /healthz   200 while the process runs
  /readyz    200 while Redis takes writes
  /metrics   for Prometheus

Every other path decides. SIGTERM stops it once the requests in hand are done.`,
		Example: `  redislimit serve --rules rules.yaml --redis redis://localhost:6379
  redislimit serve --listen :8080 --json`,
		Args: namedArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.serve(cmd.Context(), listen) },
	}
	cmd.Flags().StringVar(&listen, "listen", defaultListen, "the `ADDR` to listen on; a bare port is on loopback")
	return cmd
}

func (a *app) serve(ctx context.Context, listen string) error {
	if a.rulesFile == "" {
		return errNoRules
	}
	if listen == "" {
		return usageErrorf("--listen is empty")
	}
	if !strings.Contains(listen, ":") {
		listen = net.JoinHostPort("127.0.0.1", listen)
	}
	logger := slog.New(slog.NewTextHandler(a.stderr, nil))
	if a.json {
		logger = slog.New(slog.NewJSONHandler(a.stderr, nil))
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watcher, err := policy.Watch(ctx, a.rulesFile, logger)
	if err != nil {
		return err
	}
	warnOfRules(logger, watcher.Rules())

	registry := prometheus.NewRegistry()
	metrics, err := promlimit.New(registry)
	if err != nil {
		return err
	}
	conn, err := a.connectFollowing(ctx, decisionTimeout, logger, redislimit.WithObserver(metrics))
	if err != nil {
		return err
	}
	defer conn.close()
	registry.MustRegister(
		staleGauge("redislimit_rules_stale", "1 while the rules file is rejected and older rules are in force.", watcher.Err),
		staleGauge("redislimit_overrides_stale", "1 while overrides and bans cannot be read from Redis.", conn.store.Err),
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)

	limit := watcher.Middleware(conn.Limiter, httplimit.WithLogger(logger))
	admit := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	decide := &forwardAuth{watcher: watcher, next: limit(admit), logger: logger}

	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	return serveUntilDone(ctx, listener, endpoints(decide, conn.Limiter, registry), logger)
}

func warnOfRules(logger *slog.Logger, rules *policy.Rules) {
	if len(rules.TrustedProxies()) == 0 {
		logger.Warn("the rules have no trusted_proxies, so every gateway will get a 403")
	}
	if len(rules.Routes()) == 0 {
		logger.Warn("the rules have no routes, so nothing is limited")
	}
	if header, _ := rules.IdentityHeaders(); header == "" && countsByIdentity(rules) {
		logger.Warn("the rules name no identity header, so limits by identity find none")
	}
	for _, route := range rules.Routes() {
		for _, use := range route.Uses {
			if use.HoldsPermits() {
				logger.Warn("a gateway does not say when a request ends, so its permit is released at once", "route", route.Match, "limit", use.Limit.Name())
			}
		}
	}
	for _, warning := range rules.Warnings() {
		logger.Warn(warning.Cause, "line", warning.Line)
	}
}

// staleGauge is 1 while cause returns an error.
func staleGauge(name, help string, cause func() error) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
		if cause() != nil {
			return 1
		}
		return 0
	})
}

// endpoints doesn't use a ServeMux, which would redirect an unclean path.
func endpoints(decide http.Handler, limiter *redislimit.Limiter, registry *prometheus.Registry) http.Handler {
	healthy := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }
	ready := func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), readyTimeout)
		defer cancel()
		// Unlike a PING or a Peek, this shows that Redis runs scripts and takes writes.
		if _, err := limiter.Allow(ctx, "readyz", readyLimit); err != nil {
			http.Error(w, "Redis is unavailable", http.StatusServiceUnavailable)
			return
		}
		healthy(w, r)
	}
	own := map[string]http.HandlerFunc{
		"/healthz": healthy,
		"/readyz":  ready,
		"/metrics": promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP,
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A gateway may ask at the client's own path, where /healthz must not be a free pass.
		if handler, ok := own[r.URL.Path]; ok && r.Header.Get(headerURI) == "" {
			handler(w, r)
			return
		}
		decide.ServeHTTP(w, r)
	})
}

func serveUntilDone(ctx context.Context, listener net.Listener, handler http.Handler, logger *slog.Logger) error {
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: readTimeout,
		ReadTimeout:       readTimeout,
		WriteTimeout:      writeTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	logger.Info("listening", "addr", listener.Addr().String())

	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	logger.Info("stopping")
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	if err := server.Shutdown(grace); err != nil {
		server.Close()
		return fmt.Errorf("requests were still running after %v", stopTimeout)
	}
	return nil
}
