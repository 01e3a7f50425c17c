package waiting

import (
	"container/list"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/decide"
)

// A line is the waiters on one state and Max. Times are the real clock's.
type line struct {
	*Lines
	id  decide.StateID
	max int64

	queue  list.List // of *waiter, in order of arrival
	units  int64     // that the queue asks for
	turns  turns     // the waiters who have left the queue with a booking
	wakeUp chan struct{}

	// givingBack keeps refunds of turns in order, since only the last turn can go back. Take it before mu.
	givingBack sync.Mutex

	last      answered
	askAt     time.Time
	changed   bool // this replica has changed the key since last
	mostAsked int  // waiters in the next call
	failed    bool // the last call did
	checkedAt time.Time
}

// answered is the last that a line has heard of its key.
type answered struct {
	req  decide.Request
	res  decide.Result
	at   time.Time // zero if it has heard nothing
	trip time.Duration
}

// A waiter is a call of WaitN or WaitAll.
type waiter struct {
	ctx     context.Context
	arrival uint64
	asked   Ask // the one whose line it is in
	Admission

	line  *line
	place *list.Element // in the line's queue, if it is there
	turn  time.Time     // if it is booked
	done  chan struct{}
	ended bool // it has its outcome, or its caller has left
	err   error

	joint   Joint // nil but for a WaitAll
	choices []Choice
}

func (n *line) start() {
	if !n.decider.Spawn(n.run) {
		n.endAll(batch.ErrClosed)
		n.remove()
	}
}

func (n *line) isEmpty() bool { return n.queue.Len() == 0 && n.turns.isEmpty() }

// enqueue puts a waiter in its place by arrival, and returns the units that are ahead of it.
func (n *line) enqueue(w *waiter) (ahead int64) {
	next, ahead := n.firstAfter(w.arrival)
	if next == nil {
		w.place = n.queue.PushBack(w)
	} else {
		w.place = n.queue.InsertBefore(w, next)
	}
	w.line, n.units = n, n.units+w.asked.Cost
	if n.queue.Front() == w.place {
		n.newFront()
	}
	return ahead
}

// firstAfter finds the first waiter who came after an arrival, if any, and the units ahead of that place. It
// looks from both ends: a new waiter belongs near the back, and one that changes lines often near the front.
func (n *line) firstAfter(arrival uint64) (next *list.Element, ahead int64) {
	var behind int64
	for front, back := n.queue.Front(), n.queue.Back(); front != nil; front, back = front.Next(), back.Prev() {
		if waiterAt(back).arrival < arrival {
			return back.Next(), n.units - behind
		}
		if waiterAt(front).arrival > arrival {
			return front, ahead
		}
		ahead, behind = ahead+waiterAt(front).asked.Cost, behind+waiterAt(back).asked.Cost
	}
	return nil, 0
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
	}
}
