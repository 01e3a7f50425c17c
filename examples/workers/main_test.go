package main

import (
	"context"
	"math"
	"regexp"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit/examples/internal/exampletest"
)

func accept(context.Context, tenant) (time.Duration, error) { return 0, nil }

func TestTenantsShareTheRateByWeight(t *testing.T) {
	const jobs = 500 // in ten seconds
	for name, tenants := range map[string][]tenant{
		"alone":    {{"a", 1, 1}},
		"a hog":    {{"a", 1, 100}, {"b", 1, 1}, {"c", 1, 1}},
		"weighted": {{"a", 1, 100}, {"b", 3, 1}},
	} {
		synctest.Test(t, func(t *testing.T) {
			delivered := work(exampletest.NewLimiter(t), tenants, 10*time.Second, accept)
			var weights int
			var total int64
			for i, tenant := range tenants {
				weights, total = weights+tenant.weight, total+delivered[i].Load()
			}
			if total > jobs+pool.Max() {
				t.Errorf("%s: %d jobs are more than the upstream allows", name, total)
			}
			for i, tenant := range tenants {
				if got, want := float64(delivered[i].Load()), float64(jobs*tenant.weight/weights); math.Abs(got-want) > want/10 {
					t.Errorf("%s: %s got %v jobs, want about %v", name, tenant.id, got, want)
				}
			}
		})
	}
}

func TestOneRefusalPausesEveryWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pause = 30 * time.Second
		start := time.Now()
		var mu sync.Mutex
		var refusedAt time.Time
		var atResume int64
		send := func(context.Context, tenant) (time.Duration, error) {
			mu.Lock()
			defer mu.Unlock()
			switch since := time.Since(refusedAt); {
			case refusedAt.IsZero() && time.Since(start) > time.Second:
				refusedAt = time.Now()
				return pause, nil
			case since > 0 && since < pause:
				t.Errorf("a call came %v into the pause", since)
			case since == pause:
				atResume++
			}
			return 0, nil
		}
		work(exampletest.NewLimiter(t), []tenant{{"a", 1, 100}, {"b", 1, 1}}, pause+2*time.Second, send)
		if atResume == 0 || atResume > pool.Max() {
			t.Errorf("%d calls came as the pause ended, want 1 to %d", atResume, pool.Max())
		}
	})
}

// The clock stands still, so only the burst is handed out.
func TestProgram(t *testing.T) {
	want := regexp.MustCompile(`^hog +workers: 100  jobs: [1-9]\nsmall .*\ntiny .*\n$`)
	if got := exampletest.Output(t, main, "-for", "2s"); !want.MatchString(got) {
		t.Errorf("got:\n%s", got)
	}
}
