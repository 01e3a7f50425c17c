package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/redislimit/redislimit/cmd/redislimit/internal/replay"
)

const (
	simulateRules = `
limits:
  login: {algorithm: sliding_log, rate: 2/h, penalty: 2h}
  api:   {algorithm: token_bucket, rate: 1/d, burst: 3}
routes:
  - {match: POST /login, use: [{limit: login, key: ip}]}
  - {match: /, use: [{limit: api, key: "header:X-Api-Key"}]}
`
	appLogLine   = `{"at":"2025-10-10T13:55:00Z","peer":"203.0.113.9","line":"GET /a","key":"secret","units":2}` + "\n"
	appLogFields = "--field=time=at,ip=peer,request=line"
)

func combinedLine(from string, second int, request string) string {
	return fmt.Sprintf("%s - - [10/Oct/2025:13:55:%02d +0200] \"%s HTTP/1.1\" 200 5 \"-\" \"curl\"\n", from, second, request)
}

func TestSimulateReport(t *testing.T) {
	s := newShell(t, simulateRules)
	s.stdin = strings.Repeat(combinedLine("203.0.113.9", 0, "POST /login"), 5) + "\x1b[2J junk\n" +
		strings.Repeat(combinedLine("shop.example 2001:db8::1", 1, "POST //login"), 3)

	out := s.run(exitOK, "simulate", writeFile(t, "access.log", s.stdin), "-n", "1")
	wantText(t, out, "8 requests from 2025-10-10 13:55:00 to 2025-10-10 13:55:01 +0200", "4 admitted, 4 refused (50.00%)",
		"203.0.113.9 login 3", "and 1 more", "13:55:00 2 3 "+strings.Repeat("░", 16)+strings.Repeat("█", 24),
		"api on route /: this log has no X-Api-Key header", "1 line could not be read: line 6:")
	if strings.Contains(out, "\x1b") {
		t.Errorf("an escape was printed: %q", out)
	}
	if r := runJSON[replay.Report](s, exitOK, "simulate", "-"); r.Refused != 4 || r.Clients[1].Client != "2001:db8::/64" {
		t.Errorf("got %+v", r)
	}
}

func TestSimulateJSONLog(t *testing.T) {
	s := newShell(t, simulateRules)
	s.stdin = appLogLine + appLogLine
	out := s.run(exitOK, "simulate", "-", appLogFields, "--field", "header:X-Api-Key=key", "--field", "cost:API=units")
	wantText(t, out, "1 admitted, 1 refused", "hash:")
	if strings.Contains(out, "secret") {
		t.Errorf("an API key was printed:\n%s", out)
	}
	wantText(t, s.run(exitOK, "simulate", "internal/accesslog/testdata/caddy-2.6.jsonl"), "127.0.0.1 login")

	wantText(t, s.run(exitFailure, "simulate", "-"), "name the fields with --field")
	wantText(t, s.run(exitFailure, "simulate", "-", appLogFields, "--field=cost=unit"), "no line of - has the field unit")
	wantText(t, s.run(exitUsage, "simulate", "-", appLogFields, "--field=cost:nope=units"), "cost:nope names no limit")
	wantText(t, s.run(exitUsage, "simulate", "-", "--field=time=at"), "--field: a log that is not Caddy's needs")
	s.stdin = `{"level":"info","ts":1760104536.5,"msg":"request","path":"/"}`
	wantText(t, s.run(exitFailure, "simulate", "-"), "name the fields with --field")
}

func TestSimulateWithNothingToReplay(t *testing.T) {
	s := newShell(t, simulateRules)
	wantText(t, s.run(exitOK, "simulate", "-"), "no requests")
	wantText(t, s.run(exitFailure, "simulate", t.TempDir()), "is a directory")
	wantText(t, s.run(exitFailure, "simulate", writeFile(t, "cut.gz", "\x1f\x8b\x08")), "unexpected EOF")
	s.stdin = strings.Repeat("junk\n", linesPerNotice)
	wantText(t, s.run(exitFailure, "simulate", "-"), "read 100,000 lines", "100,000 lines could not be read", "no line of")
}

func TestSimulateIsInterruptedWhileItWaitsForInput(t *testing.T) {
	for _, typed := range []string{"", combinedLine("203.0.113.9", 0, "GET /")} {
		stdin, keyboard := io.Pipe()
		defer keyboard.Close()
		a := newShell(t, simulateRules).app(io.Discard, io.Discard)
		a.stdin = stdin
		ctx, interrupt := context.WithCancel(t.Context())
		exited := make(chan int, 1)
		go func() { exited <- a.run(ctx, []string{"simulate", "-"}) }()

		if _, err := io.WriteString(keyboard, typed); err != nil { // It returns once the command reads.
			t.Fatal(err)
		}
		interrupt()
		select {
		case code := <-exited:
			if code != exitInterrupted {
				t.Errorf("after %q: exit code %d, want %d", typed, code, exitInterrupted)
			}
		case <-time.After(30 * time.Second):
			t.Fatalf("after %q: still waiting for input", typed)
		}
	}
}
