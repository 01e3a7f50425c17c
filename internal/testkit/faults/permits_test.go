package faults

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

func (l limiter) acquire(t *testing.T, limit redislimit.Limit) *redislimit.Permit {
	t.Helper()
	var permit *redislimit.Permit
	eventually(t, "a permit is given", func() error {
		p, d, err := l.Acquire(t.Context(), user, limit)
		permit = p
		return admitted(d, err)
	})
	return permit
}

// awaitRemaining waits for a change that the limiter makes in the background.
func (l limiter) awaitRemaining(t *testing.T, limit redislimit.Limit, want int64) {
	t.Helper()
	eventually(t, "the count changes", func() error {
		if l.remaining(t, user, limit) != want {
			return errors.New("it hasn't")
		}
		return nil
	})
}

func TestPermitIsLostBeforeAnotherGetsIt(t *testing.T) {
	t.Parallel()
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			link, client := linked(t)
			holder, rival := newLimiter(t, client), newLimiter(t, redistest.Shared(t).Client(t))
			limit := redislimit.Concurrency(fresh(), 1, 2*time.Second)
			first := holder.acquire(t, limit)
			begin(link)

			second := rival.acquire(t, limit)
			if !closed(first.Lost()) {
				t.Error("two callers hold the one permit")
			}

			// The first holder comes back, and neither regains nor frees the permit.
			link.Heal()
			holder.awaitRedis(t)
			must(t, first.Release(t.Context()))
			rival.wantRemaining(t, limit, 0)
			must(t, second.Release(t.Context()))
			rival.wantRemaining(t, limit, 1)
		})
	}
}

func TestPermitOutlivesAShortOutage(t *testing.T) {
	t.Parallel()
	const ttl = 6 * time.Second
	link, client := linked(t)
	l := newLimiter(t, client, redislimit.WithTimeout(quick))
	limit := redislimit.Concurrency(fresh(), 1, ttl)
	permit := l.acquire(t, limit)
	link.Cut()
	time.Sleep(ttl * 2 / 5) // past the first renewal
	link.Heal()
	time.Sleep(ttl * 7 / 10)
	if closed(permit.Lost()) {
		t.Error("the permit was lost")
	}
	l.wantRemaining(t, limit, 0)
}

func TestRenewalCreatesNoPermit(t *testing.T) {
	t.Parallel()
	admin := redistest.Shared(t).Client(t)
	l := newLimiter(t, admin)
	limit := redislimit.Concurrency(fresh(), 1, 2*time.Second)
	permit := l.acquire(t, limit)
	must(t, admin.Del(t.Context(), storedKey(t, admin, limit)).Err()) // as a failover might
	select {
	case <-permit.Lost():
	case <-time.After(patience):
		t.Error("the holder was never told")
	}
	l.wantRemaining(t, limit, 1)
}

func TestPermitOfACallerThatLeftIsReleased(t *testing.T) {
	t.Parallel()
	link, client := linked(t)
	l, onlooker := newLimiter(t, client), newLimiter(t, redistest.Shared(t).Client(t))
	limit := redislimit.Concurrency(fresh(), 1, time.Hour)
	must(t, l.acquire(t, limit).Release(t.Context()))

	link.Delay(patience)
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	wait := together(t, 1, func(int) error {
		_, _, err := l.Acquire(ctx, user, limit)
		wantError(t, err, context.Canceled)
		return nil
	})
	onlooker.awaitRemaining(t, limit, 0)
	leave()
	wait()
	link.Heal()
	onlooker.awaitRemaining(t, limit, 1)
}

func TestPermitWhoseReplyWasLostComesBack(t *testing.T) {
	t.Parallel()
	link, client := linked(t)
	l := newLimiter(t, client)
	limit := redislimit.Concurrency(fresh(), 1, time.Second)
	must(t, l.acquire(t, limit).Release(t.Context()))

	link.DropNextReplies(1)
	_, _, err := l.Acquire(t.Context(), user, limit)
	wantError(t, err, redislimit.ErrUnavailable)
	l.awaitRemaining(t, limit, 1)
}
