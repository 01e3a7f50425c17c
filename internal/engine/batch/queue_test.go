package batch

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

const timeout = 400 * time.Millisecond

// A node is a sender on a fake clock.
type node struct {
	latency atomic.Int64
	failure atomic.Pointer[error]

	mu      sync.Mutex
	batches []int // how many operations each one ran
	log     strings.Builder
	queue   *Queue
	pool    Pool
}

func startNode(t *testing.T, latency time.Duration) *node {
	n := new(node)
	n.latency.Store(int64(latency))
	config := Config{Timeout: timeout, Logger: slog.New(slog.NewTextHandler(&n.log, nil)), Running: new(sync.WaitGroup)}
	n.queue = NewQueue("node", n, config)
	t.Cleanup(func() {
		n.queue.Close()
		config.Running.Wait()
	})
	return n
}

func (n *node) Send(_ context.Context, ops []*script.Op, _ bool) (err error) {
	if failure := n.failure.Load(); failure != nil {
		err = *failure
	}
	ran := 0
	for _, op := range ops {
		op.Err, op.Unsent = err, errors.As(err, new(Transient))
		if !op.Gate.Pass() {
			op.Err = script.ErrWithdrawn
		} else if !op.Unsent {
			ran++
		}
	}
	n.mu.Lock()
	if ran > 0 {
		n.batches = append(n.batches, ran)
	}
	n.mu.Unlock()
	time.Sleep(time.Duration(n.latency.Load()))
	return err
}

func (n *node) Probe(ctx context.Context, _ string) error { return n.Send(ctx, nil, false) }

func (n *node) fail(err error) { n.failure.Store(&err) }

func (n *node) sent() []int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.batches)
}

func (n *node) start(ctx context.Context) *Job {
	job := n.pool.Get(ctx, script.Take)
	job.Parts = append(job.Parts, script.Part{Tag: "k"})
	n.queue.Start(job)
	return job
}

// call returns how long a job took, and how it ended.
func (n *node) call(ctx context.Context) (time.Duration, error) {
	start := time.Now()
	err := n.start(ctx).wait()
	return time.Since(start), err
}

func TestALoneJobLeavesAtOnceAndACrowdInBoundedBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, time.Millisecond)
		if took, err := n.call(t.Context()); took != time.Millisecond || err != nil {
			t.Errorf("a lone job took %v, with error %v", took, err)
		}
		var jobs []*Job
		for range 2000 {
			jobs = append(jobs, n.start(t.Context()))
		}
		for _, job := range jobs {
			if err := job.wait(); err != nil {
				t.Fatal(err)
			}
		}
		if sent := n.sent(); len(sent) > 16 || slices.Max(sent) != maxWeight {
			t.Errorf("sent batches of %v", sent)
		}
	})
}

func TestASlowLinkGetsMoreWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, timeout*3/4)
		var callers sync.WaitGroup
		for range 500 {
			callers.Go(func() {
				if _, err := n.call(t.Context()); err != nil {
					t.Error(err)
				}
			})
			time.Sleep(5 * time.Millisecond)
		}
		callers.Wait()
	})
}

func TestAJobThatOnlyQueuedTooLongIsOverloaded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, timeout/5)
		var jobs []*Job
		for range 2 * MaxQueued {
			jobs = append(jobs, n.start(t.Context()))
		}
		answered := 0
		for _, job := range jobs {
			if err := job.wait(); err == nil {
				answered++
			} else if !errors.Is(err, ErrOverloaded) {
				t.Fatalf("a node that answers gave %v", err)
			}
		}
		if answered == 0 || answered > MaxQueued || n.queue.Stats().Down {
			t.Errorf("%d were answered; stats %+v", answered, n.queue.Stats())
		}
	})
}

func TestOnlyWhatDidNotRunIsSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, lost := startNode(t, 0), errors.New("EOF")
		n.fail(Transient{errors.New("LOADING")})
		job := n.start(t.Context())
		if err := job.wait(); err == nil || !strings.Contains(err.Error(), "LOADING") || job.sent {
			t.Errorf("got %v; may have run: %v", err, job.sent)
		}

		job = n.start(t.Context())
		time.Sleep(timeout / 2)
		n.fail(lost)
		if err := job.wait(); !errors.Is(err, lost) || !job.sent || !slices.Equal(n.sent(), []int{1}) {
			t.Errorf("got %v after %v; may have run: %v", err, n.sent(), job.sent)
		}
	})
}

func TestTheBreakerOpensAndClosesWithOneLineEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, time.Millisecond)
		n.fail(errors.New("EOF"))
		for range failuresToOpen + 100 {
			if _, err := n.call(t.Context()); err == nil {
				t.Fatal("a failing node answered")
			}
			time.Sleep(100 * time.Millisecond)
		}
		if took, _ := n.call(t.Context()); took != 0 || len(n.sent()) != failuresToOpen {
			t.Errorf("with the breaker open a job took %v, after %d trips", took, len(n.sent()))
		}

		n.fail(nil)
		time.Sleep(3 * probePause)
		if _, err := n.call(t.Context()); err != nil {
			t.Error(err)
		}
		n.queue.Close()
		n.queue.Running.Wait()
		if lines := strings.Split(n.log.String(), "\n"); len(lines) != 3 || !strings.Contains(lines[0], "EOF") || !strings.Contains(lines[1], "is back") {
			t.Errorf("logged %q", lines)
		}
	})
}

func TestAnswersThatComeTooLateGoToTheOrphanHook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, timeout/2)
		ctx, cancel := context.WithTimeout(t.Context(), timeout/4)
		defer cancel()
		orphaned := make(chan struct{})
		job := n.pool.Get(ctx, script.Book)
		job.Parts, job.Orphaned = make([]script.Part, 1), func(*script.Op) { close(orphaned) }
		n.queue.Start(job)
		if err := job.wait(); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		<-orphaned
	})
}

func TestAnIdleQueueHasNoGoroutines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, 0)
		if _, err := n.call(t.Context()); err != nil {
			t.Fatal(err)
		}
		n.queue.Running.Wait() // synctest fails the test if this would block for ever
	})
}

func TestALateAnswerEndsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const latency = 10 * timeout
		n := startNode(t, latency)
		for range failuresToOpen {
			if _, err := n.call(t.Context()); err == nil || errors.Is(err, ErrOverloaded) {
				t.Fatalf("a silent node gave %v", err)
			}
		}
		synctest.Wait()
		if !n.queue.Stats().Down {
			t.Fatal("the breaker is closed")
		}
		time.Sleep(latency - failuresToOpen*timeout) // until the first trip's answer; no probe has one yet
		synctest.Wait()
		if n.queue.Stats().Down {
			t.Error("the breaker is still open")
		}
	})
}

// goDown fails calls until the breaker is open.
func (n *node) goDown(t *testing.T) {
	n.fail(errors.New("EOF"))
	for !n.queue.Stats().Down {
		if _, err := n.call(t.Context()); err == nil {
			t.Fatal("a failing node answered")
		}
	}
}

func TestCallersEndAnOutageWhileTheWatchdogGetsNoCPU(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, time.Millisecond)
		n.goDown(t)
		n.queue.mu.Lock()
		n.queue.watch.timer.timer.Stop() // it stays armed, so nothing starts it again
		n.queue.mu.Unlock()
		n.fail(nil)
		time.Sleep(timeout)
		if _, err := n.call(t.Context()); err == nil || errors.Is(err, ErrOverloaded) {
			t.Errorf("the first call after the pause gave %v, want the outage", err)
		}
		time.Sleep(probePause)
		if _, err := n.call(t.Context()); err != nil {
			t.Errorf("the node is back, but a call gave %v", err)
		}
	})
}

func TestAnOutageIsOldNewsToACallerThatGotNoCPU(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, time.Millisecond)
		n.goDown(t)
		job := n.start(t.Context())
		time.Sleep(2 * staleFailure)
		if err := job.wait(); !errors.Is(err, ErrOverloaded) {
			t.Errorf("got %v, want ErrOverloaded", err)
		}
	})
}

func TestOnlyADrainedQueueRetires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, time.Millisecond)
		job := n.start(t.Context())
		if n.queue.Retire() {
			t.Error("a queue with a job retired")
		}
		if err := job.wait(); err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
		if !n.queue.Retire() || n.queue.Start(n.pool.Get(t.Context(), script.Take)) {
			t.Error("a drained queue didn't retire, or took a job afterwards")
		}
	})
}

// Under starvation, a worker can get a redirect after its jobs' deadline and before the watchdog runs.
func TestARedirectThatComesTooLateIsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, 0)
		job := n.pool.Get(t.Context(), script.Take)
		job.Err, job.Unsent = Transient{errors.New("ASK")}, true
		w := &worker{queue: n.queue, jobs: []*Job{job}, sentAt: clock() - timeout}
		w.complete(nil)
		if err := job.wait(); !errors.Is(err, ErrOverloaded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAFewJobsWaitForTheBatchAheadUnlessTripsAreSlow(t *testing.T) {
	for latency, wantsOwnTrip := range map[time.Duration]bool{longestHold / 2: false, 2 * longestHold: true} {
		synctest.Test(t, func(t *testing.T) {
			n := startNode(t, latency)
			_, _ = n.call(t.Context()) // so that the queue knows how long a trip takes
			for range usualWorkers - 1 {
				n.start(t.Context())
				synctest.Wait()
			}
			time.Sleep(latency / 2)
			want := latency * 3 / 2
			if wantsOwnTrip {
				want = latency
			}
			if took, err := n.call(t.Context()); took != want || err != nil {
				t.Errorf("with trips of %v a job took %v, with error %v; want %v", latency, took, err, want)
			}
		})
	}
}

func TestAFewCallersOfOneQuickNodeOverlapTwoBatches(t *testing.T) {
	for _, c := range []struct {
		latency time.Duration
		sharded bool
		want    []int
	}{
		{quickTrip / 2, false, []int{8, 8}},
		{quickTrip / 2, true, []int{16}},
		{quickTrip * 2, false, []int{16}},
	} {
		synctest.Test(t, func(t *testing.T) {
			n := startNode(t, c.latency)
			n.queue.Sharded = c.sharded
			_, _ = n.call(t.Context()) // so that the queue knows how long a trip takes
			synctest.Wait()
			n.startTogether(16, 0)
			time.Sleep(timeout)
			if sent := n.sent()[1:]; !slices.Equal(sent, c.want) {
				t.Errorf("with trips of %v and Sharded %v, sent batches of %v, want %v", c.latency, c.sharded, sent, c.want)
			}
		})
	}
}

func TestCallersWhoRepeatEachOtherGetLargerBatchesOnANearNode(t *testing.T) {
	for _, c := range []struct {
		latency time.Duration
		repeats int64
		want    []int
	}{
		{quickTrip * 2, 0, []int{81, 81, 78}},
		{quickTrip * 2, 1, []int{121, 119}},
		{distantTrip * 2, 1, []int{81, 81, 78}},
	} {
		synctest.Test(t, func(t *testing.T) {
			n := startNode(t, c.latency)
			n.startTogether(tripsWorth, c.repeats)
			time.Sleep(timeout)
			n.startTogether(240, 0)
			time.Sleep(timeout)
			sent := n.sent()[1:]
			slices.SortFunc(sent, func(a, b int) int { return b - a })
			if !slices.Equal(sent, c.want) {
				t.Errorf("after a trip of %v with %d repeats of each call, sent batches of %v, want %v", c.latency, c.repeats, sent, c.want)
			}
		})
	}
}

// startTogether queues jobs before any worker can take one. Each stands for some more callers too.
func (n *node) startTogether(jobs int, repeats int64) {
	q := n.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	for range jobs {
		job := n.pool.Get(context.Background(), script.Take)
		job.Parts, job.Repeats = append(job.Parts, script.Part{Tag: "k"}), repeats
		q.queued += int(job.Calls())
		q.enqueue(job)
	}
	q.addWorker(false).wake()
}
