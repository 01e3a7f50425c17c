package redislimit_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
)

func ExampleWithFailureMode() {
	rdb := redis.NewClient(&redis.Options{})
	_ = rdb.Close() // stands for an outage

	limiter, err := redislimit.New(rdb, redislimit.WithFailureMode(redislimit.FailLocal(4)))
	api := redislimit.TokenBucket("api", 100, time.Second, 200)
	login := redislimit.SlidingLog("login", 5, time.Minute).OnFailure(redislimit.FailClosed())
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	d, _ := limiter.Allow(context.Background(), "alice", api)
	fmt.Println(d.Allowed, d.Degraded, d.Remaining)
	_, err = limiter.Allow(context.Background(), "alice", login)
	fmt.Println(errors.Is(err, redislimit.ErrUnavailable))
	// Output:
	// true true 49
	// true
}

func ExampleWithLease() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	limiter, err := redislimit.New(rdb,
		redislimit.WithRememberedRefusals(time.Second),
		redislimit.WithLease(1000, 100*time.Millisecond),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()
}
