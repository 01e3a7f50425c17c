package policy_test

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
	"github.com/redislimit/redislimit/policy"
)

const client = "203.0.113.9"

var hash = httplimit.HeaderKey

// request takes "METHOD TARGET", and headers as names and values in turn.
func request(line, peer string, headers ...string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	r := httptest.NewRequest(method, target, nil)
	r.RemoteAddr = peer
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Add(pair[0], pair[1])
	}
	return r
}

// wantCharges takes them as "limit:key limit:key*cost".
func wantCharges(t *testing.T, rules *policy.Rules, r *http.Request, want string) {
	t.Helper()
	charges, err := rules.Requests(r)
	var got []string
	for _, c := range charges {
		got = append(got, strings.TrimSuffix(fmt.Sprintf("%s:%s*%d", c.Limit.Name(), c.Key, c.Cost), "*1"))
	}
	if err != nil || strings.Join(got, " ") != want {
		t.Errorf("%s %s from %s with %v: charged %q, %v; want %q", r.Method, r.RequestURI, r.RemoteAddr, r.Header, got, err, want)
	}
}

func inMemory(t testing.TB, opts ...redislimit.Option) *redislimit.Limiter {
	t.Helper()
	limiter, err := redislimit.NewInMemory(opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { limiter.Close() })
	return limiter
}

type middleware func(*redislimit.Limiter, ...httplimit.Option) func(http.Handler) http.Handler

// limited returns a function that gives the status of a request through the middleware.
func limited(t *testing.T, limit middleware, opts ...httplimit.Option) func(*http.Request) int {
	t.Helper()
	return statusOf(limit(inMemory(t), opts...))
}

func statusOf(limit func(http.Handler) http.Handler) func(*http.Request) int {
	handler := limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	return func(r *http.Request) int {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, r)
		return w.Code
	}
}

func TestMissingHeader(t *testing.T) {
	rules := parse(t, `
limits:
  api: &limit {algorithm: fixed_window, rate: 9/s}
  guest: *limit
  trial: {<<: *limit, shadow: true}
routes:
  - {match: /beside, use: [{limit: api, key: header:K}, {limit: guest, key: ip}]}
  - {match: /alone, use: [{limit: api, key: header:K}]}
  - {match: /shadow, use: [{limit: api, key: header:K}, {limit: trial, key: ip}]}
  - {match: /two, use: [{limit: api, key: header:K}, {limit: api, key: header:L, cost: 2}]}
  - {match: /skip, use: [{limit: api, key: header:K, missing: skip}]}
  - {match: /refuse, use: [{limit: api, key: header:K, missing: refuse}]}
  - {match: /trial, use: [{limit: trial, key: header:K, missing: refuse}]}`)
	for path, want := range map[string]string{
		"/beside": "guest:" + client,
		"/alone":  "api:" + client,
		"/shadow": "api:" + client + " trial:" + client,
		"/two":    "api:" + client + "*2",
		"/skip":   "",
		"/trial":  "",
	} {
		wantCharges(t, rules, request("GET "+path, client), want)
		wantCharges(t, rules, request("GET "+path, client, "K", " "), want)
	}
	for _, r := range []*http.Request{
		request("GET /refuse", client),
		request("GET /beside", client, "K", "a", "K", "b"),
		request("GET /beside", client, "K", "", "K", "b"),
	} {
		if _, err := rules.Requests(r); !errors.Is(err, httplimit.ErrNoKey) {
			t.Errorf("%s with %v: got %v, want ErrNoKey", r.URL, r.Header, err)
		}
	}
}

const exceptions = `
trusted_proxies: [10.0.0.1]
exempt: [10.0.0.0/8, "::ffff:192.0.2.0/120"]
limits:
  api:
    algorithm: token_bucket
    rate: 1/s
    burst: 5
    penalty: 1m
    exempt: [monitor-key, 198.51.100.0/24]
    overrides:
      gold-key: {rate: 9/s, penalty: none}
      hash:BE1B4F0B2E0C5E1C8F9A1D7B6C5E4F3A: {burst: 7}
      203.0.113.50: {algorithm: fixed_window, rate: 3/h}
  guest:
    algorithm: fixed_window
    rate: 2/m
    overrides:
      2001:db8::1: {rate: 4/m}
  all: {algorithm: fixed_window, rate: 2/m}
  jobs: {algorithm: fixed_window, rate: 2/m, overrides: {acme: {rate: 8/m}}}
routes:
  - {match: /, use: [{limit: guest, key: ip}, {limit: api, key: header:K, missing: ip}]}
  - {match: /all, use: [{limit: all, key: global}]}
`

func TestExemptions(t *testing.T) {
	rules := parse(t, exceptions)
	wantCharges(t, rules, request("GET /", "10.1.2.3"), "")
	wantCharges(t, rules, request("GET /all", "10.0.0.1", "X-Forwarded-For", "192.0.2.7"), "")
	wantCharges(t, rules, request("GET /", "198.51.100.1", "K", "k"), "guest:198.51.100.1")
	wantCharges(t, rules, request("GET /", client, "K", "monitor-key"), "guest:"+client)

	// A client can't claim one, nor get its proxy's.
	wantCharges(t, rules, request("GET /all", client, "X-Forwarded-For", "10.1.2.3"), "all:global")
	wantCharges(t, rules, request("GET /all", "10.0.0.1", "X-Forwarded-For", "10.1.2.3, "+client), "all:global")
	wantCharges(t, rules, request("GET /all", "10.0.0.1", "X-Forwarded-For", "junk"), "all:global")
	wantCharges(t, rules, request("GET /", client, "K", "198.51.100.1"), "guest:"+client+" api:"+hash("198.51.100.1"))
}

func TestAnUntrustedProxyLendsNoExemption(t *testing.T) {
	const ingress, use = "10.1.2.3", "routes: [{match: /, use: {limit: api, key: ip}}]\n"
	const api = "limits:\n  api:\n    algorithm: fixed_window\n    rate: 1/h\n"
	for _, text := range []string{
		api + "exempt: [10.0.0.0/8]\n",
		api + "    exempt: [10.0.0.0/8]\n",
		api + "    exempt: [ip:10.1.2.3]\n",
		api + "    overrides: {10.1.2.3: {algorithm: unlimited}}\n",
	} {
		rules := parse(t, text+use+"trusted_proxies: [192.0.2.1]")
		for _, r := range []*http.Request{
			request("GET /", ingress, "X-Forwarded-For", client),
			request("GET /", ingress, "Forwarded", "for="+client),
			request("GET /", ingress, "X-Real-IP", client),
			request("GET /", "192.0.2.1", "X-Forwarded-For", client+", "+ingress),
		} {
			if got, _ := rules.Requests(r); len(got) != 1 || got[0].Key != ingress || got[0].Limit.Max() != 1 {
				t.Errorf("%s%v: charged %v", text, r.Header, got)
			}
		}
		if got, _ := rules.Requests(request("GET /", ingress)); len(got) > 0 && got[0].Limit.Max() == 1 {
			t.Errorf("%sthe peer's own request was charged %v", text, got)
		}
	}

	var log strings.Builder
	rules := parse(t, api+"exempt: [10.0.0.0/8]\n"+use)
	status := limited(t, rules.Middleware, httplimit.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	for _, want := range []int{200, 429, 429} {
		if got := status(request("GET /", ingress, "X-Forwarded-For", client)); got != want {
			t.Errorf("got %d, want %d", got, want)
		}
	}
	if strings.Count(log.String(), "\n") != 1 || !strings.Contains(log.String(), "peer=10.1.2.3 setting=trusted_proxies") {
		t.Errorf("want one line that names the peer and the setting:\n%s", &log)
	}
}

func TestLimitForIgnoresWhatTheRoutesCountBy(t *testing.T) {
	const api = `limits:
  api: {algorithm: fixed_window, rate: 1/h, exempt: [monitor], overrides: {acme: {rate: 9/h}, "2001:db8::1": {rate: 8/h}}}
`
	for _, routes := range []string{
		"",
		"routes: {match: /, use: {limit: api, key: header:K}}",
		"routes: {match: /, use: {limit: api, key: identity}}",
		"routes: {match: /, use: [{limit: api, key: identity}, {limit: api, key: header:K}, {limit: api, key: global}]}",
	} {
		rules := parse(t, api+routes)
		for key, want := range map[string]int64{"acme": 9, "2001:db8::1": 8, "other": 1, "monitor": math.MaxInt64} {
			if got, _ := rules.LimitFor("api", key); got.Max() != want {
				t.Errorf("%q: %s has %v, want %d", routes, key, got, want)
			}
		}
	}

	rules := parse(t, strings.Replace(api, "acme:", `raw:acme: {rate: 7/h}, header:beta: {rate: 6/h}, acme:`, 1)+"routes: {match: /, use: {limit: api, key: header:K}}")
	for key, want := range map[string]int64{"acme": 7, hash("acme"): 9, "beta": 1, hash("beta"): 6} {
		if got, _ := rules.LimitFor("api", key); got.Max() != want {
			t.Errorf("with prefixes, %s has %v, want %d", key, got, want)
		}
	}
}

func TestAHandlerFindsItsPartByName(t *testing.T) {
	limiter := inMemory(t)
	rules := parse(t, `
limits:
  guest: {algorithm: sliding_log, rate: 9/h, exempt: [192.0.2.1]}
  tokens: {algorithm: sliding_log, rate: 100/h}
routes: {match: /, use: [{limit: guest, key: ip}, {limit: tokens, key: ip, cost: 50}]}`)
	handler := rules.Middleware(limiter)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		d, _ := httplimit.FromContext(r.Context())
		must(t, limiter.Settle(r.Context(), d.Part("tokens"), 7))
	}))
	tokens, _ := rules.Limit("tokens")
	for _, from := range []string{client, "192.0.2.1"} {
		handler.ServeHTTP(httptest.NewRecorder(), request("GET /", from))
		if d, err := limiter.Peek(t.Context(), from, tokens); d.Remaining != 93 {
			t.Errorf("%s has %d left, %v; want 93", from, d.Remaining, err)
		}
	}
}

func TestOverrides(t *testing.T) {
	rules := parse(t, exceptions)
	api := redislimit.TokenBucket("api", 1, time.Second, 5).Penalty(time.Minute)
	gold := redislimit.TokenBucket("api", 9, time.Second, 5)
	for key, want := range map[string]redislimit.Limit{
		hash("other"):                      api,
		hash("203.0.113.50"):               api,
		hash("gold-key"):                   gold,
		"be1b4f0b2e0c5e1c8f9a1d7b6c5e4f3a": redislimit.TokenBucket("api", 1, time.Second, 7).Penalty(time.Minute),
		"203.0.113.50":                     redislimit.FixedWindow("api", 3, time.Hour).Penalty(time.Minute),
		hash("monitor-key"):                redislimit.Unlimited("api"),
		"198.51.100.7":                     redislimit.Unlimited("api"),
		"10.9.9.9":                         redislimit.Unlimited("api"),
		"acme":                             redislimit.FixedWindow("jobs", 8, time.Minute),
	} {
		if got, _ := rules.LimitFor(want.Name(), key); got != want {
			t.Errorf("%s: got %v, want %v", key, got, want)
		}
	}
	if _, ok := rules.LimitFor("absent", "k"); ok {
		t.Error("found a limit that isn't there")
	}

	charges, err := rules.Requests(request("GET /", "[2001:db8::2]:1", "K", "gold-key"))
	if err != nil || charges[0].Limit.Max() != 4 || charges[1].Limit != gold {
		t.Errorf("charged %+v, %v", charges, err)
	}
}

func TestKeys(t *testing.T) {
	rules := parse(t, exceptions)
	hexKey := strings.Repeat("ab", 16)
	for _, c := range []struct{ limit, text, want string }{
		{"guest", client, client},
		{"guest", " " + client + ":443 ", client},
		{"guest", "::ffff:" + client, client},
		{"guest", "[2001:DB8::1]", "2001:db8::/64"},
		{"guest", "2001:db8::/64", "2001:db8::/64"},
		{"guest", "raw:alice", "alice"},
		{"guest", "alice", ""},
		{"guest", "203.0.113.0/24", ""},
		{"api", "key", hash("key")},
		{"api", hexKey, hash(hexKey)},
		{"api", "hash:" + hexKey, hexKey},
		{"api", "hash:abc", ""},
		{"api", client, client},
		{"api", "header:" + client, hash(client)},
		{"api", " ", ""},
		{"all", "Global", "global"},
		{"all", client, ""},
		{"jobs", "acme", "acme"},
		{"jobs", "raw:ip:x", "ip:x"},
		{"jobs", "ip:2001:db8::1", "2001:db8::/64"},
	} {
		def, _ := rules.Definition(c.limit)
		got, err := def.Key(c.text)
		if got != c.want || (err == nil) != (c.want != "") {
			t.Errorf("%s: Key(%q) = %q, %v; want %q", c.limit, c.text, got, err, c.want)
		}
		if again, _ := def.Key(def.Spell(got)); again != got {
			t.Errorf("%s: %q is spelled %q, which is %q", c.limit, got, def.Spell(got), again)
		}
	}
}

func TestMiddleware(t *testing.T) {
	status := limited(t, parse(t, sample(t)).Middleware)
	var got []int
	for _, path := range []string{"/login", "//login", "/LOGIN", "/%6cogin", "/login/", "/login", "/other"} {
		got = append(got, status(request("POST "+path, client)))
	}
	if want := []int{200, 200, 200, 200, 200, 429, 200}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
