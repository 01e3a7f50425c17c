package faults

import (
	"context"
	"encoding"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/conformance"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// A scriptTap counts the limiter's scripts that a server has answered.
type scriptTap struct{ all, undeclared atomic.Int64 }

func tapScripts(t *testing.T, client redis.UniversalClient) *scriptTap {
	tap := new(scriptTap)
	conformance.AddNodeHook(t, client, conformance.Around(func(commands []redis.Cmder, send func() error) error {
		err := send()
		for _, cmd := range commands {
			args := cmd.Args()
			if _, decides := args[len(args)-1].(encoding.BinaryMarshaler); decides && cmd.(interface{ Val() any }).Val() != nil {
				tap.all.Add(1)
				if args[2] == 0 {
					tap.undeclared.Add(1)
				}
			}
		}
		return err
	}))
	return tap
}

// allowAllOn makes an AllowAll of new limits on keys, and returns how many scripts it took.
func (tap *scriptTap) allowAllOn(t *testing.T, l limiter, keys ...string) int64 {
	t.Helper()
	var requests []redislimit.Request
	for _, key := range keys {
		requests = append(requests, redislimit.Request{Key: key, Limit: bucket(fresh(), 5)})
	}
	before := tap.all.Load()
	must(t, admitted(l.AllowAll(t.Context(), requests...)))
	return tap.all.Load() - before
}

// wantExact makes more calls at once than 40 keys have room for, under every algorithm. The later
// algorithms meet whatever the limiter has concluded about the server by then.
func wantExact(t *testing.T, l limiter) {
	t.Helper()
	const n = 5
	keys := someKeys(40)
	for _, algorithm := range algorithms {
		limit, got := algorithm(fresh(), n), 0
		for range 3 {
			got += race(t, l, n*len(keys), keys, limit)
		}
		if got != n*len(keys) {
			t.Errorf("%v: %d calls were admitted, want %d", limit, got, n*len(keys))
		}
	}
}

func TestProxyThatCallsItselfStandaloneIsExact(t *testing.T) {
	t.Parallel()
	servers := startThree(t)
	client := redistest.StartProxy(t, servers[0].Addr, servers[1].Addr, servers[2].Addr).Client(t)
	tap, l := tapScripts(t, client), newLimiter(t, client)
	if scripts := tap.allowAllOn(t, l, someKeys(8)...); scripts < 8 {
		t.Errorf("an AllowAll of 8 keys took %d scripts", scripts)
	}
	wantExact(t, l)
}

func TestProxyThatGainsAShardIsNoticed(t *testing.T) {
	t.Parallel()
	proxy := redistest.StartProxy(t, redistest.Start(t).Addr)
	client := proxy.Client(t)
	tap, l := tapScripts(t, client), newLimiter(t, client)
	if scripts := tap.allowAllOn(t, l, someKeys(2)...); scripts != 1 {
		t.Errorf("with one shard, an AllowAll took %d scripts", scripts)
	}
	proxy.AddShard(redistest.Start(t).Addr)
	eventually(t, "keys stop sharing scripts", func() error {
		time.Sleep(quick)
		return atLeast(tap.allowAllOn(t, l, someKeys(2)...), 2)
	})
	wantExact(t, l)
}

func TestProxyWithADeadShardServesTheOther(t *testing.T) {
	t.Parallel()
	servers := []*redistest.Server{redistest.Start(t), redistest.Start(t)}
	proxy := redistest.StartProxy(t, servers[0].Addr, servers[1].Addr)
	keys := keyOnEach(t, newLimiter(t, proxy.Client(t)), servers)
	l, limit := newLimiter(t, proxy.Client(t)), bucket(fresh(), 10)
	must(t, l.admits(t.Context(), keys[1], limit))
	servers[0].Stop(t)
	eventually(t, "failures of the dead shard's key leave the other alone", func() error {
		for range 20 {
			wantError(t, l.admits(t.Context(), keys[0], limit), redislimit.ErrUnavailable)
		}
		_, err := l.Peek(t.Context(), keys[1], limit)
		return err
	})
}

func TestFirstAllowAllOnOneServerIsOneScriptAndLeavesOnlyItsKeys(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client := server.Client(t)
	tap, l := tapScripts(t, client), newLimiter(t, client)
	if scripts := tap.allowAllOn(t, l, someKeys(3)...); scripts != 1 {
		t.Errorf("it took %d scripts", scripts)
	}
	if keys := server.Client(t).Keys(t.Context(), "*").Val(); len(keys) != 3 {
		t.Errorf("the server holds %q", keys)
	}
}

// Every Sentinel client has the same Addr, and finds its server by its dialer.
func TestRingShardsWithOneAddressAreToldApart(t *testing.T) {
	t.Parallel()
	servers := startThree(t)
	l := newLimiter(t, closeAtEnd(t, redis.NewRing(&redis.RingOptions{
		Addrs: map[string]string{"a": servers[0].Addr, "b": servers[1].Addr, "c": servers[2].Addr},
		NewClient: func(shard *redis.Options) *redis.Client {
			dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, shard.Addr)
			}
			return redis.NewClient(&redis.Options{Addr: "FailoverClient", Dialer: dial})
		},
	})))
	wantExact(t, l)
	if names := l.nodeNames(); len(slices.Compact(names)) != len(servers) {
		t.Errorf("the queues are %q, want one for each of %d shards", names, len(servers))
	}
}

func TestRingShardThatIsAProxyIsExact(t *testing.T) {
	t.Parallel()
	servers := startThree(t)
	addrs := map[string]string{"a": servers[0].Addr, "b": redistest.StartProxy(t, servers[1].Addr, servers[2].Addr).Addr}
	wantExact(t, newLimiter(t, closeAtEnd(t, redis.NewRing(&redis.RingOptions{Addrs: addrs, Protocol: 2}))))
}

func (l limiter) nodeNames() (names []string) {
	for _, node := range l.Stats().Nodes {
		names = append(names, node.Addr)
	}
	return names
}

func (l limiter) awaitNodes(t *testing.T, servers ...*redistest.Server) {
	t.Helper()
	var want []string
	for _, server := range servers {
		want = append(want, server.Addr)
	}
	slices.Sort(want)
	limit := bucket(fresh(), 1)
	eventually(t, "Stats lists "+strings.Join(want, ", "), func() error {
		together(t, 30, func(i int) error {
			_, _ = l.Peek(t.Context(), fmt.Sprint(secret, i), limit)
			return nil
		})()
		if got := l.nodeNames(); !slices.Equal(got, want) || len(l.down()) > 0 {
			return fmt.Errorf("it has %+v", l.Stats().Nodes)
		}
		return nil
	})
}

func TestNodeThatLeftLeavesStats(t *testing.T) {
	t.Parallel()
	t.Run("Cluster", func(t *testing.T) {
		t.Parallel()
		cluster := redistest.StartCluster(t, 3, 1)
		l := newLimiter(t, cluster.Client(t), redislimit.WithTimeout(quick))
		l.awaitNodes(t, cluster.Servers[:3]...)
		successor := cluster.Failover(t, keysOfPrimary(t, cluster, cluster.Servers[0], 1)[0])
		l.awaitNodes(t, successor, cluster.Servers[1], cluster.Servers[2])
	})
	t.Run("Ring", func(t *testing.T) {
		t.Parallel()
		servers := startThree(t)
		ring := closeAtEnd(t, redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": servers[0].Addr, "b": servers[1].Addr}}))
		l := newLimiter(t, ring)
		l.awaitNodes(t, servers[:2]...)
		ring.SetAddrs(map[string]string{"b": servers[1].Addr, "c": servers[2].Addr})
		l.awaitNodes(t, servers[1:]...)
	})
}
