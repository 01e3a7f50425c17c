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

	// How many batches may be in flight. With three, Redis has the next one while this process wakes the callers
	// of the last, and more would only make them smaller. Callers who ask for the same cost Redis less in a larger
	// batch, so they get two. Full batches can't get any larger, and on a slow link jobs would time out in line.
	workersWhenWarm = 2
	usualWorkers    = 3
	workersWhenFull = 4
	workersWhenSlow = 8

	// warmCalls is how many callers ask for each thing, on average, where larger batches pay.
	warmCalls = 1.5

	// A trip costs about as much as this many calls, so fewer aren't worth one of their own.
	tripsWorth = 32
	// A node that answers within quickTrip is near, and idle while its callers wake up. Two small batches then
	// overlap, which gains more than the second trip costs.
	quickTrip       = 250 * time.Microsecond
	quickTripsWorth = 6
	// A trip that takes longer than this is mostly spent on the link, where more of them can overlap.
	distantTrip = 1500 * time.Microsecond
	// Jobs wait to share a trip only while trips take no longer than this.
	longestHold = 5 * time.Millisecond
)

var (
	// ErrOverloaded means that a job failed through this process's load, with no evidence against the node.
	ErrOverloaded = errors.New("redislimit: overloaded: too many calls are waiting for Redis or for a CPU")
	// ErrClosed means that the queue was closed.
	ErrClosed = errors.New("redislimit: the limiter is closed")
)

// A Sender makes trips to a node. Its methods may outlast the timeout and their contexts.
type Sender interface {
	// Send makes one attempt, and gives each operation its answers or its Err. It returns an error if
	// the node answered none of them. In a retry, an earlier attempt provably ran none of them.
	Send(ctx context.Context, ops []*script.Op, retry bool) error
	// Probe reports whether the node could decide a call on tag.
	Probe(ctx context.Context, tag string) error
}

// Config is what the queues of one limiter share.
type Config struct {
	Timeout time.Duration
	Logger  *slog.Logger
	// Sharded says that there are several nodes, whose trips overlap already.
	Sharded bool
	// Running counts the queues' goroutines.
	Running *sync.WaitGroup
}

// A Queue is one node's line of jobs. It has goroutines only while it is in use.
type Queue struct {
	Config
	name   string
	sender Sender
	// Trips have no deadline, so that one which is still connecting leaves a connection for the next.
	// Their context ends when the queue is closed and no caller is left.
	trips     context.Context
	stopTrips context.CancelFunc
	gathering atomic.Bool // more callers are likely to be about to call

	mu       sync.Mutex
	line     []*Job // those before head have left
	head     int
	queued   int       // callers in line
	merges   []*merge  // in line, and open to more callers
	warm     bool      // the node is near, and many of the last batch's calls repeated another
	hot      bool      // nearly all did, and it was answered within a moment
	quick    bool      // the node has time for smaller batches
	busy     []*worker // with a batch, or about to take one
	idle     []*worker
	closed   bool
	retired  bool
	lastTrip time.Duration // how long it took, or how long an overdue one has taken
	slowTrip time.Duration // about the longest of the last few
	stats    Stats
	watch    watchdog
	reminder timer
	canary   canary
	breaker  breaker
}

// Stats is a queue's state, and its counts so far.
type Stats struct {
	Down           bool
	Queued         int
	Batches, Calls uint64
}

// NewQueue returns the queue of a node. Its name is for errors and logs.
func NewQueue(name string, sender Sender, config Config) *Queue {
	q := &Queue{Config: config, name: name, sender: sender}
	q.trips, q.stopTrips = context.WithCancel(context.Background())
	q.canary.endedAt = clock()
	return q
}

// Start queues a job, or fails it at once. If the queue is retired it does neither, and reports false.
func (q *Queue) Start(job *Job) bool {
	q.mu.Lock()
	if q.retired {
		q.mu.Unlock()
		return false
	}
	var woken *worker
	if q.accepts(job) {
		if q.queued++; !q.join(job) {
			q.enqueue(job)
		}
		woken = q.addWorker(false)
	}
	q.mu.Unlock()

	if woken.wake(); errors.Is(job.refusal, ErrOverloaded) {
		runtime.Gosched() // callers that spin on the error would starve the workers
	}
	return true
}

func (q *Queue) enqueue(job *Job) {
	q.line, job.deadline = append(q.line, job), clock()+q.Timeout
	q.arm()
}

// accepts reports whether a job may be queued, and otherwise gives it its refusal.
func (q *Queue) accepts(job *Job) bool {
	switch {
	case q.closed:
		job.refusal = ErrClosed
	case q.breaker.outage != nil:
		job.failedAt = clock() // now, since unlocking may give up the CPU for long
		job.refusal = q.outageError(job.failedAt)
	case q.queued >= MaxQueued && !job.Urgent:
		job.refusal = ErrOverloaded
	}
	return job.refusal == nil
}

// addWorker returns a worker to wake, if jobs are waiting and another batch may be sent.
func (q *Queue) addWorker(slow bool) *worker {
	workers := q.shares()
	switch {
	case slow:
		workers = workersWhenSlow
	case q.queued >= maxWeight:
		workers = workersWhenFull
	case q.queued >= tripsWorth && q.lastTrip > distantTrip:
		workers = workersWhenSlow
	}
	if len(q.busy) >= workers || !q.worthATrip() {
		return nil
	}
	// A worker without a batch is about to take these jobs, and a second one would only split them.
	if !slow && slices.ContainsFunc(q.busy, func(w *worker) bool { return !w.hasBatch() }) {
		return nil
	}
	var w *worker
	if last := len(q.idle) - 1; last >= 0 {
		w, q.idle = q.idle[last], q.idle[:last]
	} else {
		w = &worker{queue: q, signal: make(chan struct{}, 1)}
		q.Running.Go(w.run)
	}
	q.busy = append(q.busy, w)
	return w
}

// worthATrip reports whether the jobs in line should leave now. A few wait for the batch ahead, and then go
// with its callers' next ones, unless that batch is far smaller or trips are slow.
func (q *Queue) worthATrip() bool {
	return q.queued > 0 && (q.queued >= min(2*q.inFlight()-1, q.fewestCalls()) || q.lastTrip > longestHold)
}

// fewestCalls is how many calls are worth a trip of their own.
func (q *Queue) fewestCalls() int {
	if q.quick {
		return quickTripsWorth
	}
	return tripsWorth
}

// shares is how many batches the callers are spread over.
func (q *Queue) shares() int {
	if q.warm {
		return workersWhenWarm
	}
	return usualWorkers
}

func (q *Queue) inFlight() (calls int) {
	for _, w := range q.busy {
		calls += w.calls
	}
	return calls
}

func (q *Queue) waited(job *Job, now time.Duration) time.Duration {
	return now - (job.deadline - q.Timeout)
}

// gather lets callers that are about to call, such as those just answered, join the next batch. It yields
// only while the line grows, so nobody waits for a timer, and a lone caller doesn't wait at all.
func (q *Queue) gather() {
	const mostYields = 3
	for yields, seen := 0, -1; yields < mostYields && q.gathering.Load(); yields++ {
		q.mu.Lock()
		queued, enough := q.queued, maxWeight/q.shares()
		q.mu.Unlock()
		if queued == seen || queued >= enough {
			return
		}
		seen = queued
		runtime.Gosched()
	}
}

// take gives w the next batch: its share of all the calls, or the rest too if those aren't worth a trip.
func (q *Queue) take(w *worker) {
	all, fewest := q.queued+q.inFlight(), q.fewestCalls()
	most := max(all/q.shares()+1, 2*tripsWorth)
	if q.quick {
		most = (all + 1) / 2
	}
	weight, end := 0, q.head
	for ; end < len(q.line) && (w.calls < most || q.queued-w.calls < fewest); end++ {
		job := q.line[end]
		if job.isFinished() {
			continue
		}
		if weight += job.Weight(); weight > maxWeight && w.hasBatch() {
			break
		}
		w.jobs, w.calls = append(w.jobs, job), w.calls+int(job.Calls())
	}
	q.advance(end)
}

// advance removes the jobs before end from the line.
func (q *Queue) advance(end int) {
	for _, job := range q.line[q.head:end] {
		q.queued -= int(job.Calls())
	}
	clear(q.merges)
	q.head, q.merges = end, q.merges[:0]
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

func (q *Queue) removeBusy(w *worker) {
	if i := slices.Index(q.busy, w); i >= 0 {
		q.busy = slices.Delete(q.busy, i, i+1)
	}
	q.stopIfDrained()
}

func (q *Queue) stopIfDrained() {
	if q.closed && len(q.busy) == 0 {
		q.stopTrips()
		q.watch.stop()
		q.reminder.stop()
	}
}

func (q *Queue) stopIdleWorkers() {
	for _, w := range q.idle {
		close(w.signal)
	}
	q.idle = nil
}

// Stats returns the queue's state.
func (q *Queue) Stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	stats := q.stats
	stats.Down, stats.Queued = q.breaker.outage != nil && !q.closed, q.queued
	return stats
}

// Close fails the jobs that haven't left. Those in flight get their answers, or time out.
func (q *Queue) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.close()
}

func (q *Queue) close() {
	q.closed = true
	q.failQueued(ErrClosed)
	q.stopIdleWorkers()
	q.stopIfDrained()
}

// Retire closes the queue of a node that has lost its keys, unless it still has jobs. It reports whether
// the queue is retired.
func (q *Queue) Retire() bool {
	q.mu.Lock()
	drained := q.queued == 0 && len(q.busy) == 0
	wasDown := q.breaker.outage != nil && !q.closed
	if drained {
		q.retired = true
		q.close()
	}
	q.mu.Unlock()
	if drained && wasDown {
		q.Logger.Warn("redislimit: Redis is back: other nodes have taken over", "node", q.name)
	}
	return drained
}
