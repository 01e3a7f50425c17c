package httplimit_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
)

func TestAdmitsThenRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := httplimit.Middleware(inMemory(t), redislimit.FixedWindow("api", 2, time.Minute), byUser)(hello)
		time.Sleep(10500 * time.Millisecond)

		w := get(h)
		if w.Code != http.StatusOK || w.Body.String() != "hello" {
			t.Fatalf("got %d %q", w.Code, w.Body)
		}
		wantFields(t, w.Header(), fields{`"api";q=2;w=60`, `"api";r=1;t=50`, "2", "1", unix(60), ""})

		wantStatuses(t, h, 200)
		w = get(h)
		wantFields(t, w.Header(), fields{`"api";q=2;w=60`, `"api";r=0;t=50`, "2", "0", unix(60), "50"})
		p := wantProblem(t, w, 429)
		if p.Type != "https://iana.org/assignments/http-problem-types#quota-exceeded" || !slices.Equal(p.Violated, []string{"api"}) {
			t.Errorf("problem = %+v", p)
		}

		time.Sleep(50 * time.Second)
		wantStatuses(t, h, 200)
	})
}

func TestSeveralLimitsAreAllOrNothing(t *testing.T) {
	l := inMemory(t)
	wide, narrow := redislimit.SlidingLog("wide", 100, time.Hour), redislimit.SlidingLog("narrow", 1, time.Hour)
	h := httplimit.MiddlewareFunc(l, always(
		redislimit.Request{Key: "user", Limit: wide, Cost: 10},
		redislimit.Request{Key: "user", Limit: narrow},
	))(hello)

	wantStatuses(t, h, 200)
	if p := wantProblem(t, get(h), 429); !slices.Equal(p.Violated, []string{"narrow"}) {
		t.Errorf("violated = %q, want narrow alone", p.Violated)
	}
	wantRemaining(t, l, wide, 90)
}

func TestNoLimitsPasses(t *testing.T) {
	w := get(httplimit.MiddlewareFunc(inMemory(t), always())(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, ok := httplimit.FromContext(r.Context()); ok {
			t.Error("there is a decision in the context")
		}
		w.WriteHeader(http.StatusNoContent)
	})))
	if w.Code != http.StatusNoContent {
		t.Errorf("status %d", w.Code)
	}
	wantFields(t, w.Header(), fields{})
}

type opRecorder struct{ ops []string }

func (o *opRecorder) Observe(_ context.Context, e redislimit.Event) { o.ops = append(o.ops, e.Op) }

func TestMakesTheCheapestCall(t *testing.T) {
	rate, permits := redislimit.SlidingLog("rate", 5, time.Hour), redislimit.Concurrency("permits", 5, time.Minute)
	for _, c := range []struct {
		limits []redislimit.Limit
		want   []string
	}{
		{[]redislimit.Limit{rate}, []string{"allow"}},
		{[]redislimit.Limit{rate, rate}, []string{"allow_all"}},
		{[]redislimit.Limit{permits}, []string{"acquire", "release"}},
		{[]redislimit.Limit{rate, permits}, []string{"acquire", "release"}},
	} {
		var seen opRecorder
		wantStatuses(t, httplimit.MiddlewareFunc(inMemory(t, redislimit.WithObserver(&seen)), forUser(c.limits...))(hello), 200)
		if !slices.Equal(seen.ops, c.want) {
			t.Errorf("%v: calls %q, want %q", c.limits, seen.ops, c.want)
		}
	}
}

func TestHandlerSettles(t *testing.T) {
	tokens, calls := redislimit.SlidingLog("tokens", 100, time.Hour), redislimit.SlidingLog("calls", 5, time.Hour)
	estimate := redislimit.Request{Key: "user", Limit: tokens, Cost: 50}
	for name, reqs := range map[string][]redislimit.Request{
		"alone":                  {estimate},
		"beside another":         {{Key: "user", Limit: calls}, estimate},
		"after a keyless shadow": {{Limit: calls.Shadow()}, estimate},
	} {
		t.Run(name, func(t *testing.T) {
			l := inMemory(t)
			get(httplimit.MiddlewareFunc(l, always(reqs...))(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				d, _ := httplimit.FromContext(r.Context())
				if len(reqs) > 1 && d.Part("tokens") != &d.Parts[1] {
					t.Error("the parts are not in the order chosen")
				}
				must(t, l.Settle(r.Context(), d.Part("tokens"), 7))
			})))
			wantRemaining(t, l, tokens, 93)
		})
	}
}

func TestHandlerKeepsItsContext(t *testing.T) {
	type name struct{}
	ctx, cancel := context.WithCancel(context.WithValue(t.Context(), name{}, "value"))
	defer cancel()
	l := inMemory(t)
	outer := httplimit.Middleware(l, redislimit.SlidingLog("outer", 1, time.Hour), byUser)
	inner := httplimit.Middleware(l, redislimit.SlidingLog("inner", 9, time.Hour), byUser)

	var seen context.Context
	serve(outer(inner(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { seen = r.Context() }))), newRequest().WithContext(ctx))
	cancel()
	if d, _ := httplimit.FromContext(seen); d.Limit.Name() != "inner" || seen.Value(name{}) != "value" || seen.Err() == nil {
		t.Errorf("limit %s, value %v, error %v", d.Limit.Name(), seen.Value(name{}), seen.Err())
	}
}

func TestDelayPacesTheHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, arrivals := time.Now(), make(chan time.Duration, 4)
		paced := httplimit.Middleware(inMemory(t), redislimit.LeakyBucket("api", 10, time.Second, 3), byUser)
		h := paced(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { arrivals <- time.Since(start) }))

		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() { get(h) })
		}
		wg.Wait()
		close(arrivals)
		var got []time.Duration
		for at := range arrivals {
			got = append(got, at)
		}
		if want := []time.Duration{0, 100 * time.Millisecond, 200 * time.Millisecond}; !slices.Equal(got, want) {
			t.Errorf("the handler ran at %v, want %v", got, want)
		}
	})
}

func TestRequestThatEndsDuringItsDelay(t *testing.T) {
	const patience = time.Second
	pace := redislimit.LeakyBucket("pace", 1, time.Minute, 5)
	permits := redislimit.Concurrency("permits", 1, time.Hour)
	for _, c := range []struct {
		name     string
		limits   []redislimit.Limit
		deadline bool
		took     time.Duration
	}{
		{"the client leaves", []redislimit.Limit{pace}, false, patience},
		{"the client leaves, with a permit", []redislimit.Limit{pace, permits}, false, patience},
		{"the deadline is too near", []redislimit.Limit{pace}, true, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := inMemory(t)
				h := httplimit.MiddlewareFunc(l, forUser(c.limits...))(hello)
				wantStatuses(t, h, 200)

				ctx, cancel := context.WithCancel(t.Context())
				time.AfterFunc(patience, cancel)
				if c.deadline {
					ctx, cancel = context.WithTimeout(ctx, patience)
				}
				defer cancel()
				start := time.Now()
				wantProblem(t, serve(h, newRequest().WithContext(ctx)), 503)
				if took := time.Since(start); took != c.took {
					t.Errorf("took %v, want %v", took, c.took)
				}
				wantRemaining(t, l, pace, 4)
				wantRemaining(t, l, permits, 1)
			})
		})
	}
}

func TestPermitIsHeldUntilTheHandlerReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limited := httplimit.Middleware(inMemory(t), redislimit.Concurrency("jobs", 1, time.Second), byUser)
		ctx, leave := context.WithCancel(t.Context())
		slow := limited(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Minute) }))
		go serve(slow, newRequest().WithContext(ctx))

		time.Sleep(30 * time.Second) // Far past the ttl.
		leave()
		synctest.Wait()
		w := get(limited(hello))
		wantProblem(t, w, 429)
		if got := w.Header().Get("Retry-After"); got != "1" {
			t.Errorf("Retry-After = %q, want 1", got)
		}

		time.Sleep(30 * time.Second)
		synctest.Wait()
		wantStatuses(t, limited(hello), 200, 200)
	})
}

func TestPermitIsReleasedOnPanic(t *testing.T) {
	l, limit := inMemory(t), redislimit.Concurrency("jobs", 1, time.Hour)
	defer func() {
		if err, _ := recover().(error); !errors.Is(err, http.ErrAbortHandler) {
			t.Errorf("recovered %v, want the handler's panic", err)
		}
		wantRemaining(t, l, limit, 1)
	}()
	get(httplimit.Middleware(l, limit, byUser)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		wantRemaining(t, l, limit, 0)
		panic(http.ErrAbortHandler)
	})))
}

func TestLimitsThatRefuseNobody(t *testing.T) {
	for _, limit := range []redislimit.Limit{
		redislimit.Unlimited("unlimited"),
		redislimit.SlidingLog("shadow", 1, time.Hour).Shadow(),
		redislimit.SlidingLog("suspended-shadow", 0, time.Hour).Shadow(),
		redislimit.Concurrency("permit-shadow", 0, time.Hour).Shadow(),
	} {
		t.Run(limit.Name(), func(t *testing.T) {
			l := inMemory(t)
			keyless := []redislimit.Request{{Limit: limit}, {Limit: limit}}
			for _, limited := range []func(http.Handler) http.Handler{
				httplimit.Middleware(l, limit, byUser),
				httplimit.Middleware(l, limit, httplimit.ByHeader("X-API-Key")),
				httplimit.MiddlewareFunc(l, always(keyless...)),
			} {
				wantStatuses(t, limited(hello), 200, 200)
				wantFields(t, get(limited(hello)).Header(), fields{})
			}
			if keyless[0] != (redislimit.Request{Limit: limit}) {
				t.Errorf("the chosen requests were changed: %+v", keyless)
			}
		})
	}
}

func TestRefusalHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		forbid := httplimit.WithRefusalHandler(func(w http.ResponseWriter, _ *http.Request, d redislimit.Decision) {
			http.Error(w, d.Limit.Name(), http.StatusForbidden)
		})
		h := httplimit.Middleware(inMemory(t), redislimit.FixedWindow("api", 1, time.Minute), byUser, forbid)(hello)
		wantStatuses(t, h, 200)
		w := get(h)
		if w.Code != http.StatusForbidden || w.Body.String() != "api\n" {
			t.Errorf("got %d %q", w.Code, w.Body)
		}
		wantFields(t, w.Header(), fields{`"api";q=1;w=60`, `"api";r=0;t=60`, "1", "0", unix(60), "60"})
	})
}
