package transport

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// A topology knows which shard holds a key. Only load and servers may do I/O.
type topology interface {
	// shardOf returns the client of a tag's shard, or nil if only the user's client can route the tag.
	shardOf(tag string) *redis.Client
	// load finds out what shardOf needs, unless it is known.
	load(ctx context.Context) error
	// refresh starts to look for a new layout, after a sign that shardOf is out of date.
	refresh()
	// servers returns a client for each server that holds keys.
	servers(ctx context.Context) ([]redis.UniversalClient, error)
	// String names the user's client in logs and statistics.
	String() string
}

func topologyOf(client redis.UniversalClient) topology {
	// By their methods, so that a type which embeds one of go-redis's clients counts as that client.
	switch client := client.(type) {
	case clusterClient:
		return &cluster{client: client}
	case ringClient:
		return ring{client}
	}
	return single{client}
}

// findTag returns a tag whose shard satisfies match. It may miss a shard that has only a few slots.
func findTag(t topology, match func(shard *redis.Client) bool) (tag string, found bool) {
	const tries = 4096
	for i := range tries {
		if tag := strconv.Itoa(i); match(t.shardOf(tag)) {
			return tag, true
		}
	}
	return "", false
}

// single is a client with no shards that we can see: a server, a proxy, or a wrapper of any client.
type single struct{ client redis.UniversalClient }

func (single) shardOf(string) *redis.Client { return nil }
func (single) load(context.Context) error   { return nil }
func (single) refresh()                     {}

func (s single) servers(context.Context) ([]redis.UniversalClient, error) {
	return []redis.UniversalClient{s.client}, nil
}

func (s single) String() string {
	if client, ok := s.client.(interface{ Options() *redis.Options }); ok {
		return client.Options().Addr
	}
	return "redis"
}

type clusterClient interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, visit func(context.Context, *redis.Client) error) error
	ReloadState(ctx context.Context)
}

type cluster struct {
	client clusterClient
	mapped atomic.Bool // go-redis has a slot map, so MasterForKey does no I/O
}

func (c *cluster) shardOf(tag string) *redis.Client {
	if !c.mapped.Load() {
		return nil
	}
	primary, _ := c.client.MasterForKey(context.Background(), tag) // nil while the primary is marked as failed
	return primary
}

func (c *cluster) load(ctx context.Context) error {
	if c.mapped.Load() {
		return nil
	}
	_, err := c.client.MasterForKey(ctx, "any")
	if err != nil && !errors.Is(err, redis.ErrClusterTopologyUnhealthy) {
		return fmt.Errorf("reading the cluster's slots: %w", err)
	}
	c.mapped.Store(true)
	return nil
}

func (c *cluster) refresh() { c.client.ReloadState(context.Background()) }

func (c *cluster) servers(ctx context.Context) ([]redis.UniversalClient, error) {
	return collect(ctx, c.client.ForEachMaster)
}

func (*cluster) String() string { return "cluster" }

type ringClient interface {
	GetShardClientForKey(key string) (*redis.Client, error)
	ForEachShard(ctx context.Context, visit func(context.Context, *redis.Client) error) error
}

// A ring's shards are told apart by their clients. Addresses won't do: shards may be databases of one
// server, and every Sentinel client has the same address.
type ring struct{ client ringClient }

func (r ring) shardOf(tag string) *redis.Client {
	shard, _ := r.client.GetShardClientForKey(tag) // nil while every shard is down
	return shard
}

func (ring) load(context.Context) error { return nil }
func (ring) refresh()                   {}
func (ring) String() string             { return "ring" }

func (r ring) servers(ctx context.Context) ([]redis.UniversalClient, error) {
	return collect(ctx, r.client.ForEachShard)
}

type forEach func(context.Context, func(context.Context, *redis.Client) error) error

func collect(ctx context.Context, each forEach) ([]redis.UniversalClient, error) {
	var mu sync.Mutex
	var servers []redis.UniversalClient
	err := each(ctx, func(_ context.Context, server *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		servers = append(servers, server)
		return nil
	})
	return servers, err
}
