package redislimit_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

func TestTheRootImportsNoAdaptersDependencies(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	noError(t, err)
	if !strings.Contains(string(out), "github.com/redis/go-redis/v9\n") {
		t.Fatalf("go list gave %s", out)
	}
	for _, unwanted := range []string{"grpc", "prometheus", "opentelemetry", "miniredis", "testcontainers", "yaml"} {
		if strings.Contains(string(out), unwanted) {
			t.Errorf("the root package imports %s", unwanted)
		}
	}
}

type recorder struct {
	events []string
	stats  func() redislimit.Stats
}

func (r *recorder) Observe(_ context.Context, e redislimit.Event) {
	r.events = append(r.events, fmt.Sprintf("%s %s %v %v", e.Op, e.Decision.Limit.Name(), e.Decision.Allowed, e.Err != nil))
}

func (r *recorder) Watch(stats func() redislimit.Stats) { r.stats = stats }

func TestObserversSeeEachCallOnce(t *testing.T) {
	var first, second recorder
	server, limiter := stoppedAtNoon(t, redislimit.WithObserver(&first), redislimit.WithObserver(&second))
	ctx, limit := t.Context(), redislimit.TokenBucket("api", 1, time.Hour, 3)

	d := allow(t, limiter, limit)
	noError(t, limiter.Settle(ctx, &d, 0))
	_, _ = limiter.AllowN(ctx, "k", limit, 4)
	_, _ = limiter.Wait(ctx, "k", limit)
	_, _ = limiter.AllowUpTo(ctx, "k", limit, 9)
	_, _ = limiter.AllowAll(ctx, redislimit.Request{Key: "k", Limit: limit})
	noError(t, limiter.Block(ctx, "k", limit, time.Second))
	noError(t, limiter.Reset(ctx, "k", limit))
	peek(t, limiter, limit)
	noError(t, acquire(t, limiter, redislimit.Concurrency("jobs", 1, time.Hour)).Release(ctx))

	want := "allow api true false, settle api true false, allow api false true, wait api true false, " +
		"allow_up_to api true false, allow_all api false false, block api false false, reset api false false, " +
		"peek api true false, acquire jobs true false, release jobs false false"
	wantEqual(t, "the first's events", strings.Join(first.events, ", "), want)
	wantEqual(t, "the second's events", strings.Join(second.events, ", "), want)
	wantEqual(t, "the node", first.stats().Nodes[0], redislimit.NodeStats{Addr: server.Addr(), Batches: 10, Calls: 10})
}

func TestCopiesOfADecisionSettleOnce(t *testing.T) {
	limiter, limit := inMemory(t), redislimit.SlidingLog("a", 100, time.Hour)
	allow(t, limiter, limit)
	d := allow(t, limiter, limit)
	for _, cost := range []int64{30, 10} {
		var copies sync.WaitGroup
		for range 8 {
			duplicate := d
			copies.Go(func() { wantEqual(t, "Settle's error", limiter.Settle(t.Context(), &duplicate, cost), nil) })
		}
		copies.Wait()
		wantEqual(t, "Remaining", peek(t, limiter, limit).Remaining, 99-cost)
	}
}

func TestMemoryForgetsExpiredKeysAndThenTheLeastRecentlyCalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, hourly := inMemory(t, redislimit.WithMaxKeys(3)), redislimit.SlidingLog("a", 1, time.Hour)
		call := func(key string, limit redislimit.Limit) bool {
			d, err := limiter.Allow(t.Context(), key, limit)
			noError(t, err)
			return d.Allowed
		}
		call("refused", hourly)
		call("idle", hourly)
		call("brief", redislimit.FixedWindow("a", 1, time.Second))
		time.Sleep(3 * time.Second)
		call("new", hourly)
		wantEqual(t, "the oldest key admitted again, with an expired one to drop", call("refused", hourly), false)
		call("newer", hourly)
		wantEqual(t, "the refused key admitted again", call("refused", hourly), false)
		wantEqual(t, "the idle key admitted again", call("idle", hourly), true)
	})
}

func TestScanFindsEveryKeyOfALimit(t *testing.T) {
	options := []redislimit.Option{redislimit.WithPrefix("r[l]*"), redislimit.WithTimeout(time.Minute)}
	for name, start := range map[string]func(*testing.T) *redislimit.Limiter{
		"memory": func(t *testing.T) *redislimit.Limiter { return inMemory(t, options...) },
		"cluster": func(t *testing.T) *redislimit.Limiter {
			return onClient(t, redistest.StartCluster(t, 3, 0).Client(t), options...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			limiter, limit := start(t), redislimit.SlidingLog("a", 100, time.Hour)
			keys := []string{"plain", "{}", "a}:a:s1h", "%7B", "\x00\xff\r\n", "*", strings.Repeat("x", 129)}
			want := map[string]int64{}
			for i, key := range keys {
				for _, l := range []redislimit.Limit{limit, limit.Shadow(), redislimit.SlidingLog("aa", 100, time.Hour)} {
					_, err := limiter.AllowN(t.Context(), key, l, int64(i+1))
					noError(t, err)
				}
				if len(key) > 128 {
					key = "sha256:0ec9eb33e74510bcdd1f2ea55206e82f21649c5c2becbf2b433eb475b34c01bd"
				}
				want[key] = int64(99 - i)
			}
			got := map[string]int64{}
			for d, err := range limiter.Scan(t.Context(), limit) {
				noError(t, err)
				got[d.Key] = d.Remaining
			}
			if !maps.Equal(got, want) {
				t.Errorf("got %#v, want %#v", got, want)
			}
		})
	}
}

// The fullest batches come near the size of Lua's stack, which is smallest in miniredis.
func TestTheFullestBatchesFitOnMiniredis(t *testing.T) {
	_, limiter := stoppedAtNoon(t)
	const callers = 1000
	limitOf := func(i int) redislimit.Limit { return redislimit.TokenBucket("a", int64(i+1), time.Hour, 10) }
	decisions := make([]redislimit.Decision, callers)
	for _, step := range []func(i int) error{
		func(i int) (err error) {
			decisions[i], err = limiter.AllowN(t.Context(), fmt.Sprint(i), limitOf(i), 5)
			return err
		},
		func(i int) error { return limiter.Settle(t.Context(), &decisions[i], 2) },
		func(i int) error {
			_, err := limiter.AllowAll(t.Context(), redislimit.Request{Key: fmt.Sprint(i), Limit: limitOf(i)})
			return err
		},
		func(i int) error {
			_, err := limiter.Wait(t.Context(), fmt.Sprint(i), limitOf(i))
			return err
		},
		func(i int) (err error) {
			decisions[i], err = limiter.Allow(t.Context(), fmt.Sprint(i), limitOf(i))
			return err
		},
	} {
		var wg sync.WaitGroup
		for i := range callers {
			wg.Go(func() { wantEqual(t, "the error", step(i), nil) })
		}
		wg.Wait()
	}
	if i := slices.IndexFunc(decisions, func(d redislimit.Decision) bool { return d.Remaining != 5 }); i >= 0 {
		t.Errorf("caller %d got %+v, want Remaining 5", i, decisions[i])
	}
}

// The requests of an AllowAll are decided one inside another, so each needs its own state and room on Lua's stack.
// Miniredis hasn't the room, and gets there request by request, as after any failed operation.
func TestTheLongestAllowAllChargesAllOrNoneUnderEveryAlgorithm(t *testing.T) {
	client := redistest.Shared(t).Client(t)
	for _, limitOf := range []func(n int64) redislimit.Limit{
		func(n int64) redislimit.Limit { return redislimit.TokenBucket("a", 1, time.Hour, n) },
		func(n int64) redislimit.Limit { return redislimit.FixedWindow("a", n, aLongTime).Penalty(time.Minute) },
		func(n int64) redislimit.Limit { return redislimit.SlidingLog("a", n, time.Hour) },
		func(n int64) redislimit.Limit { return redislimit.FairShare("a", 1, time.Hour, 10*n).For("m", 1) },
	} {
		const tightest = redislimit.MaxRequests / 2
		reqs := make([]redislimit.Request, redislimit.MaxRequests)
		for i := range reqs {
			reqs[i] = redislimit.Request{Key: fmt.Sprint(i), Limit: limitOf(1000), Cost: int64(i + 1)}
		}
		reqs[tightest].Limit = redislimit.SlidingWindow("b", 2*(tightest+1), time.Hour, time.Minute)
		onRedis := patientLimiter(t, client, freshPrefix())
		_, emulated := stoppedAtNoon(t, redislimit.WithLogger(slog.New(slog.DiscardHandler)))
		for _, limiter := range []*redislimit.Limiter{onRedis, emulated, inMemory(t, redislimit.WithClock(func() time.Time { return noon }))} {
			for calls := int64(1); calls <= 3; calls++ {
				d, err := limiter.AllowAll(t.Context(), reqs...)
				noError(t, err)
				wantEqual(t, "Allowed", d.Allowed, calls <= 2)
				for i, part := range d.Parts {
					wantEqual(t, fmt.Sprint("Used under ", part.Limit), part.Used, min(calls, 2)*reqs[i].Cost)
					wantEqual(t, fmt.Sprint("Allowed under ", part.Limit), part.Allowed, d.Allowed || i != tightest)
				}
			}
		}
		wantEqual(t, "the calls to Redis", callsSent(onRedis), 3)
	}
}
