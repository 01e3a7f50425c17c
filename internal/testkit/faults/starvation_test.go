package faults

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// The tests of this file starve the whole process, so none is parallel.

// burners are callers that each keep a CPU busy whenever they are admitted.
type burners struct {
	admitted, degraded, unavailable atomic.Int64
	lastDegraded                    atomic.Int64 // Unix nanoseconds
	stop                            func()
}

func startBurners(t *testing.T, l limiter, limit redislimit.Limit, work time.Duration) *burners {
	const callers, cores = 1000, 2
	usual := runtime.GOMAXPROCS(cores)
	t.Cleanup(func() { runtime.GOMAXPROCS(usual) })

	b := new(burners)
	running, cancel := context.WithTimeout(t.Context(), patience)
	wait := together(t, callers, func(int) error {
		for running.Err() == nil {
			d, err := l.Allow(t.Context(), user, limit)
			if errors.Is(err, redislimit.ErrUnavailable) {
				b.unavailable.Add(1)
			} else if err != nil && !errors.Is(err, redislimit.ErrOverloaded) {
				return err
			}
			if d.Degraded {
				b.degraded.Add(1)
				b.lastDegraded.Store(d.At.UnixNano())
			}
			if d.Allowed {
				b.admitted.Add(1)
				burnCPU(running, work)
			} else {
				time.Sleep(callerPause)
			}
		}
		return nil
	})
	b.stop = func() { cancel(); wait() }
	return b
}

// burnCPU runs for d, not counting the time for which it is preempted.
func burnCPU(ctx context.Context, d time.Duration) {
	for last := time.Now(); d > 0 && ctx.Err() == nil; {
		now := time.Now()
		d, last = d-min(now.Sub(last), time.Millisecond), now
	}
}

func TestBusyProcessIsNoOutage(t *testing.T) {
	for name, mode := range map[string]redislimit.FailureMode{"open": redislimit.FailOpen(), "closed": redislimit.FailClosed()} {
		t.Run(name, func(t *testing.T) {
			const burst, length = 200, 3 * time.Second
			l := newLimiter(t, redistest.Shared(t).Client(t), redislimit.WithTimeout(500*time.Millisecond), redislimit.WithFailureMode(mode))
			b := startBurners(t, l, bucket(fresh(), burst), 50*time.Millisecond)
			time.Sleep(length)
			b.stop()
			if b.admitted.Load() > burst || b.degraded.Load() > 0 || b.unavailable.Load() > 0 || len(l.log.lines()) > 0 {
				t.Errorf("%d calls passed a limit of %d, %d of them by the failure mode; %d reported an outage; logged %q",
					b.admitted.Load(), burst, b.degraded.Load(), b.unavailable.Load(), l.log.lines())
			}
		})
	}
}

// The calls that a failure mode admits starve the process, which must not keep the limit off.
func TestBusyProcessSeesRedisComeBack(t *testing.T) {
	const stall, recovery = 2 * time.Second, 3 * time.Second
	server := redistest.Start(t)
	l := newLimiter(t, server.Client(t), redislimit.WithTimeout(500*time.Millisecond), redislimit.WithFailureMode(redislimit.FailOpen()))
	b := startBurners(t, l, redislimit.TokenBucket(fresh(), 10, time.Second, 10), 20*time.Millisecond)
	eventually(t, "callers are admitted", func() error { return atLeast(b.admitted.Load(), 11) })
	server.Pause(t)
	time.Sleep(stall)
	eventually(t, "the failure mode decides", func() error { return atLeast(b.degraded.Load(), 1) })
	server.Resume(t)
	back := time.Now()
	time.Sleep(recovery + time.Second)
	b.stop()
	if off := time.Unix(0, b.lastDegraded.Load()).Sub(back); off > recovery {
		t.Errorf("the limit was still off %v after Redis came back", off)
	}
	l.awaitRedis(t)
}
