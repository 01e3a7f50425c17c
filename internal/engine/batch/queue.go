// Package batch queues one node's operations and sends them in batches. It makes every job end in time,
// whatever the sender does, and stops calling a node that keeps failing.
package batch

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

const (
	// MaxQueued is how many jobs may wait for a node.
	MaxQueued = 16384
	// maxWeight keeps a script short, and within Lua's stack.
	maxWeight = 256

	// How many batches may be in flight. Two keep both Redis and this process busy, and more would only
	// make them smaller. Full batches can't get any larger, and on a slow link jobs would time out in line.
	usualLanes    = 2
	lanesWhenFull = 4
	lanesWhenSlow = 8
)

var (
	// ErrOverloaded means that the node answers, but not as fast as jobs arrive.
	ErrOverloaded = errors.New("redislimit: too many calls are waiting for Redis")
	// ErrClosed means that the queue was closed.
	ErrClosed = errors.New("redislimit: the limiter is closed")
)

// A Sender makes trips to a node. Its methods may outlast their contexts.
type Sender interface {
	// Send makes one attempt, and gives each operation its answers or its Err. It returns an error if
	// the node answered none of them.
	Send(ctx context.Context, ops []*script.Op) error
	// Probe reports whether the node that holds tag could decide a call.
	Probe(ctx context.Context, tag string) error
}

// Config is what the queues of one limiter share.
type Config struct {
	Sender  Sender
	Timeout time.Duration
	Logger  *slog.Logger
	// Running counts the queues' goroutines.
	Running *sync.WaitGroup
}

// A Queue is one node's line of jobs. It has goroutines only while it is in use.
type Queue struct {
	Config
	addr    string
	crowded atomic.Bool // the last batch had company

	mu      sync.Mutex
	line    []*Job // those before head have left
	head    int
	flying  []*lane // with a batch, or about to take one
	idle    []*lane
	waking  bool // a lane is about to take a batch
	closed  bool
	stats   Stats
	watch   watchdog
	breaker breaker
}

// Stats is a queue's state, and its counts so far.
type Stats struct {
	Down           bool
	Queued         int
	Batches, Calls uint64
}

// NewQueue returns the queue of the node at addr.
func NewQueue(addr string, config Config) *Queue {
	return &Queue{Config: config, addr: addr}
}

var clockStart = time.Now()

// clock is monotonic, and cheaper to read than time.Now.
func clock() time.Duration { return time.Since(clockStart) }

// Start queues a job, or fails it at once.
func (q *Queue) Start(job *Job) {
	now := clock()
	job.deadline = now + q.Timeout

	q.mu.Lock()
	err := q.refusal(job, now)
	var woken *lane
	if err == nil {
		q.line = append(q.line, job)
		q.arm(now)
		woken = q.openLane(false)
	}
	q.mu.Unlock()

	woken.wake()
	if err != nil {
		job.Finish(err)
		if errors.Is(err, ErrOverloaded) {
			runtime.Gosched() // callers that spin on the error would starve the lanes
		}
	}
}

func (q *Queue) refusal(job *Job, now time.Duration) error {
	queued := q.queued()
	if queued >= floodSize {
		q.watch.floodedAt = now
	}
	switch {
	case q.closed:
		return ErrClosed
	case q.breaker.outage != nil:
		return q.breaker.outage
	case queued >= MaxQueued && !job.Urgent:
		return ErrOverloaded
	}
	return nil
}

// openLane returns a lane to wake, if jobs are waiting and another batch may fly.
func (q *Queue) openLane(slow bool) *lane {
	lanes := usualLanes
	if slow {
		lanes = lanesWhenSlow
	} else if q.queued() >= maxWeight {
		lanes = lanesWhenFull
	}
	if q.waking || len(q.flying) >= lanes || q.queued() == 0 {
		return nil
	}
	var l *lane
	if last := len(q.idle) - 1; last >= 0 {
		l, q.idle = q.idle[last], q.idle[:last]
	} else {
		l = &lane{queue: q, signal: make(chan struct{}, 1)}
		q.Running.Go(l.run)
	}
	q.flying, q.waking = append(q.flying, l), true
	return l
}

func (q *Queue) queued() int { return len(q.line) - q.head }

// gather lets callers that are about to call, such as those just answered, join the next batch. It yields
// only while the line grows, so nobody waits for a timer, and a lone caller doesn't wait at all.
func (q *Queue) gather() {
	const mostYields = 3
	for yields, seen := 0, -1; yields < mostYields && q.crowded.Load(); yields++ {
		q.mu.Lock()
		queued := q.queued()
		q.mu.Unlock()
		if queued == seen || queued >= maxWeight/2 {
			return
		}
		seen = queued
		runtime.Gosched()
	}
}

// take moves the next batch from the line to batch.
func (q *Queue) take(batch []*Job) []*Job {
	weight, end := 0, q.head
	for ; end < len(q.line); end++ {
		job := q.line[end]
		if job.abandoned() {
			continue
		}
		if weight += job.Weight(); weight > maxWeight && len(batch) > 0 {
			break
		}
		batch = append(batch, job)
	}
	q.advance(end)
	return batch
}

// advance removes the jobs before end from the line.
func (q *Queue) advance(end int) {
	q.head = end
	if q.head*2 >= len(q.line) {
		q.line, q.head = slices.Delete(q.line, 0, q.head), 0
	}
}

// failQueued fails the jobs that haven't left.
func (q *Queue) failQueued(err error) {
	for _, job := range q.line[q.head:] {
		job.Finish(err)
	}
	q.advance(len(q.line))
}

func (q *Queue) ground(l *lane) {
	if i := slices.Index(q.flying, l); i >= 0 {
		q.flying = slices.Delete(q.flying, i, i+1)
	}
}

func (q *Queue) dismissIdle() {
	for _, l := range q.idle {
		close(l.signal)
	}
	q.idle = nil
}

// Stats returns the queue's state.
func (q *Queue) Stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	stats := q.stats
	stats.Down, stats.Queued = q.breaker.outage != nil && !q.closed, q.queued()
	return stats
}

// Close fails the jobs that haven't left. Those in flight get their answers, or time out.
func (q *Queue) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.failQueued(ErrClosed)
	q.dismissIdle()
	q.breaker.stopProbing()
	if len(q.flying) == 0 {
		q.watch.disarm()
	}
}
