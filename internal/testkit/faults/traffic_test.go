package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
)

const (
	replicas       = 3
	callersEach    = 4
	trafficTimeout = 300 * time.Millisecond
	callerDeadline = 100 * time.Millisecond
	callerPause    = 10 * time.Millisecond
)

// traffic is several limiters under load while a test breaks something. It
// checks each call as it returns, and audits the charges at the end.
type traffic struct {
	t        *testing.T
	keys     []string
	limiters []limiter
	callers  []*caller
	budgets  []*budget
	stop     func()
}

// A budget is a limit that all the callers share.
type budget struct {
	redislimit.Request
	admitted, refused, failed atomic.Int64
}

func (b *budget) isPool() bool { return b.Limit.Algorithm() == redislimit.AlgorithmFairShare }

type caller struct {
	limiter
	member           string        // its name in the pools
	deadline         time.Duration // 0 leaves it to the limiter's timeout
	answered, failed atomic.Int64
	stories          []*story
	wrong            []error // answers that only a loss of data would explain
}

// startTraffic returns once every caller is being answered.
func startTraffic(t *testing.T, newClient func() redis.UniversalClient, options ...redislimit.Option) *traffic {
	t.Helper()
	return startSeededTraffic(t, newClient, 1, someKeys(6), options...)
}

func startSeededTraffic(t *testing.T, newClient func() redis.UniversalClient, seed uint64, keys []string, options ...redislimit.Option) *traffic {
	t.Helper()
	tr := &traffic{t: t, keys: keys}
	for _, key := range tr.keys {
		for _, limit := range algorithms {
			// One is used up early, and one is still admitting at the end.
			for _, n := range []int64{1, 10_000} {
				tr.budgets = append(tr.budgets, &budget{Request: redislimit.Request{Key: key, Limit: limit(fresh(), n)}})
			}
		}
		for _, n := range []int64{3, 10_000} {
			tr.budgets = append(tr.budgets, &budget{Request: redislimit.Request{Key: key, Limit: pool(fresh(), n).WholePool()}})
		}
	}
	for range replicas {
		l := newLimiter(t, newClient(), append(options, redislimit.WithTimeout(trafficTimeout))...)
		tr.limiters = append(tr.limiters, l)
		for i := range callersEach {
			tr.callers = append(tr.callers, &caller{limiter: l, member: fmt.Sprint(secret, i), deadline: time.Duration(i%2) * callerDeadline})
		}
	}

	running, cancel := context.WithTimeout(t.Context(), 4*patience)
	var wg sync.WaitGroup
	tr.stop = func() { cancel(); wg.Wait() }
	t.Cleanup(tr.stop)
	for i, c := range tr.callers {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(seed, uint64(i)))
			for running.Err() == nil && !t.Failed() {
				tr.spend(c, pick(random, tr.budgets))
				tr.continueStory(c, random)
				time.Sleep(callerPause)
			}
		})
	}
	tr.awaitAnswers()
	return tr
}

func (tr *traffic) spend(c *caller, b *budget) {
	limit := b.Limit
	if b.isPool() {
		limit = limit.For(c.member, 1)
	}
	d, err := tr.call(c, "Allow", func(ctx context.Context, l limiter) (redislimit.Decision, error) { return l.Allow(ctx, b.Key, limit) })
	switch {
	case err != nil:
		b.failed.Add(1)
	case d.Allowed:
		b.admitted.Add(1)
	default:
		b.refused.Add(1)
	}
}

func (tr *traffic) continueStory(c *caller, random *rand.Rand) {
	if len(c.stories) == 0 || c.stories[len(c.stories)-1].over {
		c.stories = append(c.stories, newStory(random, tr.keys))
	}
	s := c.stories[len(c.stories)-1]
	st := s.next()
	d, err := tr.call(c, st.name, st.run)
	if wrong := s.record(st, d, err); wrong != nil {
		c.wrong = append(c.wrong, wrong)
	}
}

// call makes one call, and checks that it ends in time and in a proper way.
func (tr *traffic) call(c *caller, name string, run func(context.Context, limiter) (redislimit.Decision, error)) (redislimit.Decision, error) {
	ctx, allowance := context.Background(), trafficTimeout
	if c.deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.deadline)
		defer cancel()
		allowance = c.deadline
	}
	elapsed, lagBefore := stopwatch(), lag.total()
	d, err := run(ctx, c.limiter)
	// A waiter with no deadline tries again after ErrOverloaded.
	mayRetry := strings.HasPrefix(name, "Wait") && c.deadline == 0 && lag.total() > lagBefore
	if took := elapsed(); took > allowance+slack && !mayRetry {
		tr.t.Errorf("%s had %v and took %v (error: %v)", name, allowance, took, err)
	}
	if err == nil && !degraded(d) {
		c.answered.Add(1)
		return d, nil
	}
	c.failed.Add(1)
	if err == nil {
		return d, nil
	}
	expected := isOutage(err) || c.deadline > 0 && errors.Is(err, context.DeadlineExceeded)
	if !expected || d.Allowed || strings.Contains(err.Error(), secret) {
		tr.t.Errorf("a call failed badly: Allowed %t, error %v", d.Allowed, err)
	}
	return d, err
}

// isOutage reports whether an error is one that a fault, in Redis or in this process, may cause.
func isOutage(err error) bool {
	return errors.Is(err, redislimit.ErrUnavailable) || errors.Is(err, redislimit.ErrOverloaded)
}

// awaitAnswers waits until Redis has decided more calls of every caller.
func (tr *traffic) awaitAnswers() {
	tr.t.Helper()
	tr.awaitEach("every caller is answered", 10, func(c *caller) int64 { return c.answered.Load() })
}

// awaitFailures waits until every caller has met the fault. As the fault lasts
// until then, a call that hangs can't be rescued by its end.
func (tr *traffic) awaitFailures() {
	tr.t.Helper()
	tr.awaitEach("every caller has failed", 4, func(c *caller) int64 { return c.failed.Load() })
}

func (tr *traffic) awaitEach(what string, more int64, count func(*caller) int64) {
	tr.t.Helper()
	goals := make([]int64, len(tr.callers))
	for i, c := range tr.callers {
		goals[i] = count(c) + more
	}
	for i, c := range tr.callers {
		eventually(tr.t, what, func() error {
			if tr.t.Failed() {
				tr.t.FailNow() // the callers have stopped
			}
			return atLeast(count(c), goals[i])
		})
	}
}

// What became of Redis's data in the fault.
type fate bool

const (
	dataKept fate = true
	dataLost fate = false // perhaps only the last of it
)

// finish checks that limiting has resumed, ends the load and audits it.
func (tr *traffic) finish(data fate) {
	tr.t.Helper()
	tr.awaitAnswers()
	tr.awaitLimiting()
	tr.stop()

	var wg sync.WaitGroup
	for i, c := range tr.callers {
		if data == dataKept && len(c.wrong) > 0 {
			tr.t.Errorf("%d answers were wrong; the first was %v", len(c.wrong), c.wrong[0])
		}
		// Another replica looks, so that what it sees is in Redis.
		auditor := tr.callers[(i+callersEach)%len(tr.callers)].limiter
		wg.Go(func() {
			for _, s := range c.stories {
				if err := tr.auditStory(s, c.limiter, auditor, data); err != nil {
					tr.t.Errorf("%v: afterwards, %v", s, err)
					return
				}
			}
		})
	}
	wg.Wait()
	if data == dataKept {
		for _, b := range tr.budgets {
			tr.auditBudget(b)
		}
	}
}

// awaitLimiting waits until the limiters share a limit on every key.
func (tr *traffic) awaitLimiting() {
	tr.t.Helper()
	for _, key := range tr.keys {
		eventually(tr.t, "the limiters share a limit again", func() error { return tr.shareLimit(key) })
	}
}

// shareLimit has each limiter take one unit of a new limit, and then be refused.
func (tr *traffic) shareLimit(key string) error {
	limit := bucket(fresh(), replicas)
	for i := range 2 * replicas {
		d, err := tr.limiters[i%replicas].Allow(tr.t.Context(), key, limit)
		if err != nil {
			return err
		}
		if d.Allowed != (i < replicas) {
			return fmt.Errorf("call %d of a limit of %d: Allowed is %t", i+1, replicas, d.Allowed)
		}
	}
	return nil
}

func (tr *traffic) auditStory(s *story, teller, auditor limiter, data fate) error {
	if st := s.toRepeat; st != nil {
		// The repeat must not count twice. It does nothing if the first call may have run.
		eventually(tr.t, "a repeat of a failed call succeeds", func() error {
			_, err := st.run(tr.t.Context(), teller)
			return err
		})
	}
	for _, a := range s.accounts {
		if err := a.check(auditor.peek(tr.t, a.Key, a.Limit), data); err != nil {
			return err
		}
	}
	return nil
}

func (tr *traffic) auditBudget(b *budget) {
	charged := tr.limiters[0].peek(tr.t, b.Key, b.Limit).Used
	admitted, failed := b.admitted.Load(), b.failed.Load()
	if admitted > charged || charged > min(admitted+failed, b.Limit.Max()) {
		tr.t.Errorf("%v: %d calls were admitted and %d failed, but %d were charged", b.Limit, admitted, failed, charged)
	}
	room := b.Limit.Max()
	if b.isPool() {
		room /= 2 // a pool keeps some back for newcomers
	}
	if refused := b.refused.Load(); refused > 0 && charged < room {
		tr.t.Errorf("%v: %d calls were refused, though only %d were charged", b.Limit, refused, charged)
	}
}
