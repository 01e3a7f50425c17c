package replay

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redislimit/redislimit/cmd/redislimit/internal/accesslog"
	"github.com/redislimit/redislimit/httplimit"
)

// caddyLine takes members of the line's headers, and of the line itself.
func caddyLine(from, uri, headers, members string) string {
	return fmt.Sprintf(`{"ts":%d,"request":{"remote_ip":%q,"method":"GET","uri":%q,"headers":{%s}},"logger":"http.log.access"%s}`+"\n",
		start.Unix(), from, uri, headers, members)
}

func replayJSON(t *testing.T, rules, fields string, lines ...string) *Report {
	t.Helper()
	parsed, err := accesslog.ParseFields(strings.Fields(fields))
	if err != nil {
		t.Fatal(err)
	}
	report, err := Run(t.Context(), parse(t, rules), strings.NewReader(strings.Join(lines, "")), parsed, func(int) {})
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func TestAHeaderIsOneKeyFromEveryAddress(t *testing.T) {
	var log []string
	for i := range 20 {
		log = append(log, caddyLine(fmt.Sprint("10.0.0.", i), "/api", `"X-Api-Key":["secret"]`, ""))
	}
	r := replayJSON(t, rulesText, "", log...)
	if want := "hash:" + httplimit.HeaderKey("secret") + " api 19"; refusals(r) != want {
		t.Errorf("refused %s, want %s", refusals(r), want)
	}
}

func TestForwardedAddresses(t *testing.T) {
	const rules = `
trusted_proxies: [10.0.0.1/32]
exempt: [192.168.0.0/16]
limits: {one: {algorithm: fixed_window, rate: 1/m}}
routes: [{match: /, use: [{limit: one, key: ip}]}]`
	forwarded := func(from, client string) string { return caddyLine(from, "/", `"X-Forwarded-For":["`+client+`"]`, "") }
	r := replayJSON(t, rules, "",
		forwarded("10.0.0.1", "203.0.113.1"), forwarded("10.0.0.1", "203.0.113.1"), forwarded("10.0.0.1", "203.0.113.2"),
		forwarded("198.51.100.7", "203.0.113.3"), forwarded("198.51.100.7", "203.0.113.4"),
		forwarded("10.0.0.1", "192.168.0.1"), forwarded("10.0.0.1", "192.168.0.1"),
		forwarded("192.168.0.2", "203.0.113.5"), forwarded("192.168.0.2", "203.0.113.6"), // It lends no exemption.
	)
	if want := "192.168.0.2 one 1, 198.51.100.7 one 1, 203.0.113.1 one 1"; refusals(r) != want {
		t.Errorf("refused %s, want %s", refusals(r), want)
	}
}

func TestCostsFromTheLog(t *testing.T) {
	const rules = `
limits:
  Tokens: {algorithm: fixed_window, rate: 100/m}
  calls:  {algorithm: fixed_window, rate: 4/m}
routes: [{match: /, use: [{limit: tokens, key: ip, cost: 10}, {limit: calls, key: ip}]}]`
	var log []string
	for _, members := range []string{`,"n":90`, `,"n":11`, `,"n":101`, ``, `,"n":0`, `,"n":1`} {
		log = append(log, caddyLine("203.0.113.9", "/", "", members+`,"one":1`))
	}
	for fields, want := range map[string]string{
		"cost:tokens=n":          "203.0.113.9 Tokens 3",
		"cost=one cost:tokens=n": "203.0.113.9 Tokens 2",
		"cost:tokens=n cost=one": "203.0.113.9 Tokens 2",
		"cost=n":                 "203.0.113.9 calls 3, 203.0.113.9 Tokens 1",
	} {
		if got := refusals(replayJSON(t, rules, fields, log...)); got != want {
			t.Errorf("%s: refused %s, want %s", fields, got, want)
		}
	}
}

func TestARejectedRequestDoesNotEndTheReplay(t *testing.T) {
	const rules = `
limits: {api: {algorithm: fixed_window, rate: 1/m}}
routes: [{match: /, use: [{limit: api, key: "header:X-Api-Key", missing: refuse}]}]`
	r := replayJSON(t, rules, "", caddyLine("203.0.113.9", "/", "", ""), caddyLine("203.0.113.9", "/", `"X-Api-Key":["k"]`, ""))
	if r.Admitted != 1 || r.Rejected.Count != 1 || !strings.Contains(r.Rejected.First[0].Cause, "X-Api-Key") {
		t.Errorf("got %+v", r)
	}
}

func TestAFairShareReportsItsMembers(t *testing.T) {
	const rules = `
limits: {pool: {algorithm: fair_share, rate: 10/s, burst: 10}}
routes: [{match: /, use: [{limit: pool, key: identity}]}]`
	r := replayJSON(t, rules, "identity=user_id",
		strings.Repeat(caddyLine("10.0.0.1", "/", "", `,"user_id":"hog"`), 20), caddyLine("10.0.0.1", "/", "", `,"user_id":"ann"`))
	if want := "hog pool 15"; refusals(r) != want {
		t.Errorf("refused %s, want %s", refusals(r), want)
	}
}

func TestIdentitiesAndPlans(t *testing.T) {
	const rules = `
limits: {api: {algorithm: fixed_window, rate: 2/m}}
plans: {pro: {api: {rate: 5/m}}}
routes: [{match: /, use: [{limit: api, key: identity}]}]`
	var log []string
	for i := range 6 {
		from := fmt.Sprint("10.0.0.", i)
		log = append(log, caddyLine(from, "/", "", `,"user_id":"ann"`), caddyLine(from, "/", "", `,"user_id":"bob","plan":"Pro"`))
	}
	log = append(log, strings.Repeat(caddyLine("203.0.113.9", "/", "", `,"user_id":""`), 3),
		caddyLine("10.0.0.1", "/", "", `,"user_id":"eve","plan":"gold"`))

	r := replayJSON(t, rules, "identity=user_id plan=plan", log...)
	if want := "ann api 4, 203.0.113.9 api 1, bob api 1"; refusals(r) != want {
		t.Errorf("refused %s, want %s", refusals(r), want)
	}
	if r.Rejected.Count != 1 || !strings.Contains(r.Rejected.First[0].Cause, "gold") {
		t.Errorf("rejected %+v, want the unknown plan named", r.Rejected)
	}
	if r := replayJSON(t, rules, "", log...); r.Refused != 0 || len(r.Skipped) != 1 {
		t.Errorf("with no identity field, %d refused, and skipped %+v", r.Refused, r.Skipped)
	}
}
