package redislimit_test

import (
	"context"
	"fmt"
	"time"

	"github.com/redislimit/redislimit"
)

func ExampleTokenBucket() {
	ctx := context.Background()
	noon := time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC)
	limiter, _ := redislimit.NewInMemory(redislimit.WithClock(func() time.Time { return noon }))
	defer limiter.Close()

	api := redislimit.TokenBucket("api", 10, time.Second, 2)
	for range 3 {
		d, _ := limiter.Allow(ctx, "alice", api)
		fmt.Println(d.Allowed, d.Remaining, d.RetryAfter)
	}
	// Output:
	// true 1 0s
	// true 0 0s
	// false 0 100ms
}

func ExampleLeakyBucket() {
	ctx := context.Background()
	noon := time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC)
	limiter, _ := redislimit.NewInMemory(redislimit.WithClock(func() time.Time { return noon }))
	defer limiter.Close()

	mail := redislimit.LeakyBucket("mail", 4, time.Second, 100)
	for range 3 {
		d, _ := limiter.Allow(ctx, "smtp", mail)
		fmt.Println("send in", d.Delay)
	}
	// Output:
	// send in 0s
	// send in 250ms
	// send in 500ms
}

func ExampleQuota() {
	ctx := context.Background()
	noon := time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC)
	limiter, _ := redislimit.NewInMemory(redislimit.WithClock(func() time.Time { return noon }))
	defer limiter.Close()

	exports := redislimit.Quota("exports", 100, redislimit.MonthlyFrom(15), time.UTC)
	d, _ := limiter.Allow(ctx, "acme", exports)
	fmt.Println(d.Remaining, "left until", d.At.Add(d.ResetAfter).UTC().Format(time.DateOnly))
	// Output: 99 left until 2026-03-15
}

func ExampleLimit_Penalty() {
	ctx := context.Background()
	noon := time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC)
	limiter, _ := redislimit.NewInMemory(redislimit.WithClock(func() time.Time { return noon }))
	defer limiter.Close()

	login := redislimit.SlidingLog("login", 1, time.Minute).Penalty(time.Hour)
	for range 2 {
		d, _ := limiter.Allow(ctx, "alice", login)
		fmt.Println(d.Allowed, d.Blocked, d.RetryAfter)
	}
	// Output:
	// true false 0s
	// false true 1h0m0s
}

func ExampleLimit_Shadow() {
	ctx := context.Background()
	noon := time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC)
	limiter, _ := redislimit.NewInMemory(redislimit.WithClock(func() time.Time { return noon }))
	defer limiter.Close()

	trial := redislimit.FixedWindow("search", 1, time.Minute).Shadow()
	for range 2 {
		d, _ := limiter.Allow(ctx, "alice", trial)
		fmt.Println("allowed:", d.Allowed, "would refuse:", d.Shadowed)
	}
	// Output:
	// allowed: true would refuse: false
	// allowed: true would refuse: true
}

// Two limits that differ only in their burst share one bucket. Calls under the smaller burst stop early, which
// keeps the rest for important calls.
func ExampleLimit_Resize_headroom() {
	ctx := context.Background()
	noon := time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC)
	limiter, _ := redislimit.NewInMemory(redislimit.WithClock(func() time.Time { return noon }))
	defer limiter.Close()

	urgent := redislimit.TokenBucket("upstream", 100, time.Second, 100)
	background := urgent.Resize(100, 60) // the same bucket, with a smaller burst

	for _, limit := range []redislimit.Limit{background, urgent} {
		d, _ := limiter.AllowUpTo(ctx, "our-account", limit, 1000)
		fmt.Println(d.Cost, "passed under a burst of", limit.Max())
	}
	// Output:
	// 60 passed under a burst of 60
	// 40 passed under a burst of 100
}
