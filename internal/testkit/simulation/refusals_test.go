package simulation

import (
	"slices"

	"github.com/redislimit/redislimit/internal/testkit/model"
)

// checkRememberedRefusals checks that a refusal without a trip repeats one that Redis gave this replica, and
// that the replica has no reason to doubt.
func (k *storedKey) checkRememberedRefusals() {
	for _, p := range k.parts {
		if p.source != byMemory || p.fits() || p.limit.Shadow {
			continue
		}
		k.seen[remembered]++
		if !slices.ContainsFunc(k.parts, func(first *part) bool { return k.mayRepeat(first, p) }) {
			k.failf(p.record, neverLess, "it made no trip, and repeats no refusal that still stands")
		}
	}
}

func (k *storedKey) mayRepeat(first, p *part) bool {
	if first.replica != p.replica || !first.isDirect() || first.fits() || first.to.After(p.to) ||
		first.limit != p.limit || first.needs() != p.needs() {
		return false
	}
	// The replica can't tell when in its trip Redis decided.
	promised, repeated := first.d.At.Add(first.d.RetryAfter), p.to.Add(p.d.RetryAfter)
	binds := p.d.RetryAfter == p.Decision.RetryAfter // the other parts only have their old numbers
	if binds && !p.to.Before(promised) || p.from.Sub(first.to) > p.replica.refusalAge ||
		repeated.Sub(promised).Abs() > first.to.Sub(first.from) {
		return false
	}
	return !slices.ContainsFunc(k.all(model.Reset, model.Unblock, model.Settle), func(change *part) bool {
		return change.replica == p.replica && change.hasMemberOf(p) && change.source == byRedis && change.mayHaveRun() && k.makesRoom(change) &&
			change.when().from.After(first.d.At) && change.to.Before(p.from)
	})
}

// makesRoom reports whether a change is a Reset, an Unblock, or the first Settle of a request and to a lower cost.
func (k *storedKey) makesRoom(change *part) bool {
	if change.Verb != model.Settle {
		return true
	}
	i := change.indexes[0]
	of := k.partOf(change.of)
	return of.source != byMode && k.corrections(of, i)[0] == change && change.Cost < of.charged(i)
}

func (k *storedKey) partOf(c *record) *part {
	return k.parts[slices.IndexFunc(k.parts, func(p *part) bool { return p.record == c })]
}
