package decide

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/redislimit/redislimit/internal/engine/cache"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// refusals is the layer that repeats refusals.
type refusals struct {
	decider *Decider
	calls   *cache.Cache[uint64, *refusal] // by a hash of the call's states
	// changes counts this replica's changes to each state. States that share a counter only cost a trip.
	changes [4096]atomic.Uint64
}

// A refusal is a refused call, and its results.
type refusal struct {
	Call
	changes  uint64        // to its states, before it left
	answered time.Duration // the decider's age
}

func newRefusals(d *Decider) *refusals {
	if d.RefusalAge == 0 {
		return nil
	}
	return &refusals{decider: d, calls: cache.New[uint64, *refusal](d.MaxKeys, d.age, nil)}
}

func (r *refusals) run(ctx context.Context, c *Call) error {
	d, op, reqs, results := r.decider, &c.Operation, c.Reqs, c.Results
	if op.Verb.Frees() || op.Verb == script.Block || op.Verb == script.Force {
		// Counting before and after catches the refusals that are on their way meanwhile.
		r.count(reqs, 1)
		defer r.count(reqs, 1)
	}
	if !op.Verb.MayRefuse() || op.NoPenalty || op.Permit != 0 {
		return d.decide(ctx, *c)
	}

	id, changes := r.count(reqs, 0)
	asked := d.age()
	if known, ok := r.calls.Get(id, asked); ok && known.changes == changes && known.isFor(c) {
		for i := range copy(results, known.Results) {
			results[i].Age = max(asked-known.answered, 0)
		}
		return nil
	}
	if err := d.decide(ctx, *c); err != nil || c.AllPass() {
		return err
	}

	var wait time.Duration
	known := &refusal{c.clone(), changes, d.age()}
	for i := range reqs {
		e := d.Explain(&reqs[i], &results[i], op.Needed(&reqs[i]))
		if e.Degraded {
			return nil
		}
		known.Reqs[i], wait = reqs[i].detached(), max(wait, e.RetryAfter)
	}
	// The wait is counted from before the call left, so that it ends no later than in Redis.
	r.calls.Put(id, known, asked+min(wait, d.RefusalAge))
	return nil
}

// count adds to the changes of the requests' states. It returns a hash of the states, and all their changes.
func (r *refusals) count(reqs []Request, add uint64) (id, changes uint64) {
	for i := range reqs {
		hash := reqs[i].keyHash()
		counter := &r.changes[hash%uint64(len(r.changes))]
		if add > 0 {
			counter.Add(add)
		}
		id, changes = id*31+hash+uint64(reqs[i].Limit.MemberID), changes+counter.Load()
	}
	return id, changes
}

func (r *refusal) isFor(c *Call) bool {
	same := r.Verb == c.Verb && len(r.Reqs) == len(c.Reqs)
	for i := 0; same && i < len(r.Reqs); i++ {
		same = r.Reqs[i].sameAs(&c.Reqs[i]) && r.Reqs[i].Cost == c.Reqs[i].Cost
	}
	return same
}

func (r *refusals) close() {
	if r != nil {
		r.calls.Close()
	}
}
