package faults

import (
	"context"
	"fmt"

	"github.com/redislimit/redislimit"
)

// The calls that a story draws from. Each returns nil if it doesn't suit the story so far.
var (
	rateMoves = []func(*story) *step{
		(*story).allow, (*story).allow, (*story).allowUpTo, (*story).allowAll, (*story).allowAll, (*story).wait, (*story).waitAll,
		(*story).settle, (*story).settle, (*story).peek, (*story).reset, (*story).block, (*story).unblock, (*story).charge,
	}
	permitMoves = []func(*story) *step{(*story).acquire, (*story).acquireAll, (*story).waitAll, (*story).release, (*story).peek}
)

func (s *story) cost() int64 { return 1 + s.random.Int64N(storyLimit/2) }

// charging returns a step that takes a cost from each of the first accounts, if all of them fit.
func (s *story) charging(name string, costs []int64, run func(context.Context, limiter) (redislimit.Decision, error)) *step {
	st := &step{name: fmt.Sprint(name, costs), run: run, decides: true, allowed: true}
	for i, cost := range costs {
		st.allowed = st.allowed && cost <= s.accounts[i].remaining()
	}
	for i, cost := range costs {
		if !st.allowed {
			cost = 0
		}
		st.after = append(st.after, s.accounts[i].plus(cost))
	}
	s.settleable = nil
	return st
}

// changing returns a step that leaves the first account in a state, and decides nothing.
func (s *story) changing(name string, after state, run func(context.Context, limiter) error) *step {
	return &step{name: name, after: []state{after}, run: func(ctx context.Context, l limiter) (redislimit.Decision, error) {
		return redislimit.Decision{}, run(ctx, l)
	}}
}

func (s *story) requests(costs []int64) []redislimit.Request {
	requests := make([]redislimit.Request, len(costs))
	for i, cost := range costs {
		requests[i] = s.accounts[i].Request
		requests[i].Cost = cost
	}
	return requests
}

func (s *story) allow() *step {
	a, cost := s.accounts[0], s.cost()
	return s.charging("AllowN", []int64{cost}, func(ctx context.Context, l limiter) (redislimit.Decision, error) {
		d, err := l.AllowN(ctx, a.Key, a.Limit, cost)
		if d.Allowed {
			s.settleable = &d
		}
		return d, err
	})
}

func (s *story) allowUpTo() *step {
	a, most := s.accounts[0], s.cost()
	fits := max(min(most, a.remaining()), 1)
	return s.charging("AllowUpTo", []int64{fits}, func(ctx context.Context, l limiter) (redislimit.Decision, error) {
		return l.AllowUpTo(ctx, a.Key, a.Limit, most)
	})
}

func (s *story) allowAll() *step {
	costs := []int64{s.cost(), s.cost()}
	return s.charging("AllowAll", costs, func(ctx context.Context, l limiter) (redislimit.Decision, error) {
		return l.AllowAll(ctx, s.requests(costs)...)
	})
}

// passesAtOnce reports whether a wait for a cost would end without sleeping.
func (a account) passesAtOnce(cost int64) bool {
	return cost <= a.remaining() && (a.used == 0 || a.Limit.Algorithm() != redislimit.AlgorithmLeakyBucket)
}

func (s *story) wait() *step {
	a, cost := s.accounts[0], s.cost()
	if !a.passesAtOnce(cost) {
		return nil
	}
	return s.charging("WaitN", []int64{cost}, func(ctx context.Context, l limiter) (redislimit.Decision, error) {
		return l.WaitN(ctx, a.Key, a.Limit, cost)
	})
}

func (s *story) waitAll() *step {
	costs := []int64{1, s.cost()} // the first may be a permit
	if !s.accounts[0].passesAtOnce(costs[0]) || !s.accounts[1].passesAtOnce(costs[1]) {
		return nil
	}
	return s.charging("WaitAll", costs, func(ctx context.Context, l limiter) (redislimit.Decision, error) {
		return s.keep(l.WaitAll(ctx, s.requests(costs)...))
	})
}

func (s *story) charge() *step {
	a, cost := s.accounts[0], 2*s.cost()
	s.settleable = nil
	return &step{
		name: fmt.Sprint("Charge ", cost), after: []state{a.plus(cost)}, decides: true, allowed: true,
		run: func(ctx context.Context, l limiter) (redislimit.Decision, error) {
			return l.Charge(ctx, a.Key, a.Limit, cost)
		},
	}
}

func (s *story) settle() *step {
	d, cost := s.settleable, s.cost()-1
	if d == nil {
		return nil
	}
	s.settleable = nil
	st := s.changing(fmt.Sprint("Settle to ", cost), s.accounts[0].plus(cost-d.Cost), func(ctx context.Context, l limiter) error {
		return l.Settle(ctx, d, cost)
	})
	st.repeatable = true
	return st
}

func (s *story) peek() *step {
	a := s.accounts[0]
	return &step{
		name: "Peek", after: []state{a.state}, decides: true, allowed: a.remaining() > 0,
		run: func(ctx context.Context, l limiter) (redislimit.Decision, error) { return l.Peek(ctx, a.Key, a.Limit) },
	}
}

func (s *story) reset() *step {
	a := s.accounts[0]
	s.settleable = nil
	after := a.withBlock(false)
	if !a.pool { // a member's units stay in the pool
		after.used = 0
	}
	return s.changing("Reset", after, func(ctx context.Context, l limiter) error { return l.Reset(ctx, a.Key, a.Limit) })
}

func (s *story) block() *step {
	a := s.accounts[0]
	return s.changing("Block", a.withBlock(true), func(ctx context.Context, l limiter) error {
		return l.Block(ctx, a.Key, a.Limit, day)
	})
}

func (s *story) unblock() *step {
	a := s.accounts[0]
	return s.changing("Unblock", a.withBlock(false), func(ctx context.Context, l limiter) error { return l.Unblock(ctx, a.Key, a.Limit) })
}

func (s *story) keep(permit *redislimit.Permit, d redislimit.Decision, err error) (redislimit.Decision, error) {
	if permit != nil {
		s.permits = append(s.permits, permit)
	}
	return d, err
}

func (s *story) acquire() *step {
	a := s.accounts[0]
	return s.charging("Acquire", []int64{1}, func(ctx context.Context, l limiter) (redislimit.Decision, error) {
		return s.keep(l.Acquire(ctx, a.Key, a.Limit))
	})
}

func (s *story) acquireAll() *step {
	costs := []int64{1, s.cost()}
	return s.charging("AcquireAll", costs, func(ctx context.Context, l limiter) (redislimit.Decision, error) {
		return s.keep(l.AcquireAll(ctx, s.requests(costs)...))
	})
}

func (s *story) release() *step {
	if len(s.permits) == 0 {
		return nil
	}
	permit := s.permits[0]
	s.permits = s.permits[1:]
	return s.changing("Release", s.accounts[0].plus(-1), func(ctx context.Context, _ limiter) error { return permit.Release(ctx) })
}
