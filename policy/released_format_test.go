package policy_test

import (
	"testing"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/policy"
)

// This sample is a released version's rules file. It must open in every later version: add samples,
// and change none.
func TestAReleasedRulesFileOpens(t *testing.T) {
	rules, err := policy.Parse([]byte(`
trusted_proxies: [127.0.0.1/32]
limits:
  api:   {algorithm: token_bucket, rate: 100/s, burst: 200}
  login: {algorithm: sliding_log, rate: 5/15m, penalty: 1h}
  guest: {algorithm: sliding_window, rate: 600/m}
routes:
  - match: POST /login
    use: [{limit: login, key: ip}]
  - match: /
    use: [{limit: guest, key: ip}, {limit: api, key: "header:X-Api-Key"}]
`))
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []redislimit.Limit{
		redislimit.TokenBucket("api", 100, time.Second, 200),
		redislimit.SlidingLog("login", 5, 15*time.Minute).Penalty(time.Hour),
		redislimit.SlidingWindow("guest", 600, time.Minute, time.Second), // the default precision names keys
	} {
		if got, _ := rules.Limit(want.Name()); got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
