package faults

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// The tests of this file look at the whole process, so none is parallel.

func TestNoGoroutineOutlivesClose(t *testing.T) {
	for name, begin := range map[string]func(*redistest.Server, redistest.TB){
		"healthy": nil,
		"crashed": (*redistest.Server).Stop,
		"frozen":  (*redistest.Server).Pause,
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			client := server.Client(t)
			notOurs := []goleak.Option{
				goleak.IgnoreCurrent(),
				// The client stays open, and dials by itself.
				goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"),
				goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).dialConn"),
				// Connections to Docker.
				goleak.IgnoreAnyFunction("net/http.(*persistConn).readLoop"),
				goleak.IgnoreAnyFunction("net/http.(*persistConn).writeLoop"),
			}
			l := newLimiter(t, client, redislimit.WithTimeout(quick), redislimit.WithFailureMode(redislimit.FailLocal(1)))
			l.awaitRedis(t)
			permit := l.acquire(t, redislimit.Concurrency(fresh(), 1, time.Second))
			slow := redislimit.TokenBucket(fresh(), 1, time.Minute, 1)
			wait := together(t, 50, func(i int) (err error) {
				for !errors.Is(err, redislimit.ErrClosed) && t.Context().Err() == nil {
					if i%2 == 0 {
						_, err = l.Wait(t.Context(), user, slow)
					} else {
						_, err = l.Allow(t.Context(), user, slow)
					}
					time.Sleep(callerPause)
				}
				return nil
			})
			eventually(t, "the callers have started", func() error { return atLeast(int64(l.totals().Calls), 100) })
			if begin != nil {
				begin(server, t)
				l.openBreaker(t, user)
			}

			start := time.Now()
			must(t, l.Close())
			wait()
			if took := time.Since(start); took > quick+slack {
				t.Errorf("Close and its callers took %v", took)
			}
			if !closed(permit.Lost()) {
				t.Error("a permit that nobody renews isn't lost")
			}
			goleak.VerifyNone(t, notOurs...)
		})
	}
}

func liveBytes() int64 {
	runtime.GC()
	runtime.GC() // empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestFloodIsNotAdmittedByFailOpen(t *testing.T) {
	const callers, n = 100_000, 100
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
	const callers, leastQueue, mostQueue = 100_000, 10_000, 30_000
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
