// Workers shares an upstream's rate limit fairly among tenants, and with every
// other copy of itself. A tenant gains nothing by running more workers. When the
// upstream asks one worker to back off, all of them do.
//
//	go run ./examples/workers -redis localhost:6379
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
)

const account = "our-account"

var (
	pool = redislimit.FairShare("mail", 50, time.Second, 10)
	// A block on a FairShare stops only one member, so pausing everyone takes a second limit.
	upstream = redislimit.TokenBucket("mail-upstream", 50, time.Second, 10)
)

// A tenant is a row of the accounts table.
type tenant struct {
	id      string
	weight  int
	workers int
}

// A sender makes one call upstream. If that is refused, it returns the reply's
// Retry-After.
type sender func(context.Context, tenant) (retryAfter time.Duration, err error)

// deliver sends one job in the tenant's turn, and again if the upstream refuses it.
func deliver(ctx context.Context, limiter *redislimit.Limiter, t tenant, send sender) error {
	for {
		_, _, err := limiter.WaitAll(ctx,
			redislimit.Request{Key: account, Limit: pool.For(t.id, t.weight)},
			redislimit.Request{Key: account, Limit: upstream},
		)
		if err != nil {
			return err
		}
		retryAfter, err := send(ctx, t)
		if retryAfter <= 0 {
			return err
		}
		if err := limiter.Block(ctx, account, upstream, retryAfter); err != nil {
			return err
		}
	}
}

// work keeps every tenant's workers busy for a while, and counts each tenant's jobs.
func work(limiter *redislimit.Limiter, tenants []tenant, duration time.Duration, send sender) []atomic.Int64 {
	ctx, stop := context.WithCancel(context.Background())
	time.AfterFunc(duration, stop)

	delivered := make([]atomic.Int64, len(tenants))
	var workers sync.WaitGroup
	for i, t := range tenants {
		for range t.workers {
			workers.Go(func() {
				for ctx.Err() == nil {
					if err := deliver(ctx, limiter, t, send); err == nil {
						delivered[i].Add(1)
					} else if ctx.Err() == nil {
						log.Printf("a worker of %s stops: %v", t.id, err)
						return
					}
				}
			})
		}
	}
	workers.Wait()
	return delivered
}

func main() {
	addr := flag.String("redis", "localhost:6379", "the address of Redis")
	duration := flag.Duration("for", 3*time.Second, "how long to work")
	flag.Parse()

	limiter, err := redislimit.New(redis.NewClient(&redis.Options{Addr: *addr}))
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	tenants := []tenant{{"hog", 1, 100}, {"small", 1, 1}, {"tiny", 1, 1}}
	delivered := work(limiter, tenants, *duration, func(context.Context, tenant) (time.Duration, error) { return 0, nil })
	for i, t := range tenants {
		fmt.Printf("%-5s  workers: %3d  jobs: %d\n", t.id, t.workers, delivered[i].Load())
	}
}
