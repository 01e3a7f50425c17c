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
