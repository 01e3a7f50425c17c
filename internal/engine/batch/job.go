package batch

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// A Job is an operation on its way to a back end, and a caller waiting for it.
type Job struct {
	script.Op

	// Urgent lets the job into a full queue.
	Urgent bool
	// Orphaned, if set, is called with the answers that come after the caller has left.
	Orphaned func(*script.Op)

	ctx      context.Context
	deadline time.Duration // on the package's clock
	state    atomic.Int32
	done     chan error
	sent     bool
	failedAt time.Duration // when its node failed it, or 0

	watchesLater bool // Wait ignores the context until it gets a reminder
	owedReminder bool // under the queue's lock
}

// staleFailure is how long a caller may take to wake up to a failure, and still blame the node.
const staleFailure = time.Second

// A job moves from waiting to sent as its bytes are written, and back if they prove not to have run.
const (
	waiting int32 = iota
	sent
	finished
)

// A Pool recycles jobs. Each limiter has its own, since a channel made in a synctest bubble must stay there.
type Pool struct{ free sync.Pool }

// Get returns a job with no parts, for a caller that waits until ctx ends.
func (p *Pool) Get(ctx context.Context, verb script.Verb) *Job {
	job, ok := p.free.Get().(*Job)
	if !ok {
		job = &Job{done: make(chan error, 2)} // for a reminder and the end
		job.Gate = job
	}
	job.ctx, job.Verb, job.Parts, job.Args = ctx, verb, job.Parts[:0], job.Args[:0]
	job.state.Store(waiting)
	return job
}

// Put recycles a job. Its Wait must have returned nil: a trip may still be using one that failed.
func (p *Pool) Put(job *Job) {
	job.ctx, job.Orphaned, job.Urgent, job.Alone, job.watchesLater = nil, nil, false, false, false
	p.free.Put(job)
}

// Context returns the context of the job's caller.
func (j *Job) Context() context.Context { return j.ctx }

// Pass marks the job as sent, unless its caller has left.
func (j *Job) Pass() bool {
	return j.ctx.Err() == nil && (j.state.CompareAndSwap(waiting, sent) || j.state.Load() == sent)
}

func (j *Job) isFinished() bool { return j.state.Load() == finished }

// claim makes the calling goroutine the only one to finish the job.
func (j *Job) claim() bool {
	previous := j.state.Swap(finished)
	if previous == finished {
		return false
	}
	j.sent = previous == sent
	return true
}

// Finish ends the job's Wait with err, and reports whether it was still going on.
func (j *Job) Finish(err error) bool {
	if !j.claim() {
		return false
	}
	switch {
	case err == nil:
	case errors.Is(err, script.ErrWithdrawn):
		err = j.ctx.Err()
	case !errors.Is(err, script.ErrApart) && !errors.Is(err, ErrClosed):
		j.failedAt = clock()
	}
	j.done <- err
	return true
}

// Wait returns when the job is finished or its context ends. Only after nil may the answers be read.
func (j *Job) Wait() error {
	parks := !j.isFinished()
	err := j.receive()
	// A caller that got no CPU for this long must not invoke a failure mode on old news.
	if err != nil && parks && j.failedAt != 0 && clock()-j.failedAt > staleFailure {
		return ErrOverloaded
	}
	return err
}

func (j *Job) receive() error {
	if j.watchesLater {
		if err := <-j.done; !errors.Is(err, errReminder) {
			return err
		}
	}
	if ended := j.ctx.Done(); ended != nil {
		select {
		case err := <-j.done:
			return err
		case <-ended:
			if j.claim() {
				return j.ctx.Err()
			}
		}
	}
	return <-j.done
}

// MayHaveRun reports, once Wait has failed, whether the operation could have reached Redis.
func (j *Job) MayHaveRun() bool { return j.sent }
