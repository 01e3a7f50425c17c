package redislimit_test

import (
	"context"
	"fmt"
	"time"

	"github.com/redislimit/redislimit"
)

func ExampleFairShare() {
	now := time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC)
	limiter, _ := redislimit.NewInMemory(redislimit.WithClock(func() time.Time { return now }))
	defer limiter.Close()

	pool := redislimit.FairShare("gpu", 10, time.Second, 10)
	admitted := map[string]int{}
	call := func(tenant string) {
		if d, _ := limiter.Allow(context.Background(), "gpu-pool", pool.For(tenant, 1)); d.Allowed {
			admitted[tenant]++
		}
	}

	// For ten seconds, one tenant calls 100 times a second and another twice.
	for tick := range 1000 {
		call("hog")
		if tick%50 == 25 {
			call("small")
		}
		now = now.Add(10 * time.Millisecond)
	}
	fmt.Println("small got", admitted["small"], "of its 20")
	fmt.Println("the hog got the rest:", admitted["hog"] >= 80)
	// Output:
	// small got 20 of its 20
	// the hog got the rest: true
}
