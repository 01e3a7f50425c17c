package main

import (
	"testing"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

const monthlyRules = "limits:\n  monthly: {algorithm: quota, rate: 1000/month}\n"

var fromDay15 = redislimit.Quota("monthly", 50, redislimit.MonthlyFrom(15), nil)

func TestSupportReachesTheMiddlewaresState(t *testing.T) {
	s := newShell(t, testRules).on(sharedRedis(t))
	svc := s.serve()

	for _, want := range []int{200, 200, 429} {
		wantStatus(t, svc.ask("POST /login", "2001:db8::1"), want)
	}
	wantText(t, s.run(exitOK, "peek", "login", "2001:db8::2"), "key 2001:db8::/64", "status blocked for", "used 2 remaining 0 of 2")
	wantText(t, s.run(exitOK, "unblock", "login", "2001:db8::1"), "Unblocked.", "status refused for", "before used 2 of 2; blocked for")
	wantText(t, s.run(exitOK, "unblock", "login", "2001:db8::1"), "Nothing to unblock.")
	wantText(t, s.run(exitOK, "reset", "LOGIN", "2001:db8::1"), "Reset.", "remaining 2 of 2")
	wantText(t, s.run(exitOK, "reset", "login", "2001:db8::1"), "Nothing to reset.")
	wantStatus(t, svc.ask("POST /login", "2001:db8::1"), 200)

	for key, remaining := range map[string]int64{"plain-key": 2, "gold-key": 9} {
		wantStatus(t, svc.ask("GET /", client, "X-Api-Key", key), 200)
		if got := runJSON[standing](s, exitOK, "peek", "api", key); *got.Remaining != remaining || got.Key != "hash:"+httplimit.HeaderKey(key) {
			t.Errorf("%s: got %+v, want %d remaining", key, got, remaining)
		}
		if got := runJSON[standing](s, exitOK, "block", "api", key, "7d"); !got.Blocked || got.Used != 1 || got.RetryAfterSeconds < (167*time.Hour).Seconds() {
			t.Errorf("%s: got %+v, want a block of a week", key, got)
		}
		wantStatus(t, svc.ask("GET /", client, "X-Api-Key", key), 429)
	}
	s.run(exitOK, "block", "api", "idle-key", "1h")
	wantStatus(t, svc.ask("GET /", client, "X-Api-Key", "idle-key"), 429)
	wantText(t, s.run(exitFailure, "block", "api", "monitor-key", "1h"), "would do nothing")
	wantText(t, s.run(exitOK, "peek", "api", "monitor-key"), "api: unlimited")
}

func TestTheServicesPeriodIsNotTheRules(t *testing.T) {
	s, service := newSupport(t, monthlyRules)
	service.charge("acme", fromDay15, 70)

	out := s.run(exitOK, "peek", "monthly", "acme")
	wantText(t, out, "month from day 15, UTC; n unknown", "used 70", "that the rules don't give")
	wantNoText(t, out, "1000")
	if got := runJSON[standing](s, exitOK, "peek", "monthly", "acme"); got.Used != 70 || got.Max != nil || got.Allowed != nil || got.PeriodEnd.Day() != 15 {
		t.Errorf("got %+v", got)
	}
	wantText(t, s.run(exitOK, "top", "monthly"), "acme 70")

	s.run(exitOK, "block", "monthly", "idle", "1h")
	service.want("idle", fromDay15, false, 0)
	wantText(t, s.run(exitOK, "reset", "monthly", "acme"), "Reset.", "before used 70")
	service.want("acme", fromDay15, true, 0)
}

func TestEveryKindOfStateWithoutRules(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	must(t, err)
	const year = 365 * 24 * time.Hour
	for _, limit := range []redislimit.Limit{
		redislimit.TokenBucket("a", 10, 24*time.Hour, 5),
		redislimit.LeakyBucket("a", 10, year, 5),
		redislimit.FixedWindow("a", 5, year),
		redislimit.FixedWindow("a", 5, 90*time.Minute).FromFirstRequest(),
		redislimit.SlidingLog("a", 5, time.Hour+time.Microsecond),
		redislimit.SlidingWindow("a", 5, time.Hour, time.Minute),
		redislimit.Quota("a", 5, redislimit.Weekly, berlin),
		redislimit.Quota("a", 5, redislimit.Daily, time.FixedZone("any", -5*3600-1800)),
		redislimit.Quota("a", 5, redislimit.MonthlyFrom(31), nil),
		redislimit.Concurrency("a", 5, time.Hour),
	} {
		t.Run(limit.StoredAs(), func(t *testing.T) {
			s, service := newSupport(t, "")
			for range 3 {
				if limit.Algorithm() != redislimit.AlgorithmConcurrency {
					service.charge("acme", limit, 1)
				} else if _, _, err := service.Acquire(t.Context(), "acme", limit); err != nil {
					t.Fatal(err)
				}
			}
			wantText(t, s.run(exitOK, "show", "acme"), "a acme 3", "n unknown", "taken as raw:acme")
			wantText(t, s.run(exitOK, "block", "a", "acme", "1000d"), "blocked for")
			service.want("acme", limit, false, 3)
			wantText(t, s.run(exitOK, "unblock", "a", "acme"), "Unblocked.")
			service.want("acme", limit, true, 3)
			wantText(t, s.run(exitOK, "reset", "a", "acme"), "Reset.")
			service.want("acme", limit, true, 0)
		})
	}
}

func TestABlockThatWouldDoNothingIsAnError(t *testing.T) {
	s, service := newSupport(t, "")
	service.charge("acme", jobs.Shadow(), 4)
	wantText(t, s.run(exitOK, "peek", "jobs", "acme"), "shadow", "used 4")
	wantText(t, s.run(exitFailure, "block", "jobs", "acme", "1h"), "would do nothing")
	wantText(t, s.run(exitFailure, "block", "job", "acme", "1h"), "nothing was blocked")
	wantText(t, s.run(exitOK, "reset", "job", "acme"), "Nothing to reset.", `named "job"`, "it has jobs")
}

func TestWithoutScanTheRulesStillWork(t *testing.T) {
	server := redistest.Start(t)
	must(t, server.Client(t).Do(t.Context(), "ACL", "SETUSER", "default", "-scan").Err())
	s := newShell(t, testRules).on(server.Addr)
	service := s.startService(server.Client(t))
	service.charge("acme", jobs, 7)

	wantText(t, s.run(exitOK, "show", "raw:acme"), "jobs acme 7 of 100", "refuses SCAN")
	wantText(t, s.run(exitOK, "block", "jobs", "acme", "1h"), "Blocked.")
	service.want("acme", jobs, false, 7)
	wantText(t, s.run(exitOK, "reset", "jobs", "acme"), "Reset.")
	service.want("acme", jobs, true, 0)
	wantText(t, s.run(exitUnavailable, "top", "jobs"), "refuses SCAN")
	wantText(t, s.run(exitUnavailable, "reset", "jobs", "acme", "--rules="), "only a rules file")
	wantText(t, s.run(exitOK, "ban", "acme", "--rules="), "Banned.", "refuses SCAN")
	wantNoText(t, s.run(exitOK, "ban", "raw:acme"), "SCAN")
}
