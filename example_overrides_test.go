package redislimit_test

import (
	"context"
	"fmt"
	"time"

	"github.com/redislimit/redislimit"
)

// contracts gives chosen customers more exports. Package overrides keeps such numbers in Redis instead.
type contracts map[string]int64

func (c contracts) Override(key string, limit redislimit.Limit) redislimit.Limit {
	if n, ok := c[key]; ok && limit.Name() == "exports" {
		return limit.Resize(n, 0)
	}
	return limit
}

func ExampleWithOverrides() {
	limiter, _ := redislimit.NewInMemory(redislimit.WithOverrides(contracts{"acme": 500}))
	defer limiter.Close()

	exports := redislimit.Quota("exports", 100, redislimit.Monthly, time.UTC)
	for _, customer := range []string{"acme", "globex"} {
		d, _ := limiter.Allow(context.Background(), customer, exports)
		fmt.Println(customer, "has", d.Remaining, "left of", d.Limit.Max())
	}
	// Output:
	// acme has 499 left of 500
	// globex has 99 left of 100
}
