package main

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
	"github.com/redislimit/redislimit/overrides"
)

var jobs = redislimit.SlidingLog("jobs", 100, time.Hour)

// A goService uses the shell's Redis and prefix as a service does, with limits of its own.
type goService struct {
	*redislimit.Limiter
	t     *testing.T
	store *overrides.Store
}

func (s *shell) startService(client redis.UniversalClient) goService {
	s.t.Helper()
	prefix := s.env["REDISLIMIT_PREFIX"]
	store, err := overrides.Open(s.t.Context(), client, overrides.WithPrefix(prefix), overrides.WithTimeout(time.Minute))
	must(s.t, err)
	limiter, err := redislimit.New(client, redislimit.WithPrefix(prefix), redislimit.WithTimeout(time.Minute), redislimit.WithOverrides(store))
	must(s.t, err)
	s.t.Cleanup(func() {
		limiter.Close()
		store.Close()
	})
	return goService{limiter, s.t, store}
}

// newSupport returns a shell and a service on the shared Redis. The rules may be empty, for none.
func newSupport(t *testing.T, rules string) (*shell, goService) {
	s := newShell(t, rules).on(sharedRedis(t))
	if rules == "" {
		delete(s.env, "REDISLIMIT_RULES")
	}
	return s, s.startService(redistest.Shared(t).Client(t))
}

func (g goService) charge(key string, limit redislimit.Limit, n int64) {
	g.t.Helper()
	_, err := g.Charge(g.t.Context(), key, limit, n)
	must(g.t, err)
}

func (g goService) want(key string, limit redislimit.Limit, allowed bool, used int64) {
	g.t.Helper()
	d, err := g.Peek(g.t.Context(), key, limit)
	if err != nil || d.Allowed != allowed || d.Used != used {
		g.t.Errorf("%q under %v: allowed %v, used %d, error %v; want %v and %d", key, limit, d.Allowed, d.Used, err, allowed, used)
	}
}

func wantNoText(t *testing.T, got, unwanted string) {
	t.Helper()
	if strings.Contains(got, unwanted) {
		t.Errorf("want no %q in:\n%s", unwanted, got)
	}
}
