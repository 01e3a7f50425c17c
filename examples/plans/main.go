// Plans limits each tenant by what it pays for, a second and a month, under a
// ceiling for the whole service. A plan can change between any two calls.
//
//	go run ./examples/plans -redis localhost:6379
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
)

type plan struct{ perSecond, perMonth int64 }

var (
	free = plan{perSecond: 5, perMonth: 1_000}
	pro  = plan{perSecond: 50, perMonth: 1_000_000}
)

// A tenant is a row of the accounts table.
type tenant struct {
	id         string
	plan       plan
	billingDay int
}

var capacity = redislimit.TokenBucket("service", 100, time.Second, 100)

// admit charges all three limits or none. So a tenant that floods past its own
// rate uses up neither its month nor the capacity that the others share.
func admit(ctx context.Context, limiter *redislimit.Limiter, t tenant) (redislimit.Decision, error) {
	// What was used is stored under the names, so it outlives a change of plan.
	rate := redislimit.TokenBucket("rate", t.plan.perSecond, time.Second, t.plan.perSecond)
	month := redislimit.Quota("month", t.plan.perMonth, redislimit.MonthlyFrom(t.billingDay), time.UTC)
	return limiter.AllowAll(ctx,
		redislimit.Request{Key: t.id, Limit: rate},
		redislimit.Request{Key: t.id, Limit: month},
		redislimit.Request{Key: "all", Limit: capacity},
	)
}

// burst makes 20 calls for t and prints what became of them.
func burst(ctx context.Context, limiter *redislimit.Limiter, t tenant) error {
	var passed, left int64
	for range 20 {
		d, err := admit(ctx, limiter, t)
		if err != nil {
			return err
		}
		if d.Allowed {
			passed++
		}
		left = d.Part("month").Remaining
	}
	fmt.Printf("at %d a second: %d of 20 passed, %d left this month\n", t.plan.perSecond, passed, left)
	return nil
}

func main() {
	addr := flag.String("redis", "localhost:6379", "the address of Redis")
	flag.Parse()

	limiter, err := redislimit.New(redis.NewClient(&redis.Options{Addr: *addr}))
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	for _, p := range []plan{free, pro} {
		if err := burst(context.Background(), limiter, tenant{id: "tenant-1", plan: p, billingDay: 15}); err != nil {
			log.Print(err)
		}
	}
}
