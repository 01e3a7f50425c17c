package waiting

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redislimit/redislimit/internal/engine/decide"
)

// A Joint is the requests of a WaitAll.
type Joint interface {
	// Try decides them together. The call has a request and a result for each choice, unless it is invalid.
	Try() (c *decide.Call, admitted bool, err error)
	// Undo gives back what Try was admitted with, and doesn't wait for that.
	Undo()
}

// A Choice is one of the lines that a WaitAll can stand in.
type Choice struct {
	Asked Ask
	Req   decide.Request
}

// chosen is the place of the request in whose line a WaitAll stands.
func (w *waiter) chosen() int {
	return slices.IndexFunc(w.choices, func(c Choice) bool { return c.Asked == w.asked })
}

// WaitAll blocks until the joint's Try is admitted.
func (s *Lines) WaitAll(ctx context.Context, choices []Choice, joint Joint) error {
	for i := range choices {
		if err := CheckSuspended(&choices[i].Req); err != nil {
			return err
		}
	}
	w := &waiter{ctx: ctx, joint: joint, choices: choices, done: make(chan struct{})}
	s.mu.Lock()
	// Nothing has refused it yet, so it joins a line that there is, or else that of a limit which can refuse.
	i := slices.IndexFunc(choices, func(c Choice) bool { return s.find(c.Req.StateID(), c.Asked) != nil })
	if i < 0 {
		i = max(slices.IndexFunc(choices, func(c Choice) bool { return c.Req.CanRefuse() }), 0)
	}
	s.arrivals++
	w.arrival, w.asked, w.Req = s.arrivals, choices[i].Asked, choices[i].Req
	s.join(w)
	s.mu.Unlock()
	return s.await(w)
}

// askForEach tries the WaitAll calls at the front, and moves each that is refused to the line of the cause.
func (n *line) askForEach() {
	type attempt struct {
		*decide.Call
		admitted bool
		err      error
	}
	group := slices.DeleteFunc(n.group(), n.moveToSleepingLine)
	attempts, changes := make([]attempt, len(group)), n.changes
	n.unlocked(func() {
		var callers sync.WaitGroup
		for i, w := range group {
			a := &attempts[i]
			callers.Go(func() { a.Call, a.admitted, a.err = w.joint.Try() })
		}
		callers.Wait()
	})

	for i, w := range group {
		switch a := &attempts[i]; {
		case a.err != nil:
			mayHaveRun := slices.ContainsFunc(a.Results, func(r decide.Result) bool { return r.MayHaveRun })
			n.fail(group[i:i+1], decide.Result{Err: a.err, MayHaveRun: mayHaveRun}, a.Results != nil && a.Results[w.chosen()].Err != nil)
		case a.admitted:
			if w.ended {
				w.joint.Undo()
			}
			n.hear(w, a.Reqs, a.Results)
			w.end(nil)
		case !w.ended:
			n.hear(w, a.Reqs, a.Results)
			// The new line may not have been there to hear of a change that overtook the refusal.
			if n.moveToCause(w, a.Reqs, a.Results); w.line != n && n.changes != changes {
				w.line.changed = true
			}
		}
	}
	if len(group) > 0 {
		n.resize(!slices.ContainsFunc(attempts, func(a attempt) bool { return !a.admitted }))
	}
}

// hear takes in the answer that a WaitAll got for this line's request, unless it has a later one.
func (n *line) hear(w *waiter, reqs []decide.Request, results []decide.Result) {
	i := w.chosen()
	if a, last := &results[i].Answer, &n.last.res.Answer; a.At != last.At || a.Report[0] >= last.Report[0] || !a.Fits {
		n.last, n.failed = answered{req: reqs[i], res: results[i], at: time.Now()}, false
	}
	w.Req = reqs[i]
	n.checkTurns(false)
	n.newFront()
}

func (n *line) moveToCause(w *waiter, reqs []decide.Request, results []decide.Result) {
	cause, longest := 0, time.Duration(-1)
	for i := range reqs {
		if d := n.decider.Explain(&reqs[i], &results[i], reqs[i].Cost); !decide.Passes(&reqs[i], &results[i]) && d.RetryAfter > longest {
			cause, longest = i, d.RetryAfter
		}
	}
	if err := CheckSuspended(&reqs[cause]); err != nil {
		w.end(err)
	} else {
		n.move(w, w.choices[cause]).hear(w, reqs, results)
	}
}

// moveToSleepingLine spares a WaitAll the trip if another line's last answer refuses it, and keeps it from
// passing an earlier waiter who sleeps there.
func (n *line) moveToSleepingLine(w *waiter) (moved bool) {
	for _, c := range w.choices {
		other := n.find(c.Req.StateID(), c.Asked)
		if other == nil || other == n || other.queue.Len() == 0 {
			continue
		}
		front := waiterAt(other.queue.Front())
		there := &waiter{asked: c.Asked, Admission: front.Admission, joint: w.joint}
		if other.untilWorthAsking(there) > 0 || front.arrival < w.arrival && other.untilWorthAsking(front) > 0 {
			n.move(w, c)
			return true
		}
	}
	return false
}

func (n *line) move(w *waiter, c Choice) *line {
	if n.find(c.Req.StateID(), c.Asked) == n {
		return n
	}
	n.dequeue(w)
	w.asked, w.Req = c.Asked, c.Req
	return n.join(w)
}
