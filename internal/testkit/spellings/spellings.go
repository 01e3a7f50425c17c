// Package spellings sends a server many spellings of a few paths, and checks that
// none reaches a limited handler without meeting its limit.
package spellings

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
)

// Rules give each handler a limit of the same name, which is never used up.
const Rules = `trusted_proxies: [127.0.0.1/32]
limits:
  login: &limit {algorithm: token_bucket, rate: 1_000_000/s}
  search: *limit
  export: *limit
  item: *limit
  admin: *limit
  sessions: *limit
routes:
  - {match: POST /login, use: {limit: login, key: ip}}
  - {match: "POST /search/{term}", use: {limit: search, key: ip}}
  - {match: "POST /users/{id}/export", use: {limit: export, key: ip}}
  - {match: "POST /items/{id}", use: {limit: item, key: ip}}
  - {match: POST /items/free, use: []}
  - {match: /admin/, use: {limit: admin, key: ip}}
  - {match: /admin/public/, use: []}
  - {match: POST /sessions.*, use: {limit: sessions, key: ip}}
`

// HandlerHeader is where a handler puts the name of its limit. An exempt one
// puts nothing there.
const HandlerHeader = "X-Handler"

// Handler returns a handler that the named limit should guard, or with "" an
// exempt one.
func Handler(limit string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.Header().Set(HandlerHeader, limit) }
}

// Handlers maps net/http patterns to the names of their limits. The rules exempt
// /admin/public along with /admin/public/.
var Handlers = map[string]string{
	"/login": "login", "/search/{term}": "search", "/users/{id}/export": "export", "/items/{id}": "item", "/items/free": "",
	"/admin/": "admin", "/admin/public": "", "/admin/public/": "", "/sessions": "sessions", "/sessions.json": "sessions",
}

// Mux returns a net/http router with the [Handlers].
func Mux() *http.ServeMux {
	mux := http.NewServeMux()
	for pattern, limit := range Handlers {
		mux.Handle(pattern, Handler(limit))
	}
	return mux
}

var (
	paths = []string{"/login", "/search/x", "/users/7/export", "/items/7", "/items/free", "/admin/x", "/admin/public/x", "/sessions", "/sessions.json"}

	slashes  = []string{"//", "%2F", "%2f", `\`, "%5c", "%252F", "/./", "/%2e/", "/a/../", "/a%5cb/%2e%2e/", "/a/..;/", "/a%2F..%2F", ";x/", "/;x/", ";a%2Fb/"}
	segments = []string{"", ".", "..", "%2e%2e", ";", ";x", "%3B", "#", "%23", "%3F", `\`, "%5C", "a%2Fb", `a\b`, "a%5Cb", "%20", "%25", "%ff", "é", "public", "free"}
	endings  = []string{"/", "//", "/.", "/..", ";x", "%3Bx", "#x", "#/..", "%23", "?", "?x=/..", "%3F", ".", ".json", "%2Ejson", "%20", "%00", "%2F", `\`}
)

// generate returns a request target: one of paths, with up to three changes.
func generate(random *rand.Rand) string {
	pick := func(choices []string) string { return choices[random.IntN(len(choices))] }
	parts := strings.Split(strings.ReplaceAll(pick(paths), "/", " / "), " ")[1:] // slashes and segments in turn
	prefix, suffix := "", ""
	for range 1 + random.IntN(3) {
		slash := 2 * random.IntN(len(parts)/2)
		switch segment := &parts[slash+1]; random.IntN(9) {
		case 0, 1:
			if parts[slash] = pick(slashes); slash == 0 && parts[0][0] != '/' {
				parts[0] = "/" + parts[0]
			}
		case 2:
			*segment = pick(segments)
		case 3:
			*segment += pick(segments)
		case 4:
			*segment = strings.ToUpper(*segment)
		case 5:
			if *segment != "" {
				*segment = fmt.Sprintf("%%%02x%s", (*segment)[0], (*segment)[1:])
			}
		case 6, 7:
			suffix += pick(endings)
		default:
			prefix = "http://example.com"
		}
	}
	return prefix + strings.Join(parts, "") + suffix
}

// Check sends count spellings to a server at addr that is limited by [Rules].
func Check(t *testing.T, addr string, count int) {
	t.Helper()
	random, c := rand.New(rand.NewPCG(1, 2)), client{t: t, addr: addr}
	defer c.close()
	reached := map[string]int{}
	for range count {
		target := generate(random)
		header := c.post(target)
		limit := header.Get(HandlerHeader)
		reached[limit]++
		if limit != "" && !strings.Contains(header.Get("RateLimit-Policy"), `"`+limit+`"`) {
			t.Errorf("%s reached the %s handler, and met %q", target, limit, header.Get("RateLimit-Policy"))
		}
	}
	for _, limit := range Handlers {
		if reached[limit] == 0 {
			t.Errorf("no spelling reached the %s handler", limit)
		}
	}
}

// A client writes its own requests, since net/http's would tidy the target.
type client struct {
	t      *testing.T
	addr   string
	conn   net.Conn
	reader *bufio.Reader
}

func (c *client) post(target string) http.Header {
	c.t.Helper()
	var err error
	if c.conn == nil {
		if c.conn, err = net.Dial("tcp", c.addr); err != nil {
			c.t.Fatal(err)
		}
		c.reader = bufio.NewReader(c.conn)
	}
	_ = c.conn.SetDeadline(time.Now().Add(time.Minute)) // The read reports a dead connection.
	fmt.Fprintf(c.conn, "POST %s HTTP/1.1\r\nHost: example.com\r\nContent-Length: 0\r\n\r\n", target)
	reply, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		c.t.Fatalf("%s: %v", target, err)
	}
	reply.Body.Close() // This reads the rest of it.
	if reply.Close {
		c.close()
	}
	return reply.Header
}

func (c *client) close() {
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}
