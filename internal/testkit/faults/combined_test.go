package faults

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
)

var seedFlag = flag.Uint64("faults.seed", 1, "the seed of TestCombinedFaults; 0 draws one")

// TestCombinedFaults checks the seven promises after several faults at a time:
//
//  1. Never more than the limit, nor a refusal of what fits: the budgets, stories and waiters.
//  2. No charge for a refusal, and none twice: the same, audited from another replica.
//  3. Calls return in time: traffic.call.
//  4. Every key has a TTL. The conformance suite shows that Redis's clock decides.
//  5. The numbers are true: each answer in a story.
//  6. Only Redis's failure invokes a failure mode: the witness.
//  7. Success means that it happened: the next answer in a story, and the audit.
//
// It starves the whole process, so it isn't parallel.
func TestCombinedFaults(t *testing.T) {
	seed := *seedFlag
	if seed == 0 {
		seed = rand.Uint64()
	}
	for i, topology := range topologies {
		t.Run(topology.name, func(t *testing.T) {
			t.Logf("repeat with -faults.seed=%d", seed)
			s := &storm{topology.start(t), t, rand.New(rand.NewPCG(uint64(i), seed)), someKeys(stormKeys)}
			w := startWitness(t, s.direct(), s.keys)
			tr := startSeededTraffic(t, s.linked, seed, s.keys)
			finishWaiters := startWaiters(t, tr.limiters, s.keys[0])

			for _, faults := range s.drawRounds() {
				s.round(faults)
			}
			tr.finish(dataKept)
			finishWaiters()

			w.awaitRedis(t)
			if n := w.failuresDuring(s.overloadProcess); n > 0 {
				t.Errorf("the failure mode decided %d calls while Redis was healthy; the log has %q", n, w.log.lines())
			}
			w.stop()

			for _, server := range s.servers {
				wantTTLs(t, server.Client(t))
			}
			for _, l := range append(tr.limiters, w.limiter) {
				must(t, l.Close())
			}
			wantNoGoroutines(t)
		})
	}
}

func wantTTLs(t *testing.T, server *redis.Client) {
	t.Helper()
	keys, err := server.Keys(t.Context(), "*").Result()
	must(t, err)
	ttls, err := server.Pipelined(t.Context(), func(pipe redis.Pipeliner) error {
		for _, key := range keys {
			pipe.PTTL(t.Context(), key)
		}
		return nil
	})
	must(t, err)
	const none = -1
	for i, ttl := range ttls {
		if ttl.(*redis.DurationCmd).Val() == none {
			t.Errorf("%s has no TTL", keys[i])
		}
	}
}

// A witness is a replica with default options that fails open, and counts how often it does.
type witness struct {
	limiter
	keys     []string
	failures atomic.Int64
	stop     func()
}

func startWitness(t *testing.T, client redis.UniversalClient, keys []string) *witness {
	w := &witness{keys: keys}
	w.limiter = newLimiter(t, client, redislimit.WithTimeout(defaultTimeout), redislimit.WithFailureMode(redislimit.FailOpen()))
	limit := bucket(fresh(), 1000)
	w.stop = repeat(t, callersEach, func() {
		d, err := w.Allow(context.Background(), keys[rand.IntN(len(keys))], limit)
		if err != nil && !errors.Is(err, redislimit.ErrOverloaded) {
			t.Errorf("a call that fails open: %v", err)
		}
		if d.Degraded {
			w.failures.Add(1)
		}
		time.Sleep(callerPause)
	})
	return w
}

// awaitRedis waits until Redis decides the witness's calls on every key.
func (w *witness) awaitRedis(t *testing.T) {
	t.Helper()
	for _, key := range w.keys {
		eventually(t, "Redis decides again", func() error { return w.admits(t.Context(), key, bucket(fresh(), 1)) })
	}
	eventually(t, "the calls that met the outage have returned", func() error {
		return atLeast(0, w.failuresDuring(func() { time.Sleep(trafficTimeout) }))
	})
}

func (w *witness) failuresDuring(do func()) int64 {
	before := w.failures.Load()
	do()
	return w.failures.Load() - before
}
