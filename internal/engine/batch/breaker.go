package batch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"
)

const (
	// failuresToOpen is more than workersWhenFull, so that one reset of every connection is no outage.
	failuresToOpen = 5
	probePause     = 100 * time.Millisecond
	// longestProbeGap is how long probes may go unanswered before another starts beside them.
	longestProbeGap = time.Second
	// connectTime is how long past the timeout a probe may take, since it usually has to connect first.
	connectTime = 5 * time.Second
)

// ErrGone is for a Sender to wrap when its node can never answer again, so that probing stops.
var ErrGone = errors.New("the Redis client is closed")

// A breaker fails jobs at once while their node is down. Probes, not callers, find out when it is back.
type breaker struct {
	answeredAfter time.Duration // the node's last answer, by the canary's count of time spent listening
	failures      int           // trips in a row
	cause         error         // the last failure since that answer, timeouts aside

	outage error // nil while the node is up
	since  time.Duration
	tag    string // a key on the node
	gone   bool

	probes    int // unanswered
	nextProbe time.Duration
}

// A change is the start or the end of an outage, to be logged once the queue's lock is released.
type change struct {
	began  error
	ended  bool
	lasted time.Duration
}

func (q *Queue) log(c change) {
	if c.began != nil {
		q.Logger.Error("redislimit: Redis is unavailable", "node", q.name, "error", c.began)
	} else if c.ended {
		q.Logger.Warn("redislimit: Redis is back", "node", q.name, "outage", c.lasted.Round(time.Millisecond))
	}
}

// answered ends an outage. However late an answer comes, it shows that the node is alive.
func (q *Queue) answered(now time.Duration) change {
	b := &q.breaker
	c := change{ended: b.outage != nil && !q.closed, lasted: now - b.since}
	b.answeredAfter, b.failures, b.cause, b.outage, b.gone = q.canary.listened, 0, nil, nil, false
	return c
}

// noteFailure keeps an error that says more than a timeout does, to explain later timeouts with.
func (b *breaker) noteFailure(err error) {
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		b.cause = err
	}
}

// tripFailed counts a failed trip, unless this process was to blame.
func (q *Queue) tripFailed(cause error, tag string, now time.Duration) change {
	b := &q.breaker
	if errors.Is(cause, ErrOverloaded) {
		return change{}
	}
	if b.failures++; b.failures < failuresToOpen || b.outage != nil || q.closed {
		return change{}
	}
	b.outage, b.since, b.tag, b.nextProbe = fmt.Errorf("%s is down: %w", q.name, cause), now, tag, now
	q.failQueued(b.outage)
	q.arm()
	return change{began: cause}
}

// outageError is what a job gets while the node is down. The callers that a failure mode admits can take the
// CPU from the watchdog, so they do its work when it is late.
func (q *Queue) outageError(now time.Duration) error {
	if q.probing() && now-q.canary.endedAt > 2*q.checkInterval() {
		q.startCanary(now)
		q.probeIfDue(now)
	}
	if q.starved(now) {
		return ErrOverloaded // the node may be back, and the probes unable to run
	}
	return q.breaker.outage
}

func (q *Queue) probing() bool { return q.breaker.outage != nil && !q.breaker.gone && !q.closed }

func (q *Queue) probeIfDue(now time.Duration) {
	b := &q.breaker
	if !q.probing() || now < b.nextProbe {
		return
	}
	b.probes++
	b.nextProbe = now + min(time.Duration(b.probes)*(q.Timeout+probePause), longestProbeGap)
	tag := b.tag
	q.Running.Go(func() {
		ctx, cancel := context.WithTimeout(q.trips, q.Timeout+connectTime)
		defer cancel()
		q.log(q.probed(q.sender.Probe(ctx, tag)))
	})
}

func (q *Queue) probed(err error) change {
	q.mu.Lock()
	defer q.mu.Unlock()
	b, now := &q.breaker, clock()
	b.probes--
	if err == nil {
		return q.answered(now)
	}
	b.gone, b.nextProbe = errors.Is(err, ErrGone), min(b.nextProbe, now+probePause)
	return change{}
}
