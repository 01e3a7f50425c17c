package redislimit_test

import (
	"context"
	"encoding/json"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit"
)

func TestChargeCountsPastTheLimitAndWhileBlocked(t *testing.T) {
	for _, limit := range append(rates(100)[2:], redislimit.TokenBucket("a", 1, time.Hour, 100), redislimit.Quota("a", 100, redislimit.Monthly, nil)) {
		_, limiter := stoppedAtNoon(t)
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		noError(t, limiter.Block(t.Context(), "k", limit, time.Minute))
		d, err := limiter.Charge(cancelled, "k", limit, 150)
		if noError(t, err); !d.Allowed || d.Cost != 150 || d.Used != 150 || d.Remaining != 0 {
			t.Errorf("%v gave %+v", limit, d)
		}

		noError(t, limiter.Unblock(t.Context(), "k", limit))
		inDebt, err := limiter.AllowN(t.Context(), "k", limit, 0)
		if noError(t, err); inDebt.Allowed || inDebt.Blocked || inDebt.Used != 150 {
			t.Errorf("%v gave %+v for a cost of 0 in debt", limit, inDebt)
		}
		noError(t, limiter.Settle(t.Context(), &d, 1))
		wantEqual(t, "Used after Settle", d.Used, 1)
	}
}

func TestAnUnusedKeyHasAPeriodEnd(t *testing.T) {
	_, limiter := stoppedAtNoon(t)
	for limit, want := range map[redislimit.Limit]time.Time{
		redislimit.Quota("a", 5, redislimit.MonthlyFrom(15), nil): time.Date(2026, time.March, 15, 0, 0, 0, 0, time.UTC),
		redislimit.FixedWindow("a", 5, time.Hour):                 noon.Add(time.Hour),
		redislimit.SlidingLog("a", 5, time.Hour):                  {},
	} {
		wantEqual(t, limit.String()+": PeriodEnd", peek(t, limiter, limit).PeriodEnd.UTC(), want)
	}
}

func TestResizeKeepsToTheRanges(t *testing.T) {
	bucket, log := redislimit.TokenBucket("a", 10, time.Second, 25), redislimit.SlidingLog("a", 10, time.Second)
	for _, tt := range [][2]redislimit.Limit{
		{bucket.Resize(30, 0), redislimit.TokenBucket("a", 30, time.Second, 75)},
		{bucket.Resize(1, 0), redislimit.TokenBucket("a", 1, time.Second, 3)},
		{bucket.Resize(-5, -5), redislimit.TokenBucket("a", 1, time.Second, 1)},
		{bucket.Resize(1, math.MaxInt64), redislimit.TokenBucket("a", 1, time.Second, 36525*86400)},
		{bucket.Resize(math.MaxInt64, 0), redislimit.TokenBucket("a", trillion, time.Second, trillion)},
		{log.Penalty(time.Hour).Resize(trillion, 7), redislimit.SlidingLog("a", 1_000_000, time.Second).Penalty(time.Hour)},
		{redislimit.Unlimited("a").Resize(5, 5), redislimit.Unlimited("a")},
		{redislimit.FixedWindow("a", 0, time.Second).Resize(5, 5), redislimit.FixedWindow("a", 0, time.Second)},
	} {
		wantEqual(t, "the limit", tt[0], tt[1])
	}
}

func TestAnOverrideReachesLeasesAndRememberedRefusals(t *testing.T) {
	var overrides overrideFunc
	_, limiter := stoppedAtNoon(t, redislimit.WithOverrides(&overrides), redislimit.WithLease(10, time.Hour), redislimit.WithRememberedRefusals(time.Hour))
	limit := redislimit.FixedWindow("a", 100, time.Hour)
	for range 101 {
		allow(t, limiter, limit)
	}
	overrides.set(func(l redislimit.Limit) redislimit.Limit { return l.Resize(1000, 0) })
	d := allow(t, limiter, limit)
	if !d.Allowed || d.Used != 101 || d.Limit.Max() != 1000 {
		t.Errorf("with a higher n: %+v", d)
	}
	for range 20 {
		allow(t, limiter, limit)
	}
	overrides.set(func(l redislimit.Limit) redislimit.Limit { return l.Resize(1000, 0).Ban(time.Now().Add(time.Hour)) })
	wantEqual(t, "Blocked under a ban", allow(t, limiter, limit).Blocked, true)
}

func TestABanRefusesWithoutRedis(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		limiter, until := b.replica(), time.Now().Add(time.Hour)
		limit := redislimit.SlidingLog("a", 5, 2*time.Hour)
		allow(t, limiter, limit)
		if d := peek(t, limiter, limit.Ban(until)); !d.Blocked || d.Used != 1 {
			t.Errorf("Peek gave %+v", d)
		}
		wantEqual(t, "a shadow's Shadowed", allow(t, limiter, limit.Shadow().Ban(until)).Shadowed, false)

		b.down.Store(true)
		for _, banned := range []redislimit.Limit{limit.Ban(until), redislimit.Unlimited("staff").Ban(until)} {
			if d := allow(t, limiter, banned); d.Allowed || !d.Blocked || d.Degraded || d.RetryAfter != time.Hour {
				t.Errorf("%v gave %+v", banned, d)
			}
		}
		d, err := limiter.AllowAll(t.Context(), redislimit.Request{Key: "other", Limit: limit}, redislimit.Request{Key: "k", Limit: limit.Ban(until)})
		noError(t, err)
		wantEqual(t, "AllowAll's Blocked", d.Blocked, true)
		time.Sleep(time.Hour)
		wantEqual(t, "Allowed at its end", allow(t, limiter, redislimit.Unlimited("staff").Ban(until)).Allowed, true)
	})
}

func TestAnOperatorCanUseALongKeyAsScanGivesIt(t *testing.T) {
	limiter, limit, ctx := inMemory(t), redislimit.SlidingLog("a", 5, time.Hour), t.Context()
	long := strings.Repeat("x", 200)
	_, err := limiter.AllowN(ctx, long, limit, 5)
	noError(t, err)
	var hash string
	for d, err := range limiter.Scan(ctx, limit) {
		noError(t, err)
		hash = d.Key
	}
	look := func(key string) redislimit.Decision {
		d, err := limiter.Peek(ctx, key, limit)
		noError(t, err)
		return d
	}
	wantEqual(t, "Used", look(hash).Used, 5)
	noError(t, limiter.Reset(ctx, hash, limit))
	wantEqual(t, "Used after Reset", look(long).Used, 0)
	noError(t, limiter.Block(ctx, hash, limit, time.Hour))
	wantEqual(t, "Blocked", look(long).Blocked, true)
	d, err := limiter.Allow(ctx, hash, limit)
	noError(t, err)
	wantEqual(t, "Blocked, for a short key that looks the same", d.Blocked, true)
}

func TestADecisionReadsAsJSON(t *testing.T) {
	text, err := json.Marshal(allow(t, inMemory(t), redislimit.TokenBucket("api", 100, time.Second, 200)))
	noError(t, err)
	const want = `"Limit":{"Name":"api","Algorithm":"token_bucket","N":100,"Max":200,"Per":1000000000,"Description":"api: 100/1s, burst 200 (token bucket)"}`
	if !strings.Contains(string(text), want) {
		t.Errorf("got %s", text)
	}
	var back redislimit.Decision
	noError(t, json.Unmarshal(text, &back))
	wantEqual(t, "Remaining", back.Remaining, 199)
}

func TestAllowUpToFailsOpenByAtMostTheLimit(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		b.down.Store(true)
		d, err := b.replica(redislimit.WithFailureMode(redislimit.FailOpen())).AllowUpTo(t.Context(), "k", redislimit.TokenBucket("a", 1, time.Second, 10), math.MaxInt64)
		noError(t, err)
		wantEqual(t, "Cost", d.Cost, 10)
	})
}

func TestAWholeSettleKeepsItsDeadline(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble) {
		limiter := b.replica()
		var reqs []redislimit.Request
		for _, limit := range rates(100)[:4] {
			reqs = append(reqs, redislimit.Request{Key: "k", Limit: limit})
		}
		d, err := limiter.AllowAll(t.Context(), reqs...)
		noError(t, err)
		b.delayReplies(2 * time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), 600*ms)
		defer cancel()
		start := time.Now()
		wantError(t, limiter.Settle(ctx, &d, 0), context.DeadlineExceeded)
		wantEqual(t, "the time taken", time.Since(start), 600*ms)
		time.Sleep(5 * time.Second)
	})
}

func TestAPermitThatIsReturnedIsHeld(t *testing.T) {
	limit := redislimit.Concurrency("jobs", 1, 200*ms)
	inBubble(t, func(t *testing.T, b *bubble) {
		limiter := b.replica()
		peek(t, limiter, limit)
		b.delayReplies(400 * ms)
		permit, d, err := limiter.Acquire(t.Context(), "k", limit)
		wantError(t, err, redislimit.ErrUnavailable, "too late")
		wantEqual(t, "a permit or an admission", permit != nil || d.Allowed, false)
		time.Sleep(time.Second)
	})
	inBubble(t, func(t *testing.T, b *bubble) {
		b.down.Store(true)
		permit := acquire(t, b.replica(redislimit.WithFailureMode(redislimit.FailLocal(1))), limit)
		time.Sleep(time.Second)
		synctest.Wait()
		wantEqual(t, "a local permit, given after the timeout, is held", permit != nil && !isLost(permit), true)
	})
}
