package batch

import (
	"fmt"
	"runtime"
	"slices"
	"time"
)

const (
	// roundsPerTimeout is how often the watchdog looks at a busy queue.
	roundsPerTimeout = 8
	shortestRound    = time.Millisecond
	longestRound     = 100 * time.Millisecond
	// floodSize is a line so long that its callers could starve the lanes of CPU.
	floodSize = 1024
)

// A watchdog is a queue's one timer. It ends overdue jobs and trips, so that no call needs a timer of
// its own, and it starts the breaker's probes.
type watchdog struct {
	timer     *time.Timer
	armed     bool
	due       time.Duration
	lastCalls uint64

	answeredAt time.Duration // when the node last answered
	floodedAt  time.Duration
	starvedAt  time.Duration
}

func (w *watchdog) disarm() {
	if w.armed && w.timer.Stop() {
		w.armed = false
	}
}

func (q *Queue) round() time.Duration {
	return min(max(q.Timeout/roundsPerTimeout, shortestRound), longestRound)
}

func (q *Queue) arm(now time.Duration) {
	if !q.watch.armed {
		q.schedule(now, q.round())
	}
}

func (q *Queue) schedule(now, after time.Duration) {
	q.watch.armed, q.watch.due = true, now+after
	if q.watch.timer == nil {
		q.watch.timer = time.AfterFunc(after, q.patrol)
	} else {
		q.watch.timer.Reset(after)
	}
}

func (q *Queue) flooded(now time.Duration) bool {
	return q.watch.floodedAt != 0 && min(now, q.watch.due)-q.watch.floodedAt < 2*q.Timeout
}

// starved reports whether a flood has lately kept this process's goroutines waiting. Timeouts are then
// no evidence against the node, and must not let the flood in through a failure mode.
func (q *Queue) starved(now time.Duration) bool {
	if q.watch.armed && q.flooded(now) && now-q.watch.due > q.Timeout/roundsPerTimeout {
		q.watch.starvedAt = now
	}
	return q.watch.starvedAt != 0 && now-q.watch.starvedAt < q.Timeout
}

func (q *Queue) patrol() {
	q.mu.Lock()
	if q.flooded(clock()) {
		// A timer runs ahead of other goroutines. Yielding shows how long they have to wait.
		q.mu.Unlock()
		runtime.Gosched()
		q.mu.Lock()
	}
	now := clock()
	starved := q.starved(now)
	next := now + q.round()

	var began error
	for _, l := range slices.Clone(q.flying) {
		if len(l.jobs) == 0 {
			continue
		}
		_, due := q.expire(l.jobs, now, l.leftAt, l.cause, starved)
		next = min(next, due, l.leftAt+q.Timeout)
		if now-l.leftAt >= q.Timeout {
			l.cutOff = true
			q.ground(l)
			if !starved && began == nil {
				began = q.tripFailed(q.timedOut(l.cause), l.jobs[0].Parts[0].Tag, now)
			}
		}
	}
	expired, due := q.expire(q.line[q.head:], now, now, nil, starved)
	q.advance(q.head + expired)
	next = min(next, due)

	slow := q.queued() > 0 && now-(q.line[q.head].deadline-q.Timeout) >= q.round()/2
	woken := q.openLane(slow)
	q.probeIfDue(now)

	inUse := q.stats.Calls != q.watch.lastCalls || q.breaker.probing()
	q.watch.lastCalls, q.watch.armed = q.stats.Calls, false
	if len(q.flying) > 0 || inUse && !q.closed {
		q.schedule(now, max(next-now, shortestRound))
	} else {
		q.dismissIdle()
	}
	q.mu.Unlock()
	woken.wake()
	q.logOutage(began)
}

// expire fails the jobs whose time is up, which are the first ones. It returns how many there were, and
// the next one's deadline.
func (q *Queue) expire(jobs []*Job, now, leftAt time.Duration, cause error, starved bool) (int, time.Duration) {
	var timedOut error
	for i, job := range jobs {
		if job.deadline > now {
			return i, job.deadline
		}
		// One that spent most of its time in line, behind jobs that were answered, met no outage.
		if halfway := job.deadline - q.Timeout/2; starved || leftAt > halfway && q.watch.answeredAt > halfway {
			job.Finish(ErrOverloaded)
			continue
		}
		if timedOut == nil {
			timedOut = q.timedOut(cause)
		}
		job.Finish(timedOut)
	}
	return len(jobs), now + q.Timeout
}

func (q *Queue) timedOut(cause error) error {
	if cause == nil {
		return fmt.Errorf("no answer from %s within %v", q.addr, q.Timeout)
	}
	return fmt.Errorf("no answer from %s within %v: %w", q.addr, q.Timeout, cause)
}
