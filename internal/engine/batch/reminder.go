package batch

import (
	"errors"
	"time"
)

const (
	// reminderAge is how long a caller may wait without watching its context. It is reminded before
	// twice that has passed.
	reminderAge = time.Millisecond
	// fastBatch is the size from which the callers of a batch save more than the reminder's timer costs.
	fastBatch = 16
)

// errReminder tells a waiting caller to start watching its context.
var errReminder = errors.New("watch the context")

// A reminder spares callers a select while the node answers large batches within a moment. Parking on one
// channel takes a tenth off the cost of a call on a hot key. The few callers that wait longer are woken
// once, to wait for their contexts too.
type reminder struct {
	timer
	enabled bool
}

// deferWatching promises the job a reminder, if it is likely to be answered before it needs one.
func (q *Queue) deferWatching(job *Job) {
	job.watchesLater, job.owedReminder = q.reminder.enabled, q.reminder.enabled
	if q.reminder.enabled && !q.reminder.armed {
		q.reminder.set(reminderAge, q.remind)
	}
}

func (q *Queue) remind() {
	q.mu.Lock()
	defer q.mu.Unlock()
	now, owed := clock(), false
	remindOld := func(jobs []*Job) {
		for _, job := range jobs {
			if job.owedReminder && q.waited(job, now) >= reminderAge {
				job.owedReminder, q.reminder.enabled = false, false
				job.remind()
			}
			owed = owed || job.owedReminder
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
