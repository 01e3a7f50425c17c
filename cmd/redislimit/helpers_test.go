package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	os.Exit(redistest.Main(m))
}

const (
	client = "203.0.113.9"

	// Its periods are long, so that nothing comes back while a test runs.
	testRules = `trusted_proxies: [127.0.0.1/32]
limits:
  api:
    algorithm: token_bucket
    rate: 1/d
    burst: 3
    exempt: [monitor-key]
    overrides:
      gold-key: {rate: 1/h, burst: 10}
  login: {algorithm: sliding_log, rate: 2/h, penalty: 2h}
  guest: {algorithm: sliding_window, rate: 20/h, precision: 1m}
  jobs:  {algorithm: sliding_log, rate: 100/h}
routes:
  - match: POST /login
    use: [{limit: login, key: ip}]
  - match: /free
    use: []
  - match: /
    use: [{limit: guest, key: ip}, {limit: api, key: "header:X-Api-Key"}]
`
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// freeAddr returns an address that nothing listens on.
func freeAddr(t *testing.T) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	return l.Addr().String()
}

// A shell runs the command in this process, with an environment of its own.
type shell struct {
	t     *testing.T
	env   map[string]string
	stdin string
}

func newShell(t *testing.T, rules string) *shell {
	return &shell{t: t, env: map[string]string{
		"REDISLIMIT_RULES":  writeFile(t, "rules.yaml", rules),
		"REDISLIMIT_PREFIX": rand.Text(),
	}}
}

func (s *shell) on(redisURL string) *shell {
	s.env["REDIS_URL"] = redisURL
	return s
}

func sharedRedis(t *testing.T) string { return "redis://" + redistest.Shared(t).Addr }

func (s *shell) app(stdout, stderr io.Writer) *app {
	return &app{stdin: strings.NewReader(s.stdin), stdout: stdout, stderr: stderr, getenv: func(name string) string { return s.env[name] }}
}

// run returns all that the command printed, which must end with this exit code.
func (s *shell) run(code int, args ...string) string {
	s.t.Helper()
	var out bytes.Buffer
	if got := s.app(&out, &out).run(s.t.Context(), args); got != code {
		s.t.Fatalf("%q: exit code %d, want %d:\n%s", args, got, code, &out)
	}
	return out.String()
}

func runJSON[T any](s *shell, code int, args ...string) (result T) {
	s.t.Helper()
	var stdout, stderr bytes.Buffer
	if got := s.app(&stdout, &stderr).run(s.t.Context(), append(args, "--json")); got != code {
		s.t.Fatalf("%q: exit code %d, want %d:\n%s", args, got, code, &stderr)
	}
	must(s.t, json.Unmarshal(stdout.Bytes(), &result))
	return result
}

// wantText ignores how much space there is between words.
func wantText(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(strings.Join(strings.Fields(got), " "), want) {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
}

// A logBuffer can be read while a server writes to it.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// A service is a running serve command.
type service struct {
	t    *testing.T
	addr string
	log  logBuffer
	stop func() int // returns the exit code
}

var listening = regexp.MustCompile(`listening addr=(127\.0\.0\.1:\d+)`)

func (s *shell) serve(flags ...string) *service {
	s.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	svc, exited := &service{t: s.t}, make(chan int, 1)
	go func() {
		exited <- s.app(&svc.log, &svc.log).run(ctx, append([]string{"serve", "--listen", "0", "--timeout", "30s"}, flags...))
	}()
	svc.stop = sync.OnceValue(func() int {
		cancel()
		return <-exited
	})
	s.t.Cleanup(func() { svc.stop() })
	eventually(s.t, "serve to listen", func() bool { return len(exited) > 0 || listening.MatchString(svc.log.String()) })
	if len(exited) > 0 {
		s.t.Fatalf("serve ended:\n%s", &svc.log)
	}
	svc.addr = listening.FindStringSubmatch(svc.log.String())[1]
	return svc
}

type reply struct {
	status int
	header http.Header
	body   string
}

// send takes "METHOD TARGET", and headers as names and values in turn. It sends
// the target as it is written.
func send(t *testing.T, addr, line, body string, headers ...string) reply {
	t.Helper()
	method, target, _ := strings.Cut(line, " ")
	req, err := http.NewRequest(method, "http://"+addr+target, strings.NewReader(body))
	must(t, err)
	req.Close = true
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Add(pair[0], pair[1])
	}
	resp, err := http.DefaultTransport.RoundTrip(req)
	must(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	must(t, err)
	return reply{resp.StatusCode, resp.Header, string(text)}
}

func (s *service) get(path string, headers ...string) reply {
	s.t.Helper()
	return send(s.t, s.addr, "GET "+path, "", headers...)
}

// ask asks as a gateway does about a client's request.
func (s *service) ask(line, from string, headers ...string) reply {
	s.t.Helper()
	method, uri, _ := strings.Cut(line, " ")
	return s.get("/", append(headers, headerMethod, method, headerURI, uri, "X-Forwarded-For", from)...)
}

func wantStatus(t *testing.T, got reply, want int) {
	t.Helper()
	if got.status != want {
		t.Errorf("status %d, want %d: %s", got.status, want, got.body)
	}
}
