package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"runtime"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

// A figure is one thing that a round measures.
type figure int

const (
	rate     figure = iota // decisions a second
	p50                    // nanoseconds
	p99                    // nanoseconds
	redisCPU               // nanoseconds for each decision
	inScript               // nanoseconds for each decision
	goCPU                  // nanoseconds for each decision, the callers' own included
	allocs                 // for each decision
	admitted               // share of the decisions
	keyBytes
	figures
)

// A result holds each figure, or NaN where one doesn't apply.
type result [figures]float64

// usage is what has been spent so far.
type usage struct {
	redisCPU, inScript, goCPU time.Duration
	allocs                    uint64
}

func (m *match) usage(ctx context.Context) (u usage, err error) {
	self := process.Process{Pid: int32(os.Getpid())}
	times, err := self.TimesWithContext(ctx)
	if err != nil {
		return u, err
	}
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	u.goCPU, u.allocs = time.Duration((times.User+times.System)*float64(time.Second)), stats.Mallocs
	if _, u.inScript, err = m.site.scripts(ctx); err != nil {
		return u, err
	}
	u.redisCPU, err = m.site.cpu(ctx)
	return u, err
}

// round measures a contender once. It fails unless the decisions were of the
// kind that the cell is about.
func (m *match) round(ctx context.Context, c *contender, length time.Duration, pace float64) (result, error) {
	runtime.GC() // nobody pays for another's garbage
	// The run-in also opens connections and wakes the processors.
	if _, err := c.drive(ctx, max(c.runIn, length/10), pace); err != nil {
		return result{}, err
	}
	before, err := m.usage(ctx)
	if err != nil {
		return result{}, err
	}
	t, err := c.drive(ctx, length, pace)
	if err != nil {
		return result{}, err
	}
	after, err := m.usage(ctx)
	if err != nil {
		return result{}, err
	}

	n := float64(len(t.latencies))
	r := result{
		rate:     n / t.elapsed.Seconds(),
		p50:      float64(quantile(t.latencies, 0.5)),
		p99:      float64(quantile(t.latencies, 0.99)),
		redisCPU: float64(after.redisCPU-before.redisCPU) / n,
		inScript: float64(after.inScript-before.inScript) / n,
		goCPU:    float64(after.goCPU-before.goCPU) / n,
		allocs:   float64(after.allocs-before.allocs) / n,
		admitted: float64(t.admitted) / n,
	}
	if len(m.site.nodes) == 0 {
		r[redisCPU] = math.NaN()
	}
	if mostlyRefused := r[admitted] < 0.5; mostlyRefused != c.refused {
		return r, fmt.Errorf("%s admitted %s of the calls, which isn't this cell's case", c.name, percent(r[admitted]))
	}
	return r, nil
}

// interleave gives the contenders their rounds in turn, so that a change in the
// machine's speed meets them all, and returns the medians of each.
func (m *match) interleave(ctx context.Context, contenders []*contender, rounds int, pace float64) ([]result, error) {
	samples := make([][figures][]float64, len(contenders))
	for round := range rounds {
		for place := range contenders {
			i := (place + round) % len(contenders)
			r, err := m.round(ctx, contenders[i], m.roundTime, pace)
			if err != nil {
				return nil, err
			}
			for f, value := range r {
				samples[i][f] = append(samples[i][f], value)
			}
		}
	}
	medians := make([]result, len(contenders))
	for i := range medians {
		for f, values := range samples[i] {
			medians[i][f] = median(values)
		}
		var err error
		if medians[i][keyBytes], err = m.site.bytesPerKey(ctx, contenders[i].keyspace); err != nil {
			return nil, err
		}
	}
	return medians, nil
}

func median(values []float64) float64 {
	upper := quantile(values, 0.5)
	return (values[(len(values)-1)/2] + upper) / 2
}
