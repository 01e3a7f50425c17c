package policy_test

import (
	"testing"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/policy"
)

// Every expectation here also holds for the first release.
func TestARichReleasedFileKeepsItsMeaning(t *testing.T) {
	const second, minute, day = time.Second, time.Minute, 24 * time.Hour
	rules, err := policy.Load("testdata/released.yaml")
	must(t, err)

	open, closed := redislimit.FailOpen(), redislimit.FailClosed()
	bucket := func(n, burst int64) redislimit.Limit {
		return redislimit.TokenBucket("API", n, second, burst).OnFailure(open)
	}
	api := bucket(100, 200).Penalty(15 * minute)
	for key, want := range map[string]redislimit.Limit{
		"other":            api,
		"x":                api,
		"acme":             api.Shadow(),
		hash("gold-key"):   bucket(1000, 200),
		hash("identity:x"): bucket(100, 7).Penalty(15 * minute),
		hash("test"):       bucket(0, 200).Penalty(15 * minute),
		"203.0.113.50":     redislimit.FixedWindow("API", 3, time.Hour).Penalty(15 * minute).OnFailure(open),

		hash("monitor-key"): redislimit.Unlimited("API"),
		"2001:db8:1::/64":   redislimit.Unlimited("API"),
		"198.51.100.7":      redislimit.Unlimited("API"),
		"192.0.2.7":         redislimit.Unlimited("API"),

		"a": redislimit.SlidingLog("login", 5, 15*minute).OnFailure(closed),
		"b": redislimit.SlidingLog("reset", 2, day).OnFailure(closed),
		"c": redislimit.SlidingWindow("guest", 600, minute, second).OnFailure(open),
		"d": redislimit.FixedWindow("trial", 9, 7*day).FromFirstRequest().Shadow().OnFailure(open),
		"e": redislimit.LeakyBucket("drip", 10, second/2, 10).OnFailure(redislimit.FailLocal(4)),
		"f": redislimit.Concurrency("slots", 4, 30*second).OnFailure(open),
		"g": redislimit.Unlimited("open"),
	} {
		if got, _ := rules.LimitFor(want.Name(), key); got != want {
			t.Errorf("%s: got %v, want %v", key, got, want)
		}
	}

	// Two loads of a zone aren't equal, so quotas are compared as text.
	quota := func(name string, n int64, period redislimit.Period, zoneName string) redislimit.Limit {
		zone, err := time.LoadLocation(zoneName)
		must(t, err)
		return redislimit.Quota(name, n, period, zone)
	}
	for key, want := range map[string]redislimit.Limit{
		"a":          quota("month", 1000, redislimit.MonthlyFrom(15), "America/New_York"),
		"x":          quota("week", 7, redislimit.Weekly, "US/Eastern"),
		"identity:x": quota("week", 7, redislimit.Weekly, "Etc/GMT+5"),
	} {
		if got, _ := rules.LimitFor(want.Name(), key); got.String() != want.String() {
			t.Errorf("%s: got %v, want %v", key, got, want)
		}
	}

	rest := "guest:" + client + " API:" + hash("k")
	for line, want := range map[string]string{
		"POST /login":              "login:" + client,
		"POST //LOGIN/":            "login:" + client,
		"POST /login;x":            rest + " login:" + client,
		"POST /users/Ab/reset":     "reset:" + client + " slots:global",
		"HEAD /files":              "drip:" + hash("k") + "*3",
		"GET /files/a%2Fb/c.txt":   "drip:" + hash("k") + "*3",
		"GET /page":                "month:" + hash("k"),
		"GET /page/2":              rest,
		"GET /café/a.*":            "trial:" + client,
		"GET /café/a.json":         rest,
		"GET /health":              "",
		"GET /health/":             "",
		"OPTIONS *":                rest,
		"GET http://shop.example/": "guest:global*2",
	} {
		wantCharges(t, rules, request(line, "172.16.0.9", "X-Forwarded-For", client+", 10.0.0.1", "X-Api-Key", "k"), want)
	}
	wantCharges(t, rules, request("GET /", client), "guest:"+client+" API:"+client)
	wantCharges(t, rules, request("GET /", "198.51.100.1"), "guest:198.51.100.1")
	wantCharges(t, rules, request("GET /", "192.0.2.1"), "")
}
