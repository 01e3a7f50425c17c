package batch

import (
	"cmp"
	"errors"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// The first retry is immediate, since it mostly follows a redirect. The pauses then double.
const (
	shortestRetryPause = time.Millisecond
	longestRetryPause  = 50 * time.Millisecond
)

// Transient wraps an error that proves that an operation didn't run, and that may pass.
type Transient struct{ Err error }

func (t Transient) Error() string { return t.Err.Error() }

// Unwrap returns the cause.
func (t Transient) Unwrap() error { return t.Err }

func isTransient(err error) bool { return errors.As(err, new(Transient)) }

// A worker is a goroutine that makes one trip at a time. Callers never make their own, since nothing
// interrupts a go-redis read.
type worker struct {
	queue  *Queue
	signal chan struct{}
	ops    []*script.Op
	ended  []*Job

	// The watchdog uses these too, under the queue's lock.
	jobs      []*Job
	calls     int
	tag       string        // a key of the batch
	sentAt    time.Duration // by the clock
	sentAfter time.Duration // the last sign of life, by the canary's count of time spent listening
	cause     error         // why the last attempt failed
	timedOut  bool          // another worker has taken its place
}

func (w *worker) hasBatch() bool { return len(w.jobs) > 0 }

func (w *worker) wake() {
	if w != nil {
		w.signal <- struct{}{}
	}
}

func (w *worker) run() {
	for range w.signal {
		for {
			w.queue.gather()
			taken, stop := w.takeBatch()
			if stop {
				return
			}
			if !taken {
				break
			}
			w.send()
		}
	}
}

// takeBatch takes the next batch. If there is none, the worker becomes idle or has to stop.
func (w *worker) takeBatch() (taken, stop bool) {
	q := w.queue
	q.mu.Lock()
	if !w.timedOut && q.worthATrip() {
		q.take(w)
	}
	if w.timedOut || !w.hasBatch() {
		q.removeBusy(w)
		if stop = w.timedOut || q.closed; !stop {
			q.idle = append(q.idle, w)
		}
		q.mu.Unlock()
		return false, stop
	}
	w.tag, w.sentAt, w.sentAfter, w.cause = w.jobs[0].Parts[0].Tag, clock(), q.canary.listened, nil
	// Where a yield takes long, gathering would only make the batch late.
	q.gathering.Store((w.calls > 1 || len(q.busy) > 1) && !q.lagging())
	q.stats.Batches++
	q.stats.Calls += uint64(w.calls)
	next := q.addWorker(false)
	q.mu.Unlock()
	next.wake()
	return true, false
}

// send sends the batch, and sends again what provably didn't run, until the trip's time is up.
func (w *worker) send() {
	q := w.queue
	for retry, pause := false, time.Duration(0); ; retry = true {
		w.ops = w.ops[:0]
		for _, job := range w.jobs {
			w.ops = append(w.ops, &job.Op)
		}
		if !w.complete(q.sender.Send(q.trips, w.ops, retry)) {
			return
		}
		time.Sleep(pause)
		pause = min(max(2*pause, shortestRetryPause), longestRetryPause)
	}
}

// complete finishes the jobs that an attempt has decided, and reports whether any are left to try again.
func (w *worker) complete(tripErr error) (again bool) {
	q := w.queue
	q.mu.Lock()
	now := clock()
	q.lastTrip = now - w.sentAt
	late := w.timedOut || q.lastTrip >= q.Timeout
	// A failure that took this long may be this process's own, whatever its error says.
	var timeoutErr error
	if late || q.starved(now) {
		timeoutErr = q.timeoutError(w, now)
	}
	q.warm, q.hot = false, false
	if tripErr == nil && q.lastTrip <= distantTrip && w.calls >= tripsWorth {
		distinct := script.Distinct(w.ops)
		q.warm = float64(w.calls) >= warmCalls*float64(distinct)
		q.hot = w.calls >= hotCalls*distinct && q.waited(w.jobs[0], now) < reminderAge
	}
	q.slowTrip = max(q.lastTrip, q.slowTrip-q.slowTrip/8)
	q.quick = tripErr == nil && q.slowTrip < quickTrip && !q.hot && !q.Sharded
	w.separateRetries(!late && !q.closed)
	again = w.hasBatch()

	var change change
	if tripErr == nil {
		change, w.sentAfter = q.answered(now), q.canary.listened
	} else {
		q.breaker.noteFailure(tripErr)
		if !again && !w.timedOut {
			change = q.tripFailed(cmp.Or(timeoutErr, tripErr), w.tag, now)
		}
	}
	closed := q.closed
	q.mu.Unlock()
	q.log(change)

	for _, job := range w.ended {
		err := job.Err
		switch {
		case err == nil || errors.Is(err, script.ErrApart) || errors.Is(err, script.ErrWithdrawn):
		case closed && isTransient(err):
			err = ErrClosed
		case timeoutErr != nil:
			err = timeoutErr
		}
		if !job.Finish(err) && err == nil && job.Orphaned != nil {
			job.Orphaned(&job.Op)
		}
	}
	return again
}

// separateRetries leaves in w.jobs those that are worth sending again, and moves the rest to w.ended.
func (w *worker) separateRetries(mayRetry bool) {
	w.ended, w.calls = w.ended[:0], 0
	retries := w.jobs[:0]
	for _, job := range w.jobs {
		if job.Err != nil && job.Unsent {
			job.state.CompareAndSwap(sent, waiting)
		}
		if job.Err != nil && mayRetry && !job.isFinished() && isTransient(job.Err) {
			retries, w.calls, w.cause = append(retries, job), w.calls+int(job.Calls()), job.Err
		} else {
			w.ended = append(w.ended, job)
		}
	}
	w.jobs = retries
}
