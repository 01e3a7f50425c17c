package redislimit_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redislimit/redislimit"
)

func ExampleLimiter_Wait() {
	limiter, _ := redislimit.NewInMemory()
	defer limiter.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()

	geocoder := redislimit.TokenBucket("geocoder", 100, time.Second, 1)
	for range 2 {
		_, err := limiter.Wait(ctx, "our-account", geocoder) // the second sleeps for 10 ms
		fmt.Println(err)
	}

	// A wait that would outlast the deadline fails at once.
	reports := redislimit.TokenBucket("reports", 1, time.Hour, 1)
	for range 2 {
		_, err := limiter.Wait(ctx, "our-account", reports)
		fmt.Println("too late:", errors.Is(err, context.DeadlineExceeded))
	}
	// Output:
	// <nil>
	// <nil>
	// too late: false
	// too late: true
}

func ExampleLimiter_WaitAll() {
	ctx := context.Background()
	limiter, _ := redislimit.NewInMemory()
	defer limiter.Close()

	pace := redislimit.TokenBucket("pace", 100, time.Second, 1)
	daily := redislimit.SlidingLog("daily", 1000, 24*time.Hour)
	connections := redislimit.Concurrency("connections", 4, 30*time.Second)
	for range 3 {
		permit, d, err := limiter.WaitAll(ctx,
			redislimit.Request{Key: "geocoder", Limit: pace},
			redislimit.Request{Key: "geocoder", Limit: daily},
			redislimit.Request{Key: "geocoder", Limit: connections},
		)
		if err != nil {
			fmt.Println(err)
			return
		}
		fmt.Println("calling, with", d.Part("daily").Remaining, "left")
		_ = permit.Release(ctx)
	}
	// Output:
	// calling, with 999 left
	// calling, with 998 left
	// calling, with 997 left
}
