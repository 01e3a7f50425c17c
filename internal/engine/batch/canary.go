package batch

import (
	"runtime"
	"time"
)

const (
	// turnsPerTrip is more turns on a CPU than a trip needs, even one that has to connect first.
	turnsPerTrip = 16
	// starvedLag is a wait for a CPU at which nothing that this process knows about the node is current.
	starvedLag = 250 * time.Millisecond
)

// A canary tells a silent node from a process that is too busy to read the answer. It is a goroutine that
// waits for a CPU just as one does whose answer has arrived. Time counts as spent listening only when
// canaries get through it, and only such time counts against the node.
type canary struct {
	listened time.Duration // in all

	running   bool
	startedAt time.Duration
	endedAt   time.Duration
	lag       time.Duration // how long the last one took
}

func (q *Queue) startCanary(now time.Duration) {
	c := &q.canary
	if c.running {
		return
	}
	c.running, c.startedAt = true, now
	q.Running.Go(func() {
		runtime.Gosched() // a new goroutine would run ahead of those that are waiting
		q.mu.Lock()
		defer q.mu.Unlock()
		now := clock()
		elapsed := now - c.endedAt
		c.running, c.endedAt, c.lag = false, now, now-c.startedAt
		if q.lagging() {
			c.listened += q.enoughSilence() / turnsPerTrip
		} else {
			// A long gap between canaries may be one in which the whole process was paused.
			c.listened += min(elapsed, q.enoughSilence()/2, 2*q.checkInterval()+c.lag)
		}
	})
}

// enoughSilence is how long this process must have listened in vain to blame the node for a timeout.
func (q *Queue) enoughSilence() time.Duration { return q.Timeout / 2 }

// lagging reports whether waiting for a CPU could alone make a trip time out.
func (q *Queue) lagging() bool { return q.canary.lag > q.Timeout/turnsPerTrip }

// starved reports whether goroutines now wait so long for a CPU that no failure may be blamed on the node.
func (q *Queue) starved(now time.Duration) bool {
	c := &q.canary
	return c.running && now-c.startedAt > starvedLag || c.lag > starvedLag && now-c.endedAt < starvedLag
}
