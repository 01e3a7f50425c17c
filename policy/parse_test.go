package policy_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/policy"
)

func sample(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("testdata/sample.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func parse(t testing.TB, text string) *policy.Rules {
	t.Helper()
	rules, err := policy.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func TestLimits(t *testing.T) {
	const second, minute, hour = time.Second, time.Minute, time.Hour
	fixed := redislimit.FixedWindow("x", 5, minute)
	for fields, want := range map[string]redislimit.Limit{
		"algorithm: fixed_window, rate: 5/m":                           fixed,
		"algorithm: Fixed Window, rate: 5 per MINUTE, shadow: no":      fixed,
		"algorithm: fixed_window, rate: 5/m, from_first_request: true": fixed.FromFirstRequest(),
		"algorithm: fixed_window, rate: 5/m, penalty: 2d, shadow: yes": fixed.Penalty(48 * hour).Shadow(),
		"algorithm: fixed_window, rate: 5/m, on_failure: open":         fixed.OnFailure(redislimit.FailOpen()),
		"algorithm: fixed_window, rate: 5/m, on_failure: fail_closed":  fixed.OnFailure(redislimit.FailClosed()),
		"algorithm: fixed_window, rate: 5/m, on_failure: local:4":      fixed.OnFailure(redislimit.FailLocal(4)),
		"algorithm: sliding_log, rate: 010/1h30m":                      redislimit.SlidingLog("x", 10, 90*minute),
		"algorithm: sliding_window, rate: 9/h, precision: 10s":         redislimit.SlidingWindow("x", 9, hour, 10*second),
		"algorithm: sliding_window, rate: 9/h":                         redislimit.SlidingWindow("x", 9, hour, minute),
		"algorithm: sliding_window, rate: 9/s":                         redislimit.SlidingWindow("x", 9, second, 20*time.Millisecond),
		"algorithm: token_bucket, rate: 1_000/d, burst: 7":             redislimit.TokenBucket("x", 1000, 24*hour, 7),
		"algorithm: token_bucket, rate: 10/s":                          redislimit.TokenBucket("x", 10, second, 10),
		"algorithm: token_bucket, rate: 0/s":                           redislimit.TokenBucket("x", 0, second, 1),
		"algorithm: leaky_bucket, rate: 10/500ms, capacity: 3":         redislimit.LeakyBucket("x", 10, second/2, 3),
		"algorithm: fair_share, rate: 10/s, burst: 40":                 redislimit.FairShare("x", 10, second, 40),
		"algorithm: quota, rate: 9/day":                                redislimit.Quota("x", 9, redislimit.Daily, time.UTC),
		"algorithm: quota, rate: 9/week, zone: utc":                    redislimit.Quota("x", 9, redislimit.Weekly, time.UTC),
		"algorithm: quota, rate: 9/month":                              redislimit.Quota("x", 9, redislimit.Monthly, time.UTC),
		"algorithm: quota, rate: 9/month, reset_day: 15":               redislimit.Quota("x", 9, redislimit.MonthlyFrom(15), time.UTC),
		"algorithm: concurrency, max: 4, ttl: 1m":                      redislimit.Concurrency("x", 4, minute),
		"algorithm: concurrency, max: 4":                               redislimit.Concurrency("x", 4, 30*second),
		"algorithm: unlimited":                                         redislimit.Unlimited("x"),
		"<<: {algorithm: fixed_window, rate: 1/s}, rate: 5/m":          fixed,
	} {
		if got, _ := parse(t, "limits: {x: {"+fields+"}}").Limit("x"); got != want {
			t.Errorf("%s: got %v, want %v", fields, got, want)
		}
	}
}

func TestZonesInAnyCase(t *testing.T) {
	for _, zone := range []string{"America/New_York", "US/Eastern", "Etc/GMT+5", "America/Argentina/Buenos_Aires", "America/Port-au-Prince", "Antarctica/McMurdo"} {
		for _, text := range []string{zone, strings.ToLower(zone), strings.ToUpper(zone)} {
			if got, _ := parse(t, "limits: {x: {algorithm: quota, rate: 1/d, zone: "+text+"}}").Limit("x"); !strings.Contains(got.String(), zone) {
				t.Errorf("%s: got %v", text, got)
			}
		}
	}
}

func TestDefaultFailureMode(t *testing.T) {
	rules := parse(t, `
on_failure: open
limits:
  a: &base {algorithm: fixed_window, rate: 1/s}
  b: {<<: *base, on_failure: closed}`)
	for name, mode := range map[string]redislimit.FailureMode{"a": redislimit.FailOpen(), "b": redislimit.FailClosed()} {
		if got, _ := rules.Limit(name); got != redislimit.FixedWindow(name, 1, time.Second).OnFailure(mode) {
			t.Errorf("limit %s has the wrong mode", name)
		}
	}
}

func TestSpellingsReadTheSame(t *testing.T) {
	text := sample(t)
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	for name, variant := range map[string]string{
		"as it is":        text,
		"Notepad":         "\ufeff" + windows,
		"PowerShell":      utf16,
		"Latin-1 comment": "# caf\xe9\n" + text,
		"no-break spaces": strings.ReplaceAll(text, " ", "\u00a0"),
		"markers":         "---\n" + text + "...\n",
		"letter case": strings.NewReplacer("token_bucket", "Token_Bucket", "/s", "/S", "15m", "15M", "1h", "1H",
			"POST /login", "post /LOGIN", "limit: login", "limit: Login", "key: ip", "Key: IP", "header:X-Api-Key", "HEADER:x-api-key").Replace(text),
		"spacing": strings.NewReplacer("100/s", "100 / s", "5/15m", "5/15 m", "1h", `" 1 h "`,
			"POST /login", "POST \t /login", "header:X", "header : X", "/32", " / 32").Replace(text),
	} {
		t.Run(name, func(t *testing.T) {
			rules := parse(t, variant)
			for _, want := range []redislimit.Limit{
				redislimit.TokenBucket("api", 100, time.Second, 200),
				redislimit.SlidingLog("login", 5, 15*time.Minute).Penalty(time.Hour),
				redislimit.SlidingWindow("guest", 600, time.Minute, time.Second),
			} {
				if got, _ := rules.Limit(want.Name()); got != want {
					t.Errorf("got %v, want %v", got, want)
				}
			}
			wantCharges(t, rules, request("POST /login", "127.0.0.1", "X-Forwarded-For", client), "login:"+client)
			wantCharges(t, rules, request("GET /", client, "X-Api-Key", "k"), "guest:"+client+" api:"+hash("k"))
		})
	}
}

func TestMistakes(t *testing.T) {
	const loginUse = "[{limit: login, key: ip}]"
	for _, c := range []struct {
		old, new string // an edit of the sample
		line     int
		cause    string
	}{
		{"trusted_proxies", "proxies", 1, `unknown field "proxies"`},
		{"/32", "/33", 1, "not an address or a range"},
		{"burst:", "brust:", 3, `unknown field "brust"`},
		{"burst: 200", "burst:200", 3, "space after the colon"},
		{"burst: 200", "burst: 200, Burst: 1", 3, "burst is given twice"},
		{"burst: 200", "burst: ", 3, "burst is empty"},
		{"burst: 200", "burst: 0", 3, "burst"},
		{"burst: 200", "burst: 1.5", 3, "not a whole number"},
		{"burst: 200", "burst: [1]", 3, "must be a single value"},
		{"burst: 200", "capacity: 200", 3, "does not apply to the token_bucket"},
		{"token_bucket", "gcra", 3, `"gcra" is not one of`},
		{"algorithm: token_bucket, ", "", 3, "has no algorithm"},
		{"rate: 100/s, ", "", 3, "has no rate"},
		{"100/s", "100", 3, "not a count and a period"},
		{"100/s", "-1/s", 3, "not a whole number"},
		{"100/s", "100/month", 3, "needs the quota algorithm"},
		{"100/s", "100/500d", 3, "400"},
		{"token_bucket, rate: 100/s, burst: 200", "quota, rate: 1/M", 3, "day, week or month"},
		{"token_bucket, rate: 100/s, burst: 200", "quota, rate: 1/d, zone: Mars/Olympus", 3, "not a known time zone"},
		{"token_bucket, rate: 100/s, burst: 200", "quota, rate: 1/d, zone: Local", 3, "Local"},
		{"token_bucket, rate: 100/s, burst: 200", "quota, rate: 1/d, reset_day: 2", 3, "needs a quota for a month"},
		{"burst: 200", "on_failure: local:-2", 3, "local:N"},
		{"burst: 200", "exempt: [caf\xe9]", 3, "not UTF-8"},
		{"burst: 200", "exempt: [s3cret], overrides: {s3cret: {burst: 1}}", 3, "key is given twice"},
		{"burst: 200", "overrides: {s3cret: {brust: 1}}", 3, `unknown field "brust" in an override`},
		{"penalty: 1h", "exempt: [s3cret]", 4, "not one address"},
		{"penalty: 1h", "overrides: {10.0.0.0/8: {rate: 1/s}}", 4, "not one address"},
		{"1h", "60", 4, "not a duration"},
		{"  login:", "\tlogin:", 4, "not tabs"},
		{"trusted", "```yaml\ntrusted", 1, "Markdown fence"},
		{"burst: 200}", "burst: 200", 4, "starts on line 3"},
		{"precision: 1s", "precision: 7s", 5, "precision"},
		{"routes:", "  API: {algorithm: unlimited}\nroutes:", 6, "given twice, first on line 3"},
		{"routes:", "  a b: {algorithm: unlimited}\nroutes:", 6, "name"},
		{"routes:", "limits: {}\nroutes:", 6, "limits is given twice"},
		{"routes:", "---\nroutes:", 7, "second YAML document"},
		{"POST /login", "login", 7, "missing /"},
		{"POST /login", "POST/login", 7, "space is missing"},
		{"POST /login", "GET,POST /login", 7, "one method at most"},
		{"POST /login", "/api/*", 7, "no wildcard"},
		{"POST /login", "/a?b=1", 7, "query"},
		{"POST /login", "example.com:8080/", 7, "port"},
		{"POST /login", "/a/../b", 7, "cannot have"},
		{"POST /login", "/{a", 7, "bad wildcard"},
		{"    use: " + loginUse + "\n", "", 7, "has no use"},
		{loginUse, "", 8, "use is empty"},
		{loginUse, "[login]", 8, "must be a mapping"},
		{loginUse, "*nowhere", 8, "nowhere"},
		{"limit: login", "limit: logn", 8, `unknown limit "logn"`},
		{"login, key: ip", "login", 8, "has no key"},
		{"login, key: ip", "login, key: cookie", 8, "not identity, ip, global or header:NAME"},
		{"login, key: ip", `login, key: "header:"`, 8, "not identity, ip, global or header:NAME"},
		{"login, key: ip", "login, key: ip, cost: 6", 8, "can never fit"},
		{"login, key: ip", "login, key: ip, cost: 0", 8, "at least 1"},
		{"login, key: ip", "login, key: ip, missing: skip", 8, "only to a key from a header"},
		{"login, key: ip}", "login, key: ip}, {limit: login, key: IP}", 8, "twice with the same key"},
		{"match: /\n", "match: POST /Login\n", 9, `conflicts with "POST /login" on line 7`},
		{"POST /login", "/.*", 7, "must follow a name"},
		{"POST /login", "/users/{id}.*", 7, "must follow a name"},
		{"POST /login", "/app.min.*", 7, "no dot in it"},
		{"POST /login", "/a.*/b", 7, "no wildcard"},
		{"limits:", "identity: {plan_header: X-Plan}\nlimits:", 2, "identity has no header"},
		{"limits:", "identity: {header: X User}\nlimits:", 2, "not the name of a header"},
		{"limits:", "identity: {header: x-a, plan_header: X-A}\nlimits:", 2, "must not be the same"},
		{"routes:", "plans: {pro: {apy: {rate: 1/s}}}\nroutes:", 6, `plan "pro": unknown limit "apy"`},
		{"routes:", "plans: {pro: {api: {rate: 6000/m}}}\nroutes:", 6, "another period"},
		{"routes:", "plans: {pro: {api: {algorithm: fixed_window, rate: 1/s}}}\nroutes:", 6, "another algorithm"},
		{"routes:", "plans: {pro: {guest: {precision: 2s}}}\nroutes:", 6, `unknown field "precision" in limit "guest" in plan "pro"`},
		{"routes:", "plans: {pro: {api: 1000/s}}\nroutes:", 6, "such as {rate: 100/s}, or unlimited"},
		{"routes:", "plans: {pro: {api: unlimited, API: unlimited}}\nroutes:", 6, "given twice"},
		{"routes:", "plans: {pro: {}, Pro: {}}\nroutes:", 6, `plan "Pro" is given twice`},
		{"routes:", "plans: {'': {}}\nroutes:", 6, "a plan's name"},
		{"routes:", "plans: [pro]\nroutes:", 6, "must be a mapping"},
		{"POST /login ", "POST /{x}\n    use: []\n  - match: /a ", 9, `conflicts with "POST /{x}" on line 7`},
	} {
		_, err := policy.Parse([]byte(strings.Replace(sample(t), c.old, c.new, 1)))
		invalid, ok := errors.AsType[*policy.Error](err)
		if !ok || len(invalid.Problems) != 1 || invalid.Problems[0].Line != c.line ||
			!strings.Contains(err.Error(), c.cause) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q for %q: got %v\nwant only line %d: %s", c.new, c.old, err, c.line, c.cause)
		}
	}
}

func TestSeveralMistakesAreListed(t *testing.T) {
	_, err := policy.Parse([]byte(`limits:
  a: {algorithm: fixed_window, rate: 9/s, overrides: {192.0.2.1: {rate: 2/s}}}
  b: {algorithm: unlimited, shadow: true, rate: 1/s}
routes: [{match: /, use: [{limit: a, key: ip, cost: 3}]}]`))
	want := "line 2: a route's cost of 3 can never fit in this override\nline 3: rate does not apply to the unlimited algorithm"
	if err == nil || !strings.HasPrefix(err.Error(), want) {
		t.Errorf("got %v\nwant %s", err, want)
	}
}

func TestFilesPastTheLimits(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := range 11 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 10))
	}
	for name, c := range map[string]struct{ text, cause string }{
		"empty":       {"# nothing yet\n", "empty"},
		"no mapping":  {"hello", "must be a mapping"},
		"binary":      {"\x00\x01\x02", "invalid YAML"},
		"large":       {sample(t) + strings.Repeat("#", 1<<20), "too large"},
		"brackets":    {"limits: " + strings.Repeat("[", 500_000), "depth"},
		"dashes":      {strings.Repeat("- ", 400_000), "depth"},
		"alias bomb":  {bomb, "aliases"},
		"long alias":  {"a: &a " + strings.Repeat("x", 400_000) + "\nb: [*a, *a]", "aliases"},
		"alias cycle": {"limits: &a {<<: *a}", "nested too deeply"},
		"many routes": {"limits: {}\nroutes:\n" + strings.Repeat("- {}\n", 2001), "too many routes"},
		"many uses":   {"limits: {}\nroutes: {match: /, use: [" + strings.Repeat("{}, ", 33) + "]}", "too many limits"},
	} {
		if _, err := policy.Parse([]byte(c.text)); err == nil || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%s: got %.200v, want %q", name, err, c.cause)
		}
	}
}

func TestWarnings(t *testing.T) {
	const bucket = "limits:\n  api:\n    algorithm: token_bucket\n    rate: 100/s\n    burst: 200\n"
	for text, want := range map[string]string{
		"limits: {a: {algorithm: fixed_window, rate: 100000/M, overrides: {k: {shadow: on}}}}": `1 rate "100000/M" is by the minute`,
		"limits: {a: {algorithm: fixed_window, rate: 9/h, penalty: 1M}}":                       `1 penalty "1M" is by the minute`,
		"limits: {a: {algorithm: fixed_window, rate: 9/MIN, penalty: 1MS}}":                    "",

		bucket + "    overrides: {s3cret: {rate: 1000/s}}":             `6 an override of limit "api" raises the rate but keeps the burst of 200`,
		bucket + "plans: {pro: {api: {rate: 1000/s}}}":                 `6 limit "api" in plan "pro" raises the rate but keeps the burst of 200`,
		bucket + "    overrides: {s3cret: {rate: 1000/s, burst: 200}}": "",
		bucket + "    overrides: {s3cret: {rate: 150/s}}":              "",
		bucket + "    overrides: {s3cret: {rate: 1000/h}}":             "",

		bucket + "exempt: [10.0.0.0/8]":                              "6 the private range 10.0.0.0/8 is exempt",
		bucket + "    exempt: [127.0.0.1]":                           "6 the private range 127.0.0.1/32 is exempt",
		bucket + "exempt: [10.0.0.0/8]\ntrusted_proxies: [10.0.0.1]": "",
		bucket + "exempt: [192.0.2.0/24]":                            "",
	} {
		var got []string
		for _, w := range parse(t, text).Warnings() {
			got = append(got, fmt.Sprint(w.Line, " ", w.Cause))
		}
		if all := strings.Join(got, ""); len(got) > 1 || !strings.HasPrefix(all, want) || want == "" && all != "" || strings.Contains(all, "s3cret") {
			t.Errorf("%s\ngot %q, want %q", text, got, want)
		}
	}
}

func TestLoadNamesTheFile(t *testing.T) {
	if _, err := policy.Load("testdata/absent.yaml"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	path := t.TempDir() + "/rules.yaml"
	write(t, path, "\nlimit: 1")
	if _, err := policy.Load(path); err == nil || !strings.HasPrefix(err.Error(), path+": line 2: ") {
		t.Errorf("a bad file gave %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample(f), "GET", "/a/%2e%2e/login")
	f.Add(exceptions, "CONNECT", "/")
	f.Add(plans, "GET", "/a%2F;b//")
	f.Add(routes, "POST", "//login/")
	f.Fuzz(func(t *testing.T, text, method, path string) {
		rules, err := policy.Parse([]byte(text))
		if err != nil {
			return
		}
		r := request("GET /", client)
		r.Method, r.URL.Path, r.URL.RawPath = method, path, path
		charges, _ := rules.Requests(r)
		for _, c := range charges {
			if err := c.Limit.Validate(); err != nil || c.Key == "" || c.Cost < 1 {
				t.Errorf("invalid charge %+v: %v", c, err)
			}
		}
	})
}
