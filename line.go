package redislimit

import (
	"container/list"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// lines holds this replica's waiters. A line has a goroutine, which makes its calls, until it is empty.
type lines struct {
	limiter *Limiter
	inUse   atomic.Bool

	mu      sync.Mutex // for every line and waiter, since waiters move between lines
	byState map[stateID][]*line
	// asking has the states, by hash, whose first waiter is making its own call. Their new lines wait for it.
	asking   map[uint64][]*line
	arrivals uint64
}

// A line is the waiters on one state and Max. Times are the real clock's.
type line struct {
	*lines
	id  stateID
	max int64

	queue  list.List // of *waiter, in order of arrival
	units  int64     // that the queue asks for
	turns  turns     // the waiters who have left the queue with a booking
	wakeUp chan struct{}

	last      answered
	askAt     time.Time
	changed   bool // this replica has changed the key since last
	mostAsked int  // waiters in the next call
	failed    bool // the last call did
	checkedAt time.Time
}

// answered is the last that a line has heard of its key.
type answered struct {
	req  request
	res  result
	at   time.Time // zero if it has heard nothing
	trip time.Duration
}

// A waiter is a call of WaitN or WaitAll.
type waiter struct {
	ctx     context.Context
	arrival uint64
	asked   Request // the one whose line it is in, before any override
	req     request

	line  *line
	place *list.Element // in the line's queue, if it is there
	turn  time.Time     // if it is booked
	done  chan struct{}
	ended bool // it has its outcome, or its caller has left

	err        error
	tooLong    time.Duration // the wait that would have outlasted its deadline
	paid, seen result        // WaitN's charge, and the key as it was when the waiter left

	all      []Request // WaitAll's
	choices  []choice
	decision *Decision
	permit   *Permit
}

// A choice is one of the lines that a WaitAll can stand in.
type choice struct {
	asked Request
	req   request
}

// chosen is the place of the request in whose line a WaitAll stands.
func (w *waiter) chosen() int {
	return slices.IndexFunc(w.choices, func(c choice) bool { return c.asked == w.asked })
}

// arrive numbers a waiter, and says whether it is to make its own call. If so, leave or wait must follow.
func (s *lines) arrive(req *request, mayAsk bool) (arrival uint64, asks bool) {
	hash := req.hash()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.arrivals++
	if _, taken := s.asking[hash]; taken || !mayAsk || len(s.byState) > 0 && s.byState[req.stateID()] != nil {
		return s.arrivals, false
	}
	s.asking[hash] = nil
	return s.arrivals, true
}

// leave is for a waiter whose own call has decided it.
func (s *lines) leave(req *request) {
	hash := req.hash()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.startHeld(hash)
}

func (s *lines) startHeld(hash uint64) {
	for _, n := range s.asking[hash] {
		n.start()
	}
	delete(s.asking, hash)
}

// wait puts w in a line, and returns when it has its outcome or its context ends. If it has made its own
// call, the line starts from that.
func (s *lines) wait(w *waiter, own *answered) error {
	w.done = make(chan struct{})
	s.mu.Lock()
	if w.all != nil {
		// Nothing has refused it yet, so it joins a line that there is, or else that of a limit which can refuse.
		i := slices.IndexFunc(w.choices, func(c choice) bool { return s.find(c.req.stateID(), c.asked) != nil })
		if i < 0 {
			i = max(slices.IndexFunc(w.choices, func(c choice) bool { return c.req.canRefuse() }), 0)
		}
		w.asked, w.req = w.choices[i].asked, w.choices[i].req
	}
	if n := s.join(w); own != nil {
		n.last = *own
		s.startHeld(w.req.hash())
	}
	s.mu.Unlock()

	select {
	case <-w.done:
		return w.err
	case <-w.ctx.Done():
	}
	s.mu.Lock()
	n, booked := w.line, !w.ended && !w.turn.IsZero()
	w.end(w.ctx.Err())
	s.mu.Unlock()
	if booked && s.limiter.shared == s.limiter.local {
		n.giveBackTurns() // memory answers at once, so the caller's next call finds its units back
	}
	return w.err
}

func (s *lines) find(id stateID, asked Request) *line {
	for _, n := range s.byState[id] {
		if n.max == asked.Limit.max {
			return n
		}
	}
	return nil
}

// join puts w in the line of its request, by its time of arrival.
func (s *lines) join(w *waiter) *line {
	id, hash := w.req.stateID(), w.req.hash()
	n := s.find(id, w.asked)
	if n == nil {
		n = &line{lines: s, id: id, max: w.asked.Limit.max, wakeUp: make(chan struct{}, 1), mostAsked: 1}
		if s.byState == nil {
			s.byState = map[stateID][]*line{}
			s.inUse.Store(true)
		}
		s.byState[id] = append(s.byState[id], n)
		if held, ok := s.asking[hash]; ok {
			s.asking[hash] = append(held, n)
		} else {
			defer n.start()
		}
	}
	if n.enqueue(w); n.queue.Back() == w.place {
		n.checkDeadline(w, n.units-w.asked.Cost)
	}
	return n
}

func (n *line) start() {
	if !n.limiter.spawn(n.run) {
		n.endAll(ErrClosed)
		n.remove()
	}
}

func (n *line) isEmpty() bool { return n.queue.Len() == 0 && n.turns.isEmpty() }

func (n *line) enqueue(w *waiter) {
	w.line, n.units = n, n.units+w.asked.Cost
	if back := n.queue.Back(); back == nil || waiterAt(back).arrival < w.arrival {
		w.place = n.queue.PushBack(w)
	} else {
		later := n.queue.Front()
		for waiterAt(later).arrival < w.arrival {
			later = later.Next()
		}
		w.place = n.queue.InsertBefore(w, later)
	}
	if n.queue.Front() == w.place {
		n.newFront()
	}
}

func (n *line) dequeue(w *waiter) {
	wasFront := n.queue.Front() == w.place
	n.queue.Remove(w.place)
	if w.place, n.units = nil, n.units-w.asked.Cost; wasFront {
		n.newFront()
	}
}

// newFront has the line's goroutine work out afresh when to ask.
func (n *line) newFront() {
	n.askAt = time.Time{}
	n.wake()
}

func (n *line) wake() {
	select {
	case n.wakeUp <- struct{}{}:
	default:
	}
}

func waiterAt(place *list.Element) *waiter { return place.Value.(*waiter) }

// end gives a waiter its outcome, unless it has one.
func (w *waiter) end(err error) {
	if w.ended {
		return
	}
	if w.place != nil {
		w.line.dequeue(w)
	} else if err != nil && w.line != nil {
		w.line.wake() // to give back its turn
	}
	w.ended, w.err = true, err
	close(w.done)
}

// remove takes an empty line out of use. The last one takes the map with it, which would never shrink.
func (n *line) remove() {
	if n.turns.timer != nil {
		n.turns.timer.Stop()
	}
	if others := n.byState[n.id]; len(others) > 1 {
		n.byState[n.id] = slices.DeleteFunc(others, func(other *line) bool { return other == n })
	} else if delete(n.byState, n.id); len(n.byState) == 0 {
		n.byState = nil
		n.inUse.Store(false)
	}
}

// noteChange has the lines of some keys look again, after this replica has changed them.
func (s *lines) noteChange(c *call) {
	if !s.inUse.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range c.reqs {
		for _, n := range s.byState[c.reqs[i].stateID()] {
			n.changed, n.turns.held = true, n.turns.held || c.verb == script.Block
			n.wake()
		}
	}
}

// checkDeadline ends a waiter that can't be admitted in time, with some units ahead of it in the queue.
func (n *line) checkDeadline(w *waiter, ahead int64) {
	if _, ok := w.ctx.Deadline(); ok {
		wait := n.shortestWait(w, ahead)
		if err := inTime(w.ctx, wait); err != nil {
			w.tooLong = wait
			w.end(err)
		}
	}
}

// shortestWait is how long a waiter has to wait at least, by the last answer.
func (n *line) shortestWait(w *waiter, ahead int64) time.Duration {
	req, res, age := &w.req, result{site: w.req.site}, time.Duration(0)
	if !n.last.at.IsZero() {
		req, res, age = &n.last.req, n.last.res, time.Since(n.last.at)
	}
	res.answer.Units = 0
	var d Decision
	n.limiter.explain(&d, req, &res, w.asked.Cost)
	wait, spec, total := until(res.answer.At, res.answer.Blocked), req.specAt(res.site), ahead+w.asked.Cost
	switch a := req.limit.algorithm.(type) {
	case holder: // nobody knows when a permit comes back
		d.RetryAfter = 0
	case booker:
		wait = max(wait, a.untilLevel(spec, res.answer.Report, a.turnLevel(spec, w.asked.Cost)-total))
	case drainer:
		wait = max(wait, a.untilLevel(spec, res.answer.Report, spec.max-total))
	default:
		if beyond := total - d.Remaining; beyond > 0 && spec.max > 0 {
			wait = max(wait, d.RefillAfter+time.Duration(min((beyond-1)/spec.max, int64(century/max(spec.per, 1))))*spec.per)
		}
	}
	switch {
	case req.banned():
		return until(n.limiter.now().UnixMicro(), req.limit.bannedUntil)
	case !res.site.hasState() || req.limit.shadow || w.asked.Cost > spec.max:
		return 0
	case w.asked.Cost >= req.cost: // a log says when the cost that it was asked fits, and no other
		wait = max(wait, d.RetryAfter)
	}
	return wait - age
}
