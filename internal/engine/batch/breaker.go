package batch

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// failuresToOpen is more than lanesWhenFull, so that one reset of every connection is no outage.
	failuresToOpen = 5
	probePause     = 100 * time.Millisecond
	// probePatience is how long a probe may go unanswered before another sets out beside it.
	probePatience = time.Second
)

// ErrGone is for a Sender to wrap when its node can never answer again, so that probing stops.
var ErrGone = errors.New("the Redis client is closed")

// A breaker fails jobs at once while their node is down. Probes, not callers, find out when it is back.
type breaker struct {
	failures int   // trips in a row
	outage   error // nil while the node is up
	since    time.Duration
	tag      string // a key on the node

	probes    context.Context
	cancel    context.CancelFunc
	nextProbe time.Duration
}

func (b *breaker) probing() bool { return b.probes != nil && b.probes.Err() == nil }

func (b *breaker) stopProbing() {
	if b.cancel != nil {
		b.cancel()
	}
}

// tripFailed counts a failed trip. It returns the cause if an outage begins with it.
func (q *Queue) tripFailed(cause error, tag string, now time.Duration) (began error) {
	b := &q.breaker
	if b.failures++; b.failures < failuresToOpen || b.outage != nil || q.closed {
		return nil
	}
	b.outage, b.since, b.tag, b.nextProbe = fmt.Errorf("%s is down: %w", q.addr, cause), now, tag, now
	b.probes, b.cancel = context.WithCancel(context.Background())
	q.failQueued(b.outage)
	q.arm(now)
	return cause
}

func (q *Queue) logOutage(began error) {
	if began != nil {
		q.Logger.Error("redislimit: Redis is unavailable", "node", q.addr, "error", began)
	}
}

func (q *Queue) probeIfDue(now time.Duration) {
	b := &q.breaker
	if !b.probing() || now < b.nextProbe {
		return
	}
	b.nextProbe = now + min(q.Timeout+probePause, probePatience)
	probes, tag := b.probes, b.tag
	q.Running.Go(func() {
		ctx, cancel := context.WithTimeout(probes, q.Timeout)
		defer cancel()
		err := q.Sender.Probe(ctx, tag)
		if lasted, ended := q.probed(ctx, err); ended {
			q.Logger.Warn("redislimit: Redis is back", "node", q.addr, "outage", lasted.Round(time.Millisecond))
		}
	})
}

func (q *Queue) probed(ctx context.Context, err error) (lasted time.Duration, ended bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	b, now := &q.breaker, clock()
	switch {
	case ctx.Err() != nil: // too slow, or another probe has ended the outage
	case err == nil:
		b.stopProbing()
		b.outage, b.failures = nil, 0
		return now - b.since, true
	case errors.Is(err, ErrGone):
		b.stopProbing()
	default:
		b.nextProbe = min(b.nextProbe, now+probePause)
	}
	return 0, false
}
