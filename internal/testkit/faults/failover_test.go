package faults

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

func TestSentinelFailoverUnderLoad(t *testing.T) {
	t.Parallel()
	sentinel := redistest.StartSentinel(t)
	tr := startTraffic(t, func() redis.UniversalClient { return sentinel.Client(t) })
	sentinel.Failover(t)
	tr.finish(dataLost)
}

func TestClusterFailoverUnderLoad(t *testing.T) {
	t.Parallel()
	for name, undeclared := range map[string]bool{"a script for each node": true, "a script for each key": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := redistest.StartCluster(t, 3, 1)
			failOver := func(replacePrimary func(redistest.TB, string) *redistest.Server, data fate) {
				var tap *scriptTap
				tr := startTraffic(t, func() redis.UniversalClient {
					client := cluster.Client(t)
					tap = tapScripts(t, client)
					return client
				}, redislimit.WithUndeclaredKeys(undeclared))
				if undeclared {
					eventually(t, "a script has undeclared keys", func() error { return atLeast(tap.undeclared.Load(), 1) })
				}
				replacePrimary(t, tr.keys[0])
				tr.finish(data)
			}
			failOver(cluster.Switchover, dataKept)
			failOver(cluster.Failover, dataLost)
		})
	}
}

func TestSlotMigrationUnderLoad(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	tr := startTraffic(t, func() redis.UniversalClient { return cluster.Client(t) })
	l := newLimiter(t, cluster.Client(t))
	moved, left, unmade := bucket(fresh(), 100), bucket(fresh(), 100), bucket(fresh(), 100)
	must(t, admitted(l.AllowAll(t.Context(), onUser(moved, left)...)))

	busy, quiet := cluster.BeginMigration(t, tr.keys[0]), cluster.BeginMigration(t, user)
	busy.MoveHalf(t)
	quiet.Move(t, storedKey(t, quiet.From.Client(t), moved))

	// Half-way, one user's limits are on two nodes, or on neither.
	tr.awaitAnswers()
	const rounds = 10
	together(t, rounds, func(int) error { return l.admits(t.Context(), user, moved) })()
	together(t, rounds, func(int) error { return admitted(l.AllowAll(t.Context(), onUser(moved, left, unmade)...)) })()

	busy.Finish(t)
	quiet.Finish(t)
	l.wantRemaining(t, moved, 99-2*rounds)
	l.wantRemaining(t, left, 99-rounds)
	l.wantRemaining(t, unmade, 100-rounds)
	tr.finish(dataKept)
}

// Redis 8.0 lets a script reach an undeclared key of a migrating slot only until it has touched
// another slot. So a key that could be read may still refuse to be written.
func TestAllowAllBesideAMigratingSlot(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	l, limit := newLimiter(t, cluster.Client(t)), bucket(fresh(), 100)
	var requests []redislimit.Request
	for _, key := range keysOfPrimary(t, cluster, cluster.Servers[0], 3) {
		requests = append(requests, redislimit.Request{Key: key, Limit: limit})
	}
	must(t, admitted(l.AllowAll(t.Context(), requests...)))
	cluster.BeginMigration(t, requests[0].Key)

	for range requests { // the migrating key takes each place in turn
		must(t, admitted(l.AllowAll(t.Context(), requests...)))
		requests = append(requests[1:], requests[0])
	}
	for _, r := range requests {
		if used := l.peek(t, r.Key, limit).Used; used != int64(1+len(requests)) {
			t.Errorf("%d calls used %d units", 1+len(requests), used)
		}
	}
}
