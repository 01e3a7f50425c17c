package overrides

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	if config := os.Getenv(replicaVariable); config != "" {
		runReplica(config)
		return
	}
	os.Exit(redistest.Main(m))
}

var api = redislimit.TokenBucket("api", 10, time.Hour, 20)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// open returns a store that is patient with a busy machine.
func open(t testing.TB, client redis.UniversalClient, opts ...Option) *Store {
	t.Helper()
	s, err := Open(t.Context(), client, append([]Option{WithTimeout(30 * time.Second), WithLogger(slog.New(slog.DiscardHandler))}, opts...)...)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// openStill returns a store that reads only when the test has it refresh.
func openStill(t testing.TB, client redis.UniversalClient, opts ...Option) *Store {
	t.Helper()
	s := open(t, client, append(opts, WithoutMark())...)
	s.Close()
	s.closed.Store(false)
	return s
}

func dial(t testing.TB, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { client.Close() })
	return client
}

// startMiniredis sets a clock that is years from this machine's.
func startMiniredis(t *testing.T) (*miniredis.Miniredis, *redis.Client, time.Time) {
	server, now := miniredis.RunT(t), time.Date(2020, 2, 3, 4, 5, 6, 0, time.UTC)
	server.SetTime(now)
	return server, dial(t, server.Addr()), now
}

func numbered(from, count int) []Override {
	list := make([]Override, count)
	for i := range list {
		list[i] = Override{Key: fmt.Sprintf("tenant-%06d", from+i), Limit: "api", N: int64(from + i + 1)}
	}
	return list
}

func wantAll(t *testing.T, s *Store, want ...Override) {
	t.Helper()
	if got := s.All(); !slices.Equal(got, want) {
		t.Fatalf("the store has %d: %.500s\nwant %d: %.500s", len(got), fmt.Sprint(got), len(want), fmt.Sprint(want))
	}
}

// A logBuffer can be read while a store writes to it.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) option() Option { return WithLogger(slog.New(slog.NewTextHandler(b, nil))) }

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) count(text string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.text.String(), text)
}
