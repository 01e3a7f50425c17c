package policy_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/redislimit/redislimit/policy"
)

const routes = `
limits:
  login: &limit {algorithm: fixed_window, rate: 9/s}
  page: *limit
  item: *limit
  admin: *limit
  shop: *limit
  rest: *limit
routes:
  - {match: /, use: {limit: rest, key: global}}
  - {match: POST /login, use: {limit: login, key: global}}
  - {match: GET /page, use: {limit: page, key: global}}
  - {match: "GET /page/{$}", use: {limit: page, key: global, cost: 2}}
  - {match: "/items/{id}", use: {limit: item, key: global}}
  - {match: /items/free, use: []}
  - {match: /Caf%C3%A9/a%2Fb, use: {limit: item, key: global, cost: 3}}
  - {match: /admin/, use: {limit: admin, key: global}}
  - {match: /health, use: []}
  - {match: Shop.example/, use: {limit: shop, key: global}}
`

func TestRoutes(t *testing.T) {
	rules := parse(t, routes)
	for want, lines := range map[string][]string{
		"login:global": {
			"POST /login", "POST /login?a=b", "POST //login", "POST /%6cogin",
			"POST /%4Cogin", "POST /LOGIN", "POST /login/", "POST /login//", "post /login", "POST http://other.example/login",
		},
		"page:global":   {"GET /page", "HEAD /page"},
		"page:global*2": {"GET /page/"},
		"item:global":   {"GET /items/7", "DELETE /items/7/"},
		"admin:global":  {"GET /admin", "GET //admin", "GET /admin/", "PUT /admin/a/b/", "CONNECT /admin", "CONNECT //admin/x"},
		"shop:global":   {"POST http://shop.example/login", "GET http://SHOP.example.:8080/"},
		"rest:global":   {"GET /", "GET /login", "POST /login/x", "POST /logins", "POST /%256cogin", "OPTIONS *", "CONNECT other.example:443"},
		"":              {"GET /health", "GET /health/", "GET /items/free"},

		// Servers disagree about these, so both readings count.
		"rest:global login:global":  {"POST /%2Flogin", "POST /login;id=1", `POST /\login`, "POST /login#x"},
		"item:global*3 rest:global": {"GET /caf%c3%89/a%2fb"},
	} {
		for _, line := range lines {
			wantCharges(t, rules, request(line, client), want)
		}
	}
	// Nor does another spelling earn an exemption.
	for _, line := range []string{"GET /items/FREE", "GET /items/%66ree", "GET /items/free;x"} {
		wantCharges(t, rules, request(line, client), "item:global")
	}
	for _, line := range []string{"GET /HEALTH", "GET //health", "GET /health%2F"} {
		wantCharges(t, rules, request(line, client), "rest:global")
	}
	wantCharges(t, rules, request("GET /page/;", client), "rest:global page:global*2")
}

func TestUnmatchedRequestsPass(t *testing.T) {
	rules := parse(t, strings.Replace(routes, "match: /,", "match: /rest,", 1))
	for _, line := range []string{"GET /", "GET /login", "GET /other/"} {
		wantCharges(t, rules, request(line, client), "")
	}
	wantCharges(t, rules, request("POST /login/", client), "login:global")
}

// routesOf returns rules in which each pattern's cost is its position, from 1. A
// pattern that ends in "!" is exempt.
func routesOf(patterns ...string) string {
	text := "limits: {n: {algorithm: fixed_window, rate: 9999/s}}\nroutes:\n"
	for i, pattern := range patterns {
		use := fmt.Sprintf("{limit: n, key: global, cost: %d}", i+1)
		pattern, exempt := strings.CutSuffix(pattern, "!")
		if exempt {
			use = "[]"
		}
		text += fmt.Sprintf("- {match: %q, use: %s}\n", pattern, use)
	}
	return text
}

// routeOf returns the position of the last of routesOf that a request meets, or 0.
func routeOf(t *testing.T, rules *policy.Rules, line string) int {
	t.Helper()
	charges, err := rules.Requests(request(line, client))
	must(t, err)
	if len(charges) == 0 {
		return 0
	}
	return int(charges[0].Cost)
}

func wantRoutes(t *testing.T, patterns []string, want map[string]int) {
	t.Helper()
	rules := parse(t, routesOf(patterns...))
	for line, route := range want {
		if got := routeOf(t, rules, line); got != route {
			t.Errorf("among %q, %s met route %d, want %d", patterns, line, got, route)
		}
	}
}

func TestDotSegments(t *testing.T) {
	status := limited(t, parse(t, routes).Middleware)
	inShadow := limited(t, parse(t, strings.Replace(routes, "9/s", "3/h, shadow: true", 1)).Middleware)
	for path, want := range map[string]int{
		"/a%5cb/%2e%2e/login": 400, "/search/..?q=x": 400, "/./login": 400, "/a/.": 400, "/a%2F..%2Flogin": 400,
		`/a\..\login`: 400, "/a/..;x/login": 400, "/a/.%2E%3Bx/login": 400, "/health/../health": 400,

		"/.well-known/x": 200, "/a..b": 200, "/...": 200, "/a/%252e%252e/b": 200, "/a?next=/../b": 200, "/a;../b": 200,
	} {
		if got := status(request("POST "+path, client)); got != want {
			t.Errorf("%s: got %d, want %d", path, got, want)
		}
		if got := inShadow(request("POST "+path, client)); got != 200 {
			t.Errorf("%s in shadow: got %d", path, got)
		}
	}

	enforcedForOne := strings.Replace(routes, "9/s", "3/h, shadow: true, overrides: {global: {shadow: false}}", 1)
	if _, err := parse(t, enforcedForOne).Requests(request("GET /a/../b", client)); !errors.Is(err, policy.ErrAmbiguousPath) {
		t.Errorf("with an override that isn't in shadow, got %v", err)
	}
}

func TestMixedReadings(t *testing.T) {
	wantRoutes(t, []string{"/", "/users/{id}/export"}, map[string]int{
		"GET /users%2F;x/export":      2, // gin
		"GET /users%2Fa%5Cb/export":   2,
		"GET /users//export":          2, // chi and gin
		`GET /users/a%2Fb\/export`:    2, // chi
		"GET /users/a%23b/export#x":   2, // nginx
		"GET /users;a%2Fb/7/export;c": 2, // Java's servers
		"GET /users/7/export.%20":     2, // Caddy
		"GET /users/export":           1,
	})
}

func TestAFinalSlashEarnsNoExemptionFromAWildcard(t *testing.T) {
	wantRoutes(t, []string{"/files/{path...}", "/files/readme!", "/api/", "/api/health!"}, map[string]int{
		"GET /files/readme": 0, "GET /files/readme/": 1, "GET /api/health/": 0,
	})
}

func TestPathsPastTheBounds(t *testing.T) {
	if _, err := parse(t, routes).Requests(request("GET "+strings.Repeat(`/a%2Fb\c;d`, 50_000), client)); !errors.Is(err, policy.ErrAmbiguousPath) {
		t.Errorf("a long path with many readings gave %v", err)
	}
	wantCharges(t, parse(t, routes), request("GET /admin"+strings.Repeat("/a", 500_000), client), "admin:global")

	limits, routes := "limits:\n", "routes:\n"
	for i, pattern := range []string{"/", "/a/", "/a/b/"} {
		routes += "- match: " + pattern + "\n  use:\n"
		for j := range 32 {
			limits += fmt.Sprintf("  l%d-%d: {algorithm: fixed_window, rate: 9/s}\n", i, j)
			routes += fmt.Sprintf("  - {limit: l%d-%d, key: ip}\n", i, j)
		}
	}
	if got := limited(t, parse(t, limits+routes).Middleware)(request(`GET /a%2Fb\c`, client)); got != 400 {
		t.Errorf("a path that meets 96 limits got %d", got)
	}
}

func TestPreflights(t *testing.T) {
	wantRoutes(t, []string{"OPTIONS /!", "/api/", "/login", "OPTIONS /api/costly", "shop.example/"}, map[string]int{
		"OPTIONS /api/x": 0, "OPTIONS /api": 0, "OPTIONS /login": 0, "OPTIONS *": 0,
		"GET /api/x": 2, "OPTIONS /api/costly": 4, "OPTIONS http://shop.example/": 5,
	})
	wantRoutes(t, []string{"/api/", "OPTIONS /!"}, map[string]int{"OPTIONS /api/x": 0, "POST /api/x": 1})
}

func TestAnyExtension(t *testing.T) {
	wantRoutes(t, []string{"/", "POST /{page}", "POST /sessions.*", "POST /sessions.xml"}, map[string]int{
		"POST /sessions.json": 3, "POST /sessions": 3, "POST /sessions.": 3, "POST /sessions.json.gz": 3, "POST /sessions%2Ejson": 3,
		"POST /Sessions.JSON": 3, "POST /sessions.json/": 3, "POST /sessions.json;x": 3,
		"POST /sessions.xml": 4, "POST /sessionsx.json": 2, "GET /sessions.json": 1, "POST /sessions.json/x": 1,
	})
}

func TestConflicts(t *testing.T) {
	for _, pair := range [][]string{
		{"GET /!", "/api/"},
		{"OPTIONS /", "/api/"},
		{"OPTIONS /api/!", "/api/v1/"},
		{"OPTIONS /!", "OPTIONS /!"},
		{"/s.*", "/S.*"},
		{"POST /s.*", "/s.json"},
		{"/a/{x}/s.*", "/{y}/b/s.json"},
	} {
		for range 2 {
			if _, err := policy.Parse([]byte(routesOf(pair...))); err == nil || !strings.Contains(err.Error(), "conflicts with") {
				t.Errorf("%q: got %v", pair, err)
			}
			slices.Reverse(pair)
		}
	}
}

func TestPatternsMeanWhatTheyDoInNetHTTP(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	path := func(segment func(i int) string, endings ...string) (text string) {
		for i := range random.IntN(3) {
			text += "/" + segment(i)
		}
		return text + "/" + pick(endings...)
	}
	for range 80 {
		mux, patterns := http.NewServeMux(), []string{}
		for range 8 {
			pattern := pick("", "", "GET ", "HEAD ", "POST ") + pick("", "", "", "example.com") +
				path(func(i int) string { return pick("a", "b", fmt.Sprintf("{x%d}", i)) }, "", "a", "b", "{y}", "{y...}", "{$}")
			_, err := policy.Parse([]byte(routesOf(append(patterns, pattern)...)))
			if accepted := accepts(mux, pattern); accepted != (err == nil) {
				t.Fatalf("%q among %q: net/http accepts it: %v; the rules say %v", pattern, patterns, accepted, err)
			} else if accepted {
				patterns = append(patterns, pattern)
			}
		}
		rules := parse(t, routesOf(patterns...))
		for range 40 {
			line := pick("GET ", "HEAD ", "POST ") + pick("http://example.com", "http://other.example") +
				path(func(int) string { return pick("a", "b", "c") }, "a", "b", "c")
			_, want := mux.Handler(request(line, client))
			if got := routeOf(t, rules, line); got != slices.Index(patterns, want)+1 {
				t.Fatalf("among %q, %s met route %d, want %q", patterns, line, got, want)
			}
		}
	}
}

func accepts(mux *http.ServeMux, pattern string) (ok bool) {
	defer func() { ok = recover() == nil }()
	mux.Handle(pattern, http.NotFoundHandler())
	return
}

func BenchmarkRequests(b *testing.B) {
	for _, count := range []int{5, 2000} {
		patterns := []string{"/"}
		for i := 1; i < count; i++ {
			patterns = append(patterns, fmt.Sprintf("GET /v1/things%d/{id}", i))
		}
		rules := parse(b, strings.ReplaceAll(routesOf(patterns...), "global", "ip"))
		for _, c := range [][2]string{{"named", "/v1/things3/42"}, {"other", "/about/us"}, {"capitals", "/v1/things3/aB"}, {"odd", "/v1/things3/a%2Fb;c"}} {
			b.Run(fmt.Sprintf("%d routes/%s", count, c[0]), func(b *testing.B) {
				r := request("GET "+c[1], client+":1234")
				b.ReportAllocs()
				for b.Loop() {
					if charges, _ := rules.Requests(r); len(charges) != 1 {
						b.Fatal(charges)
					}
				}
			})
		}
	}
}
