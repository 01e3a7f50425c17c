package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

const tenantRules = `limits:
  api:     {algorithm: sliding_log, rate: 10/h}
  monthly: {algorithm: quota, rate: 100/month}
  paused:  {algorithm: sliding_log, rate: 0/h}
plans:
  pro:
    monthly: {rate: 5000/month}
routes:
  - match: /
    use: [{limit: api, key: "header:X-Api-Key"}, {limit: monthly, key: identity}]
`

var monthly = redislimit.Quota("monthly", 100, redislimit.Monthly, nil)

func TestShow(t *testing.T) {
	s, service := newSupport(t, tenantRules)
	wantText(t, s.run(exitOK, "show", "acme"), "no usage or block")
	service.charge("acme", monthly, 120)
	service.charge("acme", jobs, 3)
	service.charge("acme", redislimit.SlidingLog("paused", 5, time.Hour), 2)
	must(t, service.Block(t.Context(), "acme", jobs, time.Hour))
	service.charge("not-acme", jobs, 9)

	out := s.run(exitOK, "show", "acme")
	wantText(t, out, "jobs acme 3", "blocked for", "monthly acme 120", "depends on the plan", "paused acme 2 of 0", "since n is 0")
	wantNoText(t, out, "120 of")
	wantText(t, s.run(exitOK, "show", "acme", "--plan", "pro"), "120 of 5000")
	wantText(t, s.run(exitUsage, "show", "acme", "--plan", "gold"), "gold")

	s.run(exitOK, "override", "set", "monthly", "acme", "110", "--note", "ticket 7")
	s.run(exitOK, "ban", "acme", "2h")
	got := runJSON[profile](s, exitOK, "show", "acme")
	if len(got.States) != 3 || len(got.Overrides) < 2 || !got.States[1].Banned || *got.States[1].Max != 110 || got.States[1].Used != 120 {
		t.Errorf("got %+v", got)
	}
	wantText(t, s.run(exitOK, "show", "acme"), "120 of 110", "banned for", ", and blocked for", "by an override", "ticket 7")
}

func TestWithoutRulesAKeyIsFoundAsItIsStored(t *testing.T) {
	s, service := newSupport(t, "")
	hash := httplimit.HeaderKey("sk-secret")
	service.charge(hash, jobs, 4)
	service.charge("2001:db8::/64", jobs, 5)
	wantText(t, s.run(exitOK, "show", "2001:db8::7"), "jobs 2001:db8::/64 5")
	for _, args := range [][]string{{"show"}, {"peek", "jobs"}, {"ban"}, {"unban"}} {
		out := s.run(exitOK, append(args, "sk-secret")...)
		wantText(t, out, "taken as hash:"+hash, "header:API_KEY")
		wantNoText(t, out, "sk-secret")
	}
}

func TestAStateOfALaterReleaseIsNamed(t *testing.T) {
	s, service := newSupport(t, "")
	service.charge("acme", jobs, 1)
	for _, name := range []string{"jobs:z1s", ":probe"} {
		must(t, redistest.Shared(t).Client(t).Set(t.Context(), s.env["REDISLIMIT_PREFIX"]+":{acme}:"+name, "v2", time.Minute).Err())
	}
	out := s.run(exitOK, "show", "acme")
	wantText(t, out, "jobs acme 1", "also holds jobs:z1s")
	wantNoText(t, out, "probe")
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

	got := mapped(runJSON[ranking](s, exitOK, "top", "api").Keys, func(st standing) string { return st.Key })
	want := mapped([]string{"heavy", "gold-key", "light"}, func(key string) string { return "hash:" + httplimit.HeaderKey(key) })
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
	wantText(t, s.run(exitOK, "top", "api"), want[0]+" 3 of 3", want[1]+" 5 of 10")

	s.run(exitOK, "reset", "api", want[0])
	wantStatus(t, svc.ask("GET /", client, "X-Api-Key", "heavy"), 200)
}

var oddKeys = []string{
	"a\x1b[2J\u009b\u202e\t\nb", "\xff\x00", `"quoted"`, `"a\n"`, " padded ", "two  spaces", "-dash", "{a}%7B", `[a-z]*?\`, "x^]", "é",
	"ip:here", "raw:raw", "global", "203.0.113.9:80", "2001:db8::1", "10.0.0.0/8", strings.Repeat("f", 32), strings.Repeat("long", 100), "a}:jobs:s1h", "cr\r\nlf",
}

func TestWhateverIsPrintedAsAKeyIsAcceptedAsOne(t *testing.T) {
	for name, rules := range map[string]string{"no rules": "", "no route": testRules, "by header": strings.ReplaceAll(testRules, "limit: api", "limit: jobs")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShell(t, rules).on(redistest.Start(t).Addr)
			s.env["REDISLIMIT_PREFIX"] = `my*[app]\`
			if rules == "" {
				delete(s.env, "REDISLIMIT_RULES")
			}
			rdb := redis.NewClient(&redis.Options{Addr: s.env["REDIS_URL"]})
			defer rdb.Close()
			service := s.startService(rdb)
			for i, key := range oddKeys {
				service.charge(key, jobs, int64(len(oddKeys)-i))
			}
			text, ranked := s.run(exitOK, "top", "jobs", "-n", "0"), runJSON[ranking](s, exitOK, "top", "jobs", "-n", "0")
			if strings.ContainsAny(text, "\x1b\u009b\u202e\t") {
				t.Errorf("top printed %q", text)
			}
			width := strings.Index(text, "USED")
			for i, line := range strings.Split(text, "\n")[1 : 1+len(oddKeys)] {
				used := fmt.Sprint("used ", len(oddKeys)-i)
				wantText(t, s.run(exitOK, "peek", "jobs", ranked.Keys[i].Key), used)
				wantText(t, s.run(exitOK, "reset", "jobs", strings.TrimSpace(string([]rune(line)[:width]))), "Reset.", "before "+used)
				service.want(oddKeys[i], jobs, true, 0)
			}
		})
	}
}

func TestTheCommandWorksOnMiniredis(t *testing.T) {
	server := miniredis.RunT(t)
	s, rdb := newShell(t, testRules).on(server.Addr()), redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	s.startService(rdb).charge("acme-1", jobs, 7)
	wantText(t, s.run(exitOK, "show", "acme-1"), "7 of 100")
}
