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
	flurries    = 20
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
	events := t.drawEvents()
	slices.SortStableFunc(events, func(a, b event) int { return a.at.Compare(b.at) })
	for _, e := range events {
		time.Sleep(e.at.Sub(r.clock.now()))
		t.pause(time.Microsecond)
		e.do()
	}
}

// An event is something for the traffic to do at a time, or as soon after it as it can.
type event struct {
	at time.Time
	do func()
}

func (t *traffic) drawEvents() (events []event) {
	anyTime := func() time.Time { return t.start.Add(upTo(t.random, periodsOfCalls*t.period)) }
	for range flurries {
		events = append(events, event{anyTime(), t.flurry})
	}
	events = append(events, event{anyTime(), pick(t.random, t.servers...).flushScripts})
	for _, rep := range t.replicas {
		for _, plan := range slices.Concat(t.plans...) {
			if rep.leases(plan) && !oneIn(t.random, 3) {
				events = append(events, event{anyTime(), func() { t.lease(rep, plan) }})
			}
		}
		for _, f := range rep.faults {
			events = append(events, event{f.from.Add(-timeout / 2), func() { t.exhaust(rep) }})
			events = append(events, event{f.to.Add(3 * timeout), func() { t.peekAll(pick(t.random, t.replicas...)) }})
			for range 2 {
				events = append(events, event{f.from.Add(upTo(t.random, f.to.Sub(f.from))), func() { t.retry(rep) }})
			}
		}
	}
	return events
}

// lease makes a key hot enough to lease. It is changed while the lease is on its way, or after that.
func (t *traffic) lease(rep *replica, l model.Limit) {
	r := model.Request{Key: pick(t.random, t.keys...), Limit: l, Cost: 1}
	if oneIn(t.random, 2) { // so that there is room
		<-t.call(rep, model.Call{Verb: model.Reset, Requests: []model.Request{r}}).returned
	}
	const hotCalls = 8
	changeAt := hotCalls - 1 + t.random.IntN(4)
	for i := range 2 * hotCalls {
		t.call(rep, model.Call{Verb: model.AllowN, Requests: []model.Request{r}})
		t.pause(3 * rep.delay)
		if i == changeAt {
			t.change(pick(t.random, rep, rep, pick(t.random, t.replicas...)), r)
			t.pause(4 * rep.delay)
		}
	}
}

// exhaust has a replica refused just before a fault, by repeating a call.
func (t *traffic) exhaust(rep *replica) {
	if c := t.next(rep); c.takes() && !c.waits() {
		for range 2 {
			t.pause(2 * longestDelay)
			time.Sleep(4 * rep.delay)
			t.call(rep, c.asked)
		}
	}
}

// retry repeats a replica's last refused calls during a fault, and makes new ones.
func (t *traffic) retry(rep *replica) {
	left := 2
	for _, c := range slices.Backward(t.history) {
		if left > 0 && c.replica == rep && c.hasReturned() && c.Decision.RetryAfter > 0 && !c.Decision.Degraded {
			t.call(rep, c.asked)
			t.pause(longestDelay)
			left--
		}
	}
	t.next(rep)
	t.pause(longestDelay)
	t.flood(rep, model.Request{Key: pick(t.random, t.keys...), Limit: pick(t.random, pick(t.random, t.plans...)...)})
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
		rep, request := pick(r, home, home, pick(r, t.replicas...)), pick(r, first.asked.Requests...)
		switch roll := r.IntN(20); {
		case roll < 7:
			t.next(rep)
		case roll < 13:
			t.call(rep, first.asked)
		case roll < 17:
			t.change(rep, request)
			t.pause(4 * rep.delay)
			t.call(rep, first.asked)
		case roll < 19:
			t.flood(rep, request)
		}
	}
}

// next makes a call of any kind.
func (t *traffic) next(rep *replica) *record {
	what := t.mixes[rep.index].Next("")
	if t.waits && oneIn(t.random, 2) {
		what = waiting(what)
	}
	if what.Verb == model.Block {
		what.For = upTo(t.random, t.period/2)
	}
	if t.isBeingSettled(what.Of) {
		return t.next(rep)
	}
	return t.call(rep, what)
}

// waiting returns the call that waits for what another one asks, if there is such a call.
func waiting(c model.Call) model.Call {
	switch c.Verb {
	case model.AllowN:
		c.Verb = model.WaitN
	case model.AllowAll, model.Acquire, model.AcquireAll:
		c.Verb = model.WaitAll
	}
	return c
}

// isBeingSettled reports whether a Settle of a call may still be running. A second one would wait
// on a mutex, which stops a bubble's clock.
func (t *traffic) isBeingSettled(id string) bool {
	return slices.ContainsFunc(t.history, func(c *record) bool {
		return c.Verb == model.Settle && c.Of == id &&
			(!c.hasReturned() || c.leftEarly() && t.clock.now().Before(c.to.Add(afterLeaving)))
	})
}

// change resets, blocks or unblocks a key, under any of its limit's plans, or gives back the replica's last use of it.
func (t *traffic) change(rep *replica, r model.Request) {
	r.Limit = pick(t.random, t.plansOf(r.Limit)...)
	what := model.Call{Verb: pick(t.random, model.Reset, model.Reset, model.Block, model.Block, model.Unblock), Requests: []model.Request{r}}
	if what.Verb == model.Block {
		what.For = upTo(t.random, t.period/4)
	}
	if refund, ok := t.mixes[rep.index].Refund(model.StateOf(r.Key, r.Limit)); ok && oneIn(t.random, 3) && !t.isBeingSettled(refund.Of) {
		what = refund
	}
	t.call(rep, what)
}

// flood makes calls that share a batch or a line. A change may land among them.
func (t *traffic) flood(rep *replica, r model.Request) {
	what := model.Call{Verb: model.AllowN, Requests: []model.Request{{Key: r.Key, Limit: r.Limit, Cost: 1}}}
	if r.Limit.Algorithm == model.Concurrency {
		what.Verb = model.Acquire
	}
	if t.waits && oneIn(t.random, 2) {
		what = waiting(what)
	}
	gap := pick(t.random, 10*time.Microsecond, longestDelay)
	for range 3 + t.random.IntN(5) {
		t.call(rep, what)
		t.pause(gap)
		if oneIn(t.random, 30) {
			t.change(pick(t.random, rep, pick(t.random, t.replicas...)), r)
		}
	}
}

// call begins a call whose caller may leave early. A waiter always has to, in the end.
func (t *traffic) call(rep *replica, what model.Call) *record {
	var leaves leaving
	switch r := t.random; {
	case t.deadlines && oneIn(r, 8):
		leaves = leaving{upTo(r, pick(r, 2*longestDelay, 2*timeout)), oneIn(r, 2)}
	case what.Verb == model.WaitN || what.Verb == model.WaitAll:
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
