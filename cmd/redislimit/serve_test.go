package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

func TestServe(t *testing.T) {
	svc := newShell(t, testRules).on(sharedRedis(t)).serve()

	admitted := svc.ask("POST /login?next=/", client)
	wantStatus(t, admitted, 200)
	wantText(t, admitted.header.Get("RateLimit"), `"login";r=1`)
	wantStatus(t, svc.ask("POST //%6cogin", "192.0.2.1, "+client), 200)
	refused := svc.ask("POST /login", client)
	wantStatus(t, refused, 429)
	wantText(t, refused.header.Get("Retry-After"), "7200")
	wantStatus(t, svc.ask("GET /login", client), 200)
	wantStatus(t, svc.ask("POST /login", "192.0.2.1"), 200)

	for _, path := range []string{"/healthz", "/metrics", "//auth/../x"} {
		wantStatus(t, svc.get(path, headerMethod, "POST", headerURI, "/login", "X-Forwarded-For", client), 429)
	}
	wantStatus(t, svc.get("/healthz"), 200)
	wantStatus(t, svc.get("/readyz"), 200)
	wantText(t, svc.get("/metrics").body, `limit="login",outcome="blocked"} 4`, "redislimit_rules_stale 0", "redislimit_overrides_stale 0")
}

func TestServeMatchesTheForwardedHost(t *testing.T) {
	svc := newShell(t, testRules+"  - {match: status.example/, use: []}\n").on(sharedRedis(t)).serve()
	if got := svc.ask("POST /login", client, headerHost, "status.example:443"); got.status != 200 || got.header.Get("RateLimit") != "" {
		t.Errorf("got %+v, want no limit", got)
	}
}

func TestServeDoesNotGuess(t *testing.T) {
	svc := newShell(t, testRules).on(sharedRedis(t)).serve()
	for _, headers := range [][]string{
		{},
		{headerMethod, "GET"},
		{headerURI, "/"},
		{headerMethod, "", headerURI, "/"},
		{headerMethod, "GET", headerURI, "login"},
		{headerMethod, "GET", headerURI, "/%zz"},
		{headerMethod, "GET", headerURI, "/free", headerURI, "/login"},
	} {
		got := svc.get("/", headers...)
		wantStatus(t, got, 400)
		wantText(t, got.body, "X-Forwarded-")
	}

	s := newShell(t, strings.Replace(testRules, "127.0.0.1/32", "10.0.0.0/8", 1)).on(sharedRedis(t))
	svc = s.serve()
	wantStatus(t, svc.ask("POST /login", client), 403)
	wantStatus(t, svc.ask("POST /login", "10.0.0.1"), 403)
	wantText(t, svc.log.String(), "127.0.0.1 is not in trusted_proxies")
	wantText(t, s.run(exitOK, "top", "login"), "No key")
}

func TestServeReloads(t *testing.T) {
	s := newShell(t, testRules).on(sharedRedis(t))
	svc, path := s.serve(), s.env["REDISLIMIT_RULES"]
	wantStatus(t, svc.ask("POST /login", client), 200)

	cut, _, _ := strings.Cut(testRules, "use: []")
	must(t, os.WriteFile(path, []byte(cut), 0o600))
	eventually(t, "the rejection", func() bool { return strings.Contains(svc.log.String(), "keeping the old rules") })
	wantText(t, svc.get("/metrics").body, "redislimit_rules_stale 1")

	must(t, os.WriteFile(path, []byte(strings.Replace(testRules, "2/h", "9/h", 1)), 0o600))
	eventually(t, "the reload", func() bool { return strings.Contains(svc.log.String(), "reloaded") })
	wantText(t, svc.ask("POST /login", client).header.Get("RateLimit"), `"login";r=7`)
}

func TestServeWithoutRedis(t *testing.T) {
	link := redistest.StartLink(t, redistest.Shared(t).Addr)
	link.Cut()
	svc := newShell(t, strings.Replace(testRules, "penalty: 2h", "on_failure: open", 1)).on("redis://"+link.Addr+"?dialer_retries=1").serve("--timeout", "200ms")
	wantStatus(t, svc.ask("GET /", client), 503)
	wantStatus(t, svc.ask("POST /login", client), 200)
	wantStatus(t, svc.get("/healthz"), 200)
	wantStatus(t, svc.get("/readyz"), 503)
	wantText(t, svc.get("/metrics").body, "redislimit_overrides_stale 1")

	link.Heal()
	eventually(t, "recovery", func() bool { return svc.get("/readyz").status == 200 && svc.ask("GET /", client).status == 200 })
}

func TestServeIsNotReadyWhileRedisRefusesWrites(t *testing.T) {
	server := redistest.Start(t)
	admin := server.Client(t)
	svc := newShell(t, "on_failure: open\n"+testRules).on("redis://" + server.Addr).serve()
	settings := []string{"maxmemory", "min-replicas-to-write"}
	if strings.Contains(admin.Info(t.Context(), "server").Val(), "redis_version:6.") {
		settings = settings[:1] // Its scripts write however few replicas there are.
	}
	for _, setting := range settings {
		eventually(t, "readiness", func() bool { return svc.get("/readyz").status == 200 })
		must(t, admin.ConfigSet(t.Context(), setting, "1").Err())
		wantStatus(t, svc.get("/readyz"), 503)
		must(t, admin.ConfigSet(t.Context(), setting, "0").Err())
	}
}

func TestServeBoundsHeaders(t *testing.T) {
	svc := newShell(t, testRules).on(sharedRedis(t)).serve()
	wantStatus(t, svc.ask("GET /", client, "Cookie", strings.Repeat("x", 60<<10)), 200)
	wantStatus(t, svc.ask("GET /", client, slices.Repeat([]string{"A", "b"}, 12_000)...), 431)
}

func TestServeReadsTheIdentityThatTheRulesName(t *testing.T) {
	const rules = `trusted_proxies: [127.0.0.1]
limits: {api: {algorithm: sliding_log, rate: 10/h}}
plans: {pro: {api: {rate: 100/h}}}
routes: {match: /, use: {limit: api, key: identity}}
`
	svc := newShell(t, rules+"identity: {header: X-User, plan_header: X-Plan}").on(sharedRedis(t)).serve()
	wantLeft := func(remaining string, headers ...string) {
		t.Helper()
		wantText(t, svc.ask("GET /", client, headers...).header.Get("RateLimit"), "r="+remaining+";")
	}
	wantLeft("9", "X-User", "ann")
	wantLeft("98", "X-User", "ann", "X-Plan", "pro")
	wantLeft("9", "X-User", "bob")
	wantLeft("9")
	wantLeft("8", "X-User", "")
	wantStatus(t, svc.ask("GET /", client, "X-User", "bob", "X-User", "ann"), 400)
	wantStatus(t, svc.ask("GET /", client, "X-User", "ann", "X-Plan", "gold"), 500)
	wantText(t, svc.log.String(), `unknown plan \"gold\"`)

	svc = newShell(t, rules).on(sharedRedis(t)).serve()
	wantLeft("9", "X-User", "ann", "X-Plan", "pro")
	wantLeft("8", "X-User", "bob")
	wantText(t, svc.log.String(), "the rules name no identity header")
}

func TestServeSharesAPoolAmongIdentities(t *testing.T) {
	s := newShell(t, `trusted_proxies: [127.0.0.1]
identity: {header: X-User}
limits: {gpu: {algorithm: fair_share, rate: 1/d, burst: 8, exempt: [monitor]}}
routes: {match: /, use: {limit: gpu, key: identity}}
`).on(sharedRedis(t))
	s.run(exitOK, "ban", "eve")
	s.run(exitOK, "ban", "monitor")
	svc := s.serve()
	for range 8 {
		svc.ask("GET /", client, "X-User", "hog")
	}
	for user, want := range map[string]int{"hog": 429, "ann": 200, "eve": 429, "monitor": 200} {
		wantStatus(t, svc.ask("GET /", client, "X-User", user), want)
	}
}

func TestServeFinishesRequestsBeforeItStops(t *testing.T) {
	s := newShell(t, strings.Replace(testRules, "sliding_log, rate: 2/h", "leaky_bucket, capacity: 2, rate: 1/2s", 1)).on(sharedRedis(t))
	svc := s.serve()
	wantStatus(t, svc.ask("POST /login", client), 200)

	answered := make(chan reply, 1)
	go func() {
		defer close(answered)
		answered <- svc.ask("POST /login", client) // waits its turn
	}()
	eventually(t, "the second request", func() bool {
		return strings.Contains(svc.get("/metrics").body, `limit="login",outcome="allowed"} 2`)
	})
	if code := svc.stop(); code != exitOK {
		t.Errorf("exit code %d:\n%s", code, &svc.log)
	}
	wantStatus(t, <-answered, 200)
}
