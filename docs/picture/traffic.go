package main

import (
	"context"
	"slices"
	"time"

	"github.com/redislimit/redislimit"
)

// A caller makes calls at set times, which count from the picture's start.
type caller struct {
	name  string
	limit redislimit.Limit
	calls []time.Duration

	admitted []time.Duration // when each goes on, after any delay
	refused  []time.Duration
}

// every returns times that are gap apart, from start until before end.
func every(gap, start, end time.Duration) (times []time.Duration) {
	for t := start; t < end; t += gap {
		times = append(times, t)
	}
	return times
}

// decide has a limiter decide the callers' calls, all on one key.
func decide(callers ...*caller) error {
	var now time.Duration
	limiter, err := redislimit.NewInMemory(redislimit.WithClock(func() time.Time { return time.Unix(1e9, 0).Add(now) }))
	if err != nil {
		return err
	}
	defer limiter.Close()

	for ; now < span; now += time.Millisecond {
		for _, c := range callers {
			if !slices.Contains(c.calls, now) {
				continue
			}
			d, err := limiter.Allow(context.Background(), "key", c.limit)
			switch {
			case err != nil:
				return err
			case d.Allowed:
				c.admitted = append(c.admitted, now+d.Delay)
			default:
				c.refused = append(c.refused, now)
			}
		}
	}
	return nil
}
