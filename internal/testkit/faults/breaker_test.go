package faults

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

var outages = map[string]func(*redistest.Link){
	"cut":    (*redistest.Link).Cut,
	"silent": (*redistest.Link).Silence,
}

// A wiretap counts the commands that go-redis is handed.
type wiretap struct {
	watched          string
	all, withWatched atomic.Int64
}

func (w *wiretap) count(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		w.all.Add(1)
		if strings.Contains(cmd.String(), w.watched) {
			w.withWatched.Add(1)
		}
	}
}

func (w *wiretap) DialHook(next redis.DialHook) redis.DialHook { return next }

func (w *wiretap) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		w.count(cmd)
		return next(ctx, cmd)
	}
}

func (w *wiretap) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		w.count(cmds...)
		return next(ctx, cmds)
	}
}

func TestBreakerThroughAnOutage(t *testing.T) {
	t.Parallel()
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const length, recovery = 4 * time.Second, 2 * time.Second
			limit := bucket(fresh(), 10)
			link, client := linked(t)
			tap := &wiretap{watched: limit.Name()}
			client.AddHook(tap)
			l := newLimiter(t, client, redislimit.WithTimeout(500*time.Millisecond))
			l.awaitRedis(t)
			begin(link)
			l.openBreaker(t, user)

			sentBefore, calls := tap.all.Load(), int64(0)
			for start := time.Now(); time.Since(start) < length; time.Sleep(time.Millisecond) {
				wantError(t, l.admits(t.Context(), user, limit), redislimit.ErrUnavailable)
				calls++
			}
			const mostProbes = 100
			if sent, own := tap.all.Load()-sentBefore, tap.withWatched.Load(); own > 0 || sent > mostProbes {
				t.Errorf("%d calls at an open breaker sent %d commands, %d with their key", calls, sent, own)
			}
			if lines := l.log.lines(); len(lines) != 1 || !strings.Contains(lines[0], link.Addr) {
				t.Errorf("want one line that names %s at the outage's start, got %q", link.Addr, lines)
			}

			link.Heal()
			elapsed := stopwatch()
			eventually(t, "limiting is back", func() error { return l.admits(t.Context(), user, limit) })
			if took := elapsed(); took > recovery {
				t.Errorf("limiting was back after %v, want within %v", took, recovery)
			}
			if tap.withWatched.Load() == 0 {
				t.Error("the wiretap doesn't see the limiter's commands")
			}
			eventually(t, "the end is logged", func() error { return atLeast(len(l.log.lines()), 2) })
			must(t, l.Close())
			if lines := l.log.lines(); len(lines) != 2 {
				t.Errorf("want one line at the start and one at the end, got %q", lines)
			}
		})
	}
}

func TestImpatientCallersOpenNoBreaker(t *testing.T) {
	t.Parallel()
	link, client := linked(t)
	l := newLimiter(t, client)
	l.awaitRedis(t)
	link.Delay(quick)
	for range 20 {
		ctx, cancel := context.WithTimeout(t.Context(), quick/10)
		_, _ = l.Allow(ctx, user, bucket(fresh(), 1))
		cancel()
	}
	must(t, l.admits(t.Context(), user, bucket(fresh(), 1)))
	if lines := l.log.lines(); len(lines) > 0 {
		t.Errorf("a slow Redis was logged as an outage: %q", lines)
	}
}

func TestTripsFailAfterTheirCallersLeft(t *testing.T) {
	t.Parallel()
	link, client := linked(t)
	l := newLimiter(t, client, redislimit.WithTimeout(quick))
	l.awaitRedis(t)
	link.Silence()
	defer link.Heal()
	eventually(t, "the breaker opens", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), quick/10)
		defer cancel()
		_, _ = l.Allow(ctx, user, bucket(fresh(), 1))
		return atLeast(len(l.down()), 1)
	})
}
