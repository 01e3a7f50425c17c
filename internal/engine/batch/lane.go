package batch

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

const (
	firstRetryPause   = time.Millisecond
	longestRetryPause = 50 * time.Millisecond
)

// A lane is a goroutine that makes one trip at a time. Callers never make their own, since nothing
// interrupts a go-redis read.
type lane struct {
	queue  *Queue
	signal chan struct{}
	ops    []*script.Op
	ended  []*Job

	// The watchdog reads these, under the queue's lock.
	jobs   []*Job
	leftAt time.Duration
	cause  error // why the last attempt failed
	cutOff bool  // the trip timed out, and another lane has its place
}

func (l *lane) wake() {
	if l != nil {
		l.signal <- struct{}{}
	}
}

func (l *lane) run() {
	for range l.signal {
		for woken := true; ; woken = false {
			l.queue.gather()
			loaded, dismissed := l.load(woken)
			if dismissed {
				return
			}
			if !loaded {
				break
			}
			l.fly()
		}
	}
}

// load takes the next batch or, if there is none, grounds the lane.
func (l *lane) load(woken bool) (loaded, dismissed bool) {
	q := l.queue
	q.mu.Lock()
	if woken {
		q.waking = false
	}
	if !l.cutOff {
		l.jobs = q.take(l.jobs[:0])
	}
	if l.cutOff || len(l.jobs) == 0 {
		q.ground(l)
		if dismissed = l.cutOff || q.closed; !dismissed {
			q.idle = append(q.idle, l)
		} else if q.closed && len(q.flying) == 0 {
			q.watch.disarm()
		}
		q.mu.Unlock()
		return false, dismissed
	}
	l.leftAt, l.cause = clock(), nil
	q.crowded.Store(len(l.jobs) > 1 || len(q.flying) > 1)
	q.stats.Batches++
	q.stats.Calls += uint64(len(l.jobs))
	next := q.openLane(false)
	q.mu.Unlock()
	next.wake()
	return true, false
}

// fly sends the batch, and sends again what provably didn't run, until the trip's time is up.
func (l *lane) fly() {
	ctx, cancel := context.WithTimeout(context.Background(), l.queue.Timeout)
	defer cancel()
	tag := l.jobs[0].Parts[0].Tag
	for pause := firstRetryPause; ; pause = min(2*pause, longestRetryPause) {
		l.ops = l.ops[:0]
		for _, job := range l.jobs {
			l.ops = append(l.ops, &job.Op)
		}
		err := l.queue.Sender.Send(ctx, l.ops)
		if !l.land(err, tag, ctx.Err() != nil) {
			break
		}
		time.Sleep(pause)
	}
}

// land finishes the jobs that an attempt has decided, and reports whether any are left to try again.
func (l *lane) land(tripErr error, tag string, late bool) (again bool) {
	q := l.queue
	q.mu.Lock()
	now := clock()
	if late && tripErr != nil {
		// The last attempt was only cut short. An earlier one may have shown why.
		tripErr = q.timedOut(cmp.Or(l.cause, tripErr))
	}
	l.ended = l.ended[:0]
	retries := l.jobs[:0]
	for _, job := range l.jobs {
		if job.Err != nil && job.Unsent {
			job.state.CompareAndSwap(sent, waiting)
		}
		if job.Err != nil && !late && !q.closed && !job.abandoned() && errors.As(job.Err, new(Transient)) {
			retries, l.cause = append(retries, job), job.Err
		} else {
			l.ended = append(l.ended, job)
		}
	}
	l.jobs = retries

	starved := tripErr != nil && q.starved(now)
	var began error
	switch {
	case l.cutOff:
	case tripErr == nil:
		q.watch.answeredAt, q.breaker.failures = now, 0
	case len(retries) == 0 && !starved:
		began = q.tripFailed(tripErr, tag, now)
	}
	q.mu.Unlock()
	q.logOutage(began)

	for _, job := range l.ended {
		err := job.Err
		if err != nil && starved {
			err = ErrOverloaded
		} else if err != nil && late && tripErr != nil {
			err = tripErr
		}
		if !job.Finish(err) && err == nil && job.Orphaned != nil {
			job.Orphaned(&job.Op)
		}
	}
	return len(retries) > 0
}

// Transient wraps an error that proves that an operation didn't run, and that may pass.
type Transient struct{ Err error }

func (t Transient) Error() string { return t.Err.Error() }

// Unwrap returns the cause.
func (t Transient) Unwrap() error { return t.Err }
