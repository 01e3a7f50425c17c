package redislimit

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

const (
	// lookPause is how often a sleeping line looks for what other replicas have changed.
	lookPause = 1500 * time.Millisecond
	// overloadPause is how long a line waits when the queue for Redis is full.
	overloadPause = 50 * time.Millisecond
	// mostAskedEver bounds the waiters that one call asks for. The number grows and shrinks by askedFactor.
	mostAskedEver, askedFactor = 4096, 8
)

// run makes a line's calls until it is empty. It holds the lock, but for trips and sleeps.
func (n *line) run() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for {
		if n.limiter.closed.Load() {
			n.endAll(ErrClosed)
		}
		if n.turns.hasUnused() {
			n.unlocked(n.giveBackTurns)
			continue
		}
		if n.isEmpty() {
			n.remove()
			return
		}

		now, next := time.Now(), n.nextLook()
		if n.queue.Len() > 0 && n.askAt.IsZero() {
			n.plan(now)
			continue
		}
		switch asking := n.queue.Len() > 0; {
		case asking && !n.askAt.After(now) && !n.turns.held:
			n.ask()
		case !next.After(now):
			n.look()
		case asking && n.askAt.Before(next):
			n.sleepUntil(n.askAt)
		default:
			n.sleepUntil(next)
		}
	}
}

func (n *line) unlocked(work func()) {
	n.mu.Unlock()
	defer n.mu.Lock()
	work()
}

func (n *line) sleepUntil(t time.Time) {
	n.unlocked(func() {
		select {
		case <-time.After(time.Until(t)):
		case <-n.wakeUp:
		case <-n.limiter.open.Done():
		}
	})
}

func (n *line) endAll(err error) {
	for n.queue.Len() > 0 {
		waiterAt(n.queue.Front()).end(err)
	}
	if errors.Is(err, ErrClosed) {
		n.turns.endAll(err)
	}
}

// plan sets the time to ask for the front waiter, and ends those who can't be admitted in time.
func (n *line) plan(now time.Time) {
	front := waiterAt(n.queue.Front())
	if err := front.ctx.Err(); err != nil {
		front.end(err) // its own goroutine is about to notice
	}
	if n.checkDeadline(front, 0); front.ended {
		return
	}
	askAt := now.Add(n.untilWorthAsking(front))
	if askAt.After(now) && (now.Sub(n.checkedAt) >= time.Second || n.last.res.blocked()) {
		n.checkedAt = now
		for place, ahead := front.place.Next(), front.asked.Cost; place != nil; {
			w := waiterAt(place)
			place = place.Next()
			if n.checkDeadline(w, ahead); !w.ended {
				ahead += w.asked.Cost
			}
		}
	}
	n.askAt = askAt
}

// untilWorthAsking is how long the last answer says that a waiter can't pass, or be booked.
func (n *line) untilWorthAsking(w *waiter) time.Duration {
	last := &n.last
	if last.at.IsZero() || last.res.site == failedOpen {
		return 0
	}
	res := last.res
	res.answer.Units = 0
	var d Decision
	n.limiter.explain(&d, &last.req, &res, w.asked.Cost)
	switch _, books := w.booker(); {
	case books && !d.Blocked && res.site != recalled:
		return n.untilBookable(w)
	case w.req.limit.spec != last.req.limit.spec || w.asked.Cost < last.req.cost && d.RefillAfter < d.RetryAfter && !d.Blocked:
		return 0 // the answer is for other numbers
	}
	return d.RetryAfter - time.Since(last.at)
}

// ask tries to get the front waiter admitted, with those behind it that the last answer leaves room for.
func (n *line) ask() {
	front := waiterAt(n.queue.Front())
	n.askAt = time.Time{}
	if front.all != nil {
		n.askForEach()
		return
	}
	d, req := Decision{Key: front.asked.Key, Limit: front.asked.Limit}, request{}
	if err := n.limiter.validateWait(context.Background(), &req, &d, front.asked.Cost); err != nil {
		front.end(err)
		return
	}
	front.req = req
	group := n.group()
	op := operation{verb: script.Take, noPenalty: true}
	req.cost = 0
	for _, w := range group {
		req.cost, op.least = req.cost+w.asked.Cost, max(op.least, w.asked.Cost)
	}
	if b, books := front.booker(); books {
		op.verb, req.args = script.Book, n.bookingArgs(b, group)
	} else if req.cost == 0 {
		op.verb = script.Look
	}

	res, admitted := n.call(op, req)
	n.resize(admitted)
	switch {
	case res.err != nil:
		n.fail(group, res, !req.exceedsShare(op.least))
	case admitted:
		n.admit(group, req, res)
	case len(group) == 1 && n.untilWorthAsking(front) <= 0 && n.shortestWait(front, 0) <= patience(front.ctx):
		n.askAt = time.Now().Add(time.Millisecond) // never spin, whatever the answer
	}
	if res.err == nil {
		n.checkTurns(false)
		n.release()
	}
}

// call makes one trip, and reports whether the request passed.
func (n *line) call(op operation, req request) (res result, passed bool) {
	sent := time.Now()
	n.changed = false
	if n.unlocked(func() { res = n.limiter.runOne(context.Background(), op, req) }); res.err != nil {
		return res, false
	}
	n.last, n.failed = answered{req, res, time.Now(), time.Since(sent)}, false
	var d Decision
	n.limiter.explain(&d, &req, &res, req.cost)
	return res, d.Allowed && (res.charged() || req.cost == 0 || !res.site.hasState())
}

// group returns the front waiter, and those behind it that ask for the same kind of thing and should fit.
func (n *line) group() []*waiter {
	front := waiterAt(n.queue.Front())
	group, total, fits := []*waiter{front}, front.asked.Cost, n.roomFor(front)
	for place := front.place.Next(); place != nil && len(group) < n.mostAsked; place = place.Next() {
		w := waiterAt(place)
		alike := w.asked.Limit == front.asked.Limit && (w.all == nil) == (front.all == nil) && (w.asked.Cost == 0) == (front.asked.Cost == 0)
		alike = alike && front.req.exceedsShare(w.asked.Cost) == front.req.exceedsShare(front.asked.Cost)
		if total += w.asked.Cost; !alike || w.ctx.Err() != nil || w.asked.Cost > front.req.limit.max || !fits(w, total) {
			break
		}
		group = append(group, w)
	}
	return group
}

// roomFor returns a test of whether a waiter should pass, if it brings the units asked for to a total.
func (n *line) roomFor(front *waiter) func(w *waiter, total int64) bool {
	if n.last.res.site == failedOpen {
		return func(_ *waiter, total int64) bool { return total <= mostUnits }
	}
	if _, books := front.booker(); books {
		return n.canBook
	}
	var d Decision
	if !n.last.at.IsZero() {
		n.limiter.explain(&d, &n.last.req, &n.last.res, 0)
	}
	return func(_ *waiter, total int64) bool { return total <= min(d.Remaining, mostUnits) }
}

func (n *line) resize(admitted bool) {
	switch {
	case n.last.res.site == failedOpen, n.last.res.site == inLocal && admitted:
		n.mostAsked = mostAskedEver // every call may take the whole timeout
	case admitted:
		n.mostAsked = min(n.mostAsked*askedFactor, mostAskedEver)
	default:
		n.mostAsked = max(n.mostAsked/2, 1)
	}
}

func (r *result) isWorthRetrying() bool { return errors.Is(r.err, ErrOverloaded) && !r.mayHaveRun }

// fail ends the waiters of a call that failed. If the line's own key keeps failing, or has never answered,
// the rest would fare no better.
func (n *line) fail(group []*waiter, res result, ownKey bool) {
	if res.isWorthRetrying() {
		n.askAt = time.Now().Add(overloadPause)
		return
	}
	for _, w := range group {
		w.end(res.err)
	}
	if ownKey && errors.Is(res.err, ErrUnavailable) && (n.failed || n.last.at.IsZero()) {
		n.endAll(res.err)
	}
	n.failed = n.failed || ownKey
}

// admit shares a charge out among the waiters that it was for.
func (n *line) admit(group []*waiter, req request, res result) {
	later := req.cost
	for _, w := range group {
		later -= w.asked.Cost
		w.req, w.paid = req, res
		if w.req.cost = w.asked.Cost; res.charged() {
			w.paid.answer.Rewind(w.asked.Cost, later)
		}
		w.seen = w.paid
		switch b, books := w.booker(); {
		case books && (res.charged() || !n.turns.isEmpty()): // one that failed open still keeps its place
			n.book(b, w)
		case w.ended && res.charged():
			n.limiter.giveBackOne(operation{}, w.req, w.paid)
		default:
			w.end(nil)
		}
	}
}

// look finds out what has changed while the line slept.
func (n *line) look() {
	w := n.turns.first()
	if w == nil {
		w = waiterAt(n.queue.Front())
	}
	limit, req := w.asked.Limit, request{}
	res := result{err: n.limiter.validate(context.Background(), &req, w.asked.Key, &limit, w.asked.Cost)}
	if res.err == nil {
		if n.last.res.site == inLocal && !w.turn.IsZero() {
			req.site = inLocal // that is where its turn is
		}
		res, _ = n.call(look, req)
	}
	if n.turns.lookedAt = time.Now(); res.err == nil {
		n.turns.held = n.turns.held && n.changed
		n.askAt = time.Time{}
		n.checkTurns(req.limit.spec != w.req.limit.spec)
	} else {
		n.changed, n.turns.held = false, false // the turns are paid for, whatever has become of Redis
	}
	n.release()
}

// askForEach tries the WaitAll calls at the front, and moves each that is refused to the line of the cause.
func (n *line) askForEach() {
	type attempt struct {
		call
		d      Decision
		permit *Permit
		err    error
	}
	group := slices.DeleteFunc(n.group(), n.moveToSleepingLine)
	attempts := make([]attempt, len(group))
	n.unlocked(func() {
		var callers sync.WaitGroup
		for i, w := range group {
			a := &attempts[i]
			callers.Go(func() {
				a.permit, a.call, a.err = n.limiter.acquire(context.Background(), operation{noPenalty: true}, &a.d, w.all)
			})
		}
		callers.Wait()
	})

	for i, w := range group {
		switch a := &attempts[i]; {
		case a.err != nil:
			mayHaveRun := slices.ContainsFunc(a.results, func(r result) bool { return r.mayHaveRun })
			n.fail(group[i:i+1], result{err: a.err, mayHaveRun: mayHaveRun}, a.results != nil && a.results[w.chosen()].err != nil)
		case a.d.Allowed:
			if w.decision, w.permit = new(a.d), a.permit; w.ended {
				n.limiter.spawn(func() { n.limiter.undoAll(w) })
			}
			n.hear(w, a.reqs, a.results)
			w.end(nil)
		case !w.ended:
			n.hear(w, a.reqs, a.results)
			n.moveToCause(w, a.reqs, a.results)
		}
	}
	if len(group) > 0 {
		n.resize(!slices.ContainsFunc(attempts, func(a attempt) bool { return !a.d.Allowed }))
	}
}

// hear takes in the answer that a WaitAll got for this line's request, unless it has a later one.
func (n *line) hear(w *waiter, reqs []request, results []result) {
	i := w.chosen()
	if a, last := &results[i].answer, &n.last.res.answer; a.At != last.At || a.Report[0] >= last.Report[0] || !a.Fits {
		n.last, n.failed = answered{req: reqs[i], res: results[i], at: time.Now()}, false
	}
	w.req = reqs[i]
	n.checkTurns(false)
	n.newFront()
}

func (n *line) moveToCause(w *waiter, reqs []request, results []result) {
	cause, longest := 0, time.Duration(-1)
	for i := range reqs {
		var d Decision
		if n.limiter.explain(&d, &reqs[i], &results[i], reqs[i].cost); !passes(&reqs[i], &results[i]) && d.RetryAfter > longest {
			cause, longest = i, d.RetryAfter
		}
	}
	if reqs[cause].neverPasses() {
		w.end(reqs[cause].suspended())
	} else {
		n.move(w, w.choices[cause]).hear(w, reqs, results)
	}
}

// moveToSleepingLine spares a WaitAll the trip if another line's last answer refuses it, and keeps it from
// passing an earlier waiter who sleeps there.
func (n *line) moveToSleepingLine(w *waiter) (moved bool) {
	for _, c := range w.choices {
		other := n.find(c.req.stateID(), c.asked)
		if other == nil || other == n || other.queue.Len() == 0 {
			continue
		}
		front := waiterAt(other.queue.Front())
		if other.untilWorthAsking(&waiter{asked: c.asked, req: front.req, all: w.all}) > 0 || front.arrival < w.arrival && other.untilWorthAsking(front) > 0 {
			n.move(w, c)
			return true
		}
	}
	return false
}

func (n *line) move(w *waiter, c choice) *line {
	if n.find(c.req.stateID(), c.asked) == n {
		return n
	}
	n.dequeue(w)
	w.asked, w.req = c.asked, c.req
	return n.join(w)
}
