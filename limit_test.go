package redislimit_test

import (
	"context"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	. "github.com/redislimit/redislimit" //nolint:revive // the tables read better without the prefix
)

const (
	trillion = 1_000_000_000_000
	days400  = 400 * 24 * time.Hour
)

func TestInvalidLimitsSayWhatIsWrong(t *testing.T) {
	limiter := inMemory(t)
	for phrase, limit := range map[string]Limit{
		"zero Limit":                               {},
		`name is "", want 1 to 64`:                 FixedWindow("", 1, time.Second),
		`name is "a:b"`:                            Unlimited("a:b"),
		`name is "a@"`:                             Unlimited("a@"),
		`name is "aaaa`:                            Unlimited(strings.Repeat("a", 65)),
		"n is -1, want 0 to 1000000000000":         FixedWindow("a", -1, time.Second),
		"n is 1000000000001":                       TokenBucket("a", trillion+1, time.Second, 1),
		"n is 1000001, want 0 to 1000000":          SlidingLog("a", 1_000_001, time.Second),
		"n is 2000000000000, want 0 to 1000000":    SlidingLog("a", 2*trillion, time.Second),
		"window is 999µs, want 1ms to 400 days":    FixedWindow("a", 1, 999*time.Microsecond),
		"window is 9600h0m0.000000001s":            SlidingLog("a", 1, days400+1),
		"window is -1s":                            SlidingWindow("a", 1, -time.Second, time.Second),
		"precision is 0s":                          SlidingWindow("a", 1, time.Second, 0),
		"precision is 300ms":                       SlidingWindow("a", 1, time.Second, 300*time.Millisecond),
		"precision is 500µs":                       SlidingWindow("a", 1, time.Second, 500*time.Microsecond),
		"precision is 2s":                          SlidingWindow("a", 1, time.Second, 2*time.Second),
		"precision is -2562047h":                   SlidingWindow("a", 1, time.Second, math.MinInt64),
		"per is 0s":                                TokenBucket("a", 1, 0, 1),
		"burst is 0, want 1 to":                    TokenBucket("a", 1, time.Second, 0),
		"capacity is -9223372036854775808":         LeakyBucket("a", 1, time.Second, math.MinInt64),
		"burst is 36526, want one that drains":     TokenBucket("a", 1, 24*time.Hour, 36526),
		"ttl is 99ms, want 100ms":                  Concurrency("a", 1, 99*time.Millisecond),
		"zone is time.Local":                       Quota("a", 1, Daily, time.Local),
		"day is 32, want 1 to 31":                  Quota("a", 1, MonthlyFrom(32), nil),
		"day is -1":                                Quota("a", 1, MonthlyFrom(-1), nil),
		"period is Period(0)":                      Quota("a", 1, 0, nil),
		"penalty is -1s":                           FixedWindow("a", 1, time.Second).Penalty(-time.Second),
		"FromFirstRequest is only for":             Quota("a", 1, Daily, nil).FromFirstRequest(),
		"FailLocal's replicas is 0, want at least": FixedWindow("a", 1, time.Second).OnFailure(FailLocal(0)),
	} {
		t.Run(phrase, func(t *testing.T) {
			wantError(t, limit.Validate(), ErrInvalid, phrase)
			d, err := limiter.Allow(t.Context(), "k", limit)
			wantError(t, err, ErrInvalid, phrase)
			wantEqual(t, "Allowed", d.Allowed, false)
			if limit.String() == "" {
				t.Error("String is empty")
			}
		})
	}
}

func TestLimitsDescribeThemselves(t *testing.T) {
	for want, limit := range map[string]Limit{
		"api: 100/1s, burst 200 (token bucket)":                     TokenBucket("api", 100, time.Second, 200),
		"A.z-0_9: 0/1ms, capacity 0 (leaky bucket)":                 LeakyBucket("A.z-0_9", 0, time.Millisecond, 0),
		"a: 1/24h, burst 36525 (token bucket)":                      TokenBucket("a", 1, 24*time.Hour, 36525),
		"a: 1000000000000/9600h (fixed window, from first request)": FixedWindow("a", trillion, days400).FromFirstRequest(),
		"login: 5/15m (sliding log, penalty 1h30m, shadow)":         SlidingLog("login", 5, 15*time.Minute).Penalty(90 * time.Minute).Shadow(),
		"a: 600/10s, precision 10ms (sliding window)":               SlidingWindow("a", 600, 10*time.Second, 10*time.Millisecond),
		"plan: 9/month from day 31, UTC (quota)":                    Quota("plan", 9, MonthlyFrom(31), nil),
		"jobs: 4 at once, ttl 100ms (concurrency)":                  Concurrency("jobs", 4, 100*time.Millisecond),
		"staff: unlimited":                                          Unlimited("staff"),
	} {
		wantEqual(t, "String", limit.String(), want)
		wantEqual(t, want+": Validate", limit.Validate(), nil)
	}
}

func TestCallsThatMakeNoSenseChargeNothing(t *testing.T) {
	server, limiter := stoppedAtNoon(t)
	const secret = "s3cr3t"
	ctx, rate, permits := t.Context(), FixedWindow("rate", 5, time.Hour), Concurrency("permits", 5, time.Hour)
	one := Request{Key: secret, Limit: rate}
	second := func(_ Decision, err error) error { return err }
	third := func(_ *Permit, _ Decision, err error) error { return err }
	peeked, err := limiter.Peek(ctx, secret, rate)
	noError(t, err)
	var noContext context.Context

	for _, test := range []struct {
		err    error
		kind   error
		phrase string
	}{
		{second(limiter.Allow(ctx, "", rate)), ErrInvalid, "key is empty"},
		{second(limiter.Allow(noContext, secret, rate)), ErrInvalid, "context is nil"},
		{second(limiter.AllowN(ctx, secret, rate, -1)), ErrInvalid, "cost is -1, want 0 to 5"},
		{second(limiter.AllowN(ctx, secret, rate, 6)), ErrTooLarge, "cost is 6, want 0 to 5"},
		{second(limiter.WaitN(ctx, secret, rate, math.MaxInt64)), ErrTooLarge, "want 0 to 5"},
		{second(limiter.Allow(ctx, secret, permits)), ErrInvalid, "call Acquire"},
		{second(limiter.AllowUpTo(ctx, secret, permits, 2)), ErrInvalid, "call Acquire"},
		{second(limiter.Wait(ctx, secret, permits)), ErrInvalid, "call Acquire"},
		{second(limiter.AllowAll(ctx, one, Request{Key: secret, Limit: permits})), ErrInvalid, "AcquireAll"},
		{second(limiter.AllowAll(ctx)), ErrInvalid, "0 requests, want 1 to 64"},
		{second(limiter.AllowAll(ctx, slices.Repeat([]Request{one}, 65)...)), ErrInvalid, "65 requests"},
		{second(limiter.AllowAll(ctx, slices.Repeat([]Request{one}, 6)...)), ErrTooLarge, "cost is 6"},
		{second(limiter.AllowAll(ctx, one, Request{Key: secret, Limit: rate, Cost: math.MaxInt64})), ErrTooLarge, "want 0 to 5"},
		{second(limiter.AllowAll(ctx, one, Request{Key: secret, Limit: FixedWindow("rate", 6, time.Hour)})), ErrInvalid, "different numbers"},
		{third(limiter.Acquire(ctx, secret, rate)), ErrInvalid, "call Allow"},
		{third(limiter.AcquireAll(ctx, Request{Key: secret, Limit: permits, Cost: 2})), ErrInvalid, "want 0 or 1"},
		{limiter.Settle(ctx, nil, 1), ErrInvalid, "decision is nil"},
		{limiter.Settle(ctx, &Decision{}, 1), ErrInvalid, "only an admitted call"},
		{limiter.Settle(ctx, &peeked, 1), ErrInvalid, "only an admitted call"},
		{limiter.Block(ctx, secret, rate, -time.Second), ErrInvalid, "duration is -1s"},
		{limiter.Block(ctx, secret, Unlimited("staff"), time.Second), ErrInvalid, "Unlimited"},
	} {
		wantError(t, test.err, test.kind, test.phrase)
		if strings.Contains(test.err.Error(), secret) {
			t.Errorf("%q shows the key", test.err)
		}
	}
	wantEqual(t, "the number of keys", len(server.Keys()), 0)
}

func TestInvalidOptionsSayWhatIsWrong(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:1"})
	defer client.Close()
	for phrase, option := range map[string]Option{
		"option 1 is nil":              nil,
		`prefix is ""`:                 WithPrefix(""),
		"without braces":               WithPrefix("{rl}"),
		"timeout is 0s":                WithTimeout(0),
		"replicas is -1":               WithFailureMode(FailLocal(-1)),
		"observer is nil":              WithObserver(nil),
		"max keys is 0":                WithMaxKeys(0),
		"WithClock is for NewInMemory": WithClock(time.Now),
		"max age is -1s":               WithRememberedRefusals(-time.Second),
		"units is 0":                   WithLease(0, time.Second),
		"max age is 0s":                WithLease(10, 0),
	} {
		_, err := New(client, option)
		wantError(t, err, ErrInvalid, phrase)
	}
	for _, client := range []redis.UniversalClient{nil, (*redis.Client)(nil)} {
		_, err := New(client)
		wantError(t, err, ErrInvalid, "client is nil")
	}
}

func TestUnlimitedAndSuspendedLimitsNeedNoRedis(t *testing.T) {
	server, limiter := stoppedAtNoon(t)
	d, err := limiter.AllowN(t.Context(), "k", Unlimited("staff"), math.MaxInt64)
	noError(t, err)
	wantEqual(t, "unlimited's Allowed", d.Allowed, true)
	noError(t, limiter.Settle(t.Context(), &d, 7))
	wantEqual(t, "the settled Cost", d.Cost, 7)

	_, err = limiter.WaitN(t.Context(), "k", TokenBucket("unpaid", 0, time.Hour, 0), 99)
	wantError(t, err, ErrSuspended)
	d, err = limiter.AllowN(t.Context(), "k", TokenBucket("unpaid", 0, time.Hour, 0), 99)
	noError(t, err)
	wantEqual(t, "suspended's Allowed", d.Allowed, false)
	wantEqual(t, "RetryAfter", d.RetryAfter, time.Hour)
	wantEqual(t, "commands", server.CommandCount(), 0)
}

func TestDifferentPartsGiveDifferentKeys(t *testing.T) {
	alphabet := []string{"", "a", ":", `\`, `\:`, `:\`, "a:", `\\`}
	lists := [][]string{nil}
	for i := 0; len(lists[i]) < 3; i++ {
		for _, part := range alphabet {
			lists = append(lists, append(slices.Clone(lists[i]), part))
		}
	}
	seen := map[string][]string{}
	for _, parts := range lists {
		if other, taken := seen[Key(parts...)]; taken {
			t.Errorf("%q and %q both give %q", parts, other, Key(parts...))
		}
		seen[Key(parts...)] = parts
	}
	wantEqual(t, "a plain key", Key("acme", "alice"), "acme:alice")
}
