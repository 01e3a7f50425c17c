package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/redislimit/redislimit/internal/testkit/conformance"
	"github.com/redislimit/redislimit/internal/testkit/model"
)

// A storedKey is one key under one limit, and the calls that touched it.
type storedKey struct {
	*checker
	state    model.State
	plans    []model.Limit
	redisKey string  // the start of it
	parts    []*part // in the order that they began
	resets   []*part // those that may have run
	lifts    []*part // the same, and the Unblocks
}

// A part is a call's share of one stored key.
type part struct {
	*record
	limit   model.Limit
	indexes []int          // which of the call's requests it is, or of those that the call corrects
	cost    int64          // what those asked for
	d       model.Decision // the first one's
	source  source
	ran     []time.Time // when Redis may have run it

	// mayLoseRace is set if it was refused, but may have been charged and given back: its call had
	// keys on several shards, or a fault kept the replica from learning that they share one.
	mayLoseRace bool
}

// A source is what answered a part.
type source int

const (
	byRedis     source = iota // in a script that ran during the call
	byMemory                  // a remembered refusal
	maybeLeased               // Redis or a lease: a caller can't tell
	afterWait                 // Redis, at some time during the wait
	byBan                     // the replica, with no trip
	byMode                    // the failure mode
	unanswered                // nothing, so it may or may not have run
)

func (c *checker) storedKeys() (keys []*storedKey) {
	for _, name := range c.keys {
		for _, plans := range c.plans {
			k := &storedKey{checker: c, state: model.StateOf(name, plans[0]), plans: plans}
			k.redisKey = fmt.Sprintf("{%s}:%s:", name, plans[0].Name)
			for _, call := range c.history {
				if indexes := call.indexesOn(k.state); len(indexes) > 0 && !call.isInvalid() {
					k.parts = append(k.parts, k.newPart(call, indexes))
				}
			}
			neverRan := func(p *part) bool { return p.source != byRedis && !p.mayHaveRun() }
			if !k.isPool() { // a member's Reset leaves its units in the pool
				k.resets = slices.DeleteFunc(k.all(model.Reset), neverRan)
			}
			k.lifts = slices.DeleteFunc(k.all(model.Reset, model.Unblock), neverRan)
			keys = append(keys, k)
		}
	}
	return keys
}

func (k *storedKey) newPart(c *record, indexes []int) *part {
	p := &part{record: c, limit: c.requests()[indexes[0]].Limit, indexes: indexes, cost: c.costOn(k.state), d: c.Decision}
	if c.Err == nil && c.decides() {
		p.d = conformance.PartsOf(c.Decision)[indexes[0]]
	}
	sent := c.span
	if (c.goesOn() || c.waits()) && c.leftEarly() {
		sent = sent.widen(0, afterLeaving)
	}
	p.ran = c.replica.link.ran(sent, k.redisKey)
	// A shadow hides its errors, and doesn't try again what seemed to work.
	hidesErrors := p.limit.Shadow && c.corrects() && (!c.replica.link.healthy(c.span) ||
		slices.ContainsFunc(k.parts, func(earlier *part) bool { return earlier.of == c.of && earlier.source == unanswered }))
	switch {
	case c.takes() && p.limit.IsBanned() && c.Err == nil:
		p.source = byBan
	case c.Err != nil || hidesErrors:
		p.source = unanswered
	case p.d.Degraded:
		p.source = byMode
	case c.waits():
		p.source = afterWait
	case p.d.Allowed && p.mayLease():
		p.source = maybeLeased
	case c.takes() && !c.Decision.Allowed && c.replica.refusalAge > 0 &&
		(c.from.Equal(c.to) || p.mayLease() && !slices.ContainsFunc(p.ran, p.d.At.Equal)): // after a lease was refused
		p.source = byMemory
	}

	if p.source == byRedis {
		p.ran = slices.DeleteFunc(p.ran, c.to.Before)
	}
	twoSteps := (k.shards > 1 || !c.replica.link.healthy(c.span)) && len(indexes) < len(c.Requests)
	p.mayLoseRace = twoSteps && p.source == byRedis && !c.Decision.Allowed && len(p.ran) > 1
	return p
}

// mayLease reports whether a part may buy a lease or be served by one.
func (p *part) mayLease() bool {
	plain := p.Verb == model.AllowN || (p.Verb == model.AllowAll || p.Verb == model.AcquireAll) && len(p.indexes) == len(p.Requests)
	return plain && p.cost > 0 && p.replica.leases(p.limit)
}

// leases reports whether WithLease applies to a limit on this replica.
func (r *replica) leases(l model.Limit) bool {
	return r.leaseUnits > 0 && !l.Shadow && l.Penalty == 0 &&
		slices.Contains([]model.Algorithm{model.TokenBucket, model.FixedWindow, model.Quota}, l.Algorithm)
}

// when returns the span in which a part had its effect in Redis, if it had one.
func (p *part) when() span {
	switch {
	case p.isDirect() && !p.mayLoseRace:
		return instant(p.d.At)
	case len(p.ran) == 0:
		return p.span
	}
	return span{slices.MinFunc(p.ran, time.Time.Compare), slices.MaxFunc(p.ran, time.Time.Compare)}
}

// isDirect reports whether a part's numbers are Redis's own, from the script that decided it.
func (p *part) isDirect() bool { return p.source == byRedis && p.decides() }

// mayHaveRun reports whether a part may have had an effect in Redis.
func (p *part) mayHaveRun() bool { return len(p.ran) > 0 }

// mayTryTwice reports whether a part may have started its penalty in a script before the one that
// answered it: a look at several shards, or a try in which another request had the wrong period.
func (p *part) mayTryTwice() bool { return p.limit.Penalty > 0 && len(p.indexes) < len(p.Requests) }

// fits reports whether an answered part alone would pass.
func (p *part) fits() bool { return p.d.Allowed && !p.d.Shadowed }

// admitted reports whether a part was answered, and used its units.
func (p *part) admitted() bool { return p.takes() && p.Err == nil && p.Decision.Allowed && p.fits() }

// counted reports whether a part is a Charge that succeeded.
func (p *part) counted() bool { return p.Verb == model.Charge && p.Err == nil }

// needs returns the fewest units that must be free for a part to fit.
func (p *part) needs() int64 {
	if p.Verb == model.AllowUpTo {
		return min(p.cost, 1)
	}
	return p.cost
}

// requests returns the call's requests, or those of the call that it corrects.
func (c *record) requests() []model.Request {
	if c.corrects() {
		return c.of.Requests
	}
	return c.Requests
}

// indexesOn returns which of those requests touch a state.
func (c *record) indexesOn(state model.State) (indexes []int) {
	for i, r := range c.requests() {
		skipped := c.corrects() && (c.Part != i && c.Part != model.Whole || (c.Verb == model.Release) != (r.Limit.Algorithm == model.Concurrency))
		if model.StateOf(r.Key, r.Limit) == state && !skipped {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// costOn returns the units that a call asks of a state.
func (c *record) costOn(state model.State) (cost int64) {
	for _, i := range c.indexesOn(state) {
		switch {
		case c.Verb == model.Peek || c.Verb == model.Acquire:
			cost++
		case c.Verb.HasParts():
			cost += max(c.Requests[i].Cost, 1)
		case c.decides():
			cost += c.Requests[i].Cost
		}
	}
	return cost
}

func (c *record) sharesStateWith(other *record) bool {
	return slices.ContainsFunc(other.requests(), func(r model.Request) bool {
		return len(c.indexesOn(model.StateOf(r.Key, r.Limit))) > 0
	})
}

func (k *storedKey) isPool() bool { return k.plans[0].Algorithm == model.FairShare }

// hasMemberOf reports whether a block of one part's caller is a block of the other's.
func (p *part) hasMemberOf(other *part) bool { return p.limit.Member == other.limit.Member }

// all returns the key's parts that have one of some verbs.
func (k *storedKey) all(verbs ...model.Verb) (parts []*part) {
	for _, p := range k.parts {
		if slices.Contains(verbs, p.Verb) {
			parts = append(parts, p)
		}
	}
	return parts
}

// corrections returns the Settles or Releases of one of a part's requests, in order.
func (k *storedKey) corrections(of *part, index int) []*part {
	return slices.DeleteFunc(k.all(model.Settle, model.Release), func(p *part) bool {
		return p.of != of.record || !slices.Contains(p.indexes, index)
	})
}
