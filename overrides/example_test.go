package overrides_test

import (
	"context"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/overrides"
)

func Example() {
	ctx := context.Background()
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer rdb.Close()

	store, err := overrides.Open(ctx, rdb)
	if err != nil {
		log.Print(err)
		return
	}
	defer store.Close()
	limiter, err := redislimit.New(rdb, redislimit.WithOverrides(store))
	if err != nil {
		log.Print(err)
		return
	}
	defer limiter.Close()

	// For a week, every replica gives acme 500 a second.
	err = store.Set(ctx, overrides.Override{Key: "acme", Limit: "api", N: 500, Until: store.Now().Add(7 * 24 * time.Hour)})
	if err != nil {
		log.Print(err)
		return
	}
	d, err := limiter.Allow(ctx, "acme", redislimit.TokenBucket("api", 100, time.Second, 200))
	log.Print(d.Limit, err)
}
