package waiting

import (
	"context"
	"slices"
	"time"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/decide"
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

func (w *waiter) booker() (algorithm.Booker, bool) {
	b, ok := w.Req.Limit.Algorithm.(algorithm.Booker)
	return b, ok && w.joint == nil && w.asked.Cost > 0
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
	spec := w.Req.SpecAt(n.last.res.Site)
	inRedis := b.UntilLevel(spec, n.last.res.Answer.Report, b.TurnLevel(spec, w.asked.Cost)-total) - time.Since(n.last.at)
	// After a stall, this line's turns are later than Redis has them.
	return max(inRedis, b.UntilLevel(spec, script.Report{n.turns.units}, b.TurnLevel(spec, w.asked.Cost)-total))
}

func (n *line) canBook(w *waiter, total int64) bool {
	return !n.last.at.IsZero() && total <= script.MostUnits && n.untilTurn(w, total) <= min(horizon, patience(w.ctx))
}

// untilBookable lets the replicas take turns once the horizon is full: the more turns a line holds, the
// longer it waits to ask for the next.
func (n *line) untilBookable(w *waiter) time.Duration {
	beyond := n.untilTurn(w, w.asked.Cost) - horizon
	if n.turns.isEmpty() || beyond <= 0 {
		return 0
	}
	b, _ := w.booker()
	held := b.UntilLevel(w.Req.SpecAt(n.last.res.Site), script.Report{n.turns.units}, 0)
	return beyond + min(held, horizon)/10
}

func (n *line) bookingArgs(b algorithm.Booker, group []*waiter) []int64 {
	last := group[len(group)-1]
	within := patience(last.ctx)
	if len(group) > 1 || !n.turns.isEmpty() {
		within = min(within, horizon)
	}
	return []int64{within.Microseconds(), b.TurnLevel(group[0].Req.Limit.Spec, last.asked.Cost)}
}

// book moves a waiter that has just been charged from the queue to the turns.
func (n *line) book(b algorithm.Booker, w *waiter) {
	spec := w.Req.SpecAt(w.Paid.Site)
	wait := b.UntilLevel(spec, w.Paid.Answer.Report, max(b.TurnLevel(spec, w.asked.Cost), w.asked.Cost))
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
		w.end(err)
	}
}

// release lets the waiters go whose turns have come, no closer together than the limit's pace.
func (n *line) release() {
	t, now := &n.turns, time.Now()
	for w := t.first(); w != nil && !t.held; w = t.first() {
		b, _ := w.booker()
		spec := w.Req.SpecAt(w.Paid.Site)
		gap := w.asked.Cost - b.TurnLevel(spec, w.asked.Cost) + b.TurnLevel(spec, t.lastCost)
		due := latest(w.turn, t.lastLeft.Add(b.UntilLevel(spec, script.Report{gap}, 0)-time.Microsecond))
		if t.late = due.Sub(w.turn); due.After(now) && w.Paid.Charged() {
			n.releaseAfter(due.Sub(now))
			return
		}
		if !n.last.at.IsZero() && n.last.res.Site == w.Paid.Site {
			w.Seen, w.Seen.Age = n.last.res, 0
			w.Seen.Answer.Report = b.Drained(spec, w.Seen.Answer.Report, now.Sub(n.last.at))
			w.Seen.Answer.At += now.Sub(n.last.at).Microseconds()
		}
		t.waiters[0], t.waiters, t.units = nil, t.waiters[1:], t.units-w.asked.Cost
		if n.letGo(b, w, latest(due, now.Add(-catchUp))); t.isEmpty() {
			n.newFront()
		}
	}
}

// letGo ends a waiter. Unless it left room in the burst, the next one keeps its distance from some time.
func (n *line) letGo(b algorithm.Booker, w *waiter, at time.Time) {
	if w.Paid.Answer.Report[0] >= b.TurnLevel(w.Req.SpecAt(w.Paid.Site), w.asked.Cost) {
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
	first, a := n.turns.first(), &n.last.res.Answer
	if first == nil {
		return
	}
	blocked := n.last.at.Add(script.Until(a.At, a.Blocked)).After(latest(first.turn, n.last.at))
	if !blocked && !n.last.req.Banned() && a.Epoch <= first.Paid.Answer.Epoch && !overridden {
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
	n.givingBack.Lock()
	defer n.givingBack.Unlock()
	n.mu.Lock()
	defer n.mu.Unlock()
	t := &n.turns
	if !t.hasUnused() {
		return
	}
	last := t.waiters[len(t.waiters)-1]
	b, _ := last.booker()
	unused := decide.ChargeOf(&last.Req, &last.Paid, 0)
	for unused.HasTurn = true; t.hasUnused(); {
		i := len(t.waiters) - 1
		w := t.waiters[i]
		t.waiters[i], t.waiters, t.units = nil, t.waiters[:i], t.units-w.asked.Cost
		then := b.Drained(w.Req.SpecAt(w.Paid.Site), w.Paid.Answer.Report, script.Until(w.Paid.Answer.At, unused.At))
		if w.Paid.Site == unused.Site && then[0] == unused.Report[0]-unused.Units && then[1] == unused.Report[1] {
			unused.Units += w.asked.Cost
		}
	}
	n.unlocked(func() { n.decider.Refund(context.Background(), last.Req, &unused, unused.Units) })
	n.last = answered{} // it counted those turns
	n.newFront()
}
