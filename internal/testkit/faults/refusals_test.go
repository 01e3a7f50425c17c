package faults

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

func TestRedisRefusesWrites(t *testing.T) {
	t.Parallel()
	setting := func(name, value string) func(*testing.T, *redis.Client) {
		return func(t *testing.T, admin *redis.Client) { must(t, admin.ConfigSet(t.Context(), name, value).Err()) }
	}
	for reply, test := range map[string]struct {
		args       []string
		begin, end func(*testing.T, *redis.Client)
	}{
		"OOM":        {nil, setting("maxmemory", "1"), setting("maxmemory", "0")},
		"NOREPLICAS": {nil, setting("min-replicas-to-write", "1"), setting("min-replicas-to-write", "0")},
		// No file can be made in /proc, whoever runs the server.
		"MISCONF": {[]string{"--dir", "/proc", "--save", "3600", "1000000"}, failToSave, setting("stop-writes-on-bgsave-error", "no")},
	} {
		t.Run(reply, func(t *testing.T) {
			t.Parallel()
			if _, err := os.Stat("/proc"); err != nil && reply == "MISCONF" {
				t.Skip(err)
			}
			server := redistest.Start(t, test.args...)
			admin, l := server.Client(t), newLimiter(t, server.Client(t))
			if reply == "NOREPLICAS" && strings.Contains(admin.Info(t.Context(), "server").Val(), "redis_version:6.") {
				t.Log("Redis 6 lets scripts write without their replicas")
				return
			}
			open := bucket(fresh(), 10)
			spent := bucket(fresh(), 1).Penalty(time.Hour).OnFailure(redislimit.FailOpen())
			must(t, l.admits(t.Context(), user, open))
			must(t, l.admits(t.Context(), user, spent))
			test.begin(t, admin)

			for range 20 {
				err := l.admits(t.Context(), user, open)
				if wantError(t, err, redislimit.ErrUnavailable); err != nil && !strings.Contains(err.Error(), reply) {
					t.Fatalf("%q doesn't name the cause", err)
				}
				if d, err := l.Allow(t.Context(), user, spent); err != nil || d.Allowed || d.Degraded {
					t.Fatalf("a key that is used up: %+v, %v; want Redis's refusal", d, err)
				}
			}
			l.wantRemaining(t, open, 9)
			if lines := l.log.lines(); len(lines) != 1 || len(l.down()) > 0 {
				t.Errorf("want one line and no open breaker, got %q and %v", lines, l.down())
			}

			test.end(t, admin)
			must(t, l.admits(t.Context(), user, open))
			l.wantRemaining(t, open, 8)
		})
	}
}

func failToSave(t *testing.T, admin *redis.Client) {
	must(t, admin.BgSave(t.Context()).Err())
	eventually(t, "the save fails", func() error {
		return atLeast(strings.Count(admin.Info(t.Context(), "persistence").Val(), "rdb_last_bgsave_status:err"), 1)
	})
}

// By default a Cluster stops serving every slot once one has no primary.
func TestLostShard(t *testing.T) {
	t.Parallel()
	for coverage, othersGoOn := range map[string]bool{"yes": false, "no": true} {
		t.Run("cluster-require-full-coverage "+coverage, func(t *testing.T) {
			t.Parallel()
			cluster := redistest.StartCluster(t, 3, 0, "--cluster-require-full-coverage", coverage)
			keys := keyOnEach(t, newLimiter(t, cluster.Client(t)), cluster.Servers)
			l, limit := newLimiter(t, cluster.Client(t), redislimit.WithTimeout(quick)), bucket(fresh(), 10)
			lost, survivor, key := cluster.Servers[0], cluster.Servers[1].Client(t), keys[1]
			eventually(t, "Redis admits", func() error { return l.admits(t.Context(), key, limit) })
			before := l.remaining(t, key, limit)

			lost.Stop(t)
			eventually(t, "the shard is seen to have failed", func() error {
				return atLeast(strings.Count(survivor.ClusterNodes(t.Context()).Val(), "master,fail "), 1)
			})
			if othersGoOn {
				eventually(t, "another shard admits", func() error { return l.admits(t.Context(), key, bucket(fresh(), 1)) })
			} else {
				l.openBreaker(t, key)
				wantError(t, l.admits(t.Context(), key, limit), redislimit.ErrUnavailable)
			}

			lost.Start(t)
			if after := l.remaining(t, key, limit); after != before {
				t.Errorf("%d remained on a healthy shard, and now %d do", before, after)
			}
		})
	}
}
