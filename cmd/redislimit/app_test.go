package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redislimit/redislimit/cmd/redislimit/internal/replay"
	"github.com/redislimit/redislimit/policy"
)

func TestCheck(t *testing.T) {
	s := newShell(t, testRules)
	out := s.run(exitOK, "check")
	wantText(t, out, "4 limits, 3 routes", "login 2/1h (sliding log, penalty 2h)", "POST /login login for each address",
		"/free not limited", "api for each X-Api-Key (skipped without one)", "for hash:", `No route uses limit "jobs"`)
	if strings.Contains(out, "gold-key") {
		t.Errorf("an API key was printed:\n%s", out)
	}
	if e := runJSON[explanation](s, exitOK, "check"); len(e.Limits) != 4 || e.Routes[2].Uses[1].Header != "X-Api-Key" {
		t.Errorf("got %+v", e)
	}
}

func TestCheckNamesMistakes(t *testing.T) {
	s := newShell(t, strings.Replace(testRules, "limit: login", "limit: logn", 1))
	wantText(t, s.run(exitFailure, "check"), `rules.yaml: line 15: limit: unknown limit "logn"`)
	if got := runJSON[struct{ Problems []policy.Problem }](s, exitFailure, "check"); len(got.Problems) != 1 || got.Problems[0].Line != 15 {
		t.Errorf("got %+v", got)
	}
	wantText(t, s.run(exitFailure, "check", "absent.yaml"), "absent.yaml")
}

func TestFlagsGoAnywhere(t *testing.T) {
	s, path := &shell{t: t}, writeFile(t, "rules.yaml", testRules)
	for _, args := range [][]string{
		{"--rules", path, "--json", "check"},
		{"check", "--rules=" + path, "--json"},
		{"-rules", path, "check", "-json"},
		{"--json", "check", path},
	} {
		wantText(t, s.run(exitOK, args...), `"name": "login"`)
	}
}

func TestEveryCommandHasExamples(t *testing.T) {
	s := &shell{t: t}
	wantText(t, s.run(exitOK, "-help"), "Examples:", "Exit codes:")
	for _, cmd := range new(app).rootCommand().Commands() {
		wantText(t, s.run(exitOK, cmd.Name(), "--help"), "Examples: redislimit "+cmd.Name())
	}
}

func TestUsageErrors(t *testing.T) {
	s := newShell(t, testRules)
	for line, want := range map[string]string{
		"":                         "no command",
		"peak":                     "Did you mean this? peek",
		"check --verbose":          "unknown flag",
		"peek login":               "takes LIMIT KEY",
		"peek nope x":              "has api, login, guest, jobs",
		"peek login alice":         "counts by address",
		"peek login 192.0.2.1":     "set REDIS_URL",
		"block login 192.0.2.1 60": "not a duration",
		"top api --timeout 0":      "not a duration",
		"top api --redis http://x": "scheme",

		"serve --listen=": "empty",

		"top api --redis 127.0.0.1:1 --tls-ca x":        "rediss",
		"top api --redis redis+sentinel://127.0.0.1:1":  "master_name",
		"top api --redis redis+cluster://127.0.0.1:1/2": "database 0",
	} {
		wantText(t, s.run(exitUsage, strings.Fields(line)...), want)
	}
	wantText(t, (&shell{t: t}).run(exitUsage, "check"), "--rules FILE")
}

func TestPasswordsAreNeverPrinted(t *testing.T) {
	s, down := newShell(t, testRules), freeAddr(t)
	check := func(code int, args ...string) {
		t.Helper()
		if out := s.run(code, append([]string{"--json", "--timeout", "100ms"}, args...)...); strings.Contains(out, "hunter") || strings.Contains(out, "2468") {
			t.Errorf("%q printed:\n%s", args, out)
		}
	}
	for _, url := range []string{
		"redis://:hunter%zz@" + down, "redis://:hunter/2@" + down, "redis://:2468/hunter@" + down, "redis://:2468#hunter@" + down,
		"redis://:2468?hunter@" + down, "redis://user:hunter", "redis://: hunter @" + down, "http://:hunter@" + down,
		"redis://:hunter@" + down + "/x", "redis://:hunter@" + down + "?nope=1", "redis:/:hunter@" + down,
		"redis://" + down + "?password=hunter", "redis://" + down + "?master_name=m&password=a&hunter",
	} {
		check(exitUsage, "top", "api", "--redis", url)
	}

	url := "redis://user:hunter@" + down
	check(exitUnavailable, "peek", "api", "key", "--redis", url)
	check(exitUnavailable, "top", "api", "--redis", url+"?addr="+down)
	check(exitUnavailable, "reset", "api", "key", "--redis", url+"?master_name=m&password=hunter")
	check(exitUsage, url, "top", "api")
	check(exitUsage, "top", "api", "-r="+url)
	check(exitUsage, "top", url)
	check(exitFailure, "check", "--rules", url)
	s.on(url)
	check(exitOK, "--help")
	check(exitUsage)
}

func logLine(from string, second int, request string) string {
	return fmt.Sprintf("%s - - [10/Oct/2025:13:55:%02d +0200] \"%s HTTP/1.1\" 200 5 \"-\" \"curl\"\n", from, second, request)
}

func TestSimulate(t *testing.T) {
	s := newShell(t, testRules)
	s.stdin = strings.Repeat(logLine(client, 0, "POST /login"), 5) + "\x1b[2J junk\n" + strings.Repeat(logLine("2001:db8::1", 1, "POST //login"), 3)

	out := s.run(exitOK, "simulate", writeFile(t, "access.log", s.stdin), "-n", "1")
	wantText(t, out, "8 requests from 2025-10-10 13:55:00 to 2025-10-10 13:55:01 +0200", "4 admitted, 4 refused (50.00%)",
		client+" login 3", "and 1 more", "13:55:00 2 3 "+strings.Repeat("░", 16)+strings.Repeat("█", 24),
		"api on route /: a log has no X-Api-Key header", "1 line could not be read: line 6:")
	if strings.Contains(out, "\x1b") {
		t.Errorf("an escape was printed: %q", out)
	}
	if r := runJSON[replay.Report](s, exitOK, "simulate", "-"); r.Refused != 4 || r.Clients[1].Client != "2001:db8::/64" {
		t.Errorf("got %+v", r)
	}
}

func TestSimulateWithoutALog(t *testing.T) {
	s := newShell(t, testRules)
	wantText(t, s.run(exitOK, "simulate", "-"), "no requests")
	wantText(t, s.run(exitFailure, "simulate", t.TempDir()), "is a directory")
	wantText(t, s.run(exitFailure, "simulate", writeFile(t, "cut.gz", "\x1f\x8b\x08")), "unexpected EOF")
	s.stdin = strings.Repeat("junk\n", linesPerNotice)
	wantText(t, s.run(exitFailure, "simulate", "-"), "read 100,000 lines", "100,000 lines could not be read", "no line of")
}
