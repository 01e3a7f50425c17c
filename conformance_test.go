package redislimit_test

import (
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/conformance"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

func TestConformance(t *testing.T) {
	t.Run("in memory", func(t *testing.T) { conformance.Run(t, conformance.InMemory, 20) })
	t.Run("miniredis", func(t *testing.T) { conformance.Run(t, miniredisBackend, 2) })
	onEachTopology(t, func(t *testing.T, connect connector) {
		client := connect(t)
		if _, isCluster := client.(*redis.ClusterClient); isCluster {
			t.Run("undeclared keys", func(t *testing.T) { conformOnCluster(t, client, true) })
			t.Run("declared keys", func(t *testing.T) { conformOnCluster(t, connect(t), false) })
			return
		}
		conformance.Run(t, conformance.OnServers(t, client), 8)
	})
}

func conformOnCluster(t *testing.T, client redis.UniversalClient, undeclaredKeys bool) {
	conformance.Run(t, conformance.OnServers(t, client, redislimit.WithUndeclaredKeys(undeclaredKeys)), 8)
}

// miniredisBackend moves TTLs with the clock, so a key that expires too soon changes a decision.
func miniredisBackend(t *testing.T) (*redislimit.Limiter, func(time.Time)) {
	server := miniredis.RunT(t)
	client := conformance.Direct(redis.Options{Addr: server.Addr()})(t)
	var last time.Time
	return patientLimiter(t, client, freshPrefix()), func(now time.Time) {
		server.FastForward(now.Sub(last))
		server.SetTime(now)
		last = now
	}
}

type connector = conformance.Connector

var (
	freshPrefix    = conformance.FreshPrefix
	patientLimiter = conformance.NewLimiter
)

// onEachTopology runs a test on real servers, in each way that they can be deployed.
func onEachTopology(t *testing.T, test func(*testing.T, connector)) {
	topologies := conformance.Topologies()
	topologies["TLS and ACL"] = func(t *testing.T) connector {
		rules, _ := redistest.ManualsACL(t)
		return conformance.Direct(*redistest.StartSecure(t, append(rules, "~rl-*")...))
	}
	conformance.OnEach(t, topologies, test)
}
