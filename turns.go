package redislimit

import (
	"context"
	"slices"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

const (
	// horizon is how far ahead a line books, beyond its first turn. It bounds what a replica strands.
	horizon = time.Second
	// lookAhead is how long before a turn the line looks for a block. An answer covers twice as long.
	lookAhead = 25 * time.Millisecond
	// catchUp is the lateness that waiters may make up for by leaving together. Timers are often that late.
	catchUp = 8 * time.Millisecond
)

// turns is the waiters of a line who are charged, and wait for the times that a bucket gave them. They
// leave by a timer, so that a slow trip doesn't hold them up.
type turns struct {
	waiters  []*waiter // in order, with those who have left early
	units    int64
	timer    *time.Timer
	held     bool // this replica has blocked the key, and the line hasn't looked yet
	lookedAt time.Time

	lastLeft time.Time // or when the last one should have, if it was about on time
	lastCost int64
	late     time.Duration // how long after its turn the first one may leave
}

func (w *waiter) booker() (booker, bool) {
	b, ok := w.req.limit.algorithm.(booker)
	return b, ok && w.all == nil && w.asked.Cost > 0
}

func (t *turns) isEmpty() bool { return len(t.waiters) == 0 }

func (t *turns) first() *waiter {
	if t.isEmpty() {
		return nil
	}
	return t.waiters[0]
}

// hasUnused reports whether the last turn's waiter has left early. Only the last turn can go back.
func (t *turns) hasUnused() bool { return !t.isEmpty() && t.waiters[len(t.waiters)-1].ended }

func (t *turns) endAll(err error) {
	for _, w := range t.waiters {
		w.end(err)
	}
}

// untilTurn is when a waiter's turn would be by the last answer, if it brought the booking to a total.
func (n *line) untilTurn(w *waiter, total int64) time.Duration {
	b, _ := w.booker()
	spec := w.req.specAt(n.last.res.site)
	inRedis := b.untilLevel(spec, n.last.res.answer.Report, b.turnLevel(spec, w.asked.Cost)-total) - time.Since(n.last.at)
	// After a stall, this line's turns are later than Redis has them.
	return max(inRedis, b.untilLevel(spec, script.Report{n.turns.units}, b.turnLevel(spec, w.asked.Cost)-total))
}

func (n *line) canBook(w *waiter, total int64) bool {
	return !n.last.at.IsZero() && total <= mostUnits && n.untilTurn(w, total) <= min(horizon, patience(w.ctx))
}

// untilBookable lets the replicas take turns once the horizon is full: the more turns a line holds, the
// longer it waits to ask for the next.
func (n *line) untilBookable(w *waiter) time.Duration {
	beyond := n.untilTurn(w, w.asked.Cost) - horizon
	if n.turns.isEmpty() || beyond <= 0 {
		return 0
	}
	b, _ := w.booker()
	held := b.untilLevel(w.req.specAt(n.last.res.site), script.Report{n.turns.units}, 0)
	return beyond + min(held, horizon)/10
}

func (n *line) bookingArgs(b booker, group []*waiter) []int64 {
	last := group[len(group)-1]
	within := patience(last.ctx)
	if len(group) > 1 || !n.turns.isEmpty() {
		within = min(within, horizon)
	}
	return []int64{within.Microseconds(), b.turnLevel(group[0].req.limit.spec, last.asked.Cost)}
}

// book moves a waiter that has just been charged from the queue to the turns.
func (n *line) book(b booker, w *waiter) {
	spec := w.req.specAt(w.paid.site)
	wait := b.untilLevel(spec, w.paid.answer.Report, max(b.turnLevel(spec, w.asked.Cost), w.asked.Cost))
	if wait == 0 && n.turns.isEmpty() && !w.ended && !n.turns.held {
		n.letGo(b, w, n.last.at.Add(-catchUp))
		return
	}
	if w.place != nil {
		n.dequeue(w)
	}
	w.turn = n.last.at.Add(wait)
	n.turns.waiters, n.turns.units = append(n.turns.waiters, w), n.turns.units+w.asked.Cost
	if err := inTime(w.ctx, time.Until(w.turn)); err != nil {
		w.tooLong = wait
		w.end(err)
	}
}

// release lets the waiters go whose turns have come, no closer together than the limit's pace.
func (n *line) release() {
	t, now := &n.turns, time.Now()
	for w := t.first(); w != nil && !t.held; w = t.first() {
		b, _ := w.booker()
		spec := w.req.specAt(w.paid.site)
		gap := w.asked.Cost - b.turnLevel(spec, w.asked.Cost) + b.turnLevel(spec, t.lastCost)
		due := latest(w.turn, t.lastLeft.Add(b.untilLevel(spec, script.Report{gap}, 0)-time.Microsecond))
		if t.late = due.Sub(w.turn); due.After(now) && w.paid.charged() {
			n.releaseAfter(due.Sub(now))
			return
		}
		if !n.last.at.IsZero() && n.last.res.site == w.paid.site {
			w.seen, w.seen.age = n.last.res, 0
			w.seen.answer.Report = b.drained(spec, w.seen.answer.Report, now.Sub(n.last.at))
			w.seen.answer.At += now.Sub(n.last.at).Microseconds()
		}
		t.waiters[0], t.waiters, t.units = nil, t.waiters[1:], t.units-w.asked.Cost
		if n.letGo(b, w, latest(due, now.Add(-catchUp))); t.isEmpty() {
			n.newFront()
		}
	}
}

// letGo ends a waiter. Unless it left room in the burst, the next one keeps its distance from some time.
func (n *line) letGo(b booker, w *waiter, at time.Time) {
	if w.paid.answer.Report[0] >= b.turnLevel(w.req.specAt(w.paid.site), w.asked.Cost) {
		n.turns.lastLeft, n.turns.lastCost = at, w.asked.Cost
	}
	w.end(nil)
}

func (n *line) releaseAfter(d time.Duration) {
	if n.turns.timer != nil {
		n.turns.timer.Reset(d)
		return
	}
	n.turns.timer = time.AfterFunc(d, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.release()
	})
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// nextLook is a little before the first turn that the last answer doesn't cover, and at most lookPause away.
func (n *line) nextLook() time.Time {
	if n.changed || n.turns.held {
		return time.Time{}
	}
	heard := latest(n.last.at, n.turns.lookedAt)
	next, ahead := heard.Add(lookPause), lookAhead+min(n.last.trip, 4*lookAhead)
	covered := heard.Add(ahead + lookAhead - n.turns.late)
	if i := slices.IndexFunc(n.turns.waiters, func(w *waiter) bool { return w.turn.After(covered) }); i >= 0 {
		if beforeTurn := n.turns.waiters[i].turn.Add(n.turns.late - ahead); beforeTurn.Before(next) {
			return beforeTurn
		}
	}
	return next
}

// checkTurns sends the booked waiters back to the queue if their turns are void: because an override has
// changed the limit, or the last answer shows a block, a ban or a reset.
func (n *line) checkTurns(overridden bool) {
	first, a := n.turns.first(), &n.last.res.answer
	if first == nil {
		return
	}
	blocked := n.last.at.Add(until(a.At, a.Blocked)).After(latest(first.turn, n.last.at))
	if !blocked && !n.last.req.banned() && a.Epoch <= first.paid.answer.Epoch && !overridden {
		return
	}
	for i, w := range slices.Backward(n.turns.waiters) {
		if unused := *w; !w.ended {
			unused.ended, w.turn, n.turns.waiters[i] = true, time.Time{}, &unused
			n.enqueue(w)
		}
	}
}

// giveBackTurns returns the last turns, as far back as their waiters have left and nobody booked between.
func (n *line) giveBackTurns() {
	n.mu.Lock()
	defer n.mu.Unlock()
	t := &n.turns
	if !t.hasUnused() {
		return
	}
	last := t.waiters[len(t.waiters)-1]
	b, _ := last.booker()
	unused := chargeOf(&last.req, &last.paid, 0)
	for unused.hasTurn = true; t.hasUnused(); {
		i := len(t.waiters) - 1
		w := t.waiters[i]
		t.waiters[i], t.waiters, t.units = nil, t.waiters[:i], t.units-w.asked.Cost
		then := b.drained(w.req.specAt(w.paid.site), w.paid.answer.Report, until(w.paid.answer.At, unused.at))
		if w.paid.site == unused.site && then[0] == unused.report[0]-unused.units && then[1] == unused.report[1] {
			unused.units += w.asked.Cost
		}
	}
	n.unlocked(func() { n.limiter.refund(context.Background(), last.req, &unused, unused.units) })
	n.last = answered{} // it counted those turns
	n.newFront()
}
