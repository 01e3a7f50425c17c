package faults

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// The tests of this file look at the whole process, so none is parallel.

// flood is twice the calls that a node's queue holds. Under the race detector
// each caller takes tens of kilobytes.
const flood = 32 << 10

var libraryFrame = regexp.MustCompile(`(?m)^(created by )?github.com/redislimit/redislimit(\.|/overrides|/internal/engine)`)

// wantNoGoroutines fails the test if any goroutine is in the library's code, or was started by it.
// Those of the test kit and of go-redis's clients, which stay open, don't count.
func wantNoGoroutines(t *testing.T) {
	t.Helper()
	const grace = time.Second // for one that has signalled its end to get there
	var left []string
	for elapsed := stopwatch(); elapsed() < grace; time.Sleep(callerPause) {
		var stacks strings.Builder
		must(t, pprof.Lookup("goroutine").WriteTo(&stacks, 2))
		left = slices.DeleteFunc(strings.Split(stacks.String(), "\n\n"), func(stack string) bool { return !libraryFrame.MatchString(stack) })
		if len(left) == 0 {
			return
		}
	}
	t.Errorf("%d goroutines outlive Close:\n%s", len(left), strings.Join(left, "\n\n"))
}

func TestNoGoroutineOutlivesClose(t *testing.T) {
	run := func(t *testing.T, server *redistest.Server, newClient func() redis.UniversalClient) {
		t.Run("healthy", func(t *testing.T) { closeWhileBusy(t, newClient(), func(limiter) {}) })
		t.Run("frozen", func(t *testing.T) {
			closeWhileBusy(t, newClient(), func(l limiter) {
				server.Pause(t)
				l.awaitFailure(t)
			})
			server.Resume(t)
		})
		t.Run("crashed", func(t *testing.T) {
			closeWhileBusy(t, newClient(), func(l limiter) {
				server.Stop(t)
				l.awaitFailure(t)
			})
		})
	}
	for _, topology := range topologies {
		t.Run(topology.name, func(t *testing.T) {
			d := topology.start(t)
			run(t, d.servers[0], d.linked)
		})
	}
	t.Run("Sentinel", func(t *testing.T) {
		sentinel := redistest.StartSentinel(t)
		run(t, sentinel.Servers[0], func() redis.UniversalClient { return sentinel.Client(t) })
	})
}

// awaitFailure waits until some key's node has failed a call.
func (l limiter) awaitFailure(t *testing.T) {
	t.Helper()
	eventually(t, "a call fails", func() error {
		if _, err := l.Peek(t.Context(), fresh(), bucket("any", 1)); !errors.Is(err, redislimit.ErrUnavailable) {
			return errors.Join(errors.New("none has"), err)
		}
		return nil
	})
}

// closeWhileBusy closes a limiter that has a permit, leases, waiters and calls on every shard.
func closeWhileBusy(t *testing.T, client redis.UniversalClient, breakRedis func(limiter)) {
	l := newLimiter(t, client, redislimit.WithTimeout(quick), redislimit.WithFailureMode(redislimit.FailLocal(1)),
		redislimit.WithLease(10, time.Minute))
	l.awaitRedis(t)
	permit := l.acquire(t, redislimit.Concurrency(fresh(), 1, time.Second))
	keys, slow, wide := someKeys(25), redislimit.TokenBucket(fresh(), 1, time.Minute, 1), bucket(fresh(), 100_000)
	wait := together(t, 2*len(keys), func(i int) (err error) {
		for !errors.Is(err, redislimit.ErrClosed) && t.Context().Err() == nil {
			if key := keys[i/2]; i%2 == 0 {
				_, err = l.Wait(t.Context(), key, slow)
			} else {
				_, err = l.Allow(t.Context(), key, wide)
			}
			time.Sleep(callerPause)
		}
		return nil
	})
	eventually(t, "the callers have started", func() error { return atLeast(int64(l.totals().Calls), 100) })
	breakRedis(l)

	elapsed := stopwatch()
	must(t, l.Close())
	wait()
	if took := elapsed(); took > quick+slack {
		t.Errorf("Close and its callers took %v", took)
	}
	if !closed(permit.Lost()) {
		t.Error("a permit that nobody renews isn't lost")
	}
	wantNoGoroutines(t)
}

func liveBytes() int64 {
	runtime.GC()
	runtime.GC() // empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestFloodIsNotAdmittedByFailOpen(t *testing.T) {
	const callers, n = flood, 100
	client := redistest.Shared(t).Client(t)
	l := newLimiter(t, client, redislimit.WithTimeout(500*time.Millisecond), redislimit.WithFailureMode(redislimit.FailOpen()))
	l.awaitRedis(t)
	limit := bucket(fresh(), n)

	var passed, degraded atomic.Int64
	gun := make(chan struct{})
	wait := together(t, callers, func(int) error {
		<-gun
		d, err := l.Allow(t.Context(), user, limit)
		if d.Allowed {
			passed.Add(1)
		}
		if d.Degraded {
			degraded.Add(1)
		}
		if errors.Is(err, redislimit.ErrOverloaded) {
			return nil
		}
		return err
	})
	close(gun)
	wait()
	if passed.Load() > n {
		t.Errorf("%d calls passed a limit of %d, %d of them by the failure mode", passed.Load(), n, degraded.Load())
	}
	l.awaitRedis(t)
}

func TestQueueIsBounded(t *testing.T) {
	const callers, leastQueue, mostQueue = flood, 10_000, 30_000
	link, client := linked(t)
	l := newLimiter(t, client, redislimit.WithTimeout(10*patience), redislimit.WithFailureMode(redislimit.FailOpen()))
	l.awaitRedis(t)
	limit := bucket(fresh(), callers)
	d, err := l.AllowN(t.Context(), user, limit, 10)
	must(t, err)
	permits := redislimit.Concurrency(fresh(), 1, time.Hour)
	permit := l.acquire(t, permits)
	link.Delay(10 * patience)

	var turnedAway atomic.Int64
	goal := l.taken() + callers
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	wait := together(t, callers, func(i int) error {
		err := l.admits(ctx, fmt.Sprint(secret, i), limit)
		if errors.Is(err, redislimit.ErrOverloaded) {
			turnedAway.Add(1)
		} else if !errors.Is(err, context.Canceled) {
			return fmt.Errorf("neither queued nor turned away: %w", err)
		}
		return nil
	})
	eventually(t, "every call is taken or turned away", func() error { return atLeast(l.taken()+int(turnedAway.Load()), goal) })
	if taken := callers - turnedAway.Load(); taken < leastQueue || taken > mostQueue {
		t.Errorf("%d calls were taken, want %d to %d", taken, leastQueue, mostQueue)
	}

	// What gives units back goes through a full queue.
	givenBack := l.pileUp(t, 2, func(i int) error {
		if i == 0 {
			return l.Settle(t.Context(), &d, 0)
		}
		return permit.Release(t.Context())
	})
	leave()
	wait()
	link.Heal()
	givenBack()
	l.wantRemaining(t, limit, callers)
	l.wantRemaining(t, permits, 1)
}

func TestLongOutageKeepsMemoryBounded(t *testing.T) {
	const (
		keys, maxKeys             = 40_000, 500
		length                    = 3 * time.Second // at least
		mostBytes, mostGoroutines = 2 << 20, 30
	)
	server := redistest.Start(t)
	// With no read timeout, go-redis never gives up a trip by itself.
	l := newLimiter(t, connect(t, redis.Options{Addr: server.Addr, ReadTimeout: -1}),
		redislimit.WithTimeout(quick/4), redislimit.WithFailureMode(redislimit.FailLocal(1)), redislimit.WithMaxKeys(maxKeys))
	server.Pause(t)
	l.openBreaker(t, user)
	limit := bucket(fresh(), 1)
	allow := func(key string) func() (redislimit.Decision, error) {
		return func() (redislimit.Decision, error) { return l.Allow(t.Context(), key, limit) }
	}
	wantOutcomes(t, "a busy key", "A", allow(user))

	bytes, goroutines := liveBytes(), runtime.NumGoroutine()
	for i, start := 0, time.Now(); (i < keys || time.Since(start) < length) && !t.Failed(); i++ {
		wantOutcomes(t, "a new key", "A", allow(fmt.Sprint(secret, i)))
		if i%(maxKeys/10) == 0 {
			wantOutcomes(t, "a busy key, which must not be forgotten", "R", allow(user))
		}
	}
	if grown := liveBytes() - bytes; grown > mostBytes {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	if grown := runtime.NumGoroutine() - goroutines; grown > mostGoroutines {
		t.Errorf("there are %d more goroutines", grown)
	}
	server.Resume(t)
	l.awaitRedis(t)
}
