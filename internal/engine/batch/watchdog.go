package batch

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// How often the watchdog looks at a busy queue.
const (
	checksPerTimeout      = 8
	shortestCheckInterval = time.Millisecond
	longestCheckInterval  = 100 * time.Millisecond
)

// A watchdog ends overdue jobs and trips, so that no call needs a timer of its own. It also starts the
// canaries and the breaker's probes.
type watchdog struct {
	timer
	lastCalls uint64
}

func (q *Queue) checkInterval() time.Duration {
	return min(max(q.Timeout/checksPerTimeout, shortestCheckInterval), longestCheckInterval)
}

func (q *Queue) arm() {
	if !q.watch.armed {
		q.watch.set(q.checkInterval(), q.checkTimeouts)
	}
}

func (q *Queue) checkTimeouts() {
	q.mu.Lock()
	now := clock()
	next := now + q.checkInterval()
	if q.probing() || slices.ContainsFunc(q.busy, (*worker).hasBatch) {
		q.startCanary(now)
	}

	var change change
	for _, w := range slices.Clone(q.busy) {
		if !w.hasBatch() {
			continue
		}
		q.lastTrip = max(q.lastTrip, now-w.sentAt)
		_, due := q.expire(w.jobs, w, now)
		next = min(next, due, w.sentAt+q.Timeout)
		if now-w.sentAt >= q.Timeout {
			w.timedOut = true
			q.removeBusy(w)
			if c := q.tripFailed(q.timeoutError(w, now), w.tag, now); c.began != nil {
				change = c
			}
		}
	}
	expired, due := q.expire(q.line[q.head:], nil, now)
	q.advance(q.head + expired)
	next = min(next, due)

	slow := q.queued > 0 && q.waited(q.line[q.head], now) >= q.checkInterval()/2
	woken := q.addWorker(slow)
	q.probeIfDue(now)

	inUse := q.stats.Calls != q.watch.lastCalls || q.probing()
	q.watch.lastCalls, q.watch.armed = q.stats.Calls, false
	if len(q.busy) > 0 || inUse && !q.closed {
		q.watch.set(max(next-now, shortestCheckInterval), q.checkTimeouts)
	} else {
		q.stopIdleWorkers()
	}
	q.mu.Unlock()
	woken.wake()
	q.log(change)
}

// expire fails the jobs whose time is up, which are the first ones. They are w's, or with nil the line's.
// It returns how many there were, and the next one's deadline.
func (q *Queue) expire(jobs []*Job, w *worker, now time.Duration) (int, time.Duration) {
	var err error
	for i, job := range jobs {
		if job.deadline > now {
			return i, job.deadline
		}
		if err == nil {
			err = q.timeoutError(w, now)
		}
		job.Finish(err)
	}
	return len(jobs), now + q.Timeout
}

// timeoutError blames the node if this process has listened long enough for any answer, or for w's.
// Otherwise the time went on waiting for a CPU, or behind jobs that were answered.
func (q *Queue) timeoutError(w *worker, now time.Duration) error {
	since, cause := q.breaker.answeredAfter, q.breaker.cause
	if w != nil {
		since, cause = min(since, w.sentAfter), cmp.Or(w.cause, cause)
	}
	switch {
	case q.canary.listened-since < q.enoughSilence() || q.starved(now):
		return ErrOverloaded
	case cause == nil:
		return fmt.Errorf("no answer from %s within %v", q.name, q.Timeout)
	}
	return fmt.Errorf("no answer from %s within %v: %w", q.name, q.Timeout, cause)
}
