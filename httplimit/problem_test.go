package httplimit_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

var quiet = httplimit.WithLogger(slog.New(slog.DiscardHandler))

func TestErrorsAreNeverShown(t *testing.T) {
	limit := redislimit.SlidingLog("api", 1, time.Hour)
	for cause, status := range map[error]int{
		httplimit.ErrNoKey:        400,
		redislimit.ErrTooLarge:    413,
		redislimit.ErrUnavailable: 503,
		redislimit.ErrOverloaded:  503,
		redislimit.ErrClosed:      503,
		context.Canceled:          503,
		context.DeadlineExceeded:  503,
		redislimit.ErrInvalid:     500,
		errors.New("no rows"):     500,
	} {
		t.Run(cause.Error(), func(t *testing.T) {
			err := fmt.Errorf("password hunter2: %w", cause)
			key := func(*http.Request) (string, error) { return "user", err }
			choose := func(*http.Request) ([]redislimit.Request, error) { return nil, err }
			var log strings.Builder
			l, logged := inMemory(t), logTo(&log)

			for _, h := range []http.Handler{
				httplimit.Middleware(l, limit, key, logged)(hello),
				httplimit.MiddlewareFunc(l, choose, logged)(hello),
			} {
				log.Reset()
				w := get(h)
				wantProblem(t, w, status)
				if reply := fmt.Sprint(w.Header(), w.Body); strings.Contains(reply, "hunter2") || strings.Contains(reply, cause.Error()) {
					t.Errorf("the reply shows the error: %s", reply)
				}
				if got := w.Header().Get("Retry-After"); (got == "1") != (status == 503) {
					t.Errorf("Retry-After = %q", got)
				}
				if strings.Contains(log.String(), "hunter2") != (status == 500) {
					t.Errorf("log = %q; only a 500's cause belongs there", &log)
				}
			}
			wantRemaining(t, l, limit, 1)
		})
	}
}

func TestBadInput(t *testing.T) {
	l, limit := inMemory(t), redislimit.SlidingLog("api", 10, time.Hour)
	permits := redislimit.Concurrency("jobs", 5, time.Hour)
	good := redislimit.Request{Key: "user", Limit: limit}
	choosing := func(reqs ...redislimit.Request) func(http.Handler) http.Handler {
		return httplimit.MiddlewareFunc(l, always(reqs...), quiet)
	}
	closed := inMemory(t)
	closed.Close()

	for name, c := range map[string]struct {
		limited func(http.Handler) http.Handler
		status  int
		says    string
	}{
		"missing header":       {httplimit.Middleware(l, limit, httplimit.ByHeader("X-API-Key")), 400, "X-API-Key"},
		"empty key":            {httplimit.Middleware(l, limit, func(*http.Request) (string, error) { return "", nil }), 400, "no rate limit key"},
		"one empty key of two": {choosing(good, redislimit.Request{Limit: limit}), 400, "no rate limit key"},
		"cost too large":       {choosing(redislimit.Request{Key: "user", Limit: limit, Cost: 11}), 413, "costs more"},
		"one too large of two": {choosing(good, redislimit.Request{Key: "other", Limit: limit, Cost: 11}), 413, "costs more"},
		"negative cost":        {choosing(redislimit.Request{Key: "user", Limit: limit, Cost: -1}), 500, ""},
		"two permits at once":  {choosing(redislimit.Request{Key: "user", Limit: permits, Cost: 2}), 500, ""},
		"invalid limit":        {httplimit.Middleware(l, redislimit.SlidingLog("a\r\nb", 1, time.Hour), byUser, quiet), 500, ""},
		"zero limit":           {httplimit.Middleware(l, redislimit.Limit{}, byUser, quiet), 500, ""},
		"nil limiter":          {httplimit.Middleware(nil, limit, byUser, quiet), 500, ""},
		"nil key and options":  {httplimit.Middleware(l, limit, nil, quiet, nil, httplimit.WithErrorHandler(nil)), 500, ""},
		"closed limiter":       {httplimit.Middleware(closed, limit, byUser), 503, ""},
	} {
		t.Run(name, func(t *testing.T) {
			if p := wantProblem(t, get(c.limited(hello)), c.status); !strings.Contains(p.Detail, c.says) {
				t.Errorf("detail = %q, want it to say %q", p.Detail, c.says)
			}
			wantRemaining(t, l, limit, 10)
		})
	}
}

func TestErrorHandler(t *testing.T) {
	unauthorized := httplimit.WithErrorHandler(func(w http.ResponseWriter, _ *http.Request, err error) {
		if !errors.Is(err, httplimit.ErrNoKey) {
			t.Errorf("error = %v, want ErrNoKey", err)
		}
		w.WriteHeader(http.StatusUnauthorized)
	})
	limit := redislimit.SlidingLog("api", 1, time.Hour)
	wantStatuses(t, httplimit.Middleware(inMemory(t), limit, httplimit.ByHeader("X-API-Key"), unauthorized)(hello), 401)
}

func TestOutage(t *testing.T) {
	link := redistest.StartLink(t, redistest.Shared(t).Addr)
	link.Cut()
	rdb := redis.NewClient(&redis.Options{Addr: link.Addr})
	t.Cleanup(func() { rdb.Close() })
	l, err := redislimit.New(rdb, redislimit.WithTimeout(50*time.Millisecond), redislimit.WithLogger(slog.New(slog.DiscardHandler)))
	must(t, err)
	t.Cleanup(func() { l.Close() })

	rate, permits := redislimit.SlidingLog("api", 4, time.Hour), redislimit.Concurrency("jobs", 1, time.Hour)
	open, local := redislimit.FailOpen(), redislimit.FailLocal(2)
	limitedBy := func(limits ...redislimit.Limit) http.Handler {
		return httplimit.MiddlewareFunc(l, forUser(limits...))(hello)
	}

	t.Run("closed", func(t *testing.T) {
		for _, h := range []http.Handler{limitedBy(rate), limitedBy(permits), limitedBy(rate.OnFailure(open), permits)} {
			wantStatuses(t, h, 503, 503, 503, 503, 503)
			w := get(h)
			wantProblem(t, w, 503)
			wantFields(t, w.Header(), fields{retryAfter: "1"})
			if strings.Contains(w.Body.String(), link.Addr) {
				t.Errorf("the reply shows Redis's address: %s", w.Body)
			}
		}
	})
	t.Run("open", func(t *testing.T) {
		for _, h := range []http.Handler{limitedBy(rate.OnFailure(open)), limitedBy(rate.OnFailure(open), permits.OnFailure(open))} {
			wantStatuses(t, h, 200, 200, 200, 200, 200)
			wantFields(t, get(h).Header(), fields{})
		}
	})
	t.Run("local", func(t *testing.T) {
		h := limitedBy(rate.OnFailure(local))
		wantStatuses(t, h, 200, 200)
		w := get(h)
		wantProblem(t, w, 429)
		if h := w.Header(); h.Get("Retry-After") == "" || h.Get("RateLimit") != "" {
			t.Errorf("headers = %v, want Retry-After but not the share's numbers", h)
		}
	})
}
