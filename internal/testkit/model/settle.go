package model

import (
	"cmp"
	"slices"
	"time"
)

// A receipt is an admitted request, at the cost that it was last settled at.
type receipt struct {
	Request
	charges []charge // the call's own, then one for each settling up
}

// charge counts units that were used already, whatever the limit or a block says.
func (m *Model) charge(now time.Time, c Call) (Decision, error) {
	r := c.Requests[0]
	if r.Key == "" || r.Cost < 0 || r.Cost > MaxCount || r.Limit.Algorithm == Concurrency {
		return Decision{}, ErrInvalid
	}
	switch {
	case r.Cost == 0 || r.Limit.IsStateless():
	case r.Limit.Algorithm == FairShare: // a pool changes its rate only when it admits a call
		m.store(r, m.meter(r).surcharge(r.Limit, now, charge{c.ID, r.Cost}))
	default:
		m.store(r, m.meter(r).admit(r.Limit, now, charge{c.ID, r.Cost}))
	}
	m.receipts[c.ID] = []receipt{{r, []charge{{c.ID, r.Cost}}}}
	d := m.look(now, r)
	if r.Limit.Algorithm == FairShare && r.Cost > 0 {
		d = m.lookAsStored(now, r)
	}
	d.Allowed, d.Cost = true, r.Cost
	return d, nil
}

func (m *Model) settle(now time.Time, c Call) (Decision, error) {
	receipts := slices.Clone(m.receipts[c.Of])
	if receipts == nil || c.Cost < 0 || c.Cost > MaxCount || c.Part == Whole && c.Cost != 0 {
		return Decision{}, ErrInvalid
	}
	if c.Part != Whole && receipts[c.Part].Limit.Algorithm == Concurrency {
		return Decision{}, ErrInvalid
	}
	if c.Part != Whole && (receipts[c.Part].Cost == c.Cost || receipts[c.Part].Limit.IsStateless()) {
		return Decision{Cost: c.Cost}, nil
	}
	for i, r := range receipts {
		if c.covers(i) && r.Limit.Algorithm != Concurrency {
			receipts[i] = m.correct(now, r, c)
		}
	}
	m.receipts[c.Of] = receipts
	if c.Part == Whole {
		return Decision{}, nil
	}
	d := m.lookAsStored(now, receipts[c.Part].Request)
	d.Cost = c.Cost
	return d, nil
}

// lookAsStored is look at a bucket's stored rate, since the request's limit may be out of date.
func (m *Model) lookAsStored(now time.Time, r Request) Decision {
	stored := r
	if b, ok := m.meter(r).(bucket); ok && b.n > 0 {
		stored.Limit.N = b.n
	}
	d := m.look(now, stored)
	d.Limit = r.Limit
	return d
}

// correct brings a receipt to the cost that a Settle names.
func (m *Model) correct(now time.Time, r receipt, c Call) receipt {
	if r.Limit.IsStateless() {
		return r
	}
	r.charges = slices.Clone(r.charges)
	if c.Cost > r.Cost {
		extra := charge{c.ID, c.Cost - r.Cost}
		m.store(r.Request, m.meter(r.Request).surcharge(r.Limit, now, extra))
		r.charges, r.Cost = append(r.charges, extra), c.Cost
	}
	for i, ch := range slices.Backward(r.charges) {
		if units := min(ch.units, r.Cost-c.Cost); units > 0 {
			m.store(r.Request, m.meter(r.Request).refund(r.Limit, now, ch, units))
			r.charges[i].units -= units
			r.Cost -= units
		}
	}
	return r
}

func (m *Model) release(now time.Time, c Call) {
	receipts := slices.Clone(m.receipts[c.Of])
	for i, r := range receipts {
		if r.Limit.Algorithm == Concurrency && c.covers(i) {
			receipts[i] = m.correct(now, r, c)
			m.receipts[c.Of] = receipts
		}
	}
}

// Inexact returns the requests for which a Settle or a Charge, just made, leaves the model
// with only an upper bound on what may pass. A bucket may give back less once
// its rate has changed, and may round a debt that has saturated.
func (m *Model) Inexact(c Call) (requests []Request) {
	for i, r := range m.receipts[cmp.Or(c.Of, c.ID)] {
		b, isBucket := m.meter(r.Request).(bucket)
		inexact := func(ch charge) bool {
			j := b.find(ch.id)
			return j >= 0 && b.pours[j].inexact
		}
		if isBucket && c.covers(i) && slices.ContainsFunc(r.charges, inexact) {
			requests = append(requests, r.Request)
		}
	}
	return requests
}
