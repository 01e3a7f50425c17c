package redistest_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// TestMain also checks that nothing here would upset another package's search
// for leaked goroutines.
func TestMain(m *testing.M) { goleak.VerifyTestMain(withServers{m}) }

type withServers struct{ m *testing.M }

func (w withServers) Run() int { return redistest.Main(w.m) }

func set(t *testing.T, c redis.Cmdable, key, value string) {
	t.Helper()
	if err := c.Set(t.Context(), key, value, 0).Err(); err != nil {
		t.Fatalf("SET %s: %v", key, err)
	}
}

func wantValue(t *testing.T, c redis.Cmdable, key, want string) {
	t.Helper()
	if got, err := c.Get(t.Context(), key).Result(); got != want || err != nil {
		t.Fatalf("GET %s = %q, %v; want %q", key, got, err, want)
	}
}

// setReplicated returns once a replica has the value too.
func setReplicated(t *testing.T, primary *redistest.Server, key, value string) {
	t.Helper()
	c := primary.Client(t) // used by one goroutine, so WAIT shares SET's connection
	set(t, c, key, value)
	if n, err := c.Wait(t.Context(), 1, 10*time.Second).Result(); n != 1 || err != nil {
		t.Fatalf("WAIT = %d, %v; want 1 replica", n, err)
	}
}

// impatient returns a client that shows a fault at once, and doesn't retry.
func impatient(t *testing.T, addr string) *redis.Client {
	c := redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1, DialerRetries: 1, ReadTimeout: time.Second})
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func wantPingError(t *testing.T, addr string, want error) {
	t.Helper()
	if err := impatient(t, addr).Ping(t.Context()).Err(); !errors.Is(err, want) {
		t.Fatalf("PING: %v; want %v", err, want)
	}
}

func TestShared(t *testing.T) {
	t.Parallel()
	set(t, redistest.Shared(t).Client(t), t.Name(), "v")
	wantValue(t, redistest.Shared(t).Client(t), t.Name(), "v")
}

func TestServerFaults(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t, "--appendonly", "yes")
	c := s.Client(t)
	set(t, c, "k", "v")

	s.Stop(t)
	wantPingError(t, s.Addr, syscall.ECONNREFUSED)
	s.Start(t)
	wantValue(t, c, "k", "v")

	s.Pause(t)
	wantPingError(t, s.Addr, os.ErrDeadlineExceeded)
	s.Resume(t)
	wantValue(t, c, "k", "v")
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 1)
	c := cluster.Client(t)
	set(t, c, "{a}1", "one")
	set(t, c, "{a}2", "two")

	m := cluster.BeginMigration(t, "{a}")
	m.Move(t, "{a}1")
	if err := m.From.Client(t).Get(t.Context(), "{a}1").Err(); !redis.HasErrorPrefix(err, "ASK") {
		t.Fatalf("GET of a moved key: %v; want ASK", err)
	}
	wantValue(t, m.From.Client(t), "{a}2", "two")
	m.Finish(t)
	wantValue(t, m.To.Client(t), "{a}2", "two")
	wantValue(t, c, "{a}1", "one")

	old := cluster.Primary(t, "c")
	setReplicated(t, old, "c", "v")
	next := cluster.Switchover(t, "c")
	if next == old {
		t.Fatal("Switchover kept the primary")
	}
	wantValue(t, next.Client(t), "c", "v")

	setReplicated(t, cluster.Primary(t, "{a}"), "{a}3", "three")
	if cluster.Failover(t, "{a}") == m.To {
		t.Fatal("Failover kept the primary")
	}
	wantValue(t, cluster.Client(t), "{a}3", "three")

	m.To.Start(t)
	if err := m.To.Client(t).Get(t.Context(), "{a}3").Err(); !redis.HasErrorPrefix(err, "MOVED") && !redis.HasErrorPrefix(err, "CLUSTERDOWN") {
		t.Fatalf("GET on the old primary: %v; want it turned away", err)
	}
}

// Two nodes that trade slots can take the same config epoch, if the second
// hand-over doesn't wait for news of the first.
func TestMigrationsThatEndTogether(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	c := cluster.Client(t)
	keys := []string{"c", "b"} // of the second primary and the first
	for range 3 {
		migrations := cluster.BeginMigrations(t, keys...)
		if migrations[0].To != migrations[1].From || migrations[1].To != migrations[0].From {
			t.Fatal("the two slots don't cross")
		}
		for i, m := range migrations {
			m.Finish(t)
			set(t, m.To.Client(t), keys[i], m.To.Addr)
			wantValue(t, c, keys[i], m.To.Addr)
		}
	}
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	s := redistest.StartSentinel(t)
	setReplicated(t, s.Primary(t), "k", "v")
	wantValue(t, s.Client(t), "k", "v")

	if s.Failover(t) != s.Servers[1] {
		t.Fatal("the replica isn't the primary")
	}
	c := s.Client(t)
	wantValue(t, c, "k", "v")
	set(t, c, "k", "writable")
}

func TestSecure(t *testing.T) {
	t.Parallel()
	opts := redistest.StartSecure(t, "~*", "+set", "+get")
	anonymous := redis.NewClient(&redis.Options{Addr: opts.Addr, TLSConfig: opts.TLSConfig})
	defer anonymous.Close()
	c := redis.NewClient(opts)
	defer c.Close()

	set(t, c, "k", "v")
	wantValue(t, c, "k", "v")
	if err := c.Del(t.Context(), "k").Err(); !redis.HasErrorPrefix(err, "NOPERM") {
		t.Errorf("DEL: %v; want NOPERM", err)
	}
	if err := anonymous.Get(t.Context(), "k").Err(); !redis.HasErrorPrefix(err, "NOAUTH") {
		t.Errorf("GET with no user: %v; want NOAUTH", err)
	}
}

func TestNutcracker(t *testing.T) {
	t.Parallel()
	shards := []*redistest.Server{redistest.Start(t), redistest.Start(t)}
	c := redistest.NutcrackerClient(t, redistest.StartNutcracker(t, shards...))

	for i := range 20 {
		set(t, c, fmt.Sprintf("{%d}a", i), "v")
		set(t, c, fmt.Sprintf("{%d}b", i), "v")
	}
	for _, shard := range shards {
		direct := shard.Client(t)
		keys, err := direct.Keys(t.Context(), "*a").Result()
		if len(keys) == 0 {
			t.Fatalf("%s has no keys: %v", shard.Addr, err)
		}
		for _, key := range keys {
			wantValue(t, direct, key[:len(key)-1]+"b", "v")
		}
	}
}

func TestProxy(t *testing.T) {
	t.Parallel()
	first, second := redistest.Start(t), redistest.Start(t)
	proxy := redistest.StartProxy(t, first.Addr)
	c := proxy.Client(t)
	hello := redis.NewMapStringInterfaceCmd(t.Context(), "hello", 2)
	if err := c.Process(t.Context(), hello); err != nil || hello.Val()["mode"] != "standalone" {
		t.Fatalf("HELLO 2 = %v, %v; want a shard's answer", hello.Val(), err)
	}

	proxy.AddShard(second.Addr)
	shards := map[string]*redis.Client{first.Addr: first.Client(t), second.Addr: second.Client(t)}
	for i := range 20 {
		keys := []string{fmt.Sprintf("{%d}first", i), fmt.Sprintf("{%d}second", i+1)}
		if err := c.Eval(t.Context(), "return redis.call('SET', KEYS[2], 'v')", keys).Err(); err != nil {
			t.Fatal(err)
		}
		wantValue(t, shards[proxy.Shard(keys[0])], keys[1], "v")
	}
	for addr, shard := range shards {
		if shard.DBSize(t.Context()).Val() == 0 {
			t.Errorf("%s has no keys", addr)
		}
	}

	second.Stop(t)
	set(t, impatient(t, redistest.StartProxy(t, first.Addr).Addr), "RESP3 falls back", "v")
	if err := redistest.StartProxy(t, second.Addr).Client(t).Get(t.Context(), "k").Err(); !redis.HasErrorPrefix(err, "upstream failure") {
		t.Errorf("GET from a dead shard: %v; want the proxy's error", err)
	}
}

func TestRefuseUndeclaredKeys(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 1, 0)
	get := redis.NewScript("return redis.call('GET', ARGV[1])")
	set(t, cluster.Client(t), "b", "v")
	if err := get.Run(t.Context(), cluster.Client(t), []string{"a"}, "b").Err(); err != nil {
		t.Fatalf("an undeclared key on a plain node: %v", err)
	}

	cluster.RefuseUndeclaredKeys(t, cluster.Servers[0])
	c := cluster.Client(t)
	for _, script := range []*redis.Script{get, get, redis.NewScript("return redis.pcall('MGET', KEYS[1], ARGV[1])")} {
		if err := script.Run(t.Context(), c, []string{"a"}, "b").Err(); err == nil || !strings.Contains(err.Error(), "undeclared key") {
			t.Errorf("an undeclared key: %v; want it refused", err)
		}
		if err := script.Run(t.Context(), c, []string{"b"}, "b").Err(); err != nil {
			t.Errorf("a declared key: %v", err)
		}
	}
}

func TestLink(t *testing.T) {
	t.Parallel()
	server := redistest.Shared(t)
	direct := server.Client(t)
	link := redistest.StartLink(t, server.Addr)
	key := t.Name()

	// Each fault meets a connection that is already open.
	for _, tt := range []struct {
		name    string
		fault   func()
		charged int
	}{
		{"DropReplies", link.DropReplies, 1},
		{"Silence", link.Silence, 0},
		{"Cut", link.Cut, 0},
	} {
		c := impatient(t, link.Addr)
		set(t, c, key, "0")
		tt.fault()
		if err := c.Incr(t.Context(), key).Err(); err == nil {
			t.Errorf("INCR succeeded after %s", tt.name)
		}
		link.Heal()
		wantValue(t, impatient(t, link.Addr), key, strconv.Itoa(tt.charged))
	}

	// A lost reply closes the connection, so the client needn't wait for its timeout.
	once := impatient(t, link.Addr)
	set(t, once, key, "0")
	link.DropNextReplies(1)
	if err := once.Incr(t.Context(), key).Err(); !errors.Is(err, io.EOF) {
		t.Errorf("INCR with its reply lost: %v; want EOF", err)
	}

	// By default, go-redis sends a command again when its reply is lost.
	c := redis.NewClient(&redis.Options{Addr: link.Addr})
	defer c.Close()
	set(t, c, key, "0")
	link.DropNextReplies(1)
	if err := c.Incr(t.Context(), key).Err(); err != nil {
		t.Fatalf("INCR after one lost reply: %v", err)
	}
	wantValue(t, direct, key, "2")

	const delay = 100 * time.Millisecond
	link.Delay(delay)
	began := time.Now()
	wantValue(t, c, key, "2")
	if took := time.Since(began); took < delay {
		t.Errorf("GET took %v; want at least %v", took, delay)
	}
}
