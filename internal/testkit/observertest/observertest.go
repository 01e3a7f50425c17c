// Package observertest is the suite that every metrics adapter passes, so that
// one set of alert rules and one dashboard serve them all.
package observertest

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/alicebob/miniredis/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/outcome"
)

// A Factory returns an observer whose metrics can be gathered from reg.
type Factory func(t testing.TB, reg *prometheus.Registry) redislimit.StatsObserver

// Run tests the observers that newObserver makes.
func Run(t *testing.T, newObserver Factory) {
	for name, test := range map[string]func(*testing.T, *prometheus.Registry, redislimit.StatsObserver){
		"Calls": testCalls, "Labels": testLabels, "Nodes": testNodes, "Outage": testOutage, "Closed": testClosed, "Members": testMembers,
	} {
		t.Run(name, func(t *testing.T) {
			reg := prometheus.NewPedanticRegistry()
			test(t, reg, newObserver(t, reg))
		})
	}
}

func testCalls(t *testing.T, reg *prometheus.Registry, o redislimit.StatsObserver) {
	synctest.Test(t, func(t *testing.T) {
		l, err := redislimit.NewInMemory(redislimit.WithObserver(o))
		must(t, err)
		defer l.Close()
		ctx := t.Context()
		user, wide := redislimit.TokenBucket("user", 1, 2*time.Second, 1), redislimit.SlidingLog("wide", 9, time.Hour)
		trial := redislimit.SlidingLog("trial", 1, time.Hour).Shadow()

		// The counts below show what each call did.
		for range 2 {
			_, _ = l.AllowAll(ctx, redislimit.Request{Key: "k", Limit: user}, redislimit.Request{Key: "k", Limit: wide})
			_, _ = l.Allow(ctx, "k", trial)
		}
		_, _ = l.Peek(ctx, "k", user)
		_, _ = l.Wait(ctx, "k", user)
		_, _ = l.AllowN(ctx, "k", wide, 10)
		_ = l.Block(ctx, "k", wide, time.Minute)
		_, _ = l.Allow(ctx, "k", wide)
		_ = l.Unblock(ctx, "k", wide)
		_, _ = l.Charge(ctx, "k", wide, 20)
		_, _ = l.Allow(ctx, "k", redislimit.Unlimited("free").Ban(time.Now().Add(time.Hour)))
		_, _ = l.Wait(ctx, "k", redislimit.SlidingLog("off", 0, time.Hour))
		_, _, _ = l.WaitAll(ctx, redislimit.Request{Key: "k2", Limit: user}, redislimit.Request{Key: "k2", Limit: wide})
	})
	want(t, reg, "redislimit_decisions_total", map[string]float64{
		`{degraded="false", limit="user", outcome="allowed"}`:   3,
		`{degraded="false", limit="user", outcome="refused"}`:   1,
		`{degraded="false", limit="wide", outcome="allowed"}`:   2,
		`{degraded="false", limit="free", outcome="blocked"}`:   1,
		`{degraded="false", limit="off", outcome="refused"}`:    1,
		`{degraded="false", limit="wide", outcome="held_back"}`: 1,
		`{degraded="false", limit="wide", outcome="too_large"}`: 1,
		`{degraded="false", limit="wide", outcome="blocked"}`:   1,
		`{degraded="false", limit="trial", outcome="allowed"}`:  1,
		`{degraded="false", limit="trial", outcome="shadowed"}`: 1,
	})
	want(t, reg, "redislimit_calls_total", map[string]float64{
		`{degraded="false", op="allow_all", outcome="allowed"}`: 1,
		`{degraded="false", op="allow_all", outcome="refused"}`: 1,
		`{degraded="false", op="allow", outcome="allowed"}`:     1,
		`{degraded="false", op="allow", outcome="shadowed"}`:    1,
		`{degraded="false", op="allow", outcome="too_large"}`:   1,
		`{degraded="false", op="allow", outcome="blocked"}`:     2,
		`{degraded="false", op="wait", outcome="refused"}`:      1,
		`{degraded="false", op="wait_all", outcome="allowed"}`:  1,
		`{degraded="false", op="charge", outcome="ok"}`:         1,
		`{degraded="false", op="unblock", outcome="ok"}`:        1,
		`{degraded="false", op="wait", outcome="allowed"}`:      1,
		`{degraded="false", op="peek", outcome="ok"}`:           1,
		`{degraded="false", op="block", outcome="ok"}`:          1,
	})
	want(t, reg, "redislimit_call_duration_seconds_sum", map[string]float64{
		`{op="wait"}`: 2, `{op="allow"}`: 0, `{op="allow_all"}`: 0, `{op="peek"}`: 0, `{op="block"}`: 0,
		`{op="wait_all"}`: 0, `{op="charge"}`: 0, `{op="unblock"}`: 0,
	})
	buckets := read(t, reg, "redislimit_call_duration_seconds_bucket")
	if buckets[`{le="1", op="wait"}`] != 1 || buckets[`{le="2.5", op="wait"}`] != 2 {
		t.Errorf("want a wait under 1s and one between 1 and 2.5 in %v", buckets)
	}
}

func testLabels(t *testing.T, reg *prometheus.Registry, o redislimit.StatsObserver) {
	l, err := redislimit.NewInMemory(redislimit.WithObserver(o))
	must(t, err)
	defer l.Close()
	const tenants = 1000
	for i := range tenants {
		key := fmt.Sprint("secret-", i)
		_, err := l.Allow(t.Context(), key, redislimit.Unlimited(fmt.Sprint("tenant-", i)))
		must(t, err)
		_, _ = l.Allow(t.Context(), key, redislimit.Unlimited(key+"\xff\n")) // counted below
	}
	got := read(t, reg, "redislimit_decisions_total")
	if len(got) != outcome.MaxNames+2 ||
		got[`{degraded="false", limit="(other)", outcome="allowed"}`] != tenants-outcome.MaxNames ||
		got[`{degraded="false", limit="(invalid)", outcome="invalid"}`] != tenants {
		t.Errorf("got %d series: %v", len(got), got)
	}
	families, err := reg.Gather()
	must(t, err)
	if strings.Contains(fmt.Sprint(families), "secret") {
		t.Error("a key is in the metrics")
	}
}

func testMembers(t *testing.T, reg *prometheus.Registry, o redislimit.StatsObserver) {
	l, err := redislimit.NewInMemory(redislimit.WithObserver(o))
	must(t, err)
	defer l.Close()
	const members = 100
	pool := redislimit.FairShare("pool", 1000, time.Hour, 1000)
	for i := range members {
		_, err := l.Allow(t.Context(), "k", pool.For(fmt.Sprint("tenant-", i), 1))
		must(t, err)
	}
	want(t, reg, "redislimit_decisions_total", map[string]float64{`{degraded="false", limit="pool", outcome="allowed"}`: members})
}

func testNodes(t *testing.T, reg *prometheus.Registry, o redislimit.StatsObserver) {
	for range 2 {
		o.Watch(func() redislimit.Stats {
			return redislimit.Stats{Nodes: []redislimit.NodeStats{{Addr: "a", Queued: 1, Batches: 2, Calls: 3}, {Addr: "b", Down: true}}}
		})
	}
	want(t, reg, "redislimit_node_down", map[string]float64{`{node="a"}`: 0, `{node="b"}`: 1})
	want(t, reg, "redislimit_node_queued_calls", map[string]float64{`{node="a"}`: 2, `{node="b"}`: 0})
	want(t, reg, "redislimit_node_batches_total", map[string]float64{`{node="a"}`: 4, `{node="b"}`: 0})
	want(t, reg, "redislimit_node_batched_calls_total", map[string]float64{`{node="a"}`: 6, `{node="b"}`: 0})
}

func testClosed(t *testing.T, reg *prometheus.Registry, o redislimit.StatsObserver) {
	mini := miniredis.RunT(t)
	rdb := redis.NewClient(&redis.Options{Addr: mini.Addr()})
	defer rdb.Close()
	var closed []weak.Pointer[redislimit.Limiter]
	var calls uint64
	for range 3 {
		l, err := redislimit.New(rdb, redislimit.WithObserver(o), redislimit.WithTimeout(30*time.Second))
		must(t, err)
		_, err = l.Allow(t.Context(), "k", redislimit.SlidingLog("api", 9, time.Hour))
		must(t, err)
		calls += l.Stats().Nodes[0].Calls
		must(t, l.Close())
		closed = append(closed, weak.Make(l))
	}
	for range 2 { // The first read drops the limiters, and the second has only the totals.
		want(t, reg, "redislimit_node_batched_calls_total", map[string]float64{fmt.Sprintf("{node=%q}", mini.Addr()): float64(calls)})
	}
	for range 3 { // A sync.Pool keeps what it is part of for two collections.
		runtime.GC()
	}
	for _, l := range closed {
		if l.Value() != nil {
			t.Error("a closed limiter is still in memory")
		}
	}
}

// A heldObserver ignores calls until it is told to count them.
type heldObserver struct {
	redislimit.StatsObserver
	counting bool
}

func (o *heldObserver) Observe(ctx context.Context, e redislimit.Event) {
	if o.counting {
		o.StatsObserver.Observe(ctx, e)
	}
}

func testOutage(t *testing.T, reg *prometheus.Registry, o redislimit.StatsObserver) {
	mini := miniredis.RunT(t)
	mini.SetError("LOADING Redis is loading the dataset in memory")
	rdb := redis.NewClient(&redis.Options{Addr: mini.Addr()})
	defer rdb.Close()
	held := &heldObserver{StatsObserver: o}
	l, err := redislimit.New(rdb, redislimit.WithObserver(held), redislimit.WithTimeout(200*time.Millisecond))
	must(t, err)
	defer l.Close()

	// Until the breaker opens, a timeout on a busy machine may be ErrOverloaded.
	isDown := func(node redislimit.NodeStats) bool { return node.Down }
	for start := time.Now(); !slices.ContainsFunc(l.Stats().Nodes, isDown) && time.Since(start) < time.Minute; {
		_, _ = l.Allow(t.Context(), "k", redislimit.SlidingLog("first", 1, time.Hour))
	}
	held.counting = true

	const calls = 10
	for range calls {
		_, _ = l.AllowAll(t.Context(), // counted below
			redislimit.Request{Key: "k", Limit: redislimit.SlidingLog("closed", 1, time.Hour)},
			redislimit.Request{Key: "k", Limit: redislimit.SlidingLog("second", 1, time.Hour)})
		_, _ = l.Allow(t.Context(), "k", redislimit.SlidingLog("open", 1, time.Hour).OnFailure(redislimit.FailOpen()))
	}
	want(t, reg, "redislimit_decisions_total", map[string]float64{
		`{degraded="false", limit="closed", outcome="unavailable"}`: calls,
		`{degraded="false", limit="second", outcome="unavailable"}`: calls,
		`{degraded="true", limit="open", outcome="allowed"}`:        calls,
	})
	want(t, reg, "redislimit_calls_total", map[string]float64{
		`{degraded="false", op="allow_all", outcome="unavailable"}`: calls,
		`{degraded="true", op="allow", outcome="allowed"}`:          calls,
	})
	want(t, reg, "redislimit_node_down", map[string]float64{fmt.Sprintf("{node=%q}", mini.Addr()): 1})
}

// Benchmark measures what o adds to a call, and to one with three limits.
func Benchmark(ctx context.Context, b *testing.B, o redislimit.Observer) {
	part := func(name string) redislimit.Decision {
		return redislimit.Decision{Allowed: true, Key: "k", Limit: redislimit.TokenBucket(name, 1, time.Second, 1)}
	}
	three := part("user")
	three.Parts = []redislimit.Decision{part("user"), part("tenant"), part("global")}
	for _, e := range []redislimit.Event{
		{Op: "allow", Decision: part("user"), Elapsed: time.Millisecond},
		{Op: "allow_all", Decision: three, Elapsed: time.Millisecond},
	} {
		b.Run(e.Op, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				o.Observe(ctx, e)
			}
		})
	}
}

// read returns the values of a metric by their labels.
func read(t *testing.T, reg *prometheus.Registry, name model.LabelValue) map[string]float64 {
	t.Helper()
	families, err := reg.Gather()
	must(t, err)
	samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, families...)
	must(t, err)
	values := make(map[string]float64)
	for _, s := range samples {
		if s.Metric[model.MetricNameLabel] == name {
			delete(s.Metric, model.MetricNameLabel)
			values[s.Metric.String()] = float64(s.Value)
		}
	}
	return values
}

func want(t *testing.T, reg *prometheus.Registry, name model.LabelValue, values map[string]float64) {
	t.Helper()
	if got := read(t, reg, name); !maps.Equal(got, values) {
		t.Errorf("%s:\n got %v\nwant %v", name, got, values)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
