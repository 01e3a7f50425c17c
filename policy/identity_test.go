package policy_test

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/redislimit/redislimit/httplimit"
	"github.com/redislimit/redislimit/policy"
)

const plans = `
identity: {header: x-user, plan_header: X-Plan}
limits:
  api:
    algorithm: token_bucket
    rate: 1/d
    burst: 2
    exempt: [monitor, 192.0.2.1]
    overrides:
      acme: {burst: 50}
      192.0.2.2: {burst: 60}
  exports: {algorithm: quota, rate: 0/month, zone: Europe/Berlin, reset_day: 15}
  login: {algorithm: sliding_log, rate: 5/h}
plans:
  free:
  Pro:
    api: {rate: 2/d, burst: 5}
    exports: {rate: 3/month}
  staff:
    API: unlimited
routes:
  - {match: /, use: {limit: api, key: identity}}
  - {match: /export, use: {limit: exports, key: identity, missing: refuse}}
  - {match: /optional, use: {limit: api, key: identity, missing: skip}}
  - {match: /keyed, use: {limit: exports, key: header:K}}
  - {match: /login, use: {limit: login, key: ip}}
`

func as(key, plan string, r *http.Request) *http.Request {
	return r.WithContext(policy.WithIdentity(r.Context(), policy.Identity{Key: key, Plan: plan}))
}

func TestIdentityAndPlans(t *testing.T) {
	rules := parse(t, plans)
	for _, c := range []struct{ key, plan, path, want string }{
		{"ann", "", "/", "ann 2"},
		{"ann", "free", "/", "ann 2"},
		{"ann", " PRO ", "/", "ann 5"},
		{"ann", "staff", "/", "ann 9223372036854775807"},
		{"ann", "pro", "/export", "ann 3"},
		{"ann", "pro", "/keyed", hash("k") + " 3"},
		{"acme", "pro", "/", "acme 50"},
		{"monitor", "pro", "/", ""},
		{"", "", "/", client + " 2"},
		{"", "", "/optional", ""},
		{"ann", "gold", "/login", client + " 5"},

		// No name takes on an address's state, exemption or override.
		{client, "", "/", "identity:" + client + " 2"},
		{"192.0.2.1", "", "/", "identity:192.0.2.1 2"},
		{"192.0.2.2", "", "/", "identity:192.0.2.2 2"},
		{"2001:db8::/64", "", "/", "identity:2001:db8::/64 2"},
		{"identity:" + client, "", "/", "identity:identity:" + client + " 2"},
		{"global", "", "/", "identity:global 2"},
	} {
		// Only serve reads the identity's headers.
		charges, err := rules.Requests(as(c.key, c.plan, request("GET "+c.path, client, "K", "k", "X-User", "acme", "X-Plan", "staff")))
		got := ""
		for _, charge := range charges {
			got += fmt.Sprint(charge.Key, " ", charge.Limit.Max())
		}
		if got != c.want || err != nil {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
	if _, err := rules.Requests(request("GET /export", client)); !errors.Is(err, httplimit.ErrNoKey) {
		t.Errorf("without a required identity, got %v", err)
	}
}

func TestWhatWasUsedSurvivesAChangeOfPlan(t *testing.T) {
	for _, limit := range []string{
		"token_bucket, rate: 2/30d", "leaky_bucket, rate: 2/30d", "fixed_window, rate: 2/30d", "sliding_log, rate: 2/30d",
		"sliding_window, rate: 2/30d", "quota, zone: Asia/Tokyo, reset_day: 9, rate: 2/month",
	} {
		_, period, _ := strings.Cut(limit, "rate: 2")
		api, _ := parse(t, "limits: {api: {algorithm: "+limit+"}}\nplans: {pro: {api: {rate: 3"+period+"}}}").Definition("api")
		limiter := inMemory(t)
		var got []bool
		for _, plan := range []string{"", "", "", "pro", "pro", ""} {
			r, err := api.Request("ann", plan)
			must(t, err)
			d, err := limiter.AllowAll(t.Context(), r)
			must(t, err)
			got = append(got, d.Allowed)
		}
		if want := []bool{true, true, false, true, false, false}; !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", limit, got, want)
		}
	}
}

func TestAnUnknownPlanIsAnError(t *testing.T) {
	var log strings.Builder
	rules := parse(t, plans)
	status := limited(t, rules.Middleware, httplimit.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	if got := status(as("ann", "gold", request("GET /", client))); got != 500 || !strings.Contains(log.String(), `unknown plan \"gold\"`) {
		t.Errorf("got %d, and logged %q", got, &log)
	}
	api, _ := rules.Definition("api")
	if _, err := api.Request("ann", "gold"); !errors.Is(err, policy.ErrUnknownPlan) {
		t.Errorf("Request gave %v", err)
	}

	inShadow := parse(t, strings.Replace(plans, "burst: 2\n", "burst: 2\n    shadow: true\n", 1))
	wantCharges(t, inShadow, as("ann", "gold", request("GET /", client)), "api:ann")
}

func TestEverySpellingOfAKey(t *testing.T) {
	rules := parse(t, plans)
	exports, _ := rules.Definition("exports")
	api, _ := rules.Definition("api")
	for _, c := range []struct {
		keys func(string) ([]policy.Key, error)
		text string
		want []policy.Key
	}{
		{api.Keys, "acme", []policy.Key{{Value: "acme", Source: policy.SourceIdentity}}},
		{api.Keys, client, []policy.Key{{Value: client, Source: policy.SourceIP}}},
		{api.Keys, "identity:" + client, []policy.Key{{Value: "identity:" + client, Source: policy.SourceIdentity}}},
		{exports.Keys, "identity:acme", []policy.Key{{Value: "acme", Source: policy.SourceIdentity}}},
		{rules.Keys, "[2001:db8::1]:80", []policy.Key{{Value: "2001:db8::/64", Source: policy.SourceIP}}},
		{rules.Keys, "acme", []policy.Key{
			{Value: hash("acme"), Source: policy.SourceHeader},
			{Value: "acme", Source: policy.SourceIdentity, MaybeSecret: true},
		}},
		{parse(t, exceptions).Keys, "acme", []policy.Key{
			{Value: hash("acme"), Source: policy.SourceHeader},
			{Value: "acme", Source: policy.SourceCode, MaybeSecret: true},
		}},
		{new(policy.Definition).Keys, "acme", []policy.Key{{Value: "acme", Source: policy.SourceCode}}},
	} {
		if got, err := c.keys(c.text); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %+v, %v; want %+v", c.text, got, err, c.want)
		}
	}
	for _, key := range []string{"acme", hash("acme"), client, "identity:" + client, "ip:x"} {
		if again, _ := exports.Key(exports.Spell(key)); again != key {
			t.Errorf("%q is spelled %q, which is %q", key, exports.Spell(key), again)
		}
	}
}
