package redislimit_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
)

func Example() {
	ctx := context.Background()
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	limiter, err := redislimit.New(rdb)
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	api := redislimit.TokenBucket("api", 100, time.Second, 200) // 100 a second, in bursts of up to 200

	d, err := limiter.Allow(ctx, "user-42", api)
	switch {
	case err != nil:
		fmt.Println("no decision:", err)
	case !d.Allowed:
		fmt.Println("come back in", d.RetryAfter)
	default:
		fmt.Println("go ahead;", d.Remaining, "left")
	}
}
