package simulation

import (
	"math/rand/v2"
	"slices"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit/internal/testkit/conformance"
	"github.com/redislimit/redislimit/internal/testkit/model"
)

const (
	// flurries is how many times in a scenario a few calls come close together.
	flurries    = 24
	longestWait = 15 * time.Second
)

// traffic makes a run's calls. It doesn't wait for their answers, so they overlap.
type traffic struct {
	*run
	random  *rand.Rand
	mixes   []*conformance.Mix // one for each replica, which settles and releases only its own calls
	pending []*record
}

func (r *run) makeCalls(random *rand.Rand) {
	t := &traffic{run: r, random: random}
	for range r.replicas {
		t.mixes = append(t.mixes, &conformance.Mix{Random: random, Keys: r.keys, Limits: slices.Concat(r.plans...), Modest: true})
	}
	for range flurries {
		t.pause(2 * periodsOfCalls * r.period / flurries)
		if oneIn(random, 20) {
			pick(random, r.servers...).flushScripts()
		}
		t.flurry()
	}
}

// flurry makes a call, and then others that are likely to meet it.
func (t *traffic) flurry() {
	r, home := t.random, pick(t.random, t.replicas...)
	first := t.next(home)
	if len(first.Requests) == 0 {
		return
	}
	for range r.IntN(7) {
		t.pause(pick(r, 10*time.Microsecond, home.delay, 2*home.delay, 6*longestDelay))
		rep, request := pick(r, home, home, pick(r, t.replicas...)), pick(r, first.Requests...)
		switch roll := r.IntN(20); {
		case roll < 7:
			t.next(rep)
		case roll < 13:
			t.start(rep, first.Call)
		case roll < 17:
			t.change(rep, request)
			t.pause(4 * rep.delay)
			t.start(rep, first.Call)
		case roll < 18 || rep.leaseUnits > 0:
			t.flood(rep, request)
		}
	}
}

// next makes a call of any kind.
func (t *traffic) next(rep *replica) *record {
	what := t.mixes[rep.index].Next("")
	if t.waits && what.Verb == model.AllowN && oneIn(t.random, 2) {
		what.Verb = model.WaitN
	}
	if what.Verb == model.Block {
		what.For = upTo(t.random, t.period/2)
	}
	if t.isBeingSettled(what.Of) {
		return t.next(rep)
	}
	return t.start(rep, what)
}

// isBeingSettled reports whether a Settle of a call may still be running. A second one would wait
// on a mutex, which stops a bubble's clock.
func (t *traffic) isBeingSettled(id string) bool {
	return slices.ContainsFunc(t.history, func(c *record) bool {
		return c.Verb == model.Settle && c.Of == id &&
			(!c.hasReturned() || c.leftEarly() && t.clock.now().Before(c.to.Add(afterLeaving)))
	})
}

// change resets or blocks a key, under any of its limit's plans, or gives back the replica's last use of it.
func (t *traffic) change(rep *replica, r model.Request) {
	for _, plans := range t.plans {
		if plans[0].Name == r.Limit.Name {
			r.Limit = pick(t.random, plans...)
		}
	}
	what := model.Call{Verb: pick(t.random, model.Reset, model.Block), Requests: []model.Request{r}}
	if what.Verb == model.Block {
		what.For = upTo(t.random, t.period/4)
	}
	if refund, ok := t.mixes[rep.index].Refund(model.StateOf(r.Key, r.Limit)); ok && oneIn(t.random, 3) && !t.isBeingSettled(refund.Of) {
		what = refund
	}
	t.start(rep, what)
}

// flood makes a key hot, so that its calls share batches and leases. A change may land among them.
func (t *traffic) flood(rep *replica, r model.Request) {
	what := model.Call{Verb: model.AllowN, Requests: []model.Request{{Key: r.Key, Limit: r.Limit, Cost: 1}}}
	if r.Limit.Algorithm == model.Concurrency {
		what.Verb = model.Acquire
	} else if t.waits && oneIn(t.random, 2) {
		what.Verb = model.WaitN
	}
	calls, gap := 3+t.random.IntN(5), pick(t.random, 10*time.Microsecond, longestDelay)
	if rep.leaseUnits > 0 && what.Verb == model.AllowN {
		calls += 15
	}
	for range calls {
		t.start(rep, what)
		t.pause(gap)
		if oneIn(t.random, 30) {
			t.change(pick(t.random, rep, pick(t.random, t.replicas...)), r)
		}
	}
}

// start begins a call whose caller may leave early. A waiter always has to, in the end.
func (t *traffic) start(rep *replica, what model.Call) *record {
	var leaves leaving
	switch r := t.random; {
	case t.deadlines && oneIn(r, 8):
		leaves = leaving{upTo(r, pick(r, 2*longestDelay, 2*timeout)), oneIn(r, 2)}
	case what.Verb == model.WaitN:
		leaves = leaving{pick(r, upTo(r, t.period), longestWait), oneIn(r, 2)}
	}
	c := t.begin(rep, what, leaves)
	t.pending = append(t.pending, c)
	return c
}

// pause sleeps for up to d, and tells the mixes of the calls that have returned.
func (t *traffic) pause(d time.Duration) {
	time.Sleep(upTo(t.random, d))
	synctest.Wait()
	t.pending = slices.DeleteFunc(t.pending, func(c *record) bool {
		if c.hasReturned() {
			t.mixes[c.replica.index].Record(c.Call, c.Answer)
		}
		return c.hasReturned()
	})
}
