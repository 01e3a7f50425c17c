package faults

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

const (
	// secret is in every key, and must be in no error or log line.
	secret = "s3cret"
	user   = secret + "-user"

	// slack is how late a call may return on a busy machine. A call that waited
	// for go-redis would take 5 s.
	slack = 2 * time.Second
	// patience bounds each wait for something that must happen.
	patience = 30 * time.Second
	// quick is the timeout where a test waits for trips to fail.
	quick = 200 * time.Millisecond

	// backlog is more calls than can be in flight at once.
	backlog = 4000

	day = 24 * time.Hour
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis logs every failed dial
	// The tests mostly wait, so more can run at once than there are cores.
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	go lag.run()
	os.Exit(redistest.Main(m))
}

// An algorithm makes limits of n that regain nothing during a test.
type algorithm func(name string, n int64) redislimit.Limit

func bucket(name string, n int64) redislimit.Limit { return redislimit.TokenBucket(name, 1, day/4, n) }

func pool(name string, n int64) redislimit.Limit { return redislimit.FairShare(name, 1, day/4, n) }

var algorithms = []algorithm{
	bucket,
	func(name string, n int64) redislimit.Limit { return redislimit.LeakyBucket(name, 1, day/4, n) },
	func(name string, n int64) redislimit.Limit {
		return redislimit.FixedWindow(name, n, day).FromFirstRequest()
	},
	func(name string, n int64) redislimit.Limit { return redislimit.SlidingLog(name, n, day) },
	func(name string, n int64) redislimit.Limit { return redislimit.SlidingWindow(name, n, day, time.Hour) },
}

// fresh returns a name that no other limit has, and so state of its own.
func fresh() string { return rand.Text()[:12] }

func someKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("%s-%03d", secret, i)
	}
	return keys
}

func closeAtEnd[Client io.Closer](t *testing.T, client Client) Client {
	t.Cleanup(func() { client.Close() })
	return client
}

func connect(t *testing.T, options redis.Options) *redis.Client {
	return closeAtEnd(t, redis.NewClient(&options))
}

// linked returns a link to the shared server, and a client that goes through it.
func linked(t *testing.T) (*redistest.Link, *redis.Client) {
	t.Helper()
	link := redistest.StartLink(t, redistest.Shared(t).Addr)
	return link, connect(t, redis.Options{Addr: link.Addr})
}

// A limiter is a Limiter with what it has logged.
type limiter struct {
	*redislimit.Limiter
	log *logbook
}

// newLimiter returns a limiter whose timeout never passes by chance, unless an
// option sets another. The test fails if it logs a key.
func newLimiter(t *testing.T, client redis.UniversalClient, options ...redislimit.Option) limiter {
	t.Helper()
	log := new(logbook)
	defaults := []redislimit.Option{
		redislimit.WithTimeout(patience),
		redislimit.WithLogger(slog.New(slog.NewTextHandler(log, nil))),
	}
	l, err := redislimit.New(client, append(defaults, options...)...)
	must(t, err)
	t.Cleanup(func() {
		if err := l.Close(); err != nil {
			t.Errorf("Close: %v", err)
		}
		for _, line := range log.lines() {
			if strings.Contains(line, secret) {
				t.Errorf("a key was logged: %s", line)
			}
		}
	})
	return limiter{l, log}
}

// down returns the addresses of the nodes whose breakers are open.
func (l limiter) down() (addrs []string) {
	for _, node := range l.Stats().Nodes {
		if node.Down {
			addrs = append(addrs, node.Addr)
		}
	}
	return addrs
}

// totals adds up the numbers of all nodes.
func (l limiter) totals() (sum redislimit.NodeStats) {
	for _, node := range l.Stats().Nodes {
		sum.Queued += node.Queued
		sum.Batches += node.Batches
		sum.Calls += node.Calls
	}
	return sum
}

// taken counts the calls that have been sent or are queued.
func (l limiter) taken() int {
	sum := l.totals()
	return sum.Queued + int(sum.Calls)
}

// pileUp starts n callers at a node that isn't answering. It returns once the
// limiter has all their calls, with a function that waits for them.
func (l limiter) pileUp(t *testing.T, n int, call func(i int) error) (wait func()) {
	t.Helper()
	goal := l.taken() + n
	wait = together(t, n, call)
	eventually(t, "the calls pile up", func() error { return atLeast(l.taken(), goal) })
	return wait
}

// openBreaker calls on a key whose node is out until the limiter gives up on it.
func (l limiter) openBreaker(t *testing.T, key string) {
	t.Helper()
	eventually(t, "the breaker opens", func() error {
		_, err := l.Peek(t.Context(), key, bucket("breaker", 1))
		if len(l.down()) == 0 {
			return errors.Join(errors.New("it is closed"), err)
		}
		return nil
	})
}

// awaitRedis waits until Redis decides the limiter's calls.
func (l limiter) awaitRedis(t *testing.T) {
	t.Helper()
	eventually(t, "Redis answers", func() error { return l.admits(t.Context(), user, bucket(fresh(), 1)) })
}

// admits returns an error unless Redis admits a call.
func (l limiter) admits(ctx context.Context, key string, limit redislimit.Limit) error {
	return admitted(l.Allow(ctx, key, limit))
}

func admitted(d redislimit.Decision, err error) error {
	if err == nil && (!d.Allowed || d.Degraded) {
		return fmt.Errorf("not admitted by Redis: %+v", d)
	}
	return err
}

// peek asks until Redis answers.
func (l limiter) peek(t *testing.T, key string, limit redislimit.Limit) (d redislimit.Decision) {
	t.Helper()
	eventually(t, "Peek answers", func() (err error) {
		d, err = l.Peek(t.Context(), key, limit)
		return err
	})
	return d
}

func (l limiter) remaining(t *testing.T, key string, limit redislimit.Limit) int64 {
	t.Helper()
	return l.peek(t, key, limit).Remaining
}

func (l limiter) wantRemaining(t *testing.T, limit redislimit.Limit, want int64) {
	t.Helper()
	if got := l.remaining(t, user, limit); got != want {
		t.Errorf("%v: %d remain, want %d", limit, got, want)
	}
}

type logbook struct {
	mu      sync.Mutex
	written []string
}

func (b *logbook) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.written = append(b.written, string(line))
	return len(line), nil
}

func (b *logbook) lines() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.written)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError checks an error's kind, and that it gives no key away.
func wantError(t *testing.T, err, want error) {
	t.Helper()
	if errors.Is(want, redislimit.ErrUnavailable) && starved(err) {
		return
	}
	if !errors.Is(err, want) {
		t.Errorf("got error %v, want %v", err, want)
	} else if strings.Contains(err.Error(), secret) {
		t.Errorf("an error holds a key: %v", err)
	}
}

// starved reports whether a busy machine turned an outage's error into ErrOverloaded.
func starved(err error) bool { return errors.Is(err, redislimit.ErrOverloaded) && lag.recent() }

// eventually polls until check returns nil.
func eventually(t *testing.T, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v until %s: %v", patience, what, err)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// atLeast is a check for eventually.
func atLeast[T int | int64](got, want T) error {
	if got < want {
		return fmt.Errorf("got %d of %d", got, want)
	}
	return nil
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// together starts n goroutines, and returns a function that waits for them.
func together(t *testing.T, n int, do func(i int) error) (wait func()) {
	var wg sync.WaitGroup
	var first sync.Once
	for i := range n {
		wg.Go(func() {
			if err := do(i); err != nil {
				first.Do(func() { t.Errorf("caller %d of %d: %v", i, n, err) })
			}
		})
	}
	t.Cleanup(wg.Wait)
	return wg.Wait
}

func onUser(limits ...redislimit.Limit) []redislimit.Request {
	requests := make([]redislimit.Request, len(limits))
	for i, limit := range limits {
		requests[i] = redislimit.Request{Key: user, Limit: limit}
	}
	return requests
}

// storedKey returns the Redis key of a limit that has one.
func storedKey(t *testing.T, client *redis.Client, limit redislimit.Limit) string {
	t.Helper()
	keys, err := client.Keys(t.Context(), "*:"+limit.Name()+":*").Result()
	if err != nil || len(keys) != 1 {
		t.Fatalf("the keys of %v: %q, %v", limit, keys, err)
	}
	return keys[0]
}
