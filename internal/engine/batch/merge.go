package batch

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

const (
	// mostMerges is how many different operations are open to more callers at one time.
	mostMerges = 16
	// hotCalls is how many callers ask for each thing, on average, in a batch that is worth merging.
	hotCalls = 8
	// A merge's callers don't watch their contexts at first, since parking on one channel is quicker than a
	// select. They are reminded to after reminderAge, and before twice that.
	reminderAge = time.Millisecond
)

// A merge is one job for all the callers who ask the same of a hot key. They wait on one channel and work
// out their own answers, so a worker's time doesn't grow with them.
type merge struct {
	job      Job
	wakeUp   chan struct{} // closed by the reminder or the end, whichever is first
	woken    atomic.Bool
	reminded bool
	ended    chan struct{}
	err      error

	mu        sync.Mutex
	leaving   int64 // callers who have left since the job was last written
	hasGaps   bool  // some were left out, so the rest take new places
	nextPlace atomic.Int64
}

// join adds a job to the merge that asks for the same, and reports whether it could. A merge has its first
// caller's deadline, so callers join only while the node answers within a moment.
func (q *Queue) join(job *Job) bool {
	if !q.hot || !job.CanMerge() || job.Orphaned != nil {
		return false
	}
	i := slices.IndexFunc(q.merges, func(m *merge) bool { return m.job.AsksAs(&job.Op) })
	if i >= 0 {
		job.merge, job.place = q.merges[i], q.merges[i].job.Calls()
		job.merge.job.Repeats++
		return true
	}
	if len(q.merges) == mostMerges {
		return false
	}
	m := &merge{wakeUp: make(chan struct{}), ended: make(chan struct{})}
	m.job.Op = script.Op{Verb: job.Verb, Parts: slices.Clone(job.Parts), Gate: m}
	m.job.ctx, m.job.merge = context.Background(), m
	job.merge, job.place, q.merges = m, 0, append(q.merges, m)
	if q.enqueue(&m.job); !q.reminder.armed {
		q.reminder.set(reminderAge, q.remind)
	}
	return true
}

func (q *Queue) remind() {
	q.mu.Lock()
	defer q.mu.Unlock()
	now, owed := clock(), false
	remindOld := func(jobs []*Job) {
		for _, job := range jobs {
			if m := job.merge; m != nil && q.waited(job, now) >= reminderAge {
				q.hot = false
				m.wake(true)
			} else if m != nil {
				owed = true
			}
		}
	}
	remindOld(q.line[q.head:])
	for _, w := range q.busy {
		remindOld(w.jobs)
	}
	if q.reminder.armed = false; owed {
		q.reminder.set(reminderAge, q.remind)
	}
}

// Pass marks the job as sent for the callers who are still waiting, if there are any.
func (m *merge) Pass() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.leaving == m.job.Calls() {
		return false
	}
	m.job.Repeats, m.leaving, m.hasGaps = m.job.Repeats-m.leaving, 0, m.hasGaps || m.leaving > 0
	return m.job.Pass()
}

// leave takes a caller out, and reports whether that was in time.
func (m *merge) leave() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.job.state.Load() != waiting {
		return false
	}
	m.leaving++
	return true
}

// wake lets the callers go on: to watch their contexts if it is a reminder, and otherwise to their answers.
func (m *merge) wake(isReminder bool) {
	if m.woken.CompareAndSwap(false, true) {
		m.reminded = isReminder
		close(m.wakeUp)
	}
}

func (m *merge) end(err error) {
	m.err = err
	close(m.ended)
	m.wake(false)
}

// wait is [Pool.Wait] for the caller in one place.
func (m *merge) wait(ctx context.Context, place int64, read func(*script.Op, int64)) (mayHaveRun bool, err error) {
	if <-m.wakeUp; m.reminded {
		select {
		case <-m.ended:
		case <-ctx.Done():
			return !m.leave(), ctx.Err()
		}
	}
	if m.err != nil {
		return m.job.sent, m.job.unlessStale(m.err)
	}
	if m.hasGaps {
		place = m.nextPlace.Add(1) - 1
	}
	read(&m.job.Op, place)
	return true, nil
}
