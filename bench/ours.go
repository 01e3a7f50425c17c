package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/promlimit"
)

// ours enters redislimit, with clients on default options, and fills its keys.
func (m *match) ours(ctx context.Context, name string, l load) (c *contender, err error) {
	c = &contender{name: name, load: l, keyspace: m.newKeyspace(l.keys)}
	var fill action
	c.do, err = replicated(l.replicas, func() (do action, err error) {
		do, fill, err = m.ourReplica(ctx, l, c.keyspace)
		return do, err
	})
	if err != nil {
		return nil, err
	}
	return c, c.fillKeys(ctx, fill)
}

// ourReplica returns the action to measure, and a quick one that creates the same keys.
func (m *match) ourReplica(ctx context.Context, l load, keys keyspace) (do, fill action, err error) {
	// The rules hash their keys, so only a prefix can tell this run's keys from others.
	switch l.via {
	case overGateway:
		do, err = m.startGateway(ctx, l, keys.tag())
		return do, do, err
	case rules:
		l.options = append(slices.Clip(l.options), redislimit.WithPrefix(keys.tag()))
	}
	limiter, err := m.newLimiter(l)
	if err != nil {
		return nil, nil, err
	}
	do, fill = ourCall(limiter, l), ourCall(limiter, l.filling())
	switch {
	case l.place == outage:
		err = openBreaker(ctx, limiter, l)
	case l.via == middleware:
		do = callHandler(ourHandler(limiter, l))
	case l.via == rules:
		do, err = callRules(limiter, l)
		fill = do
	case l.via == overHTTP:
		do = m.serveHTTP(ourHandler(limiter, l))
	case l.via == overGRPC:
		do, err = m.serveGRPC(ourInterceptor(limiter, l))
	}
	return do, fill, err
}

func openBreaker(ctx context.Context, limiter *redislimit.Limiter, l load) error {
	const plenty = 100
	for range plenty {
		if _, err := limiter.Peek(ctx, "any", l.limit("api", l.n)); err == nil {
			return errors.New("the server isn't down")
		}
		if limiter.Stats().Nodes[0].Down {
			return nil
		}
	}
	return errors.New("the breaker didn't open")
}

func (m *match) newLimiter(l load) (limiter *redislimit.Limiter, err error) {
	options := append([]redislimit.Option{redislimit.WithLogger(slog.New(slog.DiscardHandler))}, l.options...)
	if l.observed {
		observer, err := promlimit.New(prometheus.NewRegistry())
		if err != nil {
			return nil, err
		}
		options = append(options, redislimit.WithObserver(observer))
	}
	if l.place == inMemory {
		limiter, err = redislimit.NewInMemory(options...)
	} else {
		limiter, err = redislimit.New(m.dial(0), options...)
	}
	if err == nil {
		m.atEnd(limiter.Close)
	}
	return limiter, err
}

func (l load) limit(name string, n int64) redislimit.Limit {
	if l.penalty > 0 {
		return l.plainLimit(name, n).Penalty(l.penalty)
	}
	return l.plainLimit(name, n)
}

func (l *load) plainLimit(name string, n int64) redislimit.Limit {
	switch l.algorithm {
	case fixed:
		return redislimit.FixedWindow(name, n, l.per)
	case log:
		return redislimit.SlidingLog(name, n, l.per)
	case window:
		return redislimit.SlidingWindow(name, n, l.per, l.per/time.Duration(l.slots))
	case leaky:
		return redislimit.LeakyBucket(name, n, l.per, n)
	case quota:
		return redislimit.Quota(name, n, redislimit.Monthly, time.UTC)
	case fairShare:
		return redislimit.FairShare(name, n, l.per, n)
	case concurrency:
		return redislimit.Concurrency(name, n, time.Minute)
	default:
		return redislimit.TokenBucket(name, n, l.per, cmp.Or(l.burst, n))
	}
}

func ourCall(limiter *redislimit.Limiter, l load) action {
	limit := l.limit("api", l.n)
	second, third := l.limit("second", roomy), l.limit("third", roomy)
	monthly := redislimit.Quota("monthly", roomy, redislimit.Monthly, time.UTC)
	return map[call]action{
		allow: func(ctx context.Context, t turn) (bool, error) {
			return allowed(limiter.Allow(ctx, t.key, limit))
		},
		allowMixed: func(ctx context.Context, t turn) (bool, error) {
			return allowed(limiter.AllowN(ctx, t.key, limit, t.cost()))
		},
		allowUpTo: func(ctx context.Context, t turn) (bool, error) {
			return allowed(limiter.AllowUpTo(ctx, t.key, limit, t.cost()))
		},
		allowPerTenant: func(ctx context.Context, t turn) (bool, error) {
			return allowed(limiter.Allow(ctx, t.key, l.limit("api", l.tenantN(t))))
		},
		allowMember: func(ctx context.Context, t turn) (bool, error) {
			return allowed(limiter.Allow(ctx, t.everyone(), limit.For(t.key, 1)))
		},
		allowAllNested: func(ctx context.Context, t turn) (bool, error) {
			return allowed(limiter.AllowAll(ctx,
				redislimit.Request{Key: t.key, Limit: limit},
				redislimit.Request{Key: t.tenant(), Limit: second},
				redislimit.Request{Key: t.everyone(), Limit: third}))
		},
		allowAllOneKey: func(ctx context.Context, t turn) (bool, error) {
			return allowed(limiter.AllowAll(ctx,
				redislimit.Request{Key: t.key, Limit: limit},
				redislimit.Request{Key: t.key, Limit: second},
				redislimit.Request{Key: t.key, Limit: third}))
		},
		allowAllQuota: func(ctx context.Context, t turn) (bool, error) {
			return allowed(limiter.AllowAll(ctx,
				redislimit.Request{Key: t.key, Limit: limit},
				redislimit.Request{Key: t.key, Limit: monthly}))
		},
		peek: func(ctx context.Context, t turn) (bool, error) {
			return allowed(limiter.Peek(ctx, t.key, limit))
		},
		wait: func(ctx context.Context, t turn) (bool, error) {
			return allowed(limiter.Wait(ctx, t.key, limit))
		},
		settle: func(ctx context.Context, t turn) (bool, error) {
			d, err := limiter.AllowN(ctx, t.key, limit, 5)
			if !d.Allowed {
				return false, err
			}
			return true, limiter.Settle(ctx, &d, 2)
		},
		acquireRelease: func(ctx context.Context, t turn) (bool, error) {
			permit, d, err := limiter.Acquire(ctx, t.key, limit)
			if !d.Allowed {
				return false, err
			}
			return true, permit.Release(ctx)
		},
		blockReset: func(ctx context.Context, t turn) (bool, error) {
			if err := limiter.Block(ctx, t.key, limit, time.Minute); err != nil {
				return false, err
			}
			return true, limiter.Reset(ctx, t.key, limit)
		},
	}[l.call]
}

func allowed(d redislimit.Decision, err error) (bool, error) { return d.Allowed, err }
