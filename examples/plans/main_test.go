package main

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/examples/internal/exampletest"
)

// flood makes calls at one instant, checks how many pass, and returns the last
// decision.
func flood(t *testing.T, limiter *redislimit.Limiter, who tenant, calls, want int) *redislimit.Decision {
	t.Helper()
	var last redislimit.Decision
	passed := 0
	for range calls {
		var err error
		if last, err = admit(t.Context(), limiter, who); err != nil {
			t.Fatal(err)
		}
		if last.Allowed {
			passed++
		}
	}
	if passed != want {
		t.Fatalf("%s: %d of %d passed, want %d", who.id, passed, calls, want)
	}
	return &last
}

func TestFloodTakesNothingFromOtherTenants(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := exampletest.NewLimiter(t)
		d := flood(t, limiter, tenant{"noisy", free, 1}, 200, 5)
		if month := d.Part("month").Remaining; d.Limit.Name() != "rate" || month != 995 {
			t.Errorf("refused by %s, with %d left this month", d.Limit.Name(), month)
		}
		flood(t, limiter, tenant{"second", pro, 1}, 50, 50)
		if d := flood(t, limiter, tenant{"third", pro, 1}, 50, 45); d.Limit != capacity {
			t.Errorf("refused by %v, want the service's capacity", d.Limit)
		}
	})
}

func TestMonthRunsOutUntilAnUpgradeOrTheBillingDay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // The clock starts on 1 January 2000.
		limiter := exampletest.NewLimiter(t)
		small := plan{perSecond: 5, perMonth: 10}
		var spent [2]tenant
		for i := range spent {
			spent[i] = tenant{fmt.Sprint("tenant-", i), small, 15}
			for _, want := range []int{5, 5, 0} {
				flood(t, limiter, spent[i], 6, want)
				time.Sleep(time.Second)
			}
		}
		upgrades, waits := spent[0], spent[1]

		upgrades.plan = pro
		if left := flood(t, limiter, upgrades, 60, 50).Part("month").Remaining; left != pro.perMonth-60 {
			t.Errorf("%d left after the upgrade, want the earlier 10 still counted", left)
		}

		d := flood(t, limiter, waits, 1, 0)
		if renewal := time.Now().Add(d.RetryAfter); !renewal.Equal(time.Date(2000, 1, 15, 0, 0, 0, 0, time.UTC)) {
			t.Errorf("the month renews at %v", renewal)
		}
		time.Sleep(d.RetryAfter)
		flood(t, limiter, waits, 6, 5)
	})
}

func TestProgram(t *testing.T) {
	const want = `at 5 a second: 5 of 20 passed, 995 left this month
at 50 a second: 20 of 20 passed, 999975 left this month
`
	if got := exampletest.Output(t, main); got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}
