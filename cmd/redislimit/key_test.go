package main

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

func TestSupportReachesTheMiddlewaresState(t *testing.T) {
	s := newShell(t, testRules).on(sharedRedis(t))
	svc := s.serve()

	for _, want := range []int{200, 200, 429} {
		wantStatus(t, svc.ask("POST /login", "2001:db8::1"), want)
	}
	wantText(t, s.run(exitOK, "peek", "login", "2001:db8::2"), "key 2001:db8::/64", "status blocked for", "remaining 0 of 2")
	wantText(t, s.run(exitOK, "reset", "LOGIN", "2001:db8::1"), "Reset.", "remaining 2 of 2")
	wantStatus(t, svc.ask("POST /login", "2001:db8::1"), 200)

	for key, remaining := range map[string]int64{"plain-key": 2, "gold-key": 9} {
		wantStatus(t, svc.ask("GET /", client, "X-Api-Key", key), 200)
		if got := runJSON[standing](s, exitOK, "peek", "api", key); got.Remaining != remaining || got.Key != "hash:"+httplimit.HeaderKey(key) {
			t.Errorf("%s: got %+v, want %d remaining", key, got, remaining)
		}
		if got := runJSON[standing](s, exitOK, "block", "api", key, "7d"); !got.Blocked || got.RetryAfterSeconds < (167*time.Hour).Seconds() {
			t.Errorf("%s: got %+v, want a block of a week", key, got)
		}
		wantStatus(t, svc.ask("GET /", client, "X-Api-Key", key), 429)
	}
	wantText(t, s.run(exitFailure, "block", "api", "monitor-key", "1h"), "would do nothing")
}

func TestTop(t *testing.T) {
	s := newShell(t, testRules).on(sharedRedis(t))
	wantText(t, s.run(exitOK, "top", "api"), "No key")
	svc := s.serve()
	for key, calls := range map[string]int{"light": 1, "heavy": 3, "gold-key": 5, "monitor-key": 4} {
		for range calls {
			wantStatus(t, svc.ask("GET /", client, "X-Api-Key", key), 200)
		}
	}

	var got, want []string
	for _, row := range runJSON[ranking](s, exitOK, "top", "api").Keys {
		got = append(got, row.Key)
	}
	for _, key := range []string{"heavy", "gold-key", "light"} {
		want = append(want, "hash:"+httplimit.HeaderKey(key))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
	wantText(t, s.run(exitOK, "top", "api"), want[0]+" 100% 0 of 3", want[1]+" 50% 5 of 10")

	s.run(exitOK, "reset", "api", want[0])
	wantStatus(t, svc.ask("GET /", client, "X-Api-Key", "heavy"), 200)
}

// charge uses the jobs limit as a Go service would.
func (s *shell) charge(client redis.UniversalClient, key string, n int64) {
	s.t.Helper()
	limiter, err := redislimit.New(client, redislimit.WithPrefix(s.env["REDISLIMIT_PREFIX"]), redislimit.WithTimeout(time.Minute))
	must(s.t, err)
	defer limiter.Close()
	_, err = limiter.AllowN(s.t.Context(), key, redislimit.SlidingLog("jobs", 100, time.Hour), n)
	must(s.t, err)
}

func TestKeysStayText(t *testing.T) {
	s := newShell(t, testRules).on(sharedRedis(t))
	const key = "a\x1b[2J\u009b\u202e\t\nb"
	s.charge(redistest.Shared(t).Client(t), key, 1)

	for _, args := range [][]string{{"top", "jobs"}, {"top", "jobs", "--json"}, {"peek", "jobs", key}} {
		if out := s.run(exitOK, args...); strings.ContainsAny(out, "\x1b\u009b\u202e\t") || !strings.Contains(out, "[2J") {
			t.Errorf("%q printed %q", args, out)
		}
	}
	if got := runJSON[ranking](s, exitOK, "top", "jobs").Keys[0].Key; got != key {
		t.Errorf("JSON has the key %q, want %q", got, key)
	}
}

func TestTopSeesEveryShard(t *testing.T) {
	cluster := redistest.StartCluster(t, 3, 0)
	s, rdb, addrs := newShell(t, testRules), cluster.Client(t), cluster.Addrs()
	const keys = 30
	for n := range int64(keys) {
		s.charge(rdb, fmt.Sprint("tenant", n+1), n+1)
	}
	for _, url := range []string{"redis+cluster://" + addrs[0], "redis://" + addrs[0] + "?addr=" + addrs[1], "redis://" + addrs[2]} {
		if all := runJSON[ranking](s.on(url), exitOK, "top", "jobs", "-n", "0").Keys; len(all) != keys {
			t.Errorf("%s: %d keys, want %d", url, len(all), keys)
		}
		if top := runJSON[ranking](s, exitOK, "top", "jobs", "-n", "2").Keys; len(top) != 2 || top[0].Key != "tenant30" || top[1].Key != "tenant29" {
			t.Errorf("%s: got %+v", url, top)
		}
	}
}

func TestSentinel(t *testing.T) {
	sentinel := redistest.StartSentinel(t)
	s := newShell(t, testRules).on("redis://" + sentinel.Addr + "?master_name=" + sentinel.MasterName)
	s.charge(sentinel.Client(t), "acme", 7)
	wantText(t, s.run(exitOK, "top", "jobs"), "acme 7% 93 of 100")
}

func TestTLS(t *testing.T) {
	opts := redistest.StartSecure(t, "~*", "+@all")
	conn, err := tls.Dial("tcp", opts.Addr, opts.TLSConfig)
	must(t, err)
	defer conn.Close()
	ca := writeFile(t, "ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: conn.ConnectionState().PeerCertificates[0].Raw})))

	s := newShell(t, testRules).on(fmt.Sprintf("rediss://%s:%s@%s", opts.Username, opts.Password, opts.Addr))
	wantText(t, s.run(exitOK, "block", "jobs", "acme", "1h", "--tls-ca", ca), "blocked for")
	wantText(t, s.run(exitUnavailable, "peek", "jobs", "acme"), "certificate")
	wantText(t, s.on("rediss://limiter:wrong@"+opts.Addr).run(exitUnavailable, "peek", "jobs", "acme", "--tls-ca", ca), "WRONGPASS")
}
