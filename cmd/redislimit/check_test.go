package main

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/redislimit/redislimit/policy"
)

func TestCheckExplainsTheRules(t *testing.T) {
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

func TestCheckExplainsPlans(t *testing.T) {
	s := newShell(t, shipped(t, "rules.yaml"))
	wantText(t, s.run(exitOK, "check"), "on plan pro: 500/", "exports for each identity (for each address without one)", "Plans: pro",
		"serve believes X-Limit-Identity and X-Limit-Plan.")
	if e := runJSON[explanation](s, exitOK, "check"); e.Limits[3].Plans[0].Plan != "pro" || e.PlanHeader != "X-Limit-Plan" || len(e.Notes) != 1 {
		t.Errorf("got %+v", e)
	}
}

func TestCheckListsMistakes(t *testing.T) {
	s := newShell(t, strings.Replace(testRules, "limit: login", "limit: logn", 1))
	wantText(t, s.run(exitFailure, "check"), `rules.yaml: line 15: limit: unknown limit "logn"`)
	if got := runJSON[struct{ Problems []policy.Problem }](s, exitFailure, "check"); len(got.Problems) != 1 || got.Problems[0].Line != 15 {
		t.Errorf("got %+v", got)
	}
	wantText(t, s.run(exitFailure, "check", "absent.yaml"), "absent.yaml")
}

func TestCheckNotesWhatIsProbablyNotMeant(t *testing.T) {
	s := newShell(t, `exempt: [10.0.0.0/8]
limits:
  month: {algorithm: fixed_window, rate: 100000/M}
  api: {algorithm: token_bucket, rate: 10/s, burst: 20, overrides: {s3cret: {rate: 1000/s}}}
plans: {pro: {month: unlimited}}
routes:
  - {match: /a, use: [{limit: api, key: identity}, {limit: month, key: global}]}
  - {match: /b, use: [{limit: api, key: header:K}]}
`)
	out, notes := s.run(exitOK, "check"), runJSON[explanation](s, exitOK, "check").Notes
	for _, text := range []string{out, strings.Join(notes, " ")} {
		wantText(t, text, "line 1, the private range 10.0.0.0/8 is exempt", `line 3, rate "100000/M" is by the minute`,
			"raises the rate but keeps the burst of 20", `"month" has one count for all clients`, `"api" counts by identity and by header`,
			`Route "/b" counts only by header`, `No route is "/"`)
	}
	if strings.Contains(out, "s3cret") {
		t.Errorf("an API key was printed:\n%s", out)
	}
}

func TestCheckExplainsAFairShare(t *testing.T) {
	const rules = `limits: {gpu: {algorithm: fair_share, rate: 9/s}}
plans: {pro: {gpu: {weight: 4}}}
routes: {match: /, use: {limit: gpu, key: identity}}`
	s := newShell(t, rules)
	wantText(t, s.run(exitOK, "check"), "gpu 9/1s, burst 9 (fair share), weight 1", "on plan pro: 9/1s, burst 9 (fair share), weight 4")
	if notes := runJSON[explanation](s, exitOK, "check").Notes; len(notes) > 0 {
		t.Errorf("got the notes %q", notes)
	}
	wantText(t, newShell(t, strings.Replace(rules, "identity", "header:X-Tenant", 1)).run(exitOK, "check"), "which clients can make up")
}

func TestCheckTakesMemoryInProportionToTheFile(t *testing.T) {
	for _, long := range []string{strings.Repeat("x", 900_000), strings.Repeat("x/", 450_000)} {
		var text strings.Builder
		text.WriteString("limits: {a: {algorithm: unlimited}}\nroutes:\n- {match: /" + long + ", use: {limit: a, key: ip}}\n")
		for i := range 1999 {
			fmt.Fprintf(&text, "- {match: /r%d, use: {limit: a, key: ip}}\n", i)
		}
		s := newShell(t, text.String())
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		out := s.run(exitOK, "check")
		runtime.ReadMemStats(&after)
		// Padding each row to the longest would allocate thousands of times the file.
		if allocated := int(after.TotalAlloc - before.TotalAlloc); len(out) > 2*text.Len() || allocated > 600*text.Len() {
			t.Errorf("a file of %d bytes allocated %d, and printed %d", text.Len(), allocated, len(out))
		}
	}
}
