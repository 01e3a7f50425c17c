package redislimit_test

import (
	"context"
	"fmt"
	"time"

	"github.com/redislimit/redislimit"
)

func ExampleLimiter_AllowUpTo() {
	ctx := context.Background()
	limiter, _ := redislimit.NewInMemory()
	defer limiter.Close()

	d, _ := limiter.AllowUpTo(ctx, "acme", redislimit.FixedWindow("sms", 100, time.Hour), 250)
	fmt.Println("send", d.Cost, "of 250")
	// Output: send 100 of 250
}

func ExampleLimiter_AllowAll() {
	ctx := context.Background()
	noon := time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC)
	limiter, _ := redislimit.NewInMemory(redislimit.WithClock(func() time.Time { return noon }))
	defer limiter.Close()

	perUser := redislimit.TokenBucket("user", 1, time.Second, 1)
	perTenant := redislimit.Quota("tenant", 1000, redislimit.Daily, nil)
	for range 2 {
		d, _ := limiter.AllowAll(ctx,
			redislimit.Request{Key: redislimit.Key("acme", "alice"), Limit: perUser},
			redislimit.Request{Key: "acme", Limit: perTenant},
		)
		fmt.Println(d.Allowed, "by", d.Limit.Name(), "- the tenant has", d.Part("tenant").Remaining)
	}
	// Output:
	// true by user - the tenant has 999
	// false by user - the tenant has 999
}

func ExampleLimiter_Acquire() {
	ctx := context.Background()
	limiter, _ := redislimit.NewInMemory()
	defer limiter.Close()

	reports := redislimit.Concurrency("reports", 1, 30*time.Second)
	permit, first, _ := limiter.Acquire(ctx, "acme", reports)
	_, second, _ := limiter.Acquire(ctx, "acme", reports)
	_ = permit.Release(ctx)
	_, third, _ := limiter.Acquire(ctx, "acme", reports)
	fmt.Println(first.Allowed, second.Allowed, third.Allowed)
	// Output: true false true
}
