package redislimit

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redislimit/redislimit/internal/engine/cache"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// WithRememberedRefusals repeats a refusal without asking Redis, until its RetryAfter is over and for at
// most maxAge, so that a flood costs Redis almost nothing. It never admits more. What is given up: room
// that another replica makes with Reset or Settle is seen up to maxAge late, and a repeated refusal's
// Remaining is as old as the first. It applies to Allow, AllowN, AllowUpTo and AllowAll, and remembers up
// to [WithMaxKeys] refusals.
func WithRememberedRefusals(maxAge time.Duration) Option {
	return func(o *options) error {
		if maxAge <= 0 {
			return invalid("the remembered refusals' max age is %v, want more than 0", maxAge)
		}
		o.refusalAge = maxAge
		return nil
	}
}

// refusals is the layer that repeats refusals.
type refusals struct {
	limiter *Limiter
	calls   *cache.Cache[uint64, *refusal] // by a hash of the call's states
	// changes counts this replica's changes to each state. States that share a counter only cost a trip.
	changes [4096]atomic.Uint64
}

// A refusal is a refused call, and its results.
type refusal struct {
	call
	changes  uint64        // to its states, before it left
	answered time.Duration // the limiter's age
}

func newRefusals(l *Limiter) *refusals {
	if l.refusalAge == 0 {
		return nil
	}
	return &refusals{limiter: l, calls: cache.New[uint64, *refusal](l.maxKeys, l.age, nil)}
}

func (r *refusals) run(ctx context.Context, c *call) error {
	l, op, reqs, results := r.limiter, &c.operation, c.reqs, c.results
	if op.verb.Frees() || op.verb == script.Block || op.verb == script.Force {
		// Counting before and after catches the refusals that are on their way meanwhile.
		r.count(reqs, 1)
		defer r.count(reqs, 1)
	}
	if !op.verb.MayRefuse() || op.noPenalty || op.permit != 0 {
		return l.decide(ctx, *c)
	}

	id, changes := r.count(reqs, 0)
	asked := l.age()
	if known, ok := r.calls.Get(id, asked); ok && known.changes == changes && known.isFor(c) {
		for i := range copy(results, known.results) {
			results[i].age = max(asked-known.answered, 0)
		}
		return nil
	}
	if err := l.decide(ctx, *c); err != nil || c.allPass() {
		return err
	}

	var wait time.Duration
	known := &refusal{c.clone(), changes, l.age()}
	for i := range reqs {
		var d Decision
		if l.explain(&d, &reqs[i], &results[i], op.needed(&reqs[i])); d.Degraded {
			return nil
		}
		known.reqs[i], wait = reqs[i].detached(), max(wait, d.RetryAfter)
	}
	// The wait is counted from before the call left, so that it ends no later than in Redis.
	r.calls.Put(id, known, asked+min(wait, l.refusalAge))
	return nil
}

// count adds to the changes of the requests' states. It returns a hash of the states, and all their changes.
func (r *refusals) count(reqs []request, add uint64) (id, changes uint64) {
	for i := range reqs {
		hash := reqs[i].keyHash()
		counter := &r.changes[hash%uint64(len(r.changes))]
		if add > 0 {
			counter.Add(add)
		}
		id, changes = id*31+hash+uint64(reqs[i].limit.memberID), changes+counter.Load()
	}
	return id, changes
}

func (r *refusal) isFor(c *call) bool {
	return r.verb == c.verb && slices.EqualFunc(r.reqs, c.reqs, func(a, b request) bool { return a.sameAs(&b) && a.cost == b.cost })
}

func (r *refusals) close() {
	if r != nil {
		r.calls.Close()
	}
}
