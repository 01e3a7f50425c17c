package faults

import (
	"testing"

	"github.com/redis/go-redis/v9"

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
	cluster := redistest.StartCluster(t, 3, 1)
	newClient := func() redis.UniversalClient { return cluster.Client(t) }

	planned := startTraffic(t, newClient)
	cluster.Switchover(t, planned.keys[0])
	planned.finish(dataKept)

	crash := startTraffic(t, newClient)
	cluster.Failover(t, crash.keys[0])
	crash.finish(dataLost)
}

func TestSlotMigrationUnderLoad(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	tr := startTraffic(t, func() redis.UniversalClient { return cluster.Client(t) })
	l := newLimiter(t, cluster.Client(t))
	moved, left, unmade := bucket(fresh(), 100), bucket(fresh(), 100), bucket(fresh(), 100)
	must(t, admitted(l.AllowAll(t.Context(), onUser(moved, left)...)))

	busy, quiet := cluster.BeginMigration(t, tr.keys[0]), cluster.BeginMigration(t, user)
	keys := busy.Keys(t)
	busy.Move(t, keys[:len(keys)/2]...)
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
