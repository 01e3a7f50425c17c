package redislimit_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/conformance"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

func TestConformance(t *testing.T) {
	t.Run("in memory", func(t *testing.T) { conformance.Run(t, memoryBackend, 20) })
	t.Run("miniredis", func(t *testing.T) { conformance.Run(t, miniredisBackend, 2) })
	onEachTopology(t, func(t *testing.T, connect connector) {
		client, clock := connect(t), new(conformance.Clock)
		client.AddHook(clock.Hook())
		conformance.Run(t, func(t *testing.T) (*redislimit.Limiter, func(time.Time)) {
			return patientLimiter(t, client, freshPrefix()), clock.Set
		}, 8)
	})
}

func memoryBackend(t *testing.T) (*redislimit.Limiter, func(time.Time)) {
	clock := new(conformance.Clock)
	limiter, err := redislimit.NewInMemory(redislimit.WithClock(clock.Now))
	return closedWithTest(t, limiter, err), clock.Set
}

// miniredisBackend moves TTLs with the clock, so a key that expires too soon changes a decision.
func miniredisBackend(t *testing.T) (*redislimit.Limiter, func(time.Time)) {
	server := miniredis.RunT(t)
	var last time.Time
	return patientLimiter(t, clientOf(t, redis.Options{Addr: server.Addr()}), freshPrefix()), func(now time.Time) {
		server.FastForward(now.Sub(last))
		server.SetTime(now)
		last = now
	}
}

// A connector makes one more client of the same servers.
type connector func(t *testing.T) redis.UniversalClient

// onEachTopology runs a test on real servers, in each way that they can be deployed.
func onEachTopology(t *testing.T, test func(*testing.T, connector)) {
	direct := func(options redis.Options) connector {
		return func(t *testing.T) redis.UniversalClient { return clientOf(t, options) }
	}
	for name, start := range map[string]func(*testing.T) connector{
		"RESP2": func(t *testing.T) connector {
			return direct(redis.Options{Addr: redistest.Shared(t).Addr, Protocol: 2})
		},
		"RESP3": func(t *testing.T) connector {
			return direct(redis.Options{Addr: redistest.Shared(t).Addr, Protocol: 3})
		},
		"TLS and ACL": func(t *testing.T) connector {
			rules, _ := manualsACL(t)
			return direct(*redistest.StartSecure(t, append(rules, "~rl-*")...))
		},
		"Sentinel": func(t *testing.T) connector {
			sentinel := redistest.StartSentinel(t)
			return func(t *testing.T) redis.UniversalClient { return sentinel.Client(t) }
		},
		"Cluster": func(t *testing.T) connector {
			cluster := redistest.StartCluster(t, 3, 0)
			return func(t *testing.T) redis.UniversalClient { return cluster.Client(t) }
		},
		"Ring": func(t *testing.T) connector {
			shards := map[string]string{"a": redistest.Shared(t).Addr, "b": redistest.Start(t).Addr}
			return func(t *testing.T) redis.UniversalClient {
				// On a busy machine a missed heartbeat would move keys.
				ring := redis.NewRing(&redis.RingOptions{Addrs: shards, HeartbeatFrequency: time.Hour})
				t.Cleanup(func() { ring.Close() })
				return ring
			}
		},
		"nutcracker": func(t *testing.T) connector {
			addr := redistest.StartNutcracker(t, redistest.Shared(t), redistest.Start(t))
			return func(t *testing.T) redis.UniversalClient { return redistest.NutcrackerClient(t, addr) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t))
		})
	}
}

func clientOf(t *testing.T, options redis.Options) *redis.Client {
	client := redis.NewClient(&options)
	t.Cleanup(func() { client.Close() })
	return client
}

var prefixesUsed atomic.Int64

// freshPrefix returns a prefix under which no server has keys.
func freshPrefix() string { return fmt.Sprint("rl-exact", prefixesUsed.Add(1)) }

// patientLimiter returns a limiter whose calls don't time out on a busy machine.
func patientLimiter(t *testing.T, client redis.UniversalClient, prefix string) *redislimit.Limiter {
	t.Helper()
	limiter, err := redislimit.New(client, redislimit.WithPrefix(prefix), redislimit.WithTimeout(time.Minute))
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
