package main

import (
	"cmp"
	"context"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	ulule "github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"
)

// A peer is another library with one of our algorithms.
type peer struct {
	name string
	call func(redis.UniversalClient, load) (action, error)
}

// peer returns the library to measure beside this load, or nil.
func (l load) peer() *peer {
	switch {
	case l.place == inMemory || l.place == outage || l.via == overGateway:
		return nil
	case l.algorithm == bucket:
		return &peer{"redis_rate", redisRateCall}
	case l.algorithm == fixed:
		return &peer{"ulule", ululeCall}
	}
	return nil
}

// A tuning is a way to set up go-redis for a peer.
type tuning struct {
	name     string
	poolSize int
	pipeline *redis.AutoPipelineOptions
}

var (
	asShipped    = tuning{name: "as shipped"}
	autoPipeline = tuning{name: "AutoPipeline", pipeline: redis.DefaultBlockingAutoPipelineOptions()}

	// The first of the tunings takes part in each cell, and so does the best.
	tunings = []tuning{
		asShipped,
		autoPipeline,
		{name: "AutoPipeline, 2 batches", pipeline: &redis.AutoPipelineOptions{Unordered: true, MaxConcurrentBatches: 2}},
		{name: "AutoPipeline, 4 batches", pipeline: &redis.AutoPipelineOptions{Unordered: true, MaxConcurrentBatches: 4}},
		{name: "AutoPipeline, 8 batches of 64", pipeline: &redis.AutoPipelineOptions{Unordered: true, MaxConcurrentBatches: 8, MaxBatchSize: 64}},
		{name: "AutoPipeline, 3 shards", pipeline: &redis.AutoPipelineOptions{Unordered: true, MaxConcurrentBatches: 3, NumShards: 3}},
		{name: "FullDuplex", pipeline: &redis.AutoPipelineOptions{FullDuplex: true}},
		{name: "FullDuplex, 100 µs delay", pipeline: &redis.AutoPipelineOptions{FullDuplex: true, MaxFlushDelay: 100 * time.Microsecond}},
		{name: "FullDuplex, 2 pipes", pipeline: &redis.AutoPipelineOptions{FullDuplex: true, FullDuplexPipes: 2}},
		{name: "FullDuplex, 4 pipes", pipeline: &redis.AutoPipelineOptions{FullDuplex: true, FullDuplexPipes: 4}},
		{name: "256 connections", poolSize: 256},
	}
)

// peers enters a peer once for each tuning, all on one set of keys, which it fills.
func (m *match) peers(ctx context.Context, p *peer, l load, tunings ...tuning) ([]*contender, error) {
	keys := m.newKeyspace(l.keys)
	var all []*contender
	for _, t := range tunings {
		do, err := replicated(l.replicas, func() (action, error) { return m.peerCall(p, t, l) })
		if err != nil {
			return nil, err
		}
		all = append(all, &contender{name: p.name + ", " + t.name, load: l, keyspace: keys, do: do})
	}
	fill, err := m.peerCall(p, autoPipeline, l.filling())
	if err != nil {
		return nil, err
	}
	return all, all[0].fillKeys(ctx, fill)
}

func (m *match) peerCall(p *peer, t tuning, l load) (action, error) {
	client := m.dial(t.poolSize)
	if t.pipeline != nil {
		options := *t.pipeline
		var err error
		if client, err = client.AutoPipelineWithOptions(&options); err != nil {
			return nil, err
		}
	}
	if l.via == overHTTP {
		handler, err := ululeHandler(client, l)
		return m.serveHTTP(handler), err
	}
	do, err := p.call(client, l)
	if err == nil && l.via == overGRPC {
		return m.serveGRPC(peerInterceptor(do))
	}
	return do, err
}

func redisRateCall(client redis.UniversalClient, l load) (action, error) {
	limiter := redis_rate.NewLimiter(client)
	rate := func(n int64) redis_rate.Limit {
		return redis_rate.Limit{Rate: int(n), Burst: int(cmp.Or(l.burst, n)), Period: l.per}
	}
	passed := func(r *redis_rate.Result, err error) (bool, error) { return err == nil && r.Allowed > 0, err }
	inTurn := func(ctx context.Context, keys ...string) (bool, error) {
		for i, n := range [...]int64{l.n, roomy, roomy} {
			if ok, err := passed(limiter.Allow(ctx, keys[i], rate(n))); !ok {
				return false, err
			}
		}
		return true, nil
	}
	return map[call]action{
		allow: func(ctx context.Context, t turn) (bool, error) {
			return passed(limiter.Allow(ctx, t.key, rate(l.n)))
		},
		allowMixed: func(ctx context.Context, t turn) (bool, error) {
			return passed(limiter.AllowN(ctx, t.key, rate(l.n), int(t.cost())))
		},
		allowUpTo: func(ctx context.Context, t turn) (bool, error) {
			return passed(limiter.AllowAtMost(ctx, t.key, rate(l.n), int(t.cost())))
		},
		allowPerTenant: func(ctx context.Context, t turn) (bool, error) {
			return passed(limiter.Allow(ctx, t.key, rate(l.tenantN(t))))
		},
		allowAllNested: func(ctx context.Context, t turn) (bool, error) {
			return inTurn(ctx, t.key, t.tenant(), t.everyone())
		},
		allowAllOneKey: func(ctx context.Context, t turn) (bool, error) {
			return inTurn(ctx, t.key, t.key+":second", t.key+":third")
		},
	}[l.call], nil
}

func ululeCall(client redis.UniversalClient, l load) (action, error) {
	store, err := ululeredis.NewStore(client)
	if err != nil {
		return nil, err
	}
	rate := func(n int64) ulule.Rate { return ulule.Rate{Limit: n, Period: l.per} }
	passed := func(c ulule.Context, err error) (bool, error) { return err == nil && !c.Reached, err }
	return map[call]action{
		allow: func(ctx context.Context, t turn) (bool, error) {
			return passed(store.Get(ctx, t.key, rate(l.n)))
		},
		allowMixed: func(ctx context.Context, t turn) (bool, error) {
			return passed(store.Increment(ctx, t.key, t.cost(), rate(l.n)))
		},
		allowPerTenant: func(ctx context.Context, t turn) (bool, error) {
			return passed(store.Get(ctx, t.key, rate(l.tenantN(t))))
		},
		peek: func(ctx context.Context, t turn) (bool, error) {
			return passed(store.Peek(ctx, t.key, rate(l.n)))
		},
	}[l.call], nil
}
