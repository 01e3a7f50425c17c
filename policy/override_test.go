package policy_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/redislimit/redislimit"
)

type overrideFunc func(key string, limit redislimit.Limit) redislimit.Limit

func (f overrideFunc) Override(key string, limit redislimit.Limit) redislimit.Limit {
	return f(key, limit)
}

func TestBansReachAllButExemptionsAndShadows(t *testing.T) {
	banAll := overrideFunc(func(_ string, limit redislimit.Limit) redislimit.Limit { return limit.Ban(time.Now().Add(time.Hour)) })
	limiter := inMemory(t, redislimit.WithOverrides(banAll))
	rules := parse(t, `
exempt: [192.0.2.1]
limits:
  api: {algorithm: sliding_log, rate: 9/h, exempt: [monitor, 192.0.2.2], overrides: {acme: {algorithm: unlimited}}}
  open: {algorithm: unlimited}
  trial: {algorithm: sliding_log, rate: 9/h, shadow: true}
plans:
  staff: {api: unlimited, trial: unlimited}
routes:
  - {match: /, use: {limit: api, key: identity}}
  - {match: /open, use: {limit: open, key: ip}}
  - {match: /trial, use: {limit: trial, key: identity}}
  - {match: /free, use: []}`)
	status := statusOf(rules.Middleware(limiter))
	for want, requests := range map[int][]*http.Request{
		429: {
			request("GET /", client), request("GET /open", client),
			as("ann", "", request("GET /", client)), as("ann", "staff", request("GET /", client)), as("acme", "", request("GET /", client)),
		},
		200: {
			request("GET /free", client), request("GET /", "192.0.2.1"), request("GET /", "192.0.2.2"), request("GET /trial", client),
			as("monitor", "", request("GET /", client)), as("ann", "staff", request("GET /trial", client)),
		},
	} {
		for i, r := range requests {
			if got := status(r); got != want {
				t.Errorf("request %d, for %s: got %d, want %d", i, r.URL, got, want)
			}
		}
	}

	api, _ := rules.Definition("api")
	for key, want := range map[string]bool{"monitor": true, "192.0.2.1": true, "acme": false, "ann": false} {
		r, err := api.Request(key, "")
		must(t, err)
		if d, err := limiter.AllowAll(t.Context(), r); d.Allowed != want || err != nil {
			t.Errorf("outside HTTP, %s got %v, %v", key, d.Allowed, err)
		}
	}
}

func TestALiveOverrideWinsOverAPlan(t *testing.T) {
	resize := overrideFunc(func(_ string, limit redislimit.Limit) redislimit.Limit { return limit.Resize(1, 1) })
	status := statusOf(parse(t, plans).Middleware(inMemory(t, redislimit.WithOverrides(resize))))
	r := as("ann", "pro", request("GET /", client))
	if got := []int{status(r), status(r)}; !slices.Equal(got, []int{200, 429}) {
		t.Errorf("got %v", got)
	}
}
