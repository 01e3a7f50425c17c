package faults

import (
	"sync"
	"time"
)

const (
	lagTick = 5 * time.Millisecond
	// leastLag is the gap between ticks at which a limiter with a quick timeout begins to doubt the process.
	leastLag = 15 * time.Millisecond
)

// lag measures how long this process goes without a CPU. No call can keep its deadline meanwhile,
// and the limiter rightly blames timeouts on the process.
var lag = lagMeter{lastTick: time.Now()}

type lagMeter struct {
	mu                sync.Mutex
	lastTick, lastLag time.Time
	lost              time.Duration
}

// run measures until the process ends.
func (m *lagMeter) run() {
	for range time.Tick(lagTick) {
		m.mu.Lock()
		now := time.Now()
		if gap := m.gap(now); gap > 0 {
			m.lost, m.lastLag = m.lost+gap, now
		}
		m.lastTick = now
		m.mu.Unlock()
	}
}

// gap returns the time since the last tick, if that is long enough to be lag.
func (m *lagMeter) gap(now time.Time) time.Duration {
	if gap := now.Sub(m.lastTick); gap > leastLag {
		return gap
	}
	return 0
}

// total returns all the time that has been lost so far.
func (m *lagMeter) total() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.lost + m.gap(time.Now())
}

// recent reports whether the process was starved a moment ago.
func (m *lagMeter) recent() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(m.lastLag) < slack || m.gap(time.Now()) > 0
}

// stopwatch returns a function that gives the time since, less what was lost to lag.
func stopwatch() (elapsed func() time.Duration) {
	lost, start := lag.total(), time.Now()
	return func() time.Duration { return time.Since(start) - (lag.total() - lost) }
}
