package redislimit_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

func callsSent(limiter *redislimit.Limiter) uint64 { return limiter.Stats().Nodes[0].Calls }

func TestARememberedRefusalCostsRedisNothing(t *testing.T) {
	_, limiter := stoppedAtNoon(t, redislimit.WithRememberedRefusals(time.Hour))
	user, shared := redislimit.SlidingLog("user", 1, time.Hour), redislimit.FixedWindow("shared", 9, time.Hour)
	allow(t, limiter, user)
	for range 50 {
		wantEqual(t, "Allow's Allowed", allow(t, limiter, user).Allowed, false)
		d, err := limiter.AllowAll(t.Context(), redislimit.Request{Key: "all", Limit: shared}, redislimit.Request{Key: "k", Limit: user})
		noError(t, err)
		wantEqual(t, "AllowAll's Allowed", d.Allowed, false)
		wantEqual(t, "the limit that binds", d.Limit, user)
	}
	wantEqual(t, "the calls sent", callsSent(limiter), 3)

	wantEqual(t, "Allowed under a higher n", allow(t, limiter, redislimit.SlidingLog("user", 2, time.Hour)).Allowed, true)
	noError(t, limiter.Reset(t.Context(), "k", user))
	wantEqual(t, "Allowed after Reset", allow(t, limiter, user).Allowed, true)
}

func TestARememberedRefusalEndsWithItsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, limit := inMemory(t, redislimit.WithRememberedRefusals(time.Hour)), redislimit.TokenBucket("a", 1, time.Second, 1)
		allow(t, limiter, limit)
		for _, wait := range []time.Duration{time.Second, 400 * ms, time.Microsecond} {
			time.Sleep(peek(t, limiter, limit).RetryAfter - wait)
			d := allow(t, limiter, limit)
			wantEqual(t, "RetryAfter", d.RetryAfter, wait)
			wantEqual(t, "At", time.Until(d.At), 0)
		}
		time.Sleep(time.Microsecond)
		wantEqual(t, "Allowed", allow(t, limiter, limit).Allowed, true)
	})
}

func TestARememberedRefusalEndsAtItsMaxAge(t *testing.T) {
	server, limiter := stoppedAtNoon(t, redislimit.WithRememberedRefusals(20*ms))
	limit := redislimit.FixedWindow("a", 1, time.Hour)
	allow(t, limiter, limit)
	allow(t, limiter, limit)
	noError(t, onMiniredis(t, server).Reset(t.Context(), "k", limit))
	time.Sleep(20 * ms)
	wantEqual(t, "Allowed after another replica's Reset", allow(t, limiter, limit).Allowed, true)
}

func TestALeaseSavesTripsAndGivesBackTheRest(t *testing.T) {
	for _, limit := range []redislimit.Limit{redislimit.FixedWindow("a", 10_000, time.Hour), redislimit.Quota("a", 10_000, redislimit.Monthly, nil)} {
		server, limiter := stoppedAtNoon(t, redislimit.WithLease(100, time.Hour))
		for used := range int64(1000) {
			wantEqual(t, "Remaining", allow(t, limiter, limit).Remaining, 10_000-used-1)
		}
		if sent := callsSent(limiter); sent > 25 {
			t.Errorf("1000 calls took %d trips", sent)
		}
		noError(t, limiter.Close())
		wantEqual(t, "Remaining after Close", peek(t, onMiniredis(t, server), limit).Remaining, 9000)
	}
}

func TestEachStateOfAKeyAndNameHasItsOwnLease(t *testing.T) {
	const n, day = 100_000, 24 * time.Hour
	limits := []redislimit.Limit{
		redislimit.FixedWindow("a", n, day), redislimit.FixedWindow("a", n, day).FromFirstRequest(), redislimit.TokenBucket("a", n, day, n),
		redislimit.Quota("a", n, redislimit.Daily, nil), redislimit.Quota("a", n, redislimit.Daily, time.FixedZone("east", 3600)),
		redislimit.Quota("a", n, redislimit.Monthly, nil), redislimit.Quota("a", n, redislimit.MonthlyFrom(15), nil),
	}
	_, limiter := stoppedAtNoon(t, redislimit.WithLease(100, time.Hour))
	for _, limit := range limits {
		allow(t, limiter, limit)
		before := callsSent(limiter)
		for range 300 {
			allow(t, limiter, limit)
		}
		if sent := callsSent(limiter) - before; sent > 25 {
			t.Errorf("300 calls under %v took %d trips", limit, sent)
		}
	}
}

func TestALeaseEndsAtItsMaxAgeAndAtABlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, limit := inMemory(t, redislimit.WithLease(100, time.Second)), redislimit.FixedWindow("a", 10_000, time.Hour)
		heat := func() {
			for range 20 {
				allow(t, limiter, limit)
			}
		}
		heat()
		if left := peek(t, limiter, limit).Remaining; left >= 9980 {
			t.Fatalf("Remaining is %d, so nothing is leased", left)
		}
		time.Sleep(time.Second)
		synctest.Wait()
		wantEqual(t, "Remaining after the lease", peek(t, limiter, limit).Remaining, 9980)

		heat()
		noError(t, limiter.Block(t.Context(), "k", limit, time.Minute))
		wantEqual(t, "Blocked", allow(t, limiter, limit).Blocked, true)
	})
}

// Leased units are used later than they are charged, so the limit is checked against the times of use.
func TestLeasedCallsNeverExceedTheLimit(t *testing.T) {
	const n = 200
	for seed := range uint64(8) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			limiter := inMemory(t, redislimit.WithLease(50, 300*ms))
			bucket, window := redislimit.TokenBucket("a", n, time.Second, n), redislimit.FixedWindow("a", n, time.Second)
			var drainsAt time.Time // of an exact bucket that is charged at the times of use
			perWindow, fullest := map[int64]int{}, time.Duration(0)
			for range 60 {
				time.Sleep(time.Duration(random.IntN(1<<random.IntN(11))) * ms)
				for range random.IntN(1 << random.IntN(10)) {
					now := time.Now()
					if allow(t, limiter, bucket).Allowed {
						drainsAt = now.Add(max(drainsAt.Sub(now), 0) + time.Second/n)
						fullest = max(fullest, drainsAt.Sub(now))
					}
					if allow(t, limiter, window).Allowed {
						if perWindow[now.Unix()]++; perWindow[now.Unix()] > n {
							t.Fatalf("seed %d: a window admitted more than %d", seed, n)
						}
					}
				}
			}
			if fullest > time.Second || fullest < time.Second*9/10 {
				t.Errorf("seed %d: the bucket held %v of traffic at its fullest, want 0.9s to 1s", seed, fullest)
			}
		})
	}
}

func TestReplicasWithLeasesShareOneLimit(t *testing.T) {
	client := redistest.Start(t).Client(t)
	for _, limit := range []redislimit.Limit{
		redislimit.FixedWindow("a", 5000, days400).FromFirstRequest(),
		redislimit.TokenBucket("a", 100, days400, 5000),
	} {
		var mu sync.Mutex
		var callers sync.WaitGroup
		admitted := 0
		for range 3 {
			limiter := onClient(t, client, redislimit.WithLease(64, time.Minute), redislimit.WithTimeout(time.Minute))
			for range 8 {
				callers.Go(func() {
					for range 400 {
						d, err := limiter.Allow(t.Context(), "k", limit)
						mu.Lock()
						if wantEqual(t, "the error", err, nil); d.Allowed {
							admitted++
						}
						mu.Unlock()
					}
				})
			}
		}
		callers.Wait()
		if admitted > 5000 || admitted < 5000-3*64-1 {
			t.Errorf("%v admitted %d", limit, admitted)
		}
	}
}

func TestLeasesCauseNoPenalty(t *testing.T) {
	server, first := stoppedAtNoon(t, redislimit.WithLease(100, time.Hour))
	replicas := []*redislimit.Limiter{first, onMiniredis(t, server, redislimit.WithLease(100, time.Hour))}
	limit := redislimit.FixedWindow("a", 200, time.Hour).Penalty(time.Hour)
	for i := range 200 {
		wantEqual(t, "Allowed", allow(t, replicas[min(i/25, 1)], limit).Allowed, true)
	}
}

func TestABlockEndsALeaseWhateverItsNumbersAndWhereverItIs(t *testing.T) {
	limit := redislimit.FixedWindow("a", 10_000, time.Hour)
	for _, onItsWay := range []bool{false, true} {
		inBubble(t, func(t *testing.T, b *bubble) {
			limiter := b.replica(redislimit.WithLease(100, time.Minute))
			for range 7 {
				allow(t, limiter, limit)
			}
			if onItsWay {
				b.delayReplies(100 * ms)
			}
			go func() { _, _ = limiter.Allow(t.Context(), "k", limit) }() // buys the lease
			synctest.Wait()
			b.delayReplies(0)
			noError(t, limiter.Block(t.Context(), "k", limit.Resize(5, 0), time.Minute))
			time.Sleep(time.Second)
			wantEqual(t, "Blocked", allow(t, limiter, limit).Blocked, true)
		})
	}
}

func TestThisReplicasChangesEndItsRememberedRefusals(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		limiter, limit := b.replica(redislimit.WithRememberedRefusals(time.Hour)), redislimit.SlidingLog("a", 1, time.Hour)
		both := func() redislimit.Decision {
			d, err := limiter.AllowAll(t.Context(), redislimit.Request{Key: "k", Limit: limit}, redislimit.Request{Key: "k", Limit: redislimit.FixedWindow("b", 9, time.Hour)})
			wantEqual(t, "the error", err, nil)
			return d
		}
		admitted := both()
		wantEqual(t, "Allowed", both().Allowed, false)
		noError(t, limiter.Settle(t.Context(), admitted.Part("a"), 0))
		wantEqual(t, "Allowed after Settle", both().Allowed, true)

		b.delayReplies(100 * ms)
		go both()
		synctest.Wait()
		b.delayReplies(0)
		noError(t, limiter.Reset(t.Context(), "k", limit))
		time.Sleep(time.Second)
		wantEqual(t, "Allowed after a Reset that overtook a refusal", both().Allowed, true)
	})
}

func TestShortcutsKeepOnlyCopiesOfKeysAndNotForLong(t *testing.T) {
	for _, option := range []redislimit.Option{redislimit.WithLease(10, time.Second), redislimit.WithRememberedRefusals(time.Second)} {
		synctest.Test(t, func(t *testing.T) {
			limiter, limit := inMemory(t, option), redislimit.FixedWindow("a", 1, time.Second)
			allow(t, limiter, limit)
			before := liveBytes()
			for i := range 4000 {
				url := fmt.Sprintf("%08d", i) + strings.Repeat("x", 8<<10)
				for range 2 {
					_, err := limiter.Allow(t.Context(), url[:8], limit)
					noError(t, err)
				}
			}
			wantBetween(t, "the bytes in use", liveBytes(), 0, before+8e6)
			time.Sleep(2 * time.Minute)
			wantBetween(t, "the bytes in use later", liveBytes(), 0, before+1.5e6)
		})
	}
}
