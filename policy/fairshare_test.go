package policy_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/policy"
)

const pool = `
limits:
  gpu: {algorithm: fair_share, rate: 60/s, burst: 60, weight: 2, exempt: [monitor], overrides: {acme: {weight: 9}}}
plans:
  pro: {gpu: {weight: 4}}
  staff: {gpu: unlimited}
routes:
  - {match: /, use: [{limit: gpu, key: identity}]}
`

func TestAUsesKeyIsTheMemberOfAFairShare(t *testing.T) {
	rules, gpu := parse(t, pool), redislimit.FairShare("gpu", 60, time.Second, 60)
	def, _ := rules.Definition("gpu")
	for id, want := range map[policy.Identity]redislimit.Request{
		{}:                          {Key: policy.GlobalKey, Limit: gpu.For(client, 2), Cost: 1},
		{Key: "ann"}:                {Key: policy.GlobalKey, Limit: gpu.For("ann", 2), Cost: 1},
		{Key: "ann", Plan: "pro"}:   {Key: policy.GlobalKey, Limit: gpu.For("ann", 4), Cost: 1},
		{Key: "acme", Plan: "pro"}:  {Key: policy.GlobalKey, Limit: gpu.For("acme", 9), Cost: 1},
		{Key: "ann", Plan: "staff"}: {Key: "ann", Limit: redislimit.Unlimited("gpu"), Cost: 1},
	} {
		if got, err := rules.Requests(as(id.Key, id.Plan, request("GET /", client))); len(got) != 1 || got[0] != want {
			t.Errorf("%+v: got %v, %v; want %v", id, got, err, want)
		}
		if got, err := def.Request(id.Key, id.Plan); id.Key != "" && got != want {
			t.Errorf("%+v outside HTTP: got %v, %v; want %v", id, got, err, want)
		}
	}
	wantCharges(t, rules, as("monitor", "", request("GET /", client)), "")
}

func TestPlansShareAPoolByWeight(t *testing.T) {
	now := time.Unix(1e9, 0)
	status := statusOf(parse(t, pool).Middleware(inMemory(t, redislimit.WithClock(func() time.Time { return now }))))
	admitted := map[string]int{}
	for tick := range 600 { // The hog calls three times as hard, and has half the weight.
		now = now.Add(time.Second / 60)
		for _, id := range []policy.Identity{{Key: "hog"}, {Key: "hog"}, {Key: "hog"}, {Key: "ann", Plan: "pro"}} {
			if status(as(id.Key, id.Plan, request("GET /", client))) == 200 && tick >= 300 {
				admitted[id.Key]++
			}
		}
	}
	if hog, ann := admitted["hog"], admitted["ann"]; hog < 90 || hog > 110 || ann < 190 || ann > 210 {
		t.Errorf("of 300, got %v; want a third and two thirds", admitted)
	}
}

func TestMistakesInAFairShare(t *testing.T) {
	for _, c := range []struct{ old, new, cause string }{
		{"weight: 4", "weight: 0", "from 1 to 1000"},
		{"weight: 4", "rate: 99/s", "give it a weight"},
		{"weight: 9", "burst: 99", "give it a weight"},
		{"fair_share", "token_bucket", "weight does not apply"},
		{"limits:", "limits:\n  a: {algorithm: unlimited, overrides: {k: {algorithm: fair_share, rate: 1/s}}}", "share one pool"},
		{"key: identity", "key: global", "cannot be global"},
		{"key: identity}", "key: identity}, {limit: gpu, key: ip}", "only one member"},
	} {
		if _, err := policy.Parse([]byte(strings.Replace(pool, c.old, c.new, 1))); err == nil || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%q for %q: got %v, want %q", c.new, c.old, err, c.cause)
		}
	}
}
