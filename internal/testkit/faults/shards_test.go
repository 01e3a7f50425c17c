package faults

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// shards are three servers that share the keys, each behind a link.
type shards struct {
	servers   []*redistest.Server
	links     map[string]*redistest.Link // by the server's address
	newClient func() redis.UniversalClient
}

func startThree(t *testing.T) []*redistest.Server {
	return []*redistest.Server{redistest.Start(t), redistest.Start(t), redistest.Start(t)}
}

func linkShards(t *testing.T, servers []*redistest.Server) *shards {
	s := &shards{servers: servers, links: map[string]*redistest.Link{}}
	for _, server := range servers {
		s.links[server.Addr] = redistest.StartLink(t, server.Addr)
	}
	return s
}

func (s *shards) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	link, ok := s.links[addr]
	if !ok {
		return nil, fmt.Errorf("%s is no shard", addr)
	}
	return new(net.Dialer).DialContext(ctx, network, link.Addr)
}

// onClusterAndRing runs a test on each.
func onClusterAndRing(t *testing.T, test func(*testing.T, *shards)) {
	t.Run("Cluster", func(t *testing.T) {
		t.Parallel()
		cluster := redistest.StartCluster(t, 3, 0)
		s := linkShards(t, cluster.Servers)
		s.newClient = func() redis.UniversalClient {
			return closeAtEnd(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Dialer: s.dial}))
		}
		test(t, s)
	})
	t.Run("Ring", func(t *testing.T) {
		t.Parallel()
		s, addrs := linkShards(t, startThree(t)), map[string]string{}
		for i, server := range s.servers {
			addrs[fmt.Sprint("shard", i)] = server.Addr
		}
		s.newClient = func() redis.UniversalClient {
			// With no heartbeat, a dead shard keeps its keys.
			return closeAtEnd(t, redis.NewRing(&redis.RingOptions{Addrs: addrs, Dialer: s.dial, HeartbeatFrequency: day}))
		}
		test(t, s)
	})
}

// keyOnEach returns a key of each server, in their order.
func keyOnEach(t *testing.T, l limiter, servers []*redistest.Server) []string {
	t.Helper()
	limit := bucket(fresh(), 1)
	for _, key := range someKeys(40) {
		must(t, l.admits(t.Context(), key, limit))
	}
	var keys []string
	for _, server := range servers {
		stored, err := server.Client(t).Keys(t.Context(), "*:"+limit.Name()+":*").Result()
		if err != nil || len(stored) == 0 {
			t.Fatalf("no key on %s: %v", server.Addr, err)
		}
		keys = append(keys, stored[0][strings.Index(stored[0], "{")+1:strings.Index(stored[0], "}")])
	}
	return keys
}

func TestDeadShardHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	onClusterAndRing(t, func(t *testing.T, s *shards) {
		patient := newLimiter(t, s.newClient())
		hasty := newLimiter(t, s.newClient(), redislimit.WithTimeout(quick))
		hasty.awaitRedis(t)
		keys := keyOnEach(t, patient, s.servers)
		dead, healthy := keys[0], keys[1:]
		limit := bucket(fresh(), 10_000)
		s.links[s.servers[0].Addr].Silence()

		// The healthy shards answer while the dead one's callers are still waiting.
		waiting, giveUp := context.WithCancel(t.Context())
		wait := patient.pileUp(t, backlog, func(int) error {
			_, _ = patient.Allow(waiting, dead, limit)
			return nil
		})
		for i := range 100 {
			ctx, cancel := context.WithTimeout(t.Context(), slack)
			must(t, patient.admits(ctx, healthy[i%2], limit))
			cancel()
		}
		giveUp()
		wait()

		hasty.openBreaker(t, dead)
		if down := hasty.down(); len(down) != 1 || down[0] != s.servers[0].Addr {
			t.Errorf("the breakers of %v are open, want that of %s", down, s.servers[0].Addr)
		}
		for _, key := range healthy {
			eventually(t, "a healthy shard admits", func() error { return hasty.admits(t.Context(), key, limit) })
		}
		s.links[s.servers[0].Addr].Heal()
		eventually(t, "the shard is back", func() error { return hasty.admits(t.Context(), dead, limit) })
	})
}

func TestBrokenShardsUnderLoad(t *testing.T) {
	t.Parallel()
	onClusterAndRing(t, func(t *testing.T, s *shards) {
		tr := startTraffic(t, s.newClient)
		for range 3 {
			for _, link := range s.links {
				link.DropNextReplies(2)
			}
			tr.awaitAnswers()
		}
		for _, link := range s.links {
			link.Heal()
		}
		for _, begin := range outages {
			link := s.links[s.servers[0].Addr]
			begin(link)
			tr.awaitFailures()
			tr.awaitAnswers() // from the other shards
			link.Heal()
			tr.awaitLimiting()
		}
		tr.finish(dataKept)
	})
}

func TestShardedCallsAreBatched(t *testing.T) {
	t.Parallel()
	onClusterAndRing(t, func(t *testing.T, s *shards) {
		l := newLimiter(t, s.newClient())
		keyOnEach(t, l, s.servers)
		const calls, n = 1200, 40
		keys, limit := someKeys(12), bucket(fresh(), n)
		for _, server := range s.servers {
			must(t, server.Client(t).ConfigResetStat(t.Context()).Err())
			s.links[server.Addr].Delay(quick) // calls meet in the queue however slowly they start
		}
		before := l.totals()
		if got := race(t, l, calls, keys, limit); got != n*len(keys) {
			t.Errorf("%d calls were admitted, want %d", got, n*len(keys))
		}

		scripts := 0
		for _, server := range s.servers {
			var ran int
			stats := server.Client(t).InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_evalsha")
			if _, err := fmt.Sscanf(stats, "calls=%d", &ran); err == nil {
				scripts += ran
			}
		}
		if trips := l.totals().Batches - before.Batches; scripts == 0 || scripts > calls/2 || trips > calls/4 {
			t.Errorf("%d calls took %d trips and %d scripts", calls, trips, scripts)
		}
	})
}

// race makes calls at once, spread evenly over keys, and counts those admitted.
func race(t *testing.T, l limiter, calls int, keys []string, limit redislimit.Limit) int {
	var admitted atomic.Int64
	together(t, calls, func(i int) error {
		d, err := l.Allow(t.Context(), keys[i%len(keys)], limit)
		if d.Allowed {
			admitted.Add(1)
		}
		return err
	})()
	return int(admitted.Load())
}

// Nutcracker sends a script to the shard of its first key, and says nothing.
func TestExactBehindShardingProxy(t *testing.T) {
	t.Parallel()
	servers := startThree(t)
	proxy := redistest.StartNutcracker(t, servers...)
	newClient := func() redis.UniversalClient { return redistest.NutcrackerClient(t, proxy) }
	tr := startTraffic(t, newClient)
	l := newLimiter(t, newClient())

	const n = 5
	keys := someKeys(30)
	for _, algorithm := range algorithms {
		if got := race(t, l, 2*n*len(keys), keys, algorithm(fresh(), n)); got != n*len(keys) {
			t.Errorf("%d calls were admitted, want %d", got, n*len(keys))
		}
	}

	var acrossShards []redislimit.Request
	for _, key := range keyOnEach(t, l, servers) {
		acrossShards = append(acrossShards, redislimit.Request{Key: key, Limit: bucket(fresh(), n)})
	}
	must(t, admitted(l.AllowAll(t.Context(), acrossShards...)))
	for _, r := range acrossShards {
		if got := l.remaining(t, r.Key, r.Limit); got != n-1 {
			t.Errorf("%d remain after an AllowAll across shards, want %d", got, n-1)
		}
	}

	must(t, servers[0].Client(t).ScriptFlush(t.Context()).Err())
	tr.finish(dataKept)
}
