package faults

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

func TestBrokenLinkUnderLoad(t *testing.T) {
	t.Parallel()
	loseReplies := func(link *redistest.Link, tr *traffic) {
		for range 5 {
			link.DropNextReplies(3)
			tr.awaitAnswers()
		}
	}
	cut := func(link *redistest.Link, tr *traffic) {
		link.Cut()
		tr.awaitFailures()
	}
	silence := func(link *redistest.Link, tr *traffic) {
		link.Silence()
		tr.awaitFailures()
	}
	delay := func(link *redistest.Link, tr *traffic) {
		link.Delay(callerDeadline / 10)
		tr.awaitAnswers()
		link.Delay(2 * trafficTimeout)
		tr.awaitFailures()
	}
	for name, test := range map[string]struct {
		fault   func(*redistest.Link, *traffic)
		options redis.Options
	}{
		"lost replies":                  {loseReplies, redis.Options{}},
		"lost replies, many retries":    {loseReplies, redis.Options{MaxRetries: 10, MinRetryBackoff: -1, Protocol: 2}},
		"cut":                           {cut, redis.Options{}},
		"silent":                        {silence, redis.Options{}},
		"silent, no read timeout":       {silence, redis.Options{ReadTimeout: -1, WriteTimeout: -1}},
		"silent, no deadlines at all":   {silence, redis.Options{ReadTimeout: -2, WriteTimeout: -2}},
		"silent, one connection":        {silence, redis.Options{PoolSize: 1, PipelinePoolSize: -1}},
		"silent, context timeouts":      {silence, redis.Options{ContextTimeoutEnabled: true}},
		"delay":                         {delay, redis.Options{}},
		"delay, context timeouts":       {delay, redis.Options{ContextTimeoutEnabled: true}},
		"delay, a shorter read timeout": {delay, redis.Options{ReadTimeout: callerDeadline}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			link := redistest.StartLink(t, redistest.Shared(t).Addr)
			test.options.Addr = link.Addr
			tr := startTraffic(t, func() redis.UniversalClient { return connect(t, test.options) })
			test.fault(link, tr)
			link.Heal()
			tr.finish(dataKept)
		})
	}
}

func TestLostReplyIsChargedOnce(t *testing.T) {
	t.Parallel()
	link, client := linked(t)
	l := newLimiter(t, client)
	for _, algorithm := range algorithms {
		// The reply to lose is the call's, not a handshake's or a NOSCRIPT.
		must(t, l.admits(t.Context(), user, algorithm(fresh(), 10)))
		limit := algorithm(fresh(), 10)
		link.DropNextReplies(1)
		wantError(t, l.admits(t.Context(), user, limit), redislimit.ErrUnavailable)
		l.wantRemaining(t, limit, 9)
	}
}

func TestSettleAfterLostReplyCountsOnce(t *testing.T) {
	t.Parallel()
	link, client := linked(t)
	l := newLimiter(t, client)
	for _, algorithm := range algorithms {
		for _, cost := range []int64{25, 4} {
			limit := algorithm(fresh(), 100)
			earlier, err := l.AllowN(t.Context(), user, limit, 20)
			must(t, err)
			must(t, l.Settle(t.Context(), &earlier, 30)) // loads the script
			d, err := l.AllowN(t.Context(), user, limit, 10)
			must(t, err)

			link.DropNextReplies(1)
			wantError(t, l.Settle(t.Context(), &d, cost), redislimit.ErrUnavailable)
			l.wantRemaining(t, limit, 70-cost)
			must(t, l.Settle(t.Context(), &d, cost))
			l.wantRemaining(t, limit, 70-cost)
			if d.Cost != cost {
				t.Errorf("%v: Cost is %d after settling to %d", limit, d.Cost, cost)
			}
		}
	}
}

func TestSilentRedisKeepsTheCallersDeadline(t *testing.T) {
	t.Parallel()
	link, client := linked(t)
	l := newLimiter(t, client, redislimit.WithFailureMode(redislimit.FailOpen()))
	l.awaitRedis(t)
	link.Silence()
	defer link.Heal()

	const deadline = 25 * time.Millisecond
	ctx, cancel := context.WithTimeout(t.Context(), deadline)
	defer cancel()
	elapsed := stopwatch()
	d, err := l.Allow(ctx, user, bucket(fresh(), 1))
	if took := elapsed(); took > deadline+slack || d.Allowed {
		t.Errorf("Allowed is %t after %v", d.Allowed, took)
	}
	wantError(t, err, context.DeadlineExceeded)
}

func TestCallerThatLeavesTheQueueIsNotCharged(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	l := newLimiter(t, server.Client(t))
	l.awaitRedis(t)
	server.Pause(t)

	limit := bucket(fresh(), backlog+500)
	wait := l.pileUp(t, backlog, func(int) error { return l.admits(t.Context(), user, limit) })
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := l.AllowN(ctx, user, limit, 500)
	wantError(t, err, context.DeadlineExceeded)

	server.Resume(t)
	wait()
	l.wantRemaining(t, limit, 500)
}
