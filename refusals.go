package redislimit

import (
	"context"
	"hash/maphash"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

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

// A refusal is the answers to a refused call.
type refusal struct {
	verb              script.Verb
	parts             []part
	answered, expires time.Duration // the limiter's age
}

// A keyCache holds something for the calls that were made most recently. Calls may share an entry's
// place, so its user checks that an entry is the one it wants.
type keyCache[V any] struct {
	*lru.Cache[uint64, V]
	seed maphash.Seed
}

func newKeyCache[V any](size int) *keyCache[V] {
	cache, _ := lru.New[uint64, V](size) // fails only for a size below 1
	return &keyCache[V]{cache, maphash.MakeSeed()}
}

func (c *keyCache[V]) placeOf(parts []part) (place uint64) {
	for i := range parts {
		place = place*31 + maphash.String(c.seed, parts[i].tag)*31 + maphash.String(c.seed, parts[i].limit.name)
	}
	return place
}

// decideOrRecall is decide, for a call whose refusal may be remembered.
func (l *Limiter) decideOrRecall(ctx context.Context, op *operation, parts []part) error {
	if l.refusals == nil || op.verb == script.Look || op.permit != 0 {
		return l.decide(ctx, op, parts)
	}
	place, asked := l.refusals.placeOf(parts), l.age()
	if r, ok := l.refusals.Get(place); ok && asked < r.expires && r.isFor(op.verb, parts) {
		copy(parts, r.parts)
		for i := range parts {
			parts[i].age = max(asked-r.answered, 0)
		}
		return nil
	}

	if err := l.decide(ctx, op, parts); err != nil || allPass(parts) {
		return err
	}
	var wait time.Duration
	for i := range parts {
		p := &parts[i]
		var d Decision
		if l.explain(&d, p, p.least(op.verb)); d.Degraded {
			return nil
		}
		if !p.passes() {
			wait = max(wait, d.RetryAfter)
		}
	}
	// The wait is counted from before the call left, so that it ends no later than in Redis.
	r := &refusal{op.verb, make([]part, len(parts)), l.age(), asked + min(wait, l.refusalAge)}
	copy(r.parts, parts)
	l.refusals.Add(place, r)
	return nil
}

func (r *refusal) isFor(verb script.Verb, parts []part) bool {
	return r.verb == verb && slices.EqualFunc(r.parts, parts, func(a, b part) bool {
		return a.tag == b.tag && a.cost == b.cost && a.limit == b.limit
	})
}
