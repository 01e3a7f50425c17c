package redislimit_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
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

// conformOnCluster checks that the suite's calls were sent in the way that it is meant to test. A script
// leaves its keys undeclared only if they are in several slots, so that way needs a crowd of other calls.
func conformOnCluster(t *testing.T, client redis.UniversalClient, undeclaredKeys bool) {
	var scripts, undeclared atomic.Int64
	conformance.AddNodeHook(t, client, conformance.Around(func(commands []redis.Cmder, send func() error) error {
		for _, command := range commands {
			if args := command.Args(); slices.ContainsFunc(args[3:], isSuitesKey) {
				if scripts.Add(1); fmt.Sprint(args[2]) == "0" {
					undeclared.Add(1)
				}
			}
		}
		return send()
	}))
	backend := conformance.OnServers(t, client, redislimit.WithUndeclaredKeys(undeclaredKeys))
	if undeclaredKeys {
		backend = inACrowd(backend)
	}
	conformance.Run(t, backend, 8)

	t.Logf("%d of %d scripts declared no keys", undeclared.Load(), scripts.Load())
	if undeclaredKeys && undeclared.Load() < scripts.Load()/10 || !undeclaredKeys && undeclared.Load() > 0 {
		t.Error("the suite didn't take the path that it was meant to")
	}
}

func isSuitesKey(arg any) bool {
	key, _ := arg.(string)
	return strings.Contains(key, "}:") && !strings.Contains(key, "}:crowd:") && !strings.Contains(key, "}::")
}

// inACrowd keeps a limiter busy with other keys, so that the suite's calls share their batches.
func inACrowd(backend conformance.Backend) conformance.Backend {
	const callers = 30
	return func(t *testing.T) (*redislimit.Limiter, func(time.Time)) {
		limiter, setClock := backend(t)
		setClock(noon)
		var crowd, started sync.WaitGroup
		started.Add(callers)
		for i := range callers {
			crowd.Go(func() {
				for n := 0; t.Context().Err() == nil; n++ {
					_, _ = limiter.Peek(t.Context(), fmt.Sprint(i), redislimit.FixedWindow("crowd", 1, time.Second)) // only the trip matters
					if n == 2 {
						started.Done()
					}
				}
			})
		}
		t.Cleanup(crowd.Wait)
		started.Wait()
		return limiter, setClock
	}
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
