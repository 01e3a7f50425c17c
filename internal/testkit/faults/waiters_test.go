package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redislimit/redislimit"
)

// startWaiters keeps waiters of every replica in line on a bucket and on a log. The function that
// it returns ends them, and checks that they kept to each limit's pace.
func startWaiters(t *testing.T, limiters []limiter, key string) (finish func()) {
	const n, period, deadline, waiters = 4, 100 * time.Millisecond, time.Second, 12
	limits := []redislimit.Limit{redislimit.TokenBucket(fresh(), n, period, n), redislimit.SlidingLog(fresh(), n, period)}
	var mu sync.Mutex
	admittedAt := map[redislimit.Limit][]time.Time{}

	began := time.Now()
	stop := repeat(t, waiters, func() {
		l, limit, elapsed := limiters[rand.IntN(len(limiters))], limits[rand.IntN(len(limits))], stopwatch()
		ctx, cancel := context.WithTimeout(context.Background(), deadline)
		defer cancel()
		d, err := l.Wait(ctx, key, limit)
		if took := elapsed(); took > deadline+slack {
			t.Errorf("a wait that had %v took %v", deadline, took)
		}
		if d.Allowed != (err == nil) || err != nil && !isOutage(err) && !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a wait ended badly: Allowed %t, error %v", d.Allowed, err)
		}
		if err != nil {
			time.Sleep(callerPause)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		admittedAt[limit] = append(admittedAt[limit], d.At)
	})

	return func() {
		t.Helper()
		stop()
		most := n + int(n*time.Since(began)/period)
		for _, limit := range limits {
			if got := len(admittedAt[limit]); got == 0 || got > most {
				t.Errorf("%v: %d waiters passed, want 1 to %d", limit, got, most)
			}
		}
		inLog := slices.SortedFunc(slices.Values(admittedAt[limits[1]]), time.Time.Compare)
		for i := n; i < len(inLog); i++ {
			if span := inLog[i].Sub(inLog[i-n]); span < period {
				t.Fatalf("%v: %d waiters passed in %v", limits[1], n+1, span)
			}
		}
	}
}
