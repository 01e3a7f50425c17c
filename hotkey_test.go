package redislimit_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redislimit/redislimit"
)

// These callers are many and their link is quick, so that their calls are merged into one job.
const (
	hotCallers = 100
	quickLink  = 100 * time.Microsecond
)

// hammer has each hot caller call Allow until it is told to stop.
func hammer(ctx context.Context, limiter *redislimit.Limiter, limit redislimit.Limit, goOn func(redislimit.Decision, error) bool) {
	var callers sync.WaitGroup
	for range hotCallers {
		callers.Go(func() {
			for more := true; more; {
				more = goOn(limiter.Allow(ctx, "k", limit))
			}
		})
	}
	callers.Wait()
}

func TestEachCallerOfAHotKeyGetsItsOwnNumbers(t *testing.T) {
	const n, year = 777, 365 * 24 * time.Hour
	for _, limit := range []redislimit.Limit{
		redislimit.TokenBucket("a", 1, year/20, n),
		redislimit.LeakyBucket("a", 1, year/20, n),
		redislimit.FixedWindow("a", n, year).Penalty(time.Hour),
		redislimit.Quota("a", n, redislimit.Monthly, nil),
		redislimit.SlidingLog("a", n, year),
		redislimit.SlidingWindow("a", n, year, year/10),
	} {
		t.Run(string(limit.Algorithm()), func(t *testing.T) {
			inBubble(t, func(t *testing.T, b *bubble) {
				b.delayReplies(quickLink)
				var mu sync.Mutex
				var used []int64
				hammer(t.Context(), b.replica(), limit, func(d redislimit.Decision, err error) bool {
					mu.Lock()
					defer mu.Unlock()
					if d.Allowed {
						used = append(used, d.Used)
					}
					if err != nil || d.Used+d.Remaining != n || d.Allowed != (d.Cost == 1) || d.Allowed == (d.RetryAfter > 0) {
						t.Errorf("got %+v and error %v", d, err)
					}
					return d.Allowed
				})
				slices.Sort(used)
				if len(used) != n || len(slices.Compact(used)) != n {
					t.Errorf("the admitted calls saw %v used, want each of 1 to %d once", used, n)
				}
			})
		})
	}
}

func TestTheCallersOfAHotKeyEndInTimeWhenRedisStalls(t *testing.T) {
	const stallsAt, timeout = 5 * time.Millisecond, 100 * time.Millisecond
	limit := redislimit.TokenBucket("a", 1, time.Second, 1_000_000)
	for name, c := range map[string]struct {
		patience, endsBy time.Duration
		mode             redislimit.FailureMode
		want             error
	}{
		"by their context": {2 * stallsAt, 2*stallsAt + 2*time.Millisecond, redislimit.FailOpen(), context.DeadlineExceeded},
		"failing closed":   {time.Hour, 2*stallsAt + timeout, redislimit.FailClosed(), redislimit.ErrUnavailable},
		"failing open":     {time.Hour, 2*stallsAt + timeout, redislimit.FailOpen(), nil},
		"failing locally":  {time.Hour, 2*stallsAt + timeout, redislimit.FailLocal(1), nil},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, b *bubble) {
				b.delayReplies(quickLink)
				limiter, start := b.replica(redislimit.WithTimeout(timeout), redislimit.WithFailureMode(c.mode)), time.Now()
				time.AfterFunc(stallsAt, func() { b.delayReplies(5 * timeout) })
				ctx, cancel := context.WithTimeout(t.Context(), c.patience)
				defer cancel()
				hammer(ctx, limiter, limit, func(d redislimit.Decision, err error) bool {
					ended := err != nil || d.Degraded
					if ended && (!errors.Is(err, c.want) || d.Allowed != (err == nil) || time.Since(start) > c.endsBy) {
						t.Errorf("after %v got %+v and error %v", time.Since(start), d, err)
					}
					return !ended
				})
			})
		})
	}
}

func TestCallersOfAHotKeyWhoLeaveBeforeTheirTripAreNotCharged(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		const n, stallsAt, stall = 100_000, 5 * time.Millisecond, 50 * time.Millisecond
		limiter, limit := b.replica(), redislimit.SlidingWindow("a", n, time.Hour, time.Minute)
		b.delayReplies(quickLink)
		time.AfterFunc(stallsAt+quickLink/2, func() { b.stall.Store(time.Now().Add(stall).UnixMicro()) })

		var mu sync.Mutex
		var used []int64
		var halves sync.WaitGroup
		for _, patience := range []time.Duration{stall / 2, stall + 2*stallsAt} {
			ctx, cancel := context.WithTimeout(t.Context(), patience+quickLink/3)
			defer cancel()
			until := time.Now().Add(stall)
			halves.Go(func() {
				hammer(ctx, limiter, limit, func(d redislimit.Decision, _ error) bool {
					mu.Lock()
					defer mu.Unlock()
					if d.Allowed {
						used = append(used, d.Used)
					}
					return d.Allowed && time.Now().Before(until)
				})
			})
		}
		halves.Wait()
		slices.Sort(used)
		admitted := int64(len(used))
		wantEqual(t, "the different numbers seen", int64(len(slices.Compact(used))), admitted)
		wantEqual(t, "Used", peek(t, limiter, limit).Used, admitted)
	})
}
