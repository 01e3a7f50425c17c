package faults

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

func TestApplicationThatHoldsEveryConnectionIsNoOutage(t *testing.T) {
	t.Parallel()
	const poolSize = 2
	server := redistest.Start(t)
	client, admin := connect(t, redis.Options{Addr: server.Addr, PoolSize: poolSize}), server.Client(t)
	wait := together(t, poolSize, func(int) error { return client.BLPop(context.Background(), patience, "jobs").Err() })
	eventually(t, "the application blocks", func() error { return atLeast(int(client.PoolStats().TotalConns), poolSize) })

	l := newLimiter(t, client, redislimit.WithTimeout(slack), redislimit.WithFailureMode(redislimit.FailOpen()))
	err := l.admits(t.Context(), user, bucket(fresh(), 1))
	must(t, errors.Join(err, admin.RPush(t.Context(), "jobs", "first", "second").Err()))
	wait()
}

// This test looks at the whole process, so it is not parallel.
func TestCloseEndsReadsThatHaveNoTimeout(t *testing.T) {
	const noTimeout = -1
	for name, start := range map[string]func(*testing.T) (redis.UniversalClient, []*redistest.Server){
		"Cluster": func(t *testing.T) (redis.UniversalClient, []*redistest.Server) {
			// A node that the others mark as failed drops out of the slot map, and its breaker with it.
			cluster := redistest.StartCluster(t, 3, 0, "--cluster-node-timeout", "60000")
			return redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), ReadTimeout: noTimeout}), cluster.Servers
		},
		"Ring": func(t *testing.T) (redis.UniversalClient, []*redistest.Server) {
			servers := startThree(t)
			addrs := map[string]string{"a": servers[0].Addr, "b": servers[1].Addr, "c": servers[2].Addr}
			return redis.NewRing(&redis.RingOptions{Addrs: addrs, ReadTimeout: noTimeout, HeartbeatFrequency: day}), servers
		},
	} {
		t.Run(name, func(t *testing.T) {
			client, servers := start(t)
			closeAtEnd(t, client)
			l := newLimiter(t, client, redislimit.WithTimeout(500*time.Millisecond))
			keys := keyOnEach(t, l, servers)
			servers[0].Pause(t)
			l.openBreaker(t, keys[0])

			begin := time.Now()
			must(t, l.Close())
			if took := time.Since(begin); took > 500*time.Millisecond+slack {
				t.Errorf("Close took %v", took)
			}
			wantNoGoroutines(t)
		})
	}
}

func TestConnectingMayOutlastATrip(t *testing.T) {
	t.Parallel()
	link := redistest.StartLink(t, redistest.Start(t).Addr)
	link.Delay(250 * time.Millisecond)
	client := connect(t, redis.Options{Addr: link.Addr, ContextTimeoutEnabled: true})
	l := newLimiter(t, client, redislimit.WithTimeout(500*time.Millisecond))
	l.awaitRedis(t)
}
