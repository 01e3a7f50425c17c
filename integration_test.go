package redislimit_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/conformance"
	"github.com/redislimit/redislimit/internal/testkit/model"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

func TestMain(m *testing.M) { os.Exit(redistest.Main(m)) }

// A fleet is limiters that share their state, each with a client of its own.
type fleet []*redislimit.Limiter

func newFleet(t *testing.T, connect connector, hooks ...redis.Hook) fleet {
	prefix, limiters := freshPrefix(), make(fleet, 4)
	for i := range limiters {
		client := connect(t)
		for _, hook := range hooks {
			client.AddHook(hook)
		}
		limiters[i] = patientLimiter(t, client, prefix)
	}
	return limiters
}

// race runs n callers at once, spread over the limiters.
func (f fleet) race(n int, caller func(i int, limiter *redislimit.Limiter)) {
	var callers sync.WaitGroup
	start := make(chan struct{})
	for i := range n {
		callers.Go(func() {
			<-start
			caller(i, f[i%len(f)])
		})
	}
	close(start)
	callers.Wait()
}

// merged reports whether any trip has carried more than one call.
func (f fleet) merged() bool {
	return slices.ContainsFunc(f, func(limiter *redislimit.Limiter) bool {
		return slices.ContainsFunc(limiter.Stats().Nodes, func(n redislimit.NodeStats) bool { return n.Calls > n.Batches })
	})
}

// slowTrips makes callers queue, so that they leave together.
var slowTrips = conformance.Around(func(_ []redis.Cmder, send func() error) error {
	time.Sleep(time.Millisecond)
	return send()
})

// aLongTime is a period in which no test sees a unit come back.
const aLongTime = 400 * 24 * time.Hour

func TestRaces(t *testing.T) {
	onEachTopology(t, func(t *testing.T, connect connector) {
		for name, rate := range conformance.Rates {
			t.Run(name, func(t *testing.T) {
				limiters := newFleet(t, connect, slowTrips)
				t.Run("exactly the limit passes", func(t *testing.T) { raceForLimit(t, limiters, rate) })
				t.Run("each gets its own answer", func(t *testing.T) { raceWithMixedCosts(t, limiters, rate) })
				t.Run("all or nothing", func(t *testing.T) { raceForSeveral(t, limiters, rate) })
				t.Run("corrections add up", func(t *testing.T) { raceWithCorrections(t, limiters, rate) })
				if !limiters.merged() {
					t.Error("no calls left together, so merging went untested")
				}
			})
		}
	})
}

func raceForLimit(t *testing.T, limiters fleet, rate conformance.Rate) {
	limit := conformance.Build(rate(40, aLongTime))
	var admitted atomic.Int64
	limiters.race(200, func(_ int, limiter *redislimit.Limiter) {
		d, err := limiter.Allow(t.Context(), "one", limit)
		if err != nil {
			t.Error(err)
		}
		admitted.Add(d.Cost)
	})
	if got := admitted.Load(); got != 40 {
		t.Errorf("%d of 200 calls passed a limit of 40", got)
	}
}

// raceWithMixedCosts replays racing calls on the model, one at a time. The
// period is short, so keys drain and expire by the real clock meanwhile.
func raceWithMixedCosts(t *testing.T, limiters fleet, rate conformance.Rate) {
	type exchange struct {
		call   model.Call
		answer model.Decision
	}
	limit := rate(60, 20*time.Millisecond)
	exchanges := make([][]exchange, 48)
	limiters.race(len(exchanges), func(i int, limiter *redislimit.Limiter) {
		caller, r := conformance.NewCaller(limiter), rand.New(rand.NewPCG(uint64(i), 0))
		for j := range 5 {
			verb := []model.Verb{model.AllowN, model.AllowN, model.AllowN, model.AllowUpTo, model.AllowAll, model.Peek}[r.IntN(6)]
			call := model.Call{ID: fmt.Sprint(i, ".", j), Verb: verb, Requests: []model.Request{
				{Key: fmt.Sprint("mixed", r.IntN(2)), Limit: limit, Cost: []int64{1, 1, 2, 3, 7, 20}[r.IntN(6)]},
			}}
			d, err := caller.Do(t.Context(), call)
			if err != nil {
				t.Error(err)
			}
			exchanges[i] = append(exchanges[i], exchange{call, d})
		}
	})

	// Within one microsecond Remaining only falls, and a charge comes before those who saw it.
	inOrder := slices.SortedFunc(slices.Values(slices.Concat(exchanges...)), func(a, b exchange) int {
		return cmp.Or(a.answer.At.Compare(b.answer.At), cmp.Compare(b.answer.Remaining, a.answer.Remaining), cmp.Compare(b.answer.Cost, a.answer.Cost))
	})
	m := model.New()
	for _, e := range inOrder {
		got, want := conformance.Answer{Decision: e.answer}, conformance.Answer{}
		want.Decision, want.Err = m.Do(e.answer.At, e.call)
		if !conformance.Agree(got, want) {
			t.Fatalf("%v got\n\t%v\nbut alone would have got\n\t%v", e.call, got, want)
		}
	}
}

// raceForSeveral has 20 users, who could take 60 units, race for a shared 40.
func raceForSeveral(t *testing.T, limiters fleet, rate conformance.Rate) {
	shared, each := redislimit.SlidingLog("shared", 40, aLongTime), conformance.Build(rate(3, aLongTime))
	var admitted [20]atomic.Int64
	call := func(i int, limiter *redislimit.Limiter) {
		user := i % len(admitted)
		d, err := limiter.AllowAll(t.Context(),
			redislimit.Request{Key: "everyone", Limit: shared}, redislimit.Request{Key: fmt.Sprint("user", user), Limit: each})
		if err != nil {
			t.Error(err)
		}
		if d.Allowed {
			admitted[user].Add(1)
		}
	}
	limiters.race(100, call)
	// Across shards a lost race may refuse what fits, but what it took must be free again.
	for i := range 60 {
		call(i, limiters[0])
	}

	var total int64
	for user := range admitted {
		n := admitted[user].Load()
		total += n
		d, err := limiters[0].Peek(t.Context(), fmt.Sprint("user", user), each)
		if err != nil {
			t.Fatal(err)
		}
		keepsLostRaces := each.Algorithm() == redislimit.AlgorithmLeakyBucket // it gives back only to its latest call
		if d.Remaining > 3-n || d.Remaining < 3-n && !keepsLostRaces {
			t.Errorf("user %d passed %d times, and has %d of 3 left", user, n, d.Remaining)
		}
	}
	if total != 40 {
		t.Errorf("%d calls passed a shared limit of 40", total)
	}
}

// raceWithCorrections puts charges and corrections of one key in the same trips.
func raceWithCorrections(t *testing.T, limiters fleet, rate conformance.Rate) {
	const callers, estimate = 80, 3
	limit := conformance.Build(rate(2000, aLongTime))
	// With these ahead of it, nothing of a call's own has drained from a bucket when it settles.
	if _, err := limiters[0].AllowN(t.Context(), "settled", limit, 1000); err != nil {
		t.Fatal(err)
	}
	costOf := func(i int) int64 { return []int64{0, 1, 5}[i%3] }
	if limit.Algorithm() == redislimit.AlgorithmLeakyBucket {
		costOf = func(int) int64 { return estimate + 1 } // it gives back only to its latest call
	}
	var total atomic.Int64
	limiters.race(callers, func(i int, limiter *redislimit.Limiter) {
		for range 2 {
			d, err := limiter.AllowAll(t.Context(), redislimit.Request{Key: "settled", Limit: limit, Cost: estimate})
			if err == nil {
				err = limiter.Settle(t.Context(), &d.Parts[0], costOf(i))
			}
			if err != nil {
				t.Error(err)
			}
			total.Add(costOf(i))
		}
	})
	if d, err := limiters[0].Peek(t.Context(), "settled", limit); err != nil || d.Remaining != 1000-total.Load() {
		t.Errorf("calls settled at %d of 1000 units, and %d are left (error %v)", total.Load(), d.Remaining, err)
	}
}

func TestPermitsNeverOverlapPastTheLimit(t *testing.T) {
	limit := redislimit.Concurrency("jobs", 3, time.Hour)
	var holders, turns atomic.Int64
	limiters := newFleet(t, sharedServer)
	limiters.race(24, func(_ int, limiter *redislimit.Limiter) {
		for range 20 {
			permit, d, err := limiter.Acquire(t.Context(), "k", limit)
			if d.Allowed {
				turns.Add(1)
				if n := holders.Add(1); n > 3 {
					t.Errorf("%d callers hold one of 3 permits", n)
				}
				time.Sleep(time.Millisecond)
				holders.Add(-1)
			}
			if err := cmp.Or(err, permit.Release(t.Context())); err != nil {
				t.Error(err)
			}
		}
	})
	if d, err := limiters[0].Peek(t.Context(), "k", limit); err != nil || d.Remaining != 3 || turns.Load() < 3 {
		t.Errorf("after %d turns, %d of 3 permits are free (error %v)", turns.Load(), d.Remaining, err)
	}
}

func TestWaitersOnSeveralReplicasKeepToTheRate(t *testing.T) {
	const waiters, gap = 30, 10 * time.Millisecond
	limit := redislimit.TokenBucket("upstream", 1, gap, 1)
	limiters, start := newFleet(t, sharedServer), time.Now()
	waited := make([]time.Duration, waiters)
	limiters.race(waiters, func(i int, limiter *redislimit.Limiter) {
		if d, err := limiter.Wait(t.Context(), "k", limit); !d.Allowed {
			t.Errorf("a waiter wasn't admitted (error %v)", err)
		}
		waited[i] = time.Since(start)
	})
	slices.Sort(waited)
	for i, wait := range waited {
		if wait < time.Duration(i)*gap {
			t.Errorf("%d waiters had gone after %v, at one in %v", i+1, wait, gap)
		}
	}
}

func sharedServer(t *testing.T) redis.UniversalClient { return redistest.Shared(t).Client(t) }

// TestEveryKeyExpiresInTime makes random calls on the real clock, and after each
// compares every key's TTL with the time for which it is needed.
func TestEveryKeyExpiresInTime(t *testing.T) {
	server := redistest.Start(t).Client(t)
	conformance.EachSeed(t, 30, func(t *testing.T, r *rand.Rand) {
		if err := server.FlushAll(t.Context()).Err(); err != nil {
			t.Fatal(err)
		}
		period := []time.Duration{5 * time.Millisecond, time.Second, 20 * time.Second, time.Hour}[r.IntN(4)]
		mix := conformance.Mix{Random: r, Keys: []string{"k"}, Limits: conformance.RandomLimits(r, 1, period)}
		limit, limiter := mix.Limits[0], patientLimiter(t, server, freshPrefix())
		caller := conformance.NewCaller(limiter)

		var latest time.Time // refunds and Reset don't shorten a TTL
		for i := range 40 {
			call, began := mix.Next(fmt.Sprint(i)), time.Now()
			answered, err := caller.Do(t.Context(), call)
			mix.Record(call, conformance.Answer{Decision: answered, Err: err})
			d, err := limiter.Peek(t.Context(), "k", conformance.Build(limit))
			if err != nil {
				t.Fatal(err)
			}

			life := d.ResetAfter + time.Since(began) // at most, when the call wrote the key
			if limit.IsBucket() {
				life = max(life, min(limit.Per, time.Second/2))
			}
			if d.ResetAfter == model.Century { // it saturates, and a bucket may hold part of a unit more
				life += limit.Per
			}
			if end := d.At.Add(life + min(life, time.Minute)); end.After(latest) {
				latest = end
			}
			needed := d.At.Add(d.ResetAfter)
			if e := readExpiry(t, server); e.latest.Before(needed) && d.ResetAfter > 0 {
				t.Fatalf("after %v the key is gone %v before it is done with", call, needed.Sub(e.latest))
			} else if e.exists && e.earliest.After(latest) {
				t.Fatalf("after %v the key stays %v too long", call, e.earliest.Sub(latest))
			}
		}
	})
}

// An expiry is when a key goes, as closely as a TTL in milliseconds can show.
type expiry struct {
	exists           bool
	earliest, latest time.Time
}

// readExpiry returns the expiry of a server's only key, which must have one.
func readExpiry(t *testing.T, server *redis.Client) expiry {
	t.Helper()
	keys, err := server.Keys(t.Context(), "*").Result()
	if err != nil || len(keys) > 1 {
		t.Fatalf("one limit on one key has made the keys %q (error %v)", keys, err)
	}
	pipe := server.Pipeline()
	before, ttl, after := pipe.Time(t.Context()), pipe.Do(t.Context(), "pttl", strings.Join(keys, "")), pipe.Time(t.Context())
	if _, err := pipe.Exec(t.Context()); err != nil {
		t.Fatal(err)
	}
	const noTTL, noKey, rounding = -1, -2, 3 * time.Millisecond
	millis, _ := ttl.Int64()
	switch millis {
	case noTTL:
		t.Fatalf("%s has no TTL", keys[0])
	case noKey:
		return expiry{latest: after.Val()}
	}
	left := time.Duration(millis) * time.Millisecond
	return expiry{true, before.Val().Add(left - rounding), after.Val().Add(left + time.Millisecond)}
}

func TestRefusalsAndLooksWriteNothing(t *testing.T) {
	server := redistest.Start(t).Client(t)
	limits := map[string]model.Limit{
		"quota":       {Algorithm: model.Quota, Name: "api", N: 5, Calendar: model.Calendar{Unit: model.Months, Day: 1, Zone: time.UTC}},
		"concurrency": {Algorithm: model.Concurrency, Name: "api", N: 1, Per: aLongTime},
	}
	for name, rate := range conformance.Rates {
		limits[name] = rate(5, aLongTime)
	}
	for name, limit := range limits {
		t.Run(name, func(t *testing.T) {
			caller := conformance.NewCaller(patientLimiter(t, server, freshPrefix()))
			do := func(allowed bool, verb model.Verb, requests ...model.Request) {
				t.Helper()
				call := model.Call{Verb: verb, Requests: requests, For: time.Hour}
				if d, err := caller.Do(t.Context(), call); err != nil || d.Allowed != allowed {
					t.Fatalf("%v: allowed %t, error %v", call, d.Allowed, err)
				}
			}
			strict := limit
			strict.Penalty = time.Hour
			fresh := model.Request{Key: "fresh", Limit: limit}
			full := model.Request{Key: "full", Limit: limit, Cost: limit.N}
			banned := model.Request{Key: "banned", Limit: strict, Cost: 1}

			idle := countWrites(t, server)
			do(true, model.AcquireAll, full)
			do(false, model.Block, banned)
			do(false, model.AcquireAll, fresh, full) // the first keys to meet make the limiter check the server
			before := countWrites(t, server)
			if before == idle {
				t.Fatal("the server counted no write for a charge")
			}

			do(true, model.Peek, fresh)
			do(false, model.Peek, model.Request{Key: "full", Limit: strict})
			for _, refusing := range []model.Request{full, banned} {
				do(false, model.Peek, refusing)
				do(false, model.AcquireAll, fresh, refusing)
				if limit.Algorithm != model.Concurrency {
					do(true, model.AllowN, fresh)
					do(false, model.AllowN, refusing)
					do(false, model.AllowUpTo, refusing)
				}
			}
			if writes := countWrites(t, server) - before; writes != 0 {
				t.Errorf("the server counted %d writes", writes)
			}
		})
	}
}

// countWrites returns how many writes a server has been asked for.
func countWrites(t *testing.T, server *redis.Client) (writes int64) {
	t.Helper()
	for command, calls := range countCommands(t, server) {
		if slices.Contains([]string{"set", "setrange", "incrby", "del", "pexpire", "zadd", "zrem", "zremrangebyscore"}, command) {
			writes += calls
		}
	}
	return writes
}

// countCommands returns how often a server has run each command, in scripts too.
func countCommands(t *testing.T, server *redis.Client) map[string]int64 {
	t.Helper()
	info, err := server.InfoMap(t.Context(), "commandstats").Result()
	if err != nil {
		t.Fatal(err)
	}
	counts := map[string]int64{}
	for name, stats := range info["Commandstats"] {
		var calls int64
		if _, err := fmt.Sscanf(stats, "calls=%d", &calls); err != nil {
			t.Fatal(err)
		}
		counts[strings.TrimPrefix(name, "cmdstat_")] = calls
	}
	return counts
}

func TestResetAndBlockWorkWhileASlotMigrates(t *testing.T) {
	cluster := redistest.StartCluster(t, 3, 0)
	limiter, ctx := patientLimiter(t, cluster.Client(t), "rl"), t.Context()
	limits := []redislimit.Limit{
		redislimit.TokenBucket("a", 1, time.Hour, 5),
		redislimit.Quota("a", 5, redislimit.Monthly, nil),
		redislimit.SlidingLog("a", 5, time.Hour),
		redislimit.FairShare("a", 1, time.Hour, 5).For("ann", 1),
		redislimit.Concurrency("a", 5, time.Hour),
	}
	before := make([]redislimit.Decision, len(limits))
	for i, limit := range limits {
		_, d, err := limiter.AcquireAll(ctx, redislimit.Request{Key: "k", Limit: limit})
		noError(t, err)
		before[i] = d
	}
	cluster.BeginMigration(t, "rl:{k}")
	for i, limit := range limits {
		noError(t, limiter.Block(ctx, "k", limit, time.Hour))
		wantEqual(t, "Blocked", peek(t, limiter, limit).Blocked, true)
		if limit.Algorithm() == redislimit.AlgorithmFairShare {
			noError(t, limiter.Reset(ctx, "k", limit.WholePool()))
		}
		noError(t, limiter.Reset(ctx, "k", limit))
		_, _, err := limiter.AcquireAll(ctx, redislimit.Request{Key: "k", Limit: limit})
		noError(t, cmp.Or(err, limiter.Settle(ctx, &before[i], 0)))
		wantEqual(t, limit.String()+": Used after a Reset, a call and a late refund", peek(t, limiter, limit).Used, 1)
	}
}

func TestARefusalStaysOneWhenItsPenaltyCannotBeWritten(t *testing.T) {
	server := redistest.Start(t).Client(t)
	limiter := onClient(t, server, redislimit.WithFailureMode(redislimit.FailOpen()), redislimit.WithTimeout(time.Minute))
	var reqs []redislimit.Request
	for _, limit := range []redislimit.Limit{
		redislimit.TokenBucket("a", 1, time.Hour, 1),
		redislimit.Quota("a", 1, redislimit.Monthly, nil),
		redislimit.SlidingLog("a", 1, time.Hour),
		redislimit.FairShare("a", 1, time.Hour, 1).For("ann", 1),
		redislimit.Concurrency("a", 1, time.Hour),
	} {
		reqs = append(reqs, redislimit.Request{Key: "k", Limit: limit.Penalty(time.Hour)})
	}
	_, _, err := limiter.AcquireAll(t.Context(), reqs...)
	noError(t, cmp.Or(err, server.ConfigSet(t.Context(), "maxmemory", "1").Err()))
	for i := range reqs {
		for _, some := range [][]redislimit.Request{reqs[i : i+1], reqs[i:]} {
			_, d, err := limiter.AcquireAll(t.Context(), some...)
			if noError(t, err); d.Allowed || d.Degraded || d.Blocked {
				t.Errorf("%v gave %+v", some, d)
			}
		}
	}
	noError(t, limiter.Reset(t.Context(), "k", reqs[0].Limit))
	wantEqual(t, "Used after a Reset", peek(t, limiter, reqs[0].Limit).Used, 0)
}
