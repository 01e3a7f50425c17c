package redislimit_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit"
)

// A crowd is callers that wait until it is dismissed, and the times at which they were admitted.
type crowd struct {
	t       *testing.T
	ctx     context.Context
	cancel  context.CancelFunc
	callers sync.WaitGroup
	start   time.Time

	mu    sync.Mutex
	times []time.Duration
}

func newCrowd(t *testing.T) *crowd {
	c := &crowd{t: t, start: time.Now()}
	c.ctx, c.cancel = context.WithCancel(t.Context())
	return c
}

// add starts callers that each make a call some times, or for ever if that is 0.
func (c *crowd) add(callers, times int, call func(context.Context) error) *crowd {
	for range callers {
		c.callers.Go(func() {
			for i := 0; i < times || times == 0; i++ {
				if err := call(c.ctx); err != nil {
					if c.ctx.Err() == nil {
						c.t.Error(err)
					}
					return
				}
				c.mu.Lock()
				c.times = append(c.times, time.Since(c.start))
				c.mu.Unlock()
			}
		})
	}
	return c
}

func (c *crowd) dismiss() []time.Duration {
	c.cancel()
	c.callers.Wait()
	slices.Sort(c.times)
	return c.times
}

func waitsFor(limiter *redislimit.Limiter, limit redislimit.Limit, cost int64) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := limiter.WaitN(ctx, "k", limit, cost)
		return err
	}
}

func waitsForAll(limiter *redislimit.Limiter, reqs ...redislimit.Request) func(context.Context) error {
	return func(ctx context.Context) error {
		_, _, err := limiter.WaitAll(ctx, reqs...)
		return err
	}
}

func wantBetween[T ~int | ~int64 | ~uint64](t *testing.T, what string, got, least, most T) {
	t.Helper()
	if got < least || got > most {
		t.Errorf("%s is %v, want %v to %v", what, got, least, most)
	}
}

// rates returns a limit of each algorithm that waiters can wait on, at n a second.
func rates(n int64) []redislimit.Limit {
	return []redislimit.Limit{
		redislimit.TokenBucket("a", n, time.Second, 1),
		redislimit.LeakyBucket("a", n, time.Second, 1),
		redislimit.FixedWindow("a", n, time.Second),
		redislimit.SlidingLog("a", n, time.Second),
		redislimit.SlidingWindow("a", n/2, time.Second/2, ms),
		redislimit.FairShare("a", n, time.Second, n/10).For("ann", 1),
	}
}

func eachRate(t *testing.T, n int64, test func(*testing.T, *bubble, redislimit.Limit)) {
	for _, limit := range rates(n) {
		t.Run(string(limit.Algorithm()), func(t *testing.T) {
			inBubble(t, func(t *testing.T, b *bubble) { test(t, b, limit) })
		})
	}
}

func TestRedisLoadFollowsAdmissionsAndNotWaiters(t *testing.T) {
	eachRate(t, 20, func(t *testing.T, b *bubble, limit redislimit.Limit) {
		limiter := b.replica()
		waiters := newCrowd(t).add(2000, 1, waitsFor(limiter, limit, 1))
		time.Sleep(2900 * ms)
		calls, admitted := callsSent(limiter), len(waiters.dismiss())
		wantBetween(t, "the admissions", admitted, 57, 62)
		wantBetween(t, "the calls to Redis", calls, 1, 3*uint64(admitted))
	})
}

func TestWaitReachesTenThousandASecondOverASlowLink(t *testing.T) {
	eachRate(t, 10_000, func(t *testing.T, b *bubble, limit redislimit.Limit) {
		b.delayReplies(ms)
		limiter := b.replica()
		_, err := limiter.AllowUpTo(t.Context(), "k", limit, 10_000)
		noError(t, err)
		time.Sleep(peek(t, limiter, limit).RetryAfter)
		workers := newCrowd(t).add(256, 0, waitsFor(limiter, limit, 1))
		time.Sleep(200 * ms)
		wantBetween(t, "the admissions in a fifth of a second", len(workers.dismiss()), 1950, 2000+int(limit.Max()))
	})
}

func TestWaitersLeaveInOrderWhateverTheyCost(t *testing.T) {
	for _, limit := range rates(100) {
		synctest.Test(t, func(t *testing.T) {
			limiter, limit := inMemory(t), limit.Resize(10, 10)
			var waiters sync.WaitGroup
			left := make([]time.Time, 30)
			for i := range left {
				waiters.Go(func() {
					wantEqual(t, "the error", waitsFor(limiter, limit, []int64{1, 9, 1, 2, 10}[i%5])(t.Context()), nil)
					left[i] = time.Now()
				})
				synctest.Wait()
			}
			if waiters.Wait(); !slices.IsSortedFunc(left, time.Time.Compare) {
				t.Errorf("under %v they left at %v", limit, left)
			}
		})
	}
}

func TestACostlyWaiterIsNotStarved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, limit := inMemory(t), redislimit.SlidingLog("a", 100, time.Minute)
		worker := newCrowd(t).add(1, 0, func(ctx context.Context) error {
			defer time.Sleep(5 * time.Second)
			return waitsFor(limiter, limit, 5)(ctx)
		})
		time.Sleep(2 * time.Minute)
		start := time.Now()
		noError(t, waitsFor(limiter, limit, 50)(t.Context()))
		wantBetween(t, "the wait", time.Since(start), 1, time.Minute)
		worker.dismiss()
	})
}

func TestReplicasTakeTurns(t *testing.T) {
	for _, per := range []time.Duration{20 * ms, 300 * ms, 3 * time.Second} {
		inBubble(t, func(t *testing.T, b *bubble) {
			b.delayReplies(ms)
			limit := redislimit.TokenBucket("a", 1, per, 1)
			first := newCrowd(t).add(500, 0, waitsFor(b.replica(), limit, 1))
			time.Sleep(2*time.Second + per)
			second := newCrowd(t).add(100, 0, waitsFor(b.replica(), limit, 1))
			time.Sleep(time.Second + 200*per)
			wantBetween(t, fmt.Sprint("the second replica's part of 200 turns of ", per), len(second.dismiss()), 85, 115)
			first.dismiss()
		})
	}
}

func TestWaitersWhoLeaveStrandLittle(t *testing.T) {
	for _, closing := range []bool{false, true} {
		inBubble(t, func(t *testing.T, b *bubble) {
			limiter, limit := b.replica(), redislimit.TokenBucket("a", 10, time.Second, 1)
			waiters := newCrowd(t).add(500, 1, func(ctx context.Context) error {
				_, _ = limiter.Wait(ctx, "k", limit)
				return nil
			})
			if time.Sleep(time.Second); closing {
				noError(t, limiter.Close())
			}
			waiters.dismiss()
			synctest.Wait()
			wantBetween(t, "another replica's wait", peek(t, b.replica(), limit).RetryAfter, 0, 1100*ms)
		})
	}
}

func TestWaitersKeepThePaceThroughAStall(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		waiters := newCrowd(t).add(250, 1, waitsFor(b.replica(), redislimit.TokenBucket("a", 100, time.Second, 1), 1))
		time.Sleep(305 * ms)
		b.stall.Store(time.Now().Add(400 * ms).UnixMicro())
		time.Sleep(600 * ms)
		b.delayReplies(400 * ms)
		time.Sleep(400 * ms)
		b.delayReplies(0)
		waiters.callers.Wait()
		times := waiters.dismiss()
		for i := 2; i < len(times); i++ {
			wantBetween(t, "the time for three to leave", times[i]-times[i-2], 10*ms, 420*ms)
		}
	})
}

func TestAWaiterSeesAChangeWithinTwoSeconds(t *testing.T) {
	for _, limit := range []redislimit.Limit{redislimit.TokenBucket("a", 1, time.Hour, 1), redislimit.SlidingLog("a", 1, time.Hour)} {
		for _, change := range []string{"reset", "unblock", "override", "lifted ban"} {
			t.Run(fmt.Sprint(limit.Algorithm(), " ", change), func(t *testing.T) {
				inBubble(t, func(t *testing.T, b *bubble) {
					var overrides overrideFunc
					limiter, other := b.replica(redislimit.WithOverrides(&overrides)), b.replica()
					switch change {
					case "unblock":
						noError(t, other.Block(t.Context(), "k", limit, time.Hour))
					case "lifted ban":
						overrides.set(func(l redislimit.Limit) redislimit.Limit { return l.Ban(time.Now().Add(time.Hour)) })
					default:
						allow(t, other, limit)
					}
					w := startWaiter(t, limiter, limit)
					time.Sleep(10 * time.Second)
					start := time.Now()
					switch change {
					case "reset":
						noError(t, other.Reset(t.Context(), "k", limit))
					case "unblock":
						noError(t, other.Unblock(t.Context(), "k", limit))
					default:
						overrides.set(func(l redislimit.Limit) redislimit.Limit { return l.Resize(5, 0) })
					}
					wantBetween(t, "the time to see it", w.admittedAfter(t, start), 0, 2*time.Second)
				})
			})
		}
	}
}

func TestBookedWaitersObeyAnotherReplicasBlock(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		limit := redislimit.TokenBucket("a", 10, time.Second, 1)
		waiters := newCrowd(t).add(6, 1, waitsFor(b.replica(), limit, 1))
		time.Sleep(250 * ms)
		noError(t, b.replica().Block(t.Context(), "k", limit, 5*time.Second))
		waiters.callers.Wait()
		wantEqual(t, "the times", fmt.Sprint(waiters.dismiss()), "[0s 100ms 200ms 5.25s 5.35s 5.45s]")
	})
}

func TestADeadlineCountsTheLineAhead(t *testing.T) {
	eachRate(t, 20, func(t *testing.T, b *bubble, limit redislimit.Limit) {
		limiter := b.replica()
		ahead := newCrowd(t).add(200, 1, waitsFor(limiter, limit, 1))
		synctest.Wait()
		for timeout, inTime := range map[time.Duration]bool{5 * time.Second: false, 11 * time.Second: true} {
			ahead.callers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				defer cancel()
				if err := waitsFor(limiter, limit, 1)(ctx); inTime {
					wantEqual(t, "the error with time enough", err, nil)
				} else {
					wantError(t, err, context.DeadlineExceeded, "would outlast")
					wantEqual(t, "the time to fail", time.Since(ahead.start), 0)
				}
			})
		}
		ahead.callers.Wait()
	})
}

// A WaitAll that changes lines keeps its time of arrival, so there can be waiters behind it as well as ahead.
func TestADeadlineCountsOnlyTheWaitersAhead(t *testing.T) {
	for _, c := range []struct {
		ahead, behind int // at 20 a second
		inTime        bool
	}{{160, 10, false}, {160, 200, false}, {40, 10, true}, {40, 200, true}} {
		inBubble(t, func(t *testing.T, b *bubble) {
			limiter := b.replica()
			gate := redislimit.Request{Key: "k", Limit: redislimit.SlidingLog("gate", 2, 300*ms)}
			rate := redislimit.Request{Key: "k", Limit: redislimit.TokenBucket("rate", 20, time.Second, 1)}
			noError(t, waitsFor(limiter, gate.Limit, 2)(t.Context()))
			others := newCrowd(t).add(1, 1, waitsFor(limiter, gate.Limit, 1)).add(c.ahead, 1, waitsFor(limiter, rate.Limit, 1))
			defer others.dismiss()
			synctest.Wait()
			time.AfterFunc(ms, func() { others.add(c.behind, 1, waitsFor(limiter, rate.Limit, 1)) })

			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			if err := waitsForAll(limiter, gate, rate)(ctx); c.inTime {
				noError(t, err)
			} else {
				wantError(t, err, context.DeadlineExceeded, "would outlast")
				wantEqual(t, fmt.Sprintf("the time to fail for %+v", c), time.Since(others.start), 300*ms)
			}
		})
	}
}

func TestALineFollowsItsFailureMode(t *testing.T) {
	for mode, want := range map[redislimit.FailureMode]int64{redislimit.FailClosed(): 0, redislimit.FailOpen(): 50, redislimit.FailLocal(1): 50} {
		eachRate(t, 1000, func(t *testing.T, b *bubble, limit redislimit.Limit) {
			limiter := b.replica(redislimit.WithFailureMode(mode))
			b.down.Store(true)
			var degraded atomic.Int64
			waiters := newCrowd(t).add(50, 1, func(ctx context.Context) error {
				if d, err := limiter.Wait(ctx, "k", limit); err == nil && d.Degraded {
					degraded.Add(1)
				}
				return nil
			})
			waiters.callers.Wait()
			wantEqual(t, "those admitted", degraded.Load(), want)
			wantBetween(t, "the time taken", time.Since(waiters.start), 0, 2500*ms) // five trips open the breaker
		})
	}
}

func TestAnEmptyLineKeepsNoMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, limit := inMemory(t), redislimit.FixedWindow("a", 1, time.Hour)
		allow(t, limiter, limit)
		waitOnce := func(callers int) uint64 {
			waiters := newCrowd(t).add(callers, 1, waitsFor(limiter, limit, 1))
			synctest.Wait()
			waiters.dismiss()
			synctest.Wait()
			return liveBytes()
		}
		waitOnce(4000) // the runtime keeps what its goroutines needed
		if before, after := waitOnce(1), waitOnce(4000); after > before+500_000 {
			t.Errorf("4,000 waiters left %d bytes behind", after-before)
		}
	})
}

func liveBytes() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestTenantsWhoWaitOnAPoolGetEqualShares(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, pool := inMemory(t), redislimit.FairShare("gpus", 30, time.Second, 6)
		var tenants []*crowd
		for i, workers := range []int{100, 1, 1} {
			tenants = append(tenants, newCrowd(t).add(workers, 0, waitsFor(limiter, pool.For(fmt.Sprint(i), 1), 1)))
		}
		time.Sleep(10 * time.Second)
		for _, tenant := range tenants {
			wantBetween(t, "a tenant's part of 300", len(tenant.dismiss()), 95, 105)
		}
	})
}

func TestASpentTenantHaltsNobodyElse(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		limiter := b.replica()
		shared := redislimit.Request{Key: "all", Limit: redislimit.TokenBucket("shared", 20, time.Second, 1)}
		month := redislimit.Quota("month", 50, redislimit.Monthly, nil)
		_, err := limiter.AllowN(t.Context(), "spent", month, 50)
		noError(t, err)
		spent := newCrowd(t).add(300, 1, waitsForAll(limiter, shared, redislimit.Request{Key: "spent", Limit: month}))
		synctest.Wait()
		other := newCrowd(t).add(300, 1, waitsForAll(limiter, shared, redislimit.Request{Key: "other", Limit: month}))
		time.Sleep(2 * time.Second)
		wantBetween(t, "the calls to Redis", callsSent(limiter), 40, 130)
		wantBetween(t, "the other tenant's admissions", len(other.dismiss()), 40, 41)
		wantEqual(t, "the spent tenant's admissions", len(spent.dismiss()), 0)
	})
}

func TestWaitAllKeepsRatesAndPermitsTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := inMemory(t)
		reqs := []redislimit.Request{
			{Key: "k", Limit: redislimit.Concurrency("jobs", 2, time.Minute)},
			{Key: "k", Limit: redislimit.LeakyBucket("pace", 10, time.Second, 3)},
			{Key: "k", Limit: redislimit.SlidingLog("log", 4, 2*time.Second)},
		}
		var running atomic.Int64
		workers := newCrowd(t).add(8, 1, func(ctx context.Context) error {
			permit, d, err := limiter.WaitAll(ctx, reqs...)
			if err != nil || !d.Allowed || d.Delay != 0 || running.Add(1) > 2 {
				return fmt.Errorf("got %+v with %d running: %w", d, running.Load(), err)
			}
			time.Sleep(250 * ms)
			running.Add(-1)
			return permit.Release(ctx)
		})
		workers.callers.Wait()
		wantEqual(t, "the times of finishing", fmt.Sprint(workers.dismiss()), "[250ms 350ms 500ms 600ms 2.25s 2.35s 2.5s 2.6s]")

		_, _, err := limiter.WaitAll(t.Context(), reqs[0], redislimit.Request{Key: "k", Limit: redislimit.FixedWindow("unpaid", 0, time.Hour)})
		wantError(t, err, redislimit.ErrSuspended, "unpaid")
	})
}

func TestAWaitAllThatLeavesHoldsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, jobs, pace := inMemory(t), redislimit.Concurrency("jobs", 1, time.Minute), redislimit.LeakyBucket("pace", 1, time.Second, 5)
		allow(t, limiter, pace)
		ctx, cancel := context.WithTimeout(t.Context(), 500*ms)
		defer cancel()
		permit, _, err := limiter.WaitAll(ctx, redislimit.Request{Key: "k", Limit: jobs}, redislimit.Request{Key: "k", Limit: pace})
		wantError(t, err, context.DeadlineExceeded)
		synctest.Wait()
		wantEqual(t, "the permit", permit, nil)
		wantEqual(t, "the permits held", peek(t, limiter, jobs).Used, 0)
		wantEqual(t, "the units used", peek(t, limiter, pace).Used, 1)
	})
}

func TestAWaitAllThatLeavesJustBeforeCloseGivesItsPermitBack(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		limiter, jobs, pace := b.replica(), redislimit.Concurrency("jobs", 1, time.Minute), redislimit.LeakyBucket("pace", 1, time.Second, 5)
		allow(t, limiter, pace)
		ctx, cancel := context.WithTimeout(t.Context(), 500*ms)
		defer cancel()
		wantError(t, waitsForAll(limiter, redislimit.Request{Key: "k", Limit: jobs}, redislimit.Request{Key: "k", Limit: pace})(ctx), context.DeadlineExceeded)
		noError(t, limiter.Close())
		wantEqual(t, "the permits held", peek(t, b.replica(), jobs).Used, 0)
	})
}

func TestAWaitAllIsNotHeldUpByAShadowOrAnotherTenantsFault(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		limiter, month := b.replica(), redislimit.FixedWindow("month", 50, time.Hour)
		trial := redislimit.Request{Key: "all", Limit: redislimit.TokenBucket("trial", 1, time.Hour, 1).Shadow()}
		shared := redislimit.Request{Key: "all", Limit: redislimit.TokenBucket("shared", 20, time.Second, 1)}
		noError(t, b.server.Set("rl:{broken}:month:f1h", "v2 of some shape"))
		var failed atomic.Int64
		waiters := newCrowd(t)
		for _, tenant := range []string{"sound", "broken", "broken", "broken", "sound", "sound"} {
			waiters.add(1, 1, func(ctx context.Context) error {
				ctx, cancel := context.WithTimeout(ctx, time.Minute)
				defer cancel()
				err := waitsForAll(limiter, trial, shared, redislimit.Request{Key: tenant, Limit: month})(ctx)
				if tenant == "broken" && err != nil {
					failed.Add(1)
					return nil
				}
				return err
			})
			synctest.Wait()
		}
		waiters.callers.Wait()
		wantEqual(t, "the broken tenant's failures", failed.Load(), 3)
	})
}

func TestAWaiterPastItsLocalShareFailsAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		limiter, limit := b.replica(redislimit.WithFailureMode(redislimit.FailLocal(10))), redislimit.FixedWindow("a", 100, time.Hour)
		b.down.Store(true)
		waiters := newCrowd(t).add(1, 1, func(ctx context.Context) error {
			wantError(t, waitsFor(limiter, limit, 21)(ctx), redislimit.ErrUnavailable, "share of 10")
			return nil
		})
		synctest.Wait()
		waiters.add(5, 1, waitsFor(limiter, limit, 1)).callers.Wait()
	})
}

func TestNobodyPassesAWaiterWhoseOwnCallIsOnItsWay(t *testing.T) {
	for _, limit := range []redislimit.Limit{redislimit.TokenBucket("a", 10, time.Second, 10), redislimit.SlidingLog("a", 10, time.Second)} {
		inBubble(t, func(t *testing.T, b *bubble) {
			limiter := b.replica()
			noError(t, waitsFor(limiter, limit, 7)(t.Context()))
			b.delayReplies(50 * time.Millisecond)
			first := newCrowd(t).add(1, 1, waitsFor(limiter, limit, 8))
			time.Sleep(time.Millisecond)
			b.delayReplies(0)
			second := newCrowd(t).add(1, 1, waitsFor(limiter, limit, 1))
			time.Sleep(time.Minute)
			if ahead, behind := first.dismiss(), second.dismiss(); len(ahead) != 1 || len(behind) != 1 || behind[0]+time.Millisecond < ahead[0] {
				t.Errorf("under %v the first waiter left after %v, and the second after %v", limit, ahead, behind)
			}
		})
	}
}

func TestAWaiterWhoLeavesDuringItsOwnCallIsNotCharged(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		limiter, limit := b.replica(), redislimit.SlidingLog("a", 10, time.Hour)
		noError(t, waitsFor(limiter, limit, 1)(t.Context()))
		b.delayReplies(50 * time.Millisecond)
		behind := newCrowd(t)
		time.AfterFunc(time.Millisecond, func() { behind.add(1, 1, waitsFor(limiter, limit, 2)) })
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		wantError(t, waitsFor(limiter, limit, 5)(ctx), context.DeadlineExceeded)
		time.Sleep(time.Second)
		wantEqual(t, "the waiters admitted behind it", len(behind.dismiss()), 1)
		wantEqual(t, "Used", peek(t, limiter, limit).Used, 3)
	})
}

func TestAWaiterSeesAResetThatOvertakesItsOwnCall(t *testing.T) {
	roomy := redislimit.Request{Key: "k", Limit: redislimit.SlidingLog("roomy", 9, time.Hour)}
	spent := redislimit.Request{Key: "k", Limit: redislimit.SlidingLog("spent", 1, time.Hour)}
	// One request waits as WaitN does. With two, the call is made from the line of the other limit.
	for _, reqs := range [][]redislimit.Request{{spent}, {roomy, spent}} {
		inBubble(t, func(t *testing.T, b *bubble) {
			limiter := b.replica()
			b.delayReplies(10 * ms) // so slow that no call waits for the batch ahead
			allow(t, limiter, spent.Limit)
			b.delayReplies(50 * ms)
			waiters := newCrowd(t).add(1, 1, waitsForAll(limiter, reqs...))
			time.Sleep(ms)
			b.delayReplies(0)
			noError(t, limiter.Reset(t.Context(), "k", spent.Limit))
			time.Sleep(time.Minute)
			if left := waiters.dismiss(); len(left) != 1 || left[0] > 100*ms {
				t.Errorf("the waiter for %d limits left after %v", len(reqs), left)
			}
		})
	}
}
