// Package waiting stands a replica's waiters in lines, one for each state and Max. Only the front of a line
// asks the decider, so Redis's load follows admissions, not waiters.
package waiting

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/decide"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// ErrSuspended is the public error of that name.
var ErrSuspended = errors.New("redislimit: the limit is suspended")

// Lines holds this replica's waiters. A line has a goroutine, which makes its calls, until it is empty.
type Lines struct {
	decider  *decide.Decider
	validate func(Ask) (decide.Request, error)

	mu       sync.Mutex // for every line and waiter, since waiters move between lines
	byState  map[decide.StateID][]*line
	asking   map[uint64]ownCall // by the state's hash
	arrivals uint64
	changes  uint64 // that this replica has made to any key, while anybody waited
}

// An ownCall is one that a waiter makes by itself, since nobody is ahead of it.
type ownCall struct {
	held    []*line // of those who have come since. They start when it ends
	changed bool    // this replica has changed the key since it left
}

// An Ask is a request as its caller made it, before any override.
type Ask struct {
	Key   string
	Limit decide.Limit
	Cost  int64
}

// An Admission is how a waiter got through.
type Admission struct {
	Req  decide.Request
	Paid decide.Result // its charge
	Seen decide.Result // the key as it was when the waiter left
}

// New returns the lines of a decider. They call validate for each attempt, to apply any override.
func New(d *decide.Decider, validate func(Ask) (decide.Request, error)) *Lines {
	s := &Lines{decider: d, validate: validate, asking: map[uint64]ownCall{}}
	d.Changed = s.noteChange
	return s
}

// CheckSuspended refuses a request that no wait would get through.
func CheckSuspended(req *decide.Request) error {
	if req.Limit.IsSuspended() && !req.Limit.Shadow {
		return fmt.Errorf("%w: limit %q", ErrSuspended, req.Limit.Name)
	}
	return nil
}

// Wait blocks until a request is admitted, and its turn has come.
func (s *Lines) Wait(ctx context.Context, asked Ask, req *decide.Request) (Admission, error) {
	// Most waiters find room, so one with nobody ahead tries without a line. A pacer has a turn for every call.
	_, paced := req.Limit.Algorithm.(algorithm.Pacer)
	hash := req.Hash()
	arrival, asks := s.arrive(req, hash, !paced && asked.Cost > 0)
	var own answered
	if asks {
		res := s.decider.RunOne(ctx, decide.Operation{Verb: script.Take, NoPenalty: true, Undo: ctx.Done() != nil}, *req)
		if res.Err == nil && !decide.Fits(req, &res) {
			own = answered{req: *req, res: res, at: time.Now()}
		} else if !isWorthRetrying(&res) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.endOwnCall(hash)
			return Admission{*req, res, res}, res.Err
		}
	}

	w := &waiter{ctx: ctx, arrival: arrival, asked: asked, Admission: Admission{Req: *req}, done: make(chan struct{})}
	s.mu.Lock()
	if n := s.join(w); asks {
		if !s.asking[hash].changed {
			n.last = own
		}
		s.endOwnCall(hash)
	}
	s.mu.Unlock()
	if err := s.await(w); err != nil {
		return Admission{}, err
	}
	return w.Admission, nil
}

// arrive numbers a waiter, and says whether it is to make its own call. If so, endOwnCall must follow.
func (s *Lines) arrive(req *decide.Request, hash uint64, mayAsk bool) (arrival uint64, asks bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.arrivals++
	if _, taken := s.asking[hash]; taken || !mayAsk || len(s.byState) > 0 && s.byState[req.StateID()] != nil {
		return s.arrivals, false
	}
	s.asking[hash] = ownCall{}
	return s.arrivals, true
}

func (s *Lines) endOwnCall(hash uint64) {
	for _, n := range s.asking[hash].held {
		n.start()
	}
	delete(s.asking, hash)
}

// await returns when w has its outcome, or its context ends.
func (s *Lines) await(w *waiter) error {
	select {
	case <-w.done:
		return w.err
	case <-w.ctx.Done():
	}
	s.mu.Lock()
	n, booked := w.line, !w.ended && !w.turn.IsZero()
	w.end(w.ctx.Err())
	s.mu.Unlock()
	if booked && s.decider.InMemory() {
		n.giveBackTurns() // memory answers at once, so the caller's next call finds its units back
	}
	return w.err
}

func (s *Lines) find(id decide.StateID, asked Ask) *line {
	for _, n := range s.byState[id] {
		if n.max == asked.Limit.Max {
			return n
		}
	}
	return nil
}

// join puts w in the line of its request, by its time of arrival.
func (s *Lines) join(w *waiter) *line {
	id := w.Req.StateID()
	n := s.find(id, w.asked)
	if n == nil {
		n = &line{Lines: s, id: id, max: w.asked.Limit.Max, wakeUp: make(chan struct{}, 1), mostAsked: 1}
		if s.byState == nil {
			s.byState = map[decide.StateID][]*line{}
		}
		s.byState[id] = append(s.byState[id], n)
		hash := w.Req.Hash()
		if own, ok := s.asking[hash]; ok {
			s.asking[hash] = ownCall{append(own.held, n), own.changed}
		} else {
			defer n.start()
		}
	}
	n.checkDeadline(w, n.enqueue(w))
	return n
}

// noteChange has the lines of a key look again, after this replica has changed it.
func (s *Lines) noteChange(verb script.Verb, req decide.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.asking)+len(s.byState) == 0 {
		return
	}
	s.changes++
	hash := req.Hash()
	if own, ok := s.asking[hash]; ok {
		s.asking[hash] = ownCall{own.held, true}
	}
	for _, n := range s.byState[req.StateID()] {
		n.changed, n.turns.held = true, n.turns.held || verb == script.Block
		n.wake()
	}
}
