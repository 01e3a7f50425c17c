package redislimit_test

import (
	"context"
	"fmt"
	"time"

	"github.com/redislimit/redislimit"
)

func ExampleLimiter_Settle() {
	ctx := context.Background()
	noon := time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC)
	limiter, _ := redislimit.NewInMemory(redislimit.WithClock(func() time.Time { return noon }))
	defer limiter.Close()

	tokens := redislimit.TokenBucket("tokens", 10_000, time.Minute, 10_000)
	d, _ := limiter.AllowN(ctx, "acme", tokens, 4000) // the estimate
	_ = limiter.Settle(ctx, &d, 1500)                 // what it came to
	fmt.Println(d.Cost, d.Remaining)
	// Output: 1500 8500
}

func ExampleLimiter_Charge() {
	ctx := context.Background()
	noon := time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC)
	limiter, _ := redislimit.NewInMemory(redislimit.WithClock(func() time.Time { return noon }))
	defer limiter.Close()

	// The size of a download is known only once it has been sent.
	megabytes := redislimit.Quota("megabytes", 1000, redislimit.Monthly, time.UTC)
	d, _ := limiter.Charge(ctx, "acme", megabytes, 1200)
	fmt.Println(d.Used, "used of", d.Limit.Max(), "until", d.PeriodEnd.UTC().Format(time.DateOnly))

	d, _ = limiter.AllowN(ctx, "acme", megabytes, 0) // asks only whether the key is in debt or blocked
	fmt.Println("another download may start:", d.Allowed)
	// Output:
	// 1200 used of 1000 until 2026-04-01
	// another download may start: false
}

func ExampleLimiter_Unblock() {
	ctx := context.Background()
	noon := time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC)
	limiter, _ := redislimit.NewInMemory(redislimit.WithClock(func() time.Time { return noon }))
	defer limiter.Close()

	exports := redislimit.Quota("exports", 100, redislimit.Monthly, time.UTC)
	_, _ = limiter.AllowN(ctx, "acme", exports, 40)
	_ = limiter.Block(ctx, "acme", exports, time.Hour)
	d, _ := limiter.Peek(ctx, "acme", exports)
	fmt.Println("blocked:", d.Blocked, "used:", d.Used)

	_ = limiter.Unblock(ctx, "acme", exports) // Reset would also forget the 40.
	d, _ = limiter.Peek(ctx, "acme", exports)
	fmt.Println("blocked:", d.Blocked, "used:", d.Used)
	// Output:
	// blocked: true used: 40
	// blocked: false used: 40
}
