package faults

import (
	"context"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// tappedLimiter returns a limiter on a new client of the cluster, with a tap on its nodes.
func tappedLimiter(t *testing.T, cluster *redistest.Cluster, options ...redislimit.Option) (limiter, *scriptTap) {
	client := cluster.Client(t)
	tap := tapScripts(t, client)
	return newLimiter(t, client, options...), tap
}

func TestClusterNodeGetsOneScript(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	near, far := keysOfPrimary(t, cluster, cluster.Servers[0], 3), keysOfPrimary(t, cluster, cluster.Servers[1], 2)

	l, tap := tappedLimiter(t, cluster)
	if scripts := tap.allowAllOn(t, l, near...); scripts != 1 {
		t.Errorf("an AllowAll on one node took %d scripts", scripts)
	}
	if scripts := tap.allowAllOn(t, l, near[0], far[0]); scripts < 2 {
		t.Errorf("an AllowAll on two nodes took %d script", scripts)
	}
	wantExact(t, l)
	scripts, trips := tap.all.Load(), l.totals().Batches
	race(t, l, 1000, someKeys(1000), bucket(fresh(), 1))
	if scripts, trips := tap.all.Load()-scripts, l.totals().Batches-trips; scripts > int64(trips) {
		t.Errorf("%d trips took %d scripts", trips, scripts)
	}

	t.Run("unless the option is off", func(t *testing.T) {
		l, tap := tappedLimiter(t, cluster, redislimit.WithUndeclaredKeys(false))
		tap.allowAllOn(t, l, near...)
		wantExact(t, l)
		if got := tap.undeclared.Load(); got > 0 {
			t.Errorf("%d scripts had undeclared keys", got)
		}
	})
	t.Run("unless it refuses undeclared keys", func(t *testing.T) {
		cluster.RefuseUndeclaredKeys(t, cluster.Servers[0])
		l, tap := tappedLimiter(t, cluster, redislimit.WithUndeclaredKeys(true))
		if tap.allowAllOn(t, l, near...); tap.undeclared.Load() > 0 {
			t.Error("the node got undeclared keys")
		}
		if scripts := tap.allowAllOn(t, l, far...); scripts != 1 {
			t.Errorf("an AllowAll on another node took %d scripts", scripts)
		}
		wantExact(t, l)
	})
}

func TestNodesThatTakeAnyKeyGetNoUndeclaredKeys(t *testing.T) {
	t.Parallel()
	first, second := redistest.Start(t), redistest.Start(t)
	client := closeAtEnd(t, redis.NewClusterClient(&redis.ClusterOptions{
		ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
			return []redis.ClusterSlot{
				{Start: 0, End: 8191, Nodes: []redis.ClusterNode{{Addr: first.Addr}}},
				{Start: 8192, End: 16383, Nodes: []redis.ClusterNode{{Addr: second.Addr}}},
			}, nil
		},
	}))
	tap := tapScripts(t, client)
	wantExact(t, newLimiter(t, client, redislimit.WithUndeclaredKeys(true)))
	if got := tap.undeclared.Load(); got > 0 {
		t.Errorf("%d scripts had undeclared keys", got)
	}
}

// A ledger charges every algorithm's limit on many keys, all at once, and knows what must be left.
type ledger struct {
	keys   []string
	limits []redislimit.Limit
	left   int64
}

func newLedger(keys []string) *ledger {
	g := &ledger{keys: keys, left: 100}
	for _, algorithm := range algorithms {
		g.limits = append(g.limits, algorithm(fresh(), g.left))
	}
	return g
}

// charge takes four units of each: one alone, one with the key's other limits, and two with its neighbours.
func (g *ledger) charge(t *testing.T, l limiter) {
	t.Helper()
	together(t, len(g.keys)*len(g.limits), func(i int) error {
		k, limit := i/len(g.limits), g.limits[i%len(g.limits)]
		own := redislimit.Request{Key: g.keys[k], Limit: limit}
		neighbour := redislimit.Request{Key: g.keys[(k+1)%len(g.keys)], Limit: limit}
		if err := l.admits(t.Context(), own.Key, limit); err != nil {
			return err
		}
		return admitted(l.AllowAll(t.Context(), own, neighbour))
	})()
	together(t, len(g.keys), func(k int) error {
		var requests []redislimit.Request
		for _, limit := range g.limits {
			requests = append(requests, redislimit.Request{Key: g.keys[k], Limit: limit})
		}
		return admitted(l.AllowAll(t.Context(), requests...))
	})()
	g.left -= 4
}

func (g *ledger) audit(t *testing.T, auditor limiter, when string) {
	t.Helper()
	for _, key := range g.keys {
		for _, limit := range g.limits {
			if got := auditor.remaining(t, key, limit); got != g.left {
				t.Fatalf("%s: %v has %d left, want %d", when, limit, got, g.left)
			}
		}
	}
}

func TestUndeclaredKeysWithManySlotsHalfMoved(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	l, tap := tappedLimiter(t, cluster)
	auditor := newLimiter(t, cluster.Client(t), redislimit.WithUndeclaredKeys(false))
	keys := someKeys(40)
	old := newLedger(keys)
	old.charge(t, l)

	migrations := cluster.BeginMigrations(t, keys[:30]...)
	for _, m := range migrations {
		m.MoveHalf(t)
	}
	before := tap.undeclared.Load()
	ledgers := []*ledger{old, newLedger(keys)} // the second one's keys start out on neither node
	for _, g := range ledgers {
		g.charge(t, l)
		g.audit(t, auditor, "half moved")
	}
	if tap.undeclared.Load() == before {
		t.Error("no script had undeclared keys")
	}

	cluster.FinishMigrations(t, migrations...)
	for _, g := range ledgers {
		g.charge(t, l)
		g.audit(t, auditor, "moved")
	}
	if lines := l.log.lines(); len(lines) > 0 {
		t.Errorf("logged %q", lines)
	}
}

func TestUndeclaredKeysThroughAFailover(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 1)
	l, tap := tappedLimiter(t, cluster)
	// A client that reads from replicas lets scripts read there too.
	readOnly := newLimiter(t, closeAtEnd(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), ReadOnly: true})))
	keys := keysOfPrimary(t, cluster, cluster.Servers[0], 10)
	g := newLedger(slices.Concat(keys, keysOfPrimary(t, cluster, cluster.Servers[1], 3)))
	g.charge(t, l)
	g.charge(t, readOnly)

	cluster.Switchover(t, keys[0])
	g.charge(t, readOnly)
	g.charge(t, l)
	g.audit(t, newLimiter(t, cluster.Client(t), redislimit.WithUndeclaredKeys(false)), "after the switch")
	eventually(t, "the new primary gets one script", func() error { return atLeast(1, tap.allowAllOn(t, l, keys[:3]...)) })
}
