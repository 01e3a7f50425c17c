package faults

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// outcome spells a call's result as one letter: admitted (A) or refused (R) by
// the failure mode, or ErrUnavailable (E).
func outcome(d redislimit.Decision, err error) string {
	switch {
	case errors.Is(err, redislimit.ErrUnavailable) && !d.Allowed:
		return "E"
	case err == nil && d.Degraded && d.Allowed:
		return "A"
	case err == nil && d.Degraded:
		return "R"
	}
	return fmt.Sprintf("(%+v, %v)", d, err)
}

func wantOutcomes(t *testing.T, what, want string, call func() (redislimit.Decision, error)) {
	t.Helper()
	got := ""
	for range len(want) {
		d, err := call()
		// A busy machine can turn an outage into ErrOverloaded, which no failure mode decides.
		for start := time.Now(); errors.Is(err, redislimit.ErrOverloaded) && time.Since(start) < patience; time.Sleep(callerPause) {
			d, err = call()
		}
		got += outcome(d, err)
	}
	if got != want {
		t.Errorf("%s: got %s, want %s", what, got, want)
	}
}

// inOutage returns a limiter whose link is cut. Its first calls fail on their
// trips, and the later ones at the breaker.
func inOutage(t *testing.T, mode redislimit.FailureMode) (limiter, *redistest.Link) {
	t.Helper()
	link, client := linked(t)
	link.Cut()
	return newLimiter(t, client, redislimit.WithFailureMode(mode), redislimit.WithTimeout(quick)), link
}

func TestFailureModes(t *testing.T) {
	t.Parallel()
	modes := []struct {
		name string
		mode redislimit.FailureMode
		want string // of five calls on a limit of 10
		owed int64  // to Redis for them
	}{
		{"FailClosed", redislimit.FailClosed(), "EEEEE", 0},
		{"FailOpen", redislimit.FailOpen(), "AAAAA", 0},
		{"FailLocal", redislimit.FailLocal(4), "AAARR", 3},
	}
	for _, test := range modes {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			l, link := inOutage(t, test.mode)
			ctx := t.Context()
			var limit redislimit.Limit
			calls := map[string]func() (redislimit.Decision, error){
				"Allow":     func() (redislimit.Decision, error) { return l.Allow(ctx, user, limit) },
				"AllowUpTo": func() (redislimit.Decision, error) { return l.AllowUpTo(ctx, user, limit, 1) },
				"AllowAll": func() (redislimit.Decision, error) {
					return l.AllowAll(ctx, onUser(limit, bucket(fresh(), 10).OnFailure(redislimit.FailOpen()))...)
				},
			}
			for name, call := range calls {
				for _, algorithm := range algorithms {
					limit = algorithm(fresh(), 10)
					wantOutcomes(t, fmt.Sprint(name, " on ", limit), test.want, call)
				}
				for _, own := range modes {
					limit = bucket(fresh(), 10).OnFailure(own.mode)
					wantOutcomes(t, name+" with OnFailure("+own.name+")", own.want, call)
				}
			}
			for _, own := range modes {
				limit := bucket(fresh(), 10).OnFailure(own.mode)
				wantOutcomes(t, "Wait with "+own.name, own.want[:3], func() (redislimit.Decision, error) { return l.Wait(ctx, user, limit) })
				permits := redislimit.Concurrency(fresh(), 10, time.Hour).OnFailure(own.mode)
				wantOutcomes(t, "Acquire with "+own.name, own.want, func() (redislimit.Decision, error) {
					_, d, err := l.Acquire(ctx, user, permits)
					return d, err
				})
			}

			// No mode hides these.
			limit = bucket(fresh(), 10)
			_, err := l.Peek(ctx, user, limit)
			wantError(t, err, redislimit.ErrUnavailable)
			wantError(t, l.Reset(ctx, user, limit), redislimit.ErrUnavailable)
			wantError(t, l.Block(ctx, user, limit, time.Hour), redislimit.ErrUnavailable)
			wantError(t, l.Unblock(ctx, user, limit), redislimit.ErrUnavailable)
			wantError(t, admitted(l.Charge(ctx, user, limit.OnFailure(redislimit.FailOpen()), 1)), redislimit.ErrUnavailable)
			wantError(t, admitted(l.AllowN(ctx, user, limit, -1)), redislimit.ErrInvalid)
			wantError(t, admitted(l.AllowN(ctx, user, limit, 11)), redislimit.ErrTooLarge)
			cancelled, cancel := context.WithCancel(ctx)
			cancel()
			wantError(t, l.admits(cancelled, user, limit), context.Canceled)
			if d, err := l.Allow(ctx, user, limit.Shadow()); err != nil || !d.Allowed {
				t.Errorf("a shadow limit: %+v, %v", d, err)
			}

			// Of what a mode decides, only FailLocal's admissions reach Redis.
			wantOutcomes(t, "Allow", test.want, calls["Allow"])
			link.Heal()
			l.awaitRemaining(t, limit, 10-test.owed)
		})
	}
}

func TestFailLocalIsAllOrNothing(t *testing.T) {
	t.Parallel()
	l, _ := inOutage(t, redislimit.FailLocal(2))
	wide, narrow := bucket(fresh(), 8), bucket(fresh(), 2)
	strict := bucket(fresh(), 8).OnFailure(redislimit.FailClosed())
	all := func(limits ...redislimit.Limit) func() (redislimit.Decision, error) {
		return func() (redislimit.Decision, error) { return l.AllowAll(t.Context(), onUser(limits...)...) }
	}
	wantOutcomes(t, "beside a narrow limit", "ARR", all(wide, narrow))
	wantOutcomes(t, "beside one that fails closed", "EE", all(wide, strict))
	wantOutcomes(t, "what is left of a share of 4", "AAAR", all(wide))
}

func TestFailLocalLendsUpToTwiceTheShare(t *testing.T) {
	t.Parallel()
	l, _ := inOutage(t, redislimit.FailLocal(4))
	limit := bucket(fresh(), 8)
	allow := func(cost int64) func() (redislimit.Decision, error) {
		return func() (redislimit.Decision, error) { return l.AllowN(t.Context(), user, limit, cost) }
	}
	wantOutcomes(t, "more than twice a share of 2", "E", allow(5))
	wantOutcomes(t, "twice the share", "AR", allow(4))
	wantOutcomes(t, "in debt", "R", allow(1))
}

func TestFailLocalKeepsRedisRefusals(t *testing.T) {
	t.Parallel()
	link, client := linked(t)
	l := newLimiter(t, client, redislimit.WithFailureMode(redislimit.FailLocal(1)), redislimit.WithTimeout(time.Second))
	l.awaitRedis(t)
	var limits []redislimit.Limit
	for _, algorithm := range algorithms {
		spent, blocked := algorithm(fresh(), 1), algorithm(fresh(), 10)
		must(t, l.admits(t.Context(), user, spent))
		must(t, l.Block(t.Context(), user, blocked, time.Hour))
		limits = append(limits, spent, blocked)
	}
	link.Cut()
	together(t, len(limits), func(i int) error {
		wantOutcomes(t, limits[i].String(), "R", func() (redislimit.Decision, error) { return l.Allow(t.Context(), user, limits[i]) })
		return nil
	})()
}

func TestFailLocalPacesWaiters(t *testing.T) {
	t.Parallel()
	l, _ := inOutage(t, redislimit.FailLocal(2))
	l.openBreaker(t, user)
	const interval = 100 * time.Millisecond // at half the limit's rate
	limit := redislimit.TokenBucket(fresh(), 2, interval, 2)
	start := time.Now()
	wantOutcomes(t, "Wait", "AAAA", func() (redislimit.Decision, error) { return l.Wait(t.Context(), user, limit) })
	if took := time.Since(start); took < 3*interval-time.Millisecond {
		t.Errorf("four calls passed in %v, want one each %v", took, interval)
	}
}

func TestSettleOfALocalAdmissionCorrectsRedis(t *testing.T) {
	t.Parallel()
	l, link := inOutage(t, redislimit.FailLocal(1))
	direct := newLimiter(t, redistest.Shared(t).Client(t))
	limit := bucket(fresh(), 20)
	must(t, admitted(direct.AllowN(t.Context(), user, limit, 4)))
	d, err := l.AllowN(t.Context(), user, limit, 10)
	must(t, err)

	link.Heal()
	direct.awaitRemaining(t, limit, 6)
	l.awaitRedis(t)
	must(t, l.Settle(t.Context(), &d, 0))
	direct.awaitRemaining(t, limit, 16)

	link.Cut()
	wantOutcomes(t, "the whole share, in the next outage", "AR", func() (redislimit.Decision, error) {
		return l.AllowN(t.Context(), user, limit, 20)
	})
}
