package waiting

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/decide"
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
		if n.decider.IsClosed() {
			n.endAll(batch.ErrClosed)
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
		case <-n.decider.Lifetime().Done():
		}
	})
}

func (n *line) endAll(err error) {
	for n.queue.Len() > 0 {
		waiterAt(n.queue.Front()).end(err)
	}
	if errors.Is(err, batch.ErrClosed) {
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
	if askAt.After(now) && (now.Sub(n.checkedAt) >= time.Second || n.last.res.Blocked()) {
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
	if last.at.IsZero() || last.res.Site == decide.FailedOpen {
		return 0
	}
	res := last.res
	res.Answer.Units = 0
	d := n.decider.Explain(&last.req, &res, w.asked.Cost)
	switch _, books := w.booker(); {
	case books && !d.Blocked && res.Site != decide.Recalled:
		return n.untilBookable(w)
	case w.Req.Limit.Spec != last.req.Limit.Spec || w.asked.Cost < last.req.Cost && d.RefillAfter < d.RetryAfter && !d.Blocked:
		return 0 // the answer is for other numbers
	}
	return d.RetryAfter - time.Since(last.at)
}

// ask tries to get the front waiter admitted, with those behind it that the last answer leaves room for.
func (n *line) ask() {
	front := waiterAt(n.queue.Front())
	n.askAt = time.Time{}
	if front.joint != nil {
		n.askForEach()
		return
	}
	req, err := n.validate(front.asked)
	if err := cmp.Or(err, req.CheckSize(), CheckSuspended(&req)); err != nil {
		front.end(err)
		return
	}
	front.Req = req
	group := n.group()
	op := decide.Operation{Verb: script.Take, NoPenalty: true}
	req.Cost = 0
	for _, w := range group {
		req.Cost, op.Least = req.Cost+w.asked.Cost, max(op.Least, w.asked.Cost)
	}
	if b, books := front.booker(); books {
		op.Verb, req.Args = script.Book, n.bookingArgs(b, group)
	} else if req.Cost == 0 {
		op.Verb = script.Look
	}

	res, admitted := n.call(op, req)
	n.resize(admitted)
	switch {
	case res.Err != nil:
		n.fail(group, res, !req.ExceedsShare(op.Least))
	case admitted:
		n.admit(group, req, res)
	case len(group) == 1 && n.untilWorthAsking(front) <= 0 && n.shortestWait(front, 0) <= patience(front.ctx):
		n.askAt = time.Now().Add(time.Millisecond) // never spin, whatever the answer
	}
	if res.Err == nil {
		n.checkTurns(false)
		n.release()
	}
}

// call makes one trip, and reports whether the request passed.
func (n *line) call(op decide.Operation, req decide.Request) (res decide.Result, passed bool) {
	sent := time.Now()
	n.changed = false
	if n.unlocked(func() { res = n.decider.RunOne(context.Background(), op, req) }); res.Err != nil {
		return res, false
	}
	n.last, n.failed = answered{req, res, time.Now(), time.Since(sent)}, false
	return res, n.decider.Explain(&req, &res, req.Cost).Allowed && (res.Charged() || req.Cost == 0 || !res.Site.HasState())
}

// group returns the front waiter, and those behind it that ask for the same kind of thing and should fit.
func (n *line) group() []*waiter {
	front := waiterAt(n.queue.Front())
	group, total, fits := []*waiter{front}, front.asked.Cost, n.roomFor(front)
	for place := front.place.Next(); place != nil && len(group) < n.mostAsked; place = place.Next() {
		w := waiterAt(place)
		alike := w.asked.Limit == front.asked.Limit && (w.joint == nil) == (front.joint == nil) && (w.asked.Cost == 0) == (front.asked.Cost == 0)
		alike = alike && front.Req.ExceedsShare(w.asked.Cost) == front.Req.ExceedsShare(front.asked.Cost)
		if total += w.asked.Cost; !alike || w.ctx.Err() != nil || w.asked.Cost > front.Req.Limit.Max || !fits(w, total) {
			break
		}
		group = append(group, w)
	}
	return group
}

// roomFor returns a test of whether a waiter should pass, if it brings the units asked for to a total.
func (n *line) roomFor(front *waiter) func(w *waiter, total int64) bool {
	if n.last.res.Site == decide.FailedOpen {
		return func(_ *waiter, total int64) bool { return total <= script.MostUnits }
	}
	if _, books := front.booker(); books {
		return n.canBook
	}
	var room int64
	if !n.last.at.IsZero() {
		room = n.decider.Explain(&n.last.req, &n.last.res, 0).Remaining
	}
	return func(_ *waiter, total int64) bool { return total <= min(room, script.MostUnits) }
}

func (n *line) resize(admitted bool) {
	switch {
	case n.last.res.Site == decide.FailedOpen, n.last.res.Site == decide.InLocal && admitted:
		n.mostAsked = mostAskedEver // every call may take the whole timeout
	case admitted:
		n.mostAsked = min(n.mostAsked*askedFactor, mostAskedEver)
	default:
		n.mostAsked = max(n.mostAsked/2, 1)
	}
}

func isWorthRetrying(r *decide.Result) bool {
	return errors.Is(r.Err, batch.ErrOverloaded) && !r.MayHaveRun
}

// fail ends the waiters of a call that failed. If the line's own key keeps failing, or has never answered,
// the rest would fare no better.
func (n *line) fail(group []*waiter, res decide.Result, ownKey bool) {
	if isWorthRetrying(&res) {
		n.askAt = time.Now().Add(overloadPause)
		return
	}
	for _, w := range group {
		w.end(res.Err)
	}
	if ownKey && errors.Is(res.Err, decide.ErrUnavailable) && (n.failed || n.last.at.IsZero()) {
		n.endAll(res.Err)
	}
	n.failed = n.failed || ownKey
}

// admit shares a charge out among the waiters that it was for.
func (n *line) admit(group []*waiter, req decide.Request, res decide.Result) {
	later := req.Cost
	for _, w := range group {
		later -= w.asked.Cost
		w.Req, w.Paid = req, res
		if w.Req.Cost = w.asked.Cost; res.Charged() {
			w.Paid.Answer.Rewind(w.asked.Cost, later)
		}
		w.Seen = w.Paid
		switch b, books := w.booker(); {
		case books && (res.Charged() || !n.turns.isEmpty()): // one that failed open still keeps its place
			n.book(b, w)
		case w.ended && res.Charged():
			n.decider.GiveBackOne(decide.Operation{}, w.Req, w.Paid)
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
	req, err := n.validate(w.asked)
	res := decide.Result{Err: err}
	if err == nil {
		if n.last.res.Site == decide.InLocal && !w.turn.IsZero() {
			req.Site = decide.InLocal // that is where its turn is
		}
		res, _ = n.call(decide.Look, req)
	}
	if n.turns.lookedAt = time.Now(); res.Err == nil {
		n.turns.held = n.turns.held && n.changed
		n.askAt = time.Time{}
		n.checkTurns(req.Limit.Spec != w.Req.Limit.Spec)
	} else {
		n.changed, n.turns.held = false, false // the turns are paid for, whatever has become of Redis
	}
	n.release()
}
