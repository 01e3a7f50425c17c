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
	refusal  error         // why it was never queued
	failedAt time.Duration // when its node failed it, or 0
	merge    *merge        // the one that it has joined, or is the job of
	place    int64         // among the merge's callers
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
		job = &Job{done: make(chan error, 1)}
		job.Gate = job
	}
	job.ctx, job.Verb, job.Parts, job.Args, job.Work = ctx, verb, job.Parts[:0], job.Args[:0], 0
	job.state.Store(waiting)
	return job
}

// Wait waits for a job, and calls read with the answers unless there is an error. The job is recycled, so
// they last only until read returns. If they are for several callers, place says which one this is.
func (p *Pool) Wait(job *Job, read func(done *script.Op, place int64)) (mayHaveRun bool, err error) {
	if m, ctx, place := job.merge, job.ctx, job.place; m != nil {
		p.put(job) // at once, so that the next caller finds it in this processor's cache
		return m.wait(ctx, place, read)
	}
	if err := job.wait(); job.refusal != nil {
		job.refusal, job.failedAt = nil, 0
		p.put(job)
		return false, err
	} else if err != nil {
		return job.sent, err // a trip may still be using the job
	}
	read(&job.Op, 0)
	p.put(job)
	return true, nil
}

func (p *Pool) put(job *Job) {
	job.ctx, job.Orphaned, job.merge, job.Urgent, job.Alone = nil, nil, nil, false, false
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

// Finish ends the wait for the job with err, and reports whether it was still going on.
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
	if j.merge != nil {
		j.merge.end(err)
	} else {
		j.done <- err
	}
	return true
}

// wait returns when a job that wasn't merged is finished, or its context ends.
func (j *Job) wait() error { return j.unlessStale(j.receive()) }

// unlessStale keeps a caller that got no CPU for a long time from invoking a failure mode on old news.
func (j *Job) unlessStale(err error) error {
	if err != nil && j.failedAt != 0 && clock()-j.failedAt > staleFailure {
		return ErrOverloaded
	}
	return err
}

func (j *Job) receive() error {
	if j.refusal != nil {
		return j.refusal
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
