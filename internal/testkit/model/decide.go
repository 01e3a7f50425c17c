package model

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// PermitHint is the RetryAfter of a full Concurrency limit. The limiter may give less.
const PermitHint = time.Second

// A claim is all that a call asks of one key's limit.
type claim struct {
	Request      // with the costs of its requests added up
	fits    bool // it alone would pass
	outcome Decision
}

// decide answers every call that gives a Decision, but for Settle.
func (m *Model) decide(now time.Time, c Call) (Decision, error) {
	requests, err := normalize(c)
	if err != nil {
		return Decision{}, err
	}
	claims, err := merge(c.Verb, requests)
	if err != nil {
		return Decision{}, err
	}

	admitted := true
	for _, cl := range claims {
		if c.Verb == AllowUpTo {
			cl.Cost = min(cl.Cost, max(m.look(now, cl.Request).Remaining, 1))
		}
		cl.fits = m.fits(now, cl.Request)
		admitted = admitted && (cl.fits || cl.Limit.Shadow)
	}
	for _, cl := range claims {
		cl.outcome = m.conclude(now, c, cl, admitted)
	}

	parts := make([]Decision, len(requests))
	receipts := make([]receipt, len(requests))
	for i, r := range requests {
		parts[i] = claims[StateOf(r.Key, r.Limit)].outcome
		parts[i].Cost = min(parts[i].Cost, r.Cost)
		receipts[i] = receipt{Request{Key: r.Key, Limit: r.Limit, Cost: parts[i].Cost}, []charge{{c.ID, parts[i].Cost}}}
		if c.Verb == AllowUpTo && r.Limit.Shadow {
			parts[i].Cost, parts[i].Shadowed = r.Cost, parts[i].Shadowed || parts[i].Cost < r.Cost
		}
	}
	if admitted && c.Verb != Peek {
		m.receipts[c.ID] = receipts
	}
	if !c.Verb.HasParts() {
		return parts[0], nil
	}
	return Summarize(parts), nil
}

// normalize returns the requests with the costs that they stand for.
func normalize(c Call) ([]Request, error) {
	if len(c.Requests) == 0 || len(c.Requests) > maxRequests {
		return nil, ErrInvalid
	}
	requests := slices.Clone(c.Requests)
	for i := range requests {
		r := &requests[i]
		if c.Verb == Peek || c.Verb == Acquire || c.Verb.HasParts() && r.Cost == 0 {
			r.Cost = 1
		}
		wrongCall := c.Verb == Acquire && r.Limit.Algorithm != Unlimited
		if r.Limit.Algorithm == Concurrency {
			wrongCall = r.Cost != 1 || c.Verb != Peek && c.Verb != Acquire && c.Verb != AcquireAll
		}
		if wrongCall || r.Key == "" || r.Cost < 0 {
			return nil, ErrInvalid
		}
	}
	return requests, nil
}

// merge adds up the requests that share their state.
func merge(v Verb, requests []Request) (map[State]*claim, error) {
	claims := map[State]*claim{}
	for _, r := range requests {
		id := StateOf(r.Key, r.Limit)
		switch cl := claims[id]; {
		case cl == nil:
			claims[id] = &claim{Request: r}
		case cl.Limit != r.Limit:
			return nil, ErrInvalid
		default:
			cl.Cost += r.Cost
		}
		if l := r.Limit; claims[id].Cost > l.Max() && v != AllowUpTo && !l.Shadow && !l.IsStateless() {
			return nil, ErrTooLarge
		}
	}
	return claims, nil
}

// fits reports whether a request alone would pass. A cost of 0 does, unless the key is blocked or in debt.
func (m *Model) fits(now time.Time, r Request) bool {
	if r.Limit.IsStateless() || r.Limit.IsBanned() {
		return r.Limit.Algorithm == Unlimited && !r.Limit.IsBanned()
	}
	if r.OverShare && r.Cost > 0 && m.meter(r).(bucket).holds(r.Limit, now) {
		return false
	}
	return m.blockedFor(now, r) == 0 && r.Cost <= m.meter(r).room(r.Limit, now)
}

// look reports a key's state, and decides nothing.
func (m *Model) look(now time.Time, r Request) Decision {
	d := Decision{Key: r.Key, Limit: r.Limit, At: now}
	switch {
	case r.Limit.Algorithm == Unlimited:
		d.Remaining = math.MaxInt64
	case r.Limit.N == 0:
		d.RefillAfter, d.ResetAfter = r.Limit.Period(), r.Limit.Period()
	default:
		blocked := m.blockedFor(now, r)
		d.Used = r.Limit.Max() - m.meter(r).room(r.Limit, now)
		if w, ok := m.meter(r).(window); ok && (r.Limit.Algorithm == FixedWindow || r.Limit.Algorithm == Quota) {
			d.PeriodEnd = w.expiry(r.Limit, now)
		}
		d.ResetAfter = max(blocked, m.meter(r).until(r.Limit, now, 0))
		if blocked == 0 {
			d.Remaining = max(0, m.meter(r).room(r.Limit, now))
		}
		if d.Remaining < r.Limit.Max() {
			d.RefillAfter = max(blocked, m.meter(r).until(r.Limit, now, r.Limit.Max()-d.Remaining-1))
		}
	}
	if r.Limit.IsBanned() {
		d.Remaining = 0
	}
	return d
}

// conclude charges or penalizes a claim, given the verdict on the whole call.
func (m *Model) conclude(now time.Time, c Call, cl *claim, admitted bool) Decision {
	l, writes := cl.Limit, c.Verb != Peek
	var cost int64
	var delay time.Duration
	switch {
	case writes && l.IsBanned():
		return Decision{Key: cl.Key, Limit: l, RetryAfter: Century, Blocked: true} // it makes no trip
	case writes && cl.fits && admitted && cl.Cost > 0:
		cost = cl.Cost
		if l.Algorithm == Unlimited {
			break
		}
		charged := m.meter(cl.Request).admit(l, now, charge{c.ID, cost})
		if l.Algorithm == LeakyBucket && !l.Shadow {
			// Those ahead leave at the rate that this call stores.
			delay = charged.until(l, now, cost)
		}
		m.store(cl.Request, charged)
	case writes && !cl.fits && cl.Cost > 0 && l.Penalty > 0 && !l.IsStateless() && m.blockedFor(now, cl.Request) == 0:
		m.block(now, cl.Request, l.Penalty)
	}

	d := m.look(now, cl.Request)
	d.Cost, d.Delay = cost, delay
	switch {
	case cl.fits || l.Shadow:
		d.Allowed, d.Shadowed = true, !cl.fits
	case l.IsBanned():
		d.RetryAfter, d.Blocked = Century, true
	case l.N == 0:
		d.RetryAfter = l.Period()
	default:
		own := m.meter(cl.Request).until(l, now, l.Max()-cl.Cost)
		if l.Algorithm == Concurrency {
			own = min(own, PermitHint)
		}
		blocked := m.blockedFor(now, cl.Request)
		d.Blocked, d.RetryAfter = blocked > 0, max(blocked, own)
	}
	return d
}

// Summarize returns the decision of a whole call: that of the part that binds.
func Summarize(parts []Decision) Decision {
	d := slices.MinFunc(parts, tighter)
	d.Parts = parts
	for _, p := range parts {
		d.Delay = max(d.Delay, p.Delay)
		d.Blocked = d.Blocked || p.Blocked
		d.Shadowed = d.Shadowed || p.Shadowed
		d.Degraded = d.Degraded || p.Degraded
	}
	return d
}

// tighter orders parts by how hard they bind. A shadow comes after all others.
func tighter(a, b Decision) int {
	switch {
	case a.Limit.Shadow && !b.Limit.Shadow:
		return 1
	case b.Limit.Shadow && !a.Limit.Shadow:
		return -1
	case a.Allowed && b.Allowed:
		return cmp.Compare(a.Remaining, b.Remaining)
	default:
		return cmp.Compare(b.RetryAfter, a.RetryAfter)
	}
}
