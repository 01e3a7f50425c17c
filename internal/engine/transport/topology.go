package transport

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A topology knows where keys live. Only learn and servers may do I/O.
type topology interface {
	// node names the queue that a tag's operations wait in.
	node(tag string) string
	// place is equal for tags that may share a script.
	place(tag string) string
	// known reports whether place has its final answer.
	known() bool
	// learn finds out what the other methods need, before a trip.
	learn(ctx context.Context, client redis.UniversalClient) error
	// note takes in how a call went.
	note(err error)
	// servers returns a client for each server that holds keys.
	servers(ctx context.Context) ([]redis.Cmdable, error)
}

func topologyOf(client redis.UniversalClient) topology {
	// By their methods, so that a type which embeds one of go-redis's clients counts as that client.
	switch client := client.(type) {
	case clusterClient:
		return &cluster{client: client}
	case ringClient:
		return ring{client}
	case singleClient:
		return &single{client: client, addr: client.Options().Addr}
	}
	s := &single{client: client, addr: "redis"}
	s.mode.Store(sharded) // nothing says what it wraps
	return s
}

type singleClient interface {
	redis.Cmdable
	Options() *redis.Options
}

// single is one address, which could be a sharding proxy until it says that it is a standalone server.
type single struct {
	client redis.Cmdable
	addr   string
	mode   atomic.Int32
	asked  atomic.Int64 // Unix seconds at which an unanswered HELLO was followed by an answered call
}

const (
	unknown int32 = iota
	standalone
	sharded

	// A proxy may hang up on HELLO, which looks like a passing fault.
	secondsBetweenHellos = 10
)

func (s *single) node(string) string { return s.addr }

func (s *single) place(tag string) string {
	if s.mode.Load() == standalone {
		return ""
	}
	return tag
}

func (s *single) known() bool { return s.mode.Load() != unknown }

// learn asks with HELLO, which no ACL forbids.
func (s *single) learn(ctx context.Context, client redis.UniversalClient) error {
	if s.known() || time.Now().Unix()-s.asked.Load() < secondsBetweenHellos {
		return nil
	}
	hello := redis.NewMapStringInterfaceCmd(ctx, "hello", s.client.(singleClient).Options().Protocol)
	err := client.Process(ctx, onceHello{hello})
	switch {
	case err == nil && hello.Val()["mode"] == "standalone":
		s.mode.CompareAndSwap(unknown, standalone)
	case err == nil || redis.HasErrorPrefix(err, "unknown command") || redis.HasErrorPrefix(err, "NOPROTO"):
		s.mode.Store(sharded)
	case ctx.Err() != nil || isDialError(err) || isUntrusted(err):
		return err
	}
	return nil
}

func (s *single) note(err error) {
	switch {
	case err == nil && !s.known() && time.Now().Unix()-s.asked.Load() >= secondsBetweenHellos:
		s.asked.Store(time.Now().Unix())
	case err != nil && redis.HasErrorPrefix(err, "CROSSSLOT"):
		s.mode.Store(sharded)
	}
}

func (s *single) servers(context.Context) ([]redis.Cmdable, error) {
	return []redis.Cmdable{s.client}, nil
}

type onceHello struct{ *redis.MapStringInterfaceCmd }

func (onceHello) NoRetry() bool { return true }

type clusterClient interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, visit func(context.Context, *redis.Client) error) error
	ReloadState(ctx context.Context)
}

type cluster struct {
	client clusterClient
	mapped atomic.Bool // go-redis has a slot map, so MasterForKey does no I/O
}

func (c *cluster) node(tag string) string {
	if c.mapped.Load() {
		if primary, err := c.client.MasterForKey(context.Background(), tag); err == nil {
			return primary.Options().Addr
		}
	}
	return "cluster"
}

func (*cluster) place(tag string) string { return tag }

func (*cluster) known() bool { return true }

func (c *cluster) learn(ctx context.Context, _ redis.UniversalClient) error {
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

// note looks for a new primary, which go-redis doesn't do for commands that it may not retry.
func (c *cluster) note(err error) {
	if err != nil {
		c.client.ReloadState(context.Background())
	}
}

func (c *cluster) servers(ctx context.Context) ([]redis.Cmdable, error) {
	return collect(ctx, c.client.ForEachMaster)
}

type ringClient interface {
	GetShardClientForKey(key string) (*redis.Client, error)
	ForEachShard(ctx context.Context, visit func(context.Context, *redis.Client) error) error
}

type ring struct{ client ringClient }

func (r ring) node(tag string) string {
	if shard, err := r.client.GetShardClientForKey(tag); err == nil {
		return shard.Options().Addr
	}
	return "ring"
}

// place is by shard and not by address: shards may be databases of one server.
func (r ring) place(tag string) string {
	shard, err := r.client.GetShardClientForKey(tag)
	switch {
	case err != nil:
		return tag
	case shard.Options().DB != 0:
		return shard.String()
	}
	return shard.Options().Addr
}

func (ring) known() bool { return true }

func (ring) learn(context.Context, redis.UniversalClient) error { return nil }

func (ring) note(error) {}

func (r ring) servers(ctx context.Context) ([]redis.Cmdable, error) {
	return collect(ctx, r.client.ForEachShard)
}

type forEach func(context.Context, func(context.Context, *redis.Client) error) error

func collect(ctx context.Context, each forEach) ([]redis.Cmdable, error) {
	var mu sync.Mutex
	var servers []redis.Cmdable
	err := each(ctx, func(_ context.Context, server *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		servers = append(servers, server)
		return nil
	})
	return servers, err
}
