package redislimit_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/conformance"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// A member calls a pool at even intervals.
type member struct {
	name   string
	weight int
	cost   int64
	demand float64 // units a second

	next time.Time
	got  int64
}

// A pool is a FairShare under the key "pool", on a clock that the test moves.
type pool struct {
	t       *testing.T
	limiter *redislimit.Limiter
	clock   *conformance.Clock
	limit   redislimit.Limit
}

func newPool(t *testing.T, rate, burst int64) *pool {
	clock := new(conformance.Clock)
	clock.Set(noon)
	return &pool{t, inMemory(t, redislimit.WithClock(clock.Now)), clock, redislimit.FairShare("gpus", rate, time.Second, burst)}
}

func (p *pool) take(name string, weight int, cost int64) redislimit.Decision {
	p.t.Helper()
	d, err := p.limiter.AllowN(p.t.Context(), "pool", p.limit.For(name, weight), cost)
	noError(p.t, err)
	return d
}

func (p *pool) pass(d time.Duration) { p.clock.Set(p.clock.Now().Add(d)) }

// run lets the members call for a while, and counts what each gets in it.
func (p *pool) run(members []*member, d time.Duration, random *rand.Rand) {
	gap := func(m *member) time.Duration { return time.Duration(float64(m.cost) / m.demand * float64(time.Second)) }
	end := p.clock.Now().Add(d)
	for _, m := range members {
		if m.got = 0; m.next.Before(p.clock.Now()) {
			m.next = p.clock.Now().Add(time.Duration(random.Int64N(int64(gap(m)))))
		}
	}
	for {
		m := slices.MinFunc(members, func(a, b *member) int { return a.next.Compare(b.next) })
		if m.next.After(end) {
			return
		}
		p.clock.Set(m.next)
		m.got, m.next = m.got+p.take(m.name, m.weight, m.cost).Cost, m.next.Add(gap(m))
	}
}

// maxMin returns the rate that each member is due.
func maxMin(members []*member, rate float64) map[*member]float64 {
	due, weights := map[*member]float64{}, 0
	for _, m := range members {
		weights += m.weight
	}
	modest := func(a, b *member) int { return cmp.Compare(a.demand/float64(a.weight), b.demand/float64(b.weight)) }
	for _, m := range slices.SortedFunc(slices.Values(members), modest) {
		due[m] = min(m.demand, rate*float64(m.weight)/float64(weights))
		rate, weights = rate-due[m], weights-m.weight
	}
	return due
}

// The burst is the least for which the manual promises shares.
func TestSharesAreWithinATenthOfMaxMin(t *testing.T) {
	const rate = 100
	conformance.EachSeed(t, 4, func(t *testing.T, random *rand.Rand) {
		members, weights, dearest := make([]*member, 1+random.IntN(20)), 0, int64(1)
		mostWeight, mostCost := []int{1, 3, 8}[random.IntN(3)], []int64{1, 1, 5}[random.IntN(3)]
		for i := range members {
			members[i] = &member{name: fmt.Sprint("tenant ", i), weight: 1 + random.IntN(mostWeight), cost: 1 + random.Int64N(mostCost)}
			weights, dearest = weights+members[i].weight, max(dearest, members[i].cost)
		}
		for _, m := range members {
			m.demand = rate * float64(m.weight) / float64(weights) * []float64{0.2, 0.7, 1.5, 3, 6}[random.IntN(5)]
		}
		members[0].demand = min(100*rate*float64(members[0].weight)/float64(weights), 10*rate)
		p := newPool(t, rate, 2*int64(weights)*dearest)
		fill := time.Duration(p.limit.Max()) * time.Second / rate

		// Some members leave, and then come back.
		for _, present := range [][]*member{members, members[:(len(members)+1)/2], members} {
			p.run(present, 20*fill, random) // until the members have used their parts of the burst
			span := 30*fill + time.Second
			p.run(present, span, random)
			for m, due := range maxMin(present, rate) {
				if want := due * span.Seconds(); math.Abs(float64(m.got)-want) > max(want/10, float64(m.cost)) {
					t.Errorf("of %d members, %+v is due %.0f", len(present), *m, want)
				}
			}
		}
	})
}

func TestANewcomerIsServedAtOnce(t *testing.T) {
	p, random := newPool(t, 100, 2*(3+1)*5), rand.New(rand.NewPCG(1, 0))
	hogs := []*member{{name: "a", weight: 1, cost: 5, demand: 3000}, {name: "b", weight: 2, cost: 1, demand: 1000}}
	for i := range 30 {
		p.run(hogs, 700*ms, random)
		wantEqual(t, "Allowed", p.take(fmt.Sprint("newcomer ", i), 1, 5).Allowed, true)
	}
}

func TestAMembersNumbersAreTrueAndThePoolIsABucket(t *testing.T) {
	conformance.EachSeed(t, 20, func(t *testing.T, random *rand.Rand) {
		rate, burst := 1+random.Int64N(500), 1+random.Int64N(60)
		p := newPool(t, rate, burst)
		bucket := redislimit.TokenBucket("twin", rate, time.Second, burst)
		take := func(name string, weight int, cost int64) redislimit.Decision {
			d := p.take(name, weight, cost)
			twin, err := p.limiter.AllowN(t.Context(), "pool", bucket, d.Cost)
			if err != nil || !twin.Allowed || twin.Used != d.Used || twin.ResetAfter != d.ResetAfter {
				t.Fatalf("the pool gave %+v, and a bucket %+v (error %v)", d, twin, err)
			}
			return d
		}
		for range 100 {
			p.pass(time.Duration(random.Int64N(4e6/rate)) * time.Microsecond)
			weight, cost := []int{1, 2, 7, 1000}[random.IntN(4)], 1+random.Int64N(1+random.Int64N(burst))
			name := fmt.Sprint(weight)
			switch d := take(name, weight, cost); {
			case !d.Allowed:
				p.pass(d.RetryAfter - time.Microsecond)
				wantEqual(t, "Allowed just before RetryAfter", take(name, weight, cost).Allowed, false)
				p.pass(time.Microsecond)
				wantEqual(t, "Allowed at RetryAfter", take(name, weight, cost).Allowed, true)
			case random.IntN(2) == 0:
				for left := d.Remaining; left >= 0; left-- {
					wantEqual(t, fmt.Sprint("Allowed with ", left, " left"), take(name, weight, 1).Allowed, left > 0)
				}
			case d.RefillAfter > 0:
				p.pass(d.RefillAfter - time.Microsecond)
				wantEqual(t, "Remaining just before RefillAfter", take(name, weight, 0).Remaining, d.Remaining)
				p.pass(time.Microsecond)
				wantEqual(t, "Remaining at RefillAfter", take(name, weight, 0).Remaining, d.Remaining+1)
			}
		}
	})
}

func TestBlocksPenaltiesAndResetsAreAMembersOwn(t *testing.T) {
	_, onServer := stoppedAtNoon(t)
	for _, limiter := range []*redislimit.Limiter{inMemory(t), onServer, onClient(t, sharedServer(t), redislimit.WithPrefix(freshPrefix()), redislimit.WithTimeout(time.Minute))} {
		ctx, pool := t.Context(), redislimit.FairShare("gpus", 1, time.Hour, 20).Penalty(time.Hour)
		ann, bob := pool.For("ann", 1), pool.For("bob", 1)
		for range 10 {
			wantEqual(t, "ann's Allowed", allow(t, limiter, ann).Allowed, true)
		}
		wantEqual(t, "ann's Blocked", allow(t, limiter, ann).Blocked, true)
		d, err := limiter.AllowN(ctx, "k", bob, 4)
		noError(t, err)
		noError(t, limiter.Settle(ctx, &d, 2))
		wantEqual(t, "the pool's Used", d.Used, 12)

		noError(t, limiter.Block(ctx, "k", bob, time.Minute))
		noError(t, limiter.Unblock(ctx, "k", ann))
		wantEqual(t, "bob's Blocked", peek(t, limiter, bob).Blocked, true)
		wantEqual(t, "ann's Blocked after Unblock", peek(t, limiter, ann).Blocked, false)
		wantEqual(t, "ann's Remaining after Unblock", peek(t, limiter, ann).Remaining, 0)
		noError(t, limiter.Reset(ctx, "k", ann))
		wantEqual(t, "ann's Remaining after her Reset", peek(t, limiter, ann).Remaining, 4)
		wantEqual(t, "the pool's Remaining", peek(t, limiter, pool.WholePool()).Remaining, 8)

		noError(t, limiter.Reset(ctx, "k", pool.WholePool()))
		wantEqual(t, "bob's Remaining after the pool's Reset", allow(t, limiter, bob).Remaining, 9)
		noError(t, limiter.Settle(ctx, &d, 0))
		wantEqual(t, "Used after a refund from before it", d.Used, 1)
	}
}

func TestCallsThatAPoolCantTakeSayWhy(t *testing.T) {
	limiter, ctx, pool := inMemory(t), t.Context(), redislimit.FairShare("gpus", 1, time.Second, 10)
	for phrase, limit := range map[string]redislimit.Limit{
		"needs a member":         pool,
		"call For":               pool.WholePool(),
		"member is empty":        pool.For("", 1),
		"weight is 0, want 1 to": pool.For("a", 0),
		"weight is 1001":         pool.For("a", 1001),
		"only for a FairShare":   redislimit.TokenBucket("a", 1, time.Second, 1).For("a", 1),
	} {
		_, err := limiter.Allow(ctx, "k", limit)
		wantError(t, err, redislimit.ErrInvalid, phrase)
		wantError(t, limiter.Block(ctx, "k", limit, time.Second), redislimit.ErrInvalid, phrase)
	}
	_, err := limiter.Peek(ctx, "k", pool)
	wantError(t, err, redislimit.ErrInvalid, "needs a member")
	_, err = limiter.AllowAll(ctx, redislimit.Request{Key: "k", Limit: pool.For("a", 1)}, redislimit.Request{Key: "k", Limit: pool.For("b", 1)})
	wantError(t, err, redislimit.ErrInvalid, "different numbers or members")
}

func TestIdleMembersAreForgottenWhileThePoolIsBusy(t *testing.T) {
	server, clock := redistest.Start(t).Client(t), new(conformance.Clock)
	server.AddHook(clock.Hook())
	clock.Set(noon)
	p := &pool{t, patientLimiter(t, server, "rl"), clock, redislimit.FairShare("gpus", 1000, time.Second, 20_000)}
	noError(t, p.limiter.Block(t.Context(), "pool", p.limit.For("blocked", 1), time.Hour))
	for i := range 2000 {
		p.take(fmt.Sprint(i), 1, 1)
	}
	const key = "rl:{pool}:gpus:p1s"
	wantEqual(t, "the fields", server.HLen(t.Context(), key).Val(), 2002)
	for range 100 {
		p.pass(100 * ms)
		wantEqual(t, "the pool is busy", p.take("hog", 1, 100).Used > 100, true)
	}
	wantEqual(t, "the fields of the pool, the hog and the blocked member", server.HLen(t.Context(), key).Val(), 3)
}
