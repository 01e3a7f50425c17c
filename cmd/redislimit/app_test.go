package main

import (
	"strings"
	"testing"
)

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
		"override":                 "no command",
		"override sit":             "unknown command",
		"ban a 1h b":               "takes KEY [DURATION]",
		"peek login":               "takes LIMIT KEY",
		"peek login 192.0.2.1":     "set REDIS_URL",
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
		"redis://:2468?hunter@" + down, "redis://user:hunter", "http://:hunter@" + down,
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
	check(exitUnavailable, "ban", "key", "--redis", url)
	check(exitFailure, "check", "--rules", url)
	s.on(url)
	check(exitOK, "--help")
	check(exitUsage)
}
