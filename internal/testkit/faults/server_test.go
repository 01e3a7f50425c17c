package faults

import (
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

func TestBrokenServerUnderLoad(t *testing.T) {
	t.Parallel()
	restart := func(t *testing.T, server *redistest.Server, tr *traffic) {
		server.Stop(t)
		tr.awaitFailures()
		server.Start(t)
	}
	for name, test := range map[string]struct {
		args  []string
		data  fate
		fault func(*testing.T, *redistest.Server, *traffic)
	}{
		"restart":             {nil, dataLost, restart},
		"restart with an AOF": {[]string{"--appendonly", "yes"}, dataKept, restart},
		"frozen": {nil, dataKept, func(t *testing.T, server *redistest.Server, tr *traffic) {
			server.Pause(t)
			tr.awaitFailures()
			server.Resume(t)
		}},
		"SCRIPT FLUSH": {nil, dataKept, func(t *testing.T, server *redistest.Server, tr *traffic) {
			for range 5 {
				must(t, server.Client(t).ScriptFlush(t.Context()).Err())
				tr.awaitAnswers()
			}
		}},
		"maxmemory": {nil, dataKept, func(t *testing.T, server *redistest.Server, tr *traffic) {
			admin := server.Client(t)
			must(t, admin.ConfigSet(t.Context(), "maxmemory", "1").Err())
			tr.awaitFailures()
			must(t, admin.ConfigSet(t.Context(), "maxmemory", "0").Err())
		}},
		"READONLY": {nil, dataKept, func(t *testing.T, server *redistest.Server, tr *traffic) {
			// The server keeps its data, as it never reaches the primary that it's given.
			nowhere := redistest.StartLink(t, server.Addr)
			nowhere.Cut()
			host, port, err := net.SplitHostPort(nowhere.Addr)
			must(t, err)
			admin := server.Client(t)
			must(t, admin.Do(t.Context(), "REPLICAOF", host, port).Err())
			tr.awaitFailures()
			must(t, admin.Do(t.Context(), "REPLICAOF", "NO", "ONE").Err())
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, test.args...)
			tr := startTraffic(t, func() redis.UniversalClient { return server.Client(t) })
			test.fault(t, server, tr)
			tr.finish(test.data)
		})
	}
}

func TestScriptFlushCausesNoError(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t).Client(t)
	l := newLimiter(t, client)
	for _, algorithm := range algorithms {
		limit := algorithm(fresh(), 3)
		must(t, l.admits(t.Context(), user, limit))
		must(t, client.ScriptFlush(t.Context()).Err())
		must(t, l.admits(t.Context(), user, limit))
		l.wantRemaining(t, limit, 1)
	}

	const callers, turns = 20, 30
	limit := bucket(fresh(), callers*turns+1)
	together(t, callers, func(caller int) error {
		for range turns {
			if err := l.admits(t.Context(), user, limit); err != nil {
				return err
			}
			if caller == 0 {
				if err := client.ScriptFlush(t.Context()).Err(); err != nil {
					return err
				}
			}
		}
		return nil
	})()
	l.wantRemaining(t, limit, 1)
}

func TestRedisIsDownAtStartUp(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Stop(t)
	l := newLimiter(t, server.Client(t), redislimit.WithTimeout(quick))
	wantError(t, l.admits(t.Context(), user, bucket(fresh(), 1)), redislimit.ErrUnavailable)
	l.openBreaker(t, user)

	server.Start(t)
	limit := bucket(fresh(), 1)
	eventually(t, "Redis refuses a call", func() error {
		d, err := l.Allow(t.Context(), user, limit)
		if err != nil {
			return err
		}
		return atLeast(int64(d.RetryAfter), 1)
	})
}

func TestMissingPermission(t *testing.T) {
	t.Parallel()
	admin := connect(t, *redistest.StartSecure(t, "~*", "+@all"))
	for name, rules := range map[string][]any{
		"the keys": {"~other:*", "+@all"},
		"scripts":  {"~rl:*", "+@all", "-@scripting"},
		"TIME":     {"~rl:*", "+@all", "-time"},
		"reads":    {"~rl:*", "+@all", "-mget", "-get"},
		"EVALSHA":  {"~rl:*", "+@all", "-evalsha"},
		"SET":      {"~rl:*", "+@all", "-set"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			account, password := fresh(), fresh()
			grant := func(rules ...any) {
				must(t, admin.Do(t.Context(), append([]any{"ACL", "SETUSER", account}, rules...)...).Err())
			}
			grant(append(rules, "on", ">"+password)...)
			l := newLimiter(t, connect(t, redis.Options{
				Addr: admin.Options().Addr, TLSConfig: admin.Options().TLSConfig, Username: account, Password: password,
			}))
			limit := bucket(fresh(), 10)
			// Long enough for the breaker to open, and to probe several times.
			for start := time.Now(); time.Since(start) < time.Second; time.Sleep(callerPause) {
				wantError(t, l.admits(t.Context(), user, limit), redislimit.ErrUnavailable)
			}
			if lines := l.log.lines(); len(lines) != 1 {
				t.Errorf("want one line while the permission is missing, got %q", lines)
			}

			grant("resetkeys", "~rl:*", "+@all")
			l.awaitRedis(t)
			l.wantRemaining(t, limit, 10)
		})
	}
}
