package redislimit_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit"
)

const ms = time.Millisecond

// A waiter is a goroutine in Wait on the key "k".
type waiter struct {
	cancel context.CancelFunc
	done   chan struct{}
	d      redislimit.Decision
	err    error
	at     time.Time
}

// startWaiter returns once the waiter is asleep or done.
func startWaiter(t *testing.T, limiter *redislimit.Limiter, limit redislimit.Limit) *waiter {
	ctx, cancel := context.WithCancel(t.Context())
	w := &waiter{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(w.done)
		w.d, w.err = limiter.Wait(ctx, "k", limit)
		w.at = time.Now()
	}()
	synctest.Wait()
	return w
}

func (w *waiter) admittedAfter(t *testing.T, start time.Time) time.Duration {
	t.Helper()
	<-w.done
	noError(t, w.err)
	if !w.d.Allowed || w.d.Cost != 1 || w.d.Delay != 0 || w.d.RetryAfter != 0 {
		t.Errorf("got %+v, want an admission with nothing left to wait", w.d)
	}
	return w.at.Sub(start)
}

func (w *waiter) leave(t *testing.T) {
	t.Helper()
	w.cancel()
	<-w.done
	wantError(t, w.err, context.Canceled)
	wantEqual(t, "Allowed", w.d.Allowed, false)
}

func TestWaitersGoWhenThereIsRoom(t *testing.T) {
	for _, test := range []struct {
		limit   redislimit.Limit
		ordered bool
		want    []time.Duration
	}{
		{redislimit.TokenBucket("a", 10, time.Second, 2), true, []time.Duration{0, 0, 100 * ms, 200 * ms, 300 * ms}},
		{redislimit.TokenBucket("a", 3, time.Second, 1).Penalty(time.Hour), true, []time.Duration{0, 333334 * time.Microsecond, 666667 * time.Microsecond}},
		{redislimit.LeakyBucket("a", 10, time.Second, 2), true, []time.Duration{0, 100 * ms, 200 * ms, 300 * ms}},
		{redislimit.TokenBucket("a", 1, time.Hour, 1), false, []time.Duration{0, time.Hour, 2 * time.Hour}},
		{redislimit.LeakyBucket("a", 1, time.Hour, 2), false, []time.Duration{0, time.Hour, 2 * time.Hour, 3 * time.Hour}},
		{redislimit.FixedWindow("a", 2, time.Second).Penalty(time.Hour), false, []time.Duration{0, 0, time.Second, time.Second, 2 * time.Second}},
		{redislimit.SlidingLog("a", 1, time.Second), false, []time.Duration{0, time.Second, 2 * time.Second}},
		{redislimit.SlidingWindow("a", 1, time.Second, 100*ms), false, []time.Duration{0, 1100 * ms}},
		{redislimit.Quota("a", 1, redislimit.Daily, nil), false, []time.Duration{0, 24 * time.Hour}},
	} {
		t.Run(test.limit.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				limiter, start := inMemory(t), time.Now()
				var waiters []*waiter
				for range test.want {
					waiters = append(waiters, startWaiter(t, limiter, test.limit))
				}
				var got []time.Duration
				for _, w := range waiters {
					got = append(got, w.admittedAfter(t, start))
				}
				if !test.ordered {
					slices.Sort(got)
				}
				if !slices.Equal(got, test.want) {
					t.Errorf("admitted after %v, want %v", got, test.want)
				}
			})
		})
	}
}

func TestLoopingWaitersTakeEqualTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, limit, start := inMemory(t), redislimit.TokenBucket("a", 10, time.Second, 1), time.Now().Add(100*ms)
		allow(t, limiter, limit)
		var workers sync.WaitGroup
		for range 10 {
			workers.Go(func() {
				for turn := range time.Duration(5) {
					ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
					_, err := limiter.Wait(ctx, "k", limit)
					cancel()
					if got := time.Since(start).Truncate(time.Second); err != nil || got != turn*time.Second {
						t.Errorf("turn %d came in second %v, with error %v", turn, got, err)
					}
				}
			})
		}
		workers.Wait()
	})
}

func TestAWaitPastTheDeadlineReturnsAtOnce(t *testing.T) {
	for _, limit := range []redislimit.Limit{
		redislimit.TokenBucket("a", 1, time.Second, 1),
		redislimit.LeakyBucket("a", 1, time.Second, 5),
		redislimit.SlidingLog("a", 1, time.Second),
	} {
		synctest.Test(t, func(t *testing.T) {
			limiter, start := inMemory(t), time.Now()
			allow(t, limiter, limit)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second-time.Microsecond)
			defer cancel()
			d, err := limiter.Wait(ctx, "k", limit)
			wantError(t, err, context.DeadlineExceeded, "a wait of 1s")
			wantEqual(t, "Allowed", d.Allowed, false)
			wantEqual(t, "the time taken", time.Since(start), 0)
			wantEqual(t, "ResetAfter", peek(t, limiter, limit).ResetAfter, time.Second)
		})
	}
}

func TestALineBooksASecondAheadOrOneTurn(t *testing.T) {
	for per, want := range map[time.Duration]time.Duration{300 * ms: 1200 * ms, 25 * time.Second: 50 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			limiter, limit := inMemory(t), redislimit.TokenBucket("a", 1, per, 1)
			for range 20 {
				startWaiter(t, limiter, limit)
			}
			wantEqual(t, "ResetAfter", peek(t, limiter, limit).ResetAfter, want)
		})
	}
}

func TestACancelledWaiterGivesBackOnlyTheLastTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, limit := inMemory(t), redislimit.TokenBucket("a", 10, time.Second, 1)
		admitted := allow(t, limiter, limit)
		var w [4]*waiter
		for i := range w {
			w[i] = startWaiter(t, limiter, limit)
		}
		nextTurn := func() time.Duration { return peek(t, limiter, limit).RetryAfter }

		noError(t, limiter.Settle(t.Context(), &admitted, 0))
		w[0].leave(t)
		wantEqual(t, "the next turn, with others booked behind", nextTurn(), 500*ms)
		w[3].leave(t)
		w[2].leave(t)
		wantEqual(t, "the next turn, after the last two left", nextTurn(), 300*ms)
	})
}

func TestWaitersObeyABlockThatBeganWhileTheySlept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, limit, start := inMemory(t), redislimit.TokenBucket("a", 1, time.Second, 1), time.Now()
		allow(t, limiter, limit)
		first, second := startWaiter(t, limiter, limit), startWaiter(t, limiter, limit)
		noError(t, limiter.Block(t.Context(), "k", limit, 10*time.Second))
		a, b := first.admittedAfter(t, start), second.admittedAfter(t, start)
		wantEqual(t, "the earlier turn", min(a, b), 10*time.Second)
		wantEqual(t, "the later turn", max(a, b), 11*time.Second)
	})
}

func TestAShadowLimitKeepsNobodyWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, limit, start := inMemory(t), redislimit.LeakyBucket("a", 1, time.Hour, 2).Shadow(), time.Now()
		for _, want := range []bool{false, false, true} {
			d, err := limiter.Wait(t.Context(), "k", limit)
			noError(t, err)
			wantEqual(t, "Shadowed", d.Shadowed, want)
		}
		wantEqual(t, "the time taken", time.Since(start), 0)
	})
}

func TestCloseEndsWaitersAndLaterCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, limit := inMemory(t), redislimit.TokenBucket("a", 1, time.Second, 1)
		admitted := allow(t, limiter, limit)
		w := startWaiter(t, limiter, limit)
		noError(t, limiter.Close())
		<-w.done
		wantError(t, w.err, redislimit.ErrClosed)
		_, err := limiter.Allow(t.Context(), "k", redislimit.Unlimited("staff"))
		wantError(t, err, redislimit.ErrClosed)
		wantError(t, limiter.Settle(t.Context(), &admitted, 0), redislimit.ErrClosed)
	})
}
