package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/overrides"
)

const (
	defaultPrefix = "rl"
	// A person can wait longer than a request can, and this covers connecting.
	commandTimeout = 5 * time.Second
	// The least time that a server gets to say that it is part of a Cluster, or to send a page of overrides.
	backgroundTimeout = 2 * time.Second
)

// A connection is a limiter and the overrides, with the client under them.
type connection struct {
	*redislimit.Limiter
	store   *overrides.Store
	client  redis.UniversalClient
	prefix  string
	timeout time.Duration
}

func (c connection) close() {
	if c.Limiter != nil {
		c.Close()
	}
	if c.store != nil {
		c.store.Close()
	}
	c.client.Close()
}

// connect is for a command that runs once, and fails if Redis is down. Its limiter ignores the overrides,
// so that a ban hides nothing that is stored. The caller closes the connection.
func (a *app) connect(ctx context.Context) (connection, error) {
	c, unanswered, err := a.dial(ctx, commandTimeout)
	if err != nil {
		return c, err
	}
	if unanswered != nil {
		c.close()
		return c, outage(ctx, unanswered)
	}
	quiet := slog.New(slog.DiscardHandler) // The command reports its own errors.
	if err := c.openStore(ctx, quiet, overrides.WithoutMark()); err != nil {
		return c, err
	}
	if err := c.store.Err(); err != nil {
		c.close()
		return c, err
	}
	err = c.openLimiter(redislimit.WithLogger(quiet))
	return c, err
}

// connectFollowing is for a server. It succeeds while Redis is down, and its limiter follows the overrides.
// The caller closes the connection.
func (a *app) connectFollowing(ctx context.Context, timeout time.Duration, logger *slog.Logger, opts ...redislimit.Option) (connection, error) {
	c, _, err := a.dial(ctx, timeout)
	if err != nil {
		return c, err
	}
	if err := c.openStore(ctx, logger); err != nil {
		return c, err
	}
	err = c.openLimiter(append(opts, redislimit.WithLogger(logger), redislimit.WithOverrides(c.store))...)
	return c, err
}

// dial makes the client. unanswered is why a lone server didn't say whether it is part of a Cluster.
func (a *app) dial(ctx context.Context, timeout time.Duration) (c connection, unanswered, err error) {
	if a.redisURL == "" {
		return c, nil, usageErrorf("no Redis: give --redis URL, or set REDIS_URL")
	}
	target, err := parseTarget(a.redisURL)
	if err != nil {
		return c, nil, usageErrorf("invalid Redis URL: %w", err)
	}
	if err := target.applyTLS(a.tls); err != nil {
		return c, nil, err
	}
	c.prefix, c.timeout = cmp.Or(a.prefix, defaultPrefix), cmp.Or(time.Duration(a.timeout), timeout)
	c.client, unanswered = target.open(ctx, max(c.timeout, backgroundTimeout))
	return c, unanswered, nil
}

// openStore closes the connection if it fails, as openLimiter does.
func (c *connection) openStore(ctx context.Context, logger *slog.Logger, opts ...overrides.Option) (err error) {
	opts = append(opts, overrides.WithPrefix(c.prefix), overrides.WithLogger(logger), overrides.WithTimeout(max(c.timeout, backgroundTimeout)))
	if c.store, err = overrides.Open(ctx, c.client, opts...); err != nil {
		c.close()
	}
	return asUsage(err)
}

func (c *connection) openLimiter(opts ...redislimit.Option) (err error) {
	if c.Limiter, err = redislimit.New(c.client, append(opts, redislimit.WithPrefix(c.prefix), redislimit.WithTimeout(c.timeout))...); err != nil {
		c.close()
	}
	return asUsage(err)
}

// outage marks an error of the client's as Redis's failure, unless the command was interrupted.
func outage(ctx context.Context, err error) error {
	return cmp.Or(ctx.Err(), fmt.Errorf("%w: %w", redislimit.ErrUnavailable, err))
}

func (t target) applyTLS(files tlsFiles) (err error) {
	if t.sentinel != nil {
		return files.apply(t.sentinel.TLSConfig)
	}
	if t.single != nil {
		err = files.apply(t.single.TLSConfig)
	}
	if t.cluster != nil && err == nil {
		err = files.apply(t.cluster.TLSConfig)
	}
	return err
}

// open always returns a client. With an error it is for one server, which may really be a Cluster's node.
func (t target) open(ctx context.Context, timeout time.Duration) (redis.UniversalClient, error) {
	switch {
	case t.sentinel != nil:
		return redis.NewFailoverClient(t.sentinel), nil
	case t.cluster == nil:
		return redis.NewClient(t.single), nil
	case t.single != nil:
		if clustered, err := inCluster(ctx, *t.single, timeout); !clustered {
			return redis.NewClient(t.single), err
		}
	}
	return redis.NewClusterClient(t.cluster), nil
}

// inCluster keeps a URL of one node from showing one shard as if it were all.
func inCluster(ctx context.Context, opts redis.Options, timeout time.Duration) (bool, error) {
	opts.MaxRetries, opts.DialerRetries = -1, 1
	probe := redis.NewClient(&opts)
	defer probe.Close()
	return within(ctx, timeout, func(ctx context.Context) (bool, error) { return isClusterNode(ctx, probe) })
}

// isClusterNode asks twice, since an ACL can forbid either command, and a proxy can pass on a node's HELLO.
func isClusterNode(ctx context.Context, probe *redis.Client) (bool, error) {
	hello := redis.NewMapStringInterfaceCmd(ctx, "hello", probe.Options().Protocol)
	err := probe.Process(ctx, hello)
	saysSo := err == nil && hello.Val()["mode"] == "cluster"
	if !saysSo && !isRefusal(err) {
		return false, err
	}
	switch err := probe.Do(ctx, "cluster", "slots").Err(); {
	case redis.HasErrorPrefix(err, "NOPERM"):
		return saysSo, nil // A Cluster client's error will name what the ACL lacks.
	case isRefusal(err):
		return false, nil
	default:
		return err == nil, err
	}
}

// within returns by ctx and by the timeout. go-redis doesn't interrupt a read for either.
func within[T any](ctx context.Context, timeout time.Duration, ask func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var answer, none T
	done := make(chan error, 1)
	go func() {
		var err error
		answer, err = ask(ctx)
		done <- err
	}()
	select {
	case err := <-done:
		return answer, err
	case <-ctx.Done():
		return none, fmt.Errorf("no answer within %v", timeout)
	}
}

// isRefusal reports whether a server lacks a command or forbids it, as against failing for now.
func isRefusal(err error) bool {
	reply, ok := errors.AsType[redis.Error](err)
	if !ok || redis.IsMaxClientsError(err) {
		return false
	}
	code, _, _ := strings.Cut(reply.Error(), " ")
	return code == "ERR" || code == "NOPERM" || code == "NOPROTO"
}

// tlsFiles are the paths that the --tls flags give.
type tlsFiles struct{ ca, cert, key string }

func (f tlsFiles) apply(config *tls.Config) error {
	if f == (tlsFiles{}) {
		return nil
	}
	if config == nil {
		return usageErrorf("the --tls flags need a URL whose scheme is rediss")
	}
	if f.ca != "" {
		pem, err := os.ReadFile(f.ca)
		if err != nil {
			return usageErrorf("--tls-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return usageErrorf("--tls-ca: %s has no PEM certificate", f.ca)
		}
	}
	if f.cert != "" || f.key != "" {
		cert, err := tls.LoadX509KeyPair(f.cert, cmp.Or(f.key, f.cert))
		if err != nil {
			return usageError(fmt.Errorf("--tls-cert and --tls-key: %w", err))
		}
		config.Certificates = []tls.Certificate{cert}
	}
	return nil
}
