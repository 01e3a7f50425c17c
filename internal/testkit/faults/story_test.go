package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/redislimit/redislimit"
)

const (
	storyLimit  = 10
	storyLength = 6
	// poolLimit is more than a story can use, since a member's exact share isn't the point here.
	poolLimit = 1000
)

// A story is a few calls, one after another, on two limits that nothing else
// uses. So every answer is known in advance, and a call that ran twice can't hide
// among other callers' failures. It ends at the first call that Redis doesn't
// decide, since that call may or may not have run.
type story struct {
	random   *rand.Rand
	accounts [2]account
	moves    []func(*story) *step // the kinds of call that suit its limits
	history  []string
	over     bool

	settleable *redislimit.Decision // the first account's latest charge, if nothing has followed it
	permits    []*redislimit.Permit
	toRepeat   *step // a failed call that is safe to make again
}

// An account is one of a story's limits, and what Redis should hold for it.
type account struct {
	redislimit.Request
	state
	orElse  []state // what it holds if the story's last call ran after all
	charged int64   // all that the story may have charged, whatever was given back
}

type state struct {
	used    int64
	blocked bool
	pool    bool // a FairShare's
}

func (s state) remaining() int64 {
	switch {
	case s.blocked:
		return 0
	case s.pool:
		return storyLimit
	}
	return max(storyLimit-s.used, 0)
}

func (s state) plus(cost int64) state {
	s.used += cost
	return s
}

func (s state) withBlock(blocked bool) state {
	s.blocked = blocked
	return s
}

func (s state) matches(d redislimit.Decision) bool {
	if s.pool {
		d.Remaining = min(d.Remaining, storyLimit)
	}
	return d.Used == s.used && d.Remaining == s.remaining() && d.Blocked == (s.blocked && !d.Allowed)
}

// A step is a call, and what it should do.
type step struct {
	name       string
	run        func(context.Context, limiter) (redislimit.Decision, error)
	after      []state // of the first account, or of both
	decides    bool    // it returns a decision
	allowed    bool
	repeatable bool
}

func newStory(random *rand.Rand, keys []string) *story {
	s := &story{random: random, moves: rateMoves}
	for i := range s.accounts {
		limit := pick(random, algorithms)(fresh(), storyLimit)
		if random.IntN(len(algorithms)+1) == 0 {
			limit, s.accounts[i].pool = pool(fresh(), poolLimit).For(user, 1), true
		}
		s.accounts[i].Request = redislimit.Request{Key: pick(random, keys), Limit: limit}
	}
	switch first := &s.accounts[0]; random.IntN(8) {
	case 0:
		first.Limit, s.moves = redislimit.Concurrency(fresh(), storyLimit, time.Hour), permitMoves
		first.pool = false
	case 1, 2:
		for i := range s.accounts {
			s.accounts[i].Limit = s.accounts[i].Limit.OnFailure(redislimit.FailLocal(1))
		}
	case 3:
		s.accounts[1].Key = first.Key
	}
	return s
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// next draws a call that suits the story so far.
func (s *story) next() *step {
	for {
		if st := pick(s.random, s.moves)(s); st != nil {
			return st
		}
	}
}

// record takes in a step's result. It returns an error if Redis's answer was wrong.
func (s *story) record(st *step, d redislimit.Decision, err error) error {
	s.history = append(s.history, fmt.Sprintf("%s (allowed %t, degraded %t, error %v)", st.name, d.Allowed, d.Degraded, err))
	decided := err == nil && !degraded(d)
	s.over = !decided || len(s.history) == storyLength
	if err != nil && st.repeatable {
		s.toRepeat = st
	}

	var wrong error
	if decided && st.decides && (d.Allowed != st.allowed || d.Allowed == (d.RetryAfter > 0)) {
		wrong = fmt.Errorf("want Allowed %t, got %+v", st.allowed, d)
	}
	for i, after := range st.after {
		a, part := &s.accounts[i], d
		if len(d.Parts) > 0 {
			part = d.Parts[i]
		}
		a.charged += max(after.used-a.used, part.Cost)
		if !decided {
			// FailLocal may have admitted what Redis would refuse, and charges it later.
			a.orElse = []state{after, a.plus(part.Cost)}
			continue
		}
		a.state = after
		if st.decides && !after.matches(part) {
			wrong = fmt.Errorf("want %+v, got %+v", after, part)
		}
	}
	if wrong != nil {
		s.over = true
		return fmt.Errorf("%v: %w", s, wrong)
	}
	return nil
}

func degraded(d redislimit.Decision) bool {
	return d.Degraded || slices.ContainsFunc(d.Parts, degraded)
}

// check returns an error unless a look at an account shows what the story left there.
func (a account) check(d redislimit.Decision, data fate) error {
	possible := append([]state{a.state}, a.orElse...)
	switch {
	case data == dataKept && !slices.ContainsFunc(possible, func(s state) bool { return s.matches(d) }):
		return fmt.Errorf("want one of %+v, got %+v", possible, d)
	case d.Used > a.charged:
		return fmt.Errorf("calls for %d units left %+v", a.charged, d)
	}
	return nil
}

func (s *story) String() string {
	return fmt.Sprintf("on %v and %v, %q", s.accounts[0].Limit, s.accounts[1].Limit, s.history)
}
