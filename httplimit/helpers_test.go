package httplimit_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

func TestMain(m *testing.M) { os.Exit(redistest.Main(m)) }

// bubbleEpoch is the Unix time at which a synctest bubble's clock starts.
const bubbleEpoch = 946_684_800

var hello = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("hello")) })

func inMemory(t testing.TB, opts ...redislimit.Option) *redislimit.Limiter {
	t.Helper()
	l, err := redislimit.NewInMemory(opts...)
	must(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

// replica returns a limiter with its own connections to store.
func replica(t *testing.T, store *redistest.Server) *redislimit.Limiter {
	t.Helper()
	l, err := redislimit.New(store.Client(t), redislimit.WithTimeout(30*time.Second))
	must(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func byUser(*http.Request) (string, error) { return "user", nil }

func always(reqs ...redislimit.Request) func(*http.Request) ([]redislimit.Request, error) {
	return func(*http.Request) ([]redislimit.Request, error) { return reqs, nil }
}

// forUser chooses each of the limits, for the key of byUser.
func forUser(limits ...redislimit.Limit) func(*http.Request) ([]redislimit.Request, error) {
	var reqs []redislimit.Request
	for _, limit := range limits {
		reqs = append(reqs, redislimit.Request{Key: "user", Limit: limit})
	}
	return always(reqs...)
}

func newRequest() *http.Request { return httptest.NewRequest(http.MethodGet, "/", nil) }

func get(h http.Handler) *httptest.ResponseRecorder { return serve(h, newRequest()) }

func serve(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func wantStatuses(t *testing.T, h http.Handler, want ...int) {
	t.Helper()
	for i, status := range want {
		if w := get(h); w.Code != status {
			t.Fatalf("request %d: status %d, want %d; body %s", i+1, w.Code, status, w.Body)
		}
	}
}

// fields are the values of the headers that the package sets.
type fields struct{ policy, state, limit, remaining, reset, retryAfter string }

func wantFields(t *testing.T, h http.Header, want fields) {
	t.Helper()
	one := func(name string) string {
		if values := h.Values(name); len(values) > 1 || len(values) == 1 && values[0] == "" {
			t.Errorf("%s = %q, want one value or none", name, values)
		}
		return h.Get(name)
	}
	got := fields{
		one("RateLimit-Policy"), one("RateLimit"),
		one("X-RateLimit-Limit"), one("X-RateLimit-Remaining"), one("X-RateLimit-Reset"), one("Retry-After"),
	}
	if got != want {
		t.Errorf("headers:\n got %+v\nwant %+v", got, want)
	}
}

type problem struct {
	Type, Title, Detail string
	Status              int
	Violated            []string `json:"violated-policies"`
}

func wantProblem(t *testing.T, w *httptest.ResponseRecorder, status int) problem {
	t.Helper()
	if got := w.Header().Get("Content-Type"); w.Code != status || got != "application/problem+json" {
		t.Fatalf("got %d of type %q, want a problem with status %d; body %s", w.Code, got, status, w.Body)
	}
	var p problem
	must(t, json.Unmarshal(w.Body.Bytes(), &p))
	if p.Status != status || p.Type == "" || p.Title == "" || p.Detail == "" {
		t.Errorf("incomplete problem %+v", p)
	}
	return p
}

func wantRemaining(t *testing.T, l *redislimit.Limiter, limit redislimit.Limit, want int64) {
	t.Helper()
	d, err := l.Peek(t.Context(), "user", limit)
	must(t, err)
	if d.Remaining != want {
		t.Errorf("%s has %d remaining, want %d", limit.Name(), d.Remaining, want)
	}
}
