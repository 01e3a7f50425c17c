package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// An action takes one turn, and reports whether it was admitted.
type action func(context.Context, turn) (bool, error)

// A contender is a limiter under a load.
type contender struct {
	name string
	load
	keyspace keyspace
	do       action
}

// replicated gives each caller one of n replicas' actions.
func replicated(n int, newReplica func() (action, error)) (action, error) {
	replicas := make([]action, n)
	for i := range replicas {
		var err error
		if replicas[i], err = newReplica(); err != nil {
			return nil, err
		}
	}
	if n == 1 {
		return replicas[0], nil
	}
	return func(ctx context.Context, t turn) (bool, error) { return replicas[t.caller%n](ctx, t) }, nil
}

// crowd runs n callers at once, each on a cancellable context of its own, as a
// server's handlers are. The first error ends them all.
func crowd(ctx context.Context, n int, caller func(ctx context.Context, id int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for id := range n {
		group.Go(func() error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			return caller(ctx, id)
		})
	}
	return group.Wait()
}

// fillKeys calls on every key, so that the rounds meet keys that exist. The
// passes don't overlap, which gives a log an entry for each.
func (c *contender) fillKeys(ctx context.Context, do action) error {
	for pass := range c.fill {
		err := crowd(ctx, min(mainCallers, c.keys), func(ctx context.Context, id int) error {
			for index := id; index < c.keys; index += mainCallers {
				if _, err := do(ctx, c.keyspace.turn(index, pass, id)); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("%s: filling the keys: %w", c.name, err)
		}
	}
	return nil
}

// A tally is what the callers of one round saw.
type tally struct {
	latencies []time.Duration // one for each decision
	admitted  int
	elapsed   time.Duration
}

// drive runs the callers for a time. With a pace of 0, each calls again as soon
// as it is answered. Otherwise that many calls a second arrive on a fixed
// schedule, and each is timed from when it was due, however late it starts.
func (c *contender) drive(ctx context.Context, length time.Duration, pace float64) (tally, error) {
	tallies := make([]tally, c.callers)
	start := time.Now()
	err := crowd(ctx, c.callers, func(ctx context.Context, id int) error {
		var t tally
		pick := c.picker()
		for count, now := 0, time.Since(start); ctx.Err() == nil; count++ {
			began := now
			if pace > 0 {
				began = time.Duration(float64(count*c.callers+id) / pace * float64(time.Second))
			}
			if began >= length && count > 0 {
				break
			}
			if began > now {
				time.Sleep(began - now)
			}
			admitted, err := c.do(ctx, c.keyspace.turn(pick(), id+count, id))
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			now = time.Since(start)
			t.latencies = append(t.latencies, now-began)
			if admitted {
				t.admitted++
			}
		}
		tallies[id] = t
		return ctx.Err()
	})
	total := tally{elapsed: time.Since(start)}
	for _, t := range tallies {
		total.latencies = append(total.latencies, t.latencies...)
		total.admitted += t.admitted
	}
	return total, err
}

// picker returns one caller's source of key indexes.
func (c *contender) picker() func() int {
	random := rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))
	if c.zipf {
		const skew = 1.1
		zipf := rand.NewZipf(random, skew, 1, uint64(c.keys-1))
		return func() int { return int(zipf.Uint64()) }
	}
	return func() int { return random.IntN(c.keys) }
}

// quantile sorts values, and returns the one that a share q of them lie below.
func quantile[T time.Duration | float64](values []T, q float64) T {
	slices.Sort(values)
	return values[int(q*float64(len(values)))]
}
