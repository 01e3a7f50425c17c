package conformance

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// A Backend makes a limiter with no state, and a function that sets the clock
// by which it decides. The suite uses one limiter at a time.
type Backend func(t *testing.T) (limiter *redislimit.Limiter, setClock func(time.Time))

// InMemory is the [Backend] of NewInMemory.
func InMemory(t *testing.T) (*redislimit.Limiter, func(time.Time)) {
	clock := new(Clock)
	limiter, err := redislimit.NewInMemory(redislimit.WithClock(clock.Now))
	return closedWithTest(t, limiter, err), clock.Set
}

// OnServers returns the [Backend] of real servers. The client must not have been used yet.
func OnServers(t *testing.T, client redis.UniversalClient, opts ...redislimit.Option) Backend {
	clock := new(Clock)
	AddNodeHook(t, client, clock.Hook())
	return func(t *testing.T) (*redislimit.Limiter, func(time.Time)) {
		return NewLimiter(t, client, FreshPrefix(), opts...), clock.Set
	}
}

// NewLimiter returns a limiter that closes with the test. Unless an option sets
// the timeout, its calls don't time out on a busy machine.
func NewLimiter(t *testing.T, client redis.UniversalClient, prefix string, opts ...redislimit.Option) *redislimit.Limiter {
	t.Helper()
	defaults := []redislimit.Option{redislimit.WithPrefix(prefix), redislimit.WithTimeout(time.Minute)}
	limiter, err := redislimit.New(client, append(defaults, opts...)...)
	return closedWithTest(t, limiter, err)
}

func closedWithTest(t *testing.T, limiter *redislimit.Limiter, err error) *redislimit.Limiter {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { limiter.Close() })
	return limiter
}

var prefixesUsed atomic.Int64

// FreshPrefix returns a prefix under which no server has keys.
func FreshPrefix() string { return fmt.Sprint("rl-exact", prefixesUsed.Add(1)) }

// AddNodeHook adds a hook to the client of each of a new client's servers. The limiter
// may send on those directly, where a Cluster's or a Ring's own hooks don't run.
func AddNodeHook(t *testing.T, client redis.UniversalClient, hook redis.Hook) {
	switch client := client.(type) {
	case *redis.ClusterClient:
		client.OnNewNode(func(node *redis.Client) { node.AddHook(hook) })
	case *redis.Ring:
		err := client.ForEachShard(t.Context(), func(_ context.Context, shard *redis.Client) error {
			shard.AddHook(hook)
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	default:
		client.AddHook(hook)
	}
}

// A Connector makes one more client of the same servers.
type Connector func(t *testing.T) redis.UniversalClient

// Direct returns a Connector to one server.
func Direct(options redis.Options) Connector {
	return func(t *testing.T) redis.UniversalClient {
		own := options // NewClient fills in defaults
		client := redis.NewClient(&own)
		t.Cleanup(func() { client.Close() })
		return client
	}
}

// Topologies returns, for each way that real servers can be deployed, a function that starts them.
func Topologies() map[string]func(*testing.T) Connector {
	return map[string]func(*testing.T) Connector{
		"RESP2": func(t *testing.T) Connector {
			return Direct(redis.Options{Addr: redistest.Shared(t).Addr, Protocol: 2})
		},
		"RESP3": func(t *testing.T) Connector {
			return Direct(redis.Options{Addr: redistest.Shared(t).Addr, Protocol: 3})
		},
		"Sentinel": func(t *testing.T) Connector {
			sentinel := redistest.StartSentinel(t)
			return func(t *testing.T) redis.UniversalClient { return sentinel.Client(t) }
		},
		"Cluster": func(t *testing.T) Connector {
			cluster := redistest.StartCluster(t, 3, 0)
			return func(t *testing.T) redis.UniversalClient { return cluster.Client(t) }
		},
		"Ring": func(t *testing.T) Connector {
			shards := map[string]string{"a": redistest.Shared(t).Addr, "b": redistest.Start(t).Addr}
			return func(t *testing.T) redis.UniversalClient {
				// On a busy machine a missed heartbeat would move keys.
				ring := redis.NewRing(&redis.RingOptions{Addrs: shards, HeartbeatFrequency: time.Hour})
				t.Cleanup(func() { ring.Close() })
				return ring
			}
		},
		"nutcracker": func(t *testing.T) Connector {
			addr := redistest.StartNutcracker(t, redistest.Shared(t), redistest.Start(t))
			return func(t *testing.T) redis.UniversalClient { return redistest.NutcrackerClient(t, addr) }
		},
	}
}

// OnEach runs a test on each of some topologies, in parallel.
func OnEach(t *testing.T, topologies map[string]func(*testing.T) Connector, test func(*testing.T, Connector)) {
	for name, start := range topologies {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t))
		})
	}
}
