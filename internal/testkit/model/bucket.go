package model

import (
	"fmt"
	"math/big"
	"slices"
	"time"
)

// A bucket is the meter of TokenBucket, LeakyBucket and a FairShare's pool.
type bucket struct {
	level   *big.Rat  // units, at the time below
	at      time.Time // of the last change
	n       int64     // the rate that it was stored with
	pours   []pour    // oldest first
	members []string  // those who have been charged since it was last empty
}

// A pour is what a bucket remembers of a charge, to bound its refund.
type pour struct {
	id       string
	at       time.Time
	standing *big.Rat // its units, less those given back to it
	mark     *big.Rat // the level just after it, less all given back since
	inexact  bool     // the rate has changed since, or the debt has saturated
}

func newBucket() bucket { return bucket{level: whole(0)} }

// String shows the fractions, where printing the struct would show their addresses.
func (b bucket) String() string {
	s := fmt.Sprint(b.level, b.at, b.n, b.members)
	for _, p := range b.pours {
		s += fmt.Sprintln(p.id, p.at, p.standing, p.mark, p.inexact)
	}
	return s
}

// drained returns how much leaves in d, at n for each of the limit's periods.
func drained(l Limit, n int64, d time.Duration) *big.Rat {
	return new(big.Rat).Mul(whole(n), big.NewRat(int64(d), int64(l.Per)))
}

func (b bucket) levelAt(l Limit, n int64, now time.Time) *big.Rat {
	return larger(whole(0), minus(b.level, drained(l, n, now.Sub(b.at))))
}

// used returns the level that a caller sees: until a call is admitted, the
// faster of its rate and the stored one applies.
func (b bucket) used(l Limit, now time.Time) *big.Rat { return b.levelAt(l, max(b.n, l.N), now) }

func (b bucket) room(l Limit, now time.Time) int64 { return l.Burst - roundUp(b.used(l, now)) }

func (b bucket) until(l Limit, now time.Time, units int64) time.Duration {
	excess := larger(whole(0), minus(b.used(l, now), whole(units)))
	micros := excess.Quo(excess, drained(l, max(b.n, l.N), time.Microsecond))
	return time.Duration(roundUp(micros)) * time.Microsecond
}

func (b bucket) admit(l Limit, now time.Time, c charge) meter {
	return b.rebase(l.N, now, b.used(l, now)).pour(l, c)
}

func (b bucket) surcharge(l Limit, now time.Time, c charge) meter {
	level := b.levelAt(l, b.n, now)
	if level.Sign() == 0 { // an empty bucket is a new one, with no rate of its own
		return b.admit(l, now, c)
	}
	return b.rebase(b.n, now, level).pour(l, c)
}

// rebase returns the bucket at a level that drains at n from now on.
func (b bucket) rebase(n int64, now time.Time, level *big.Rat) bucket {
	if n != b.n {
		b = b.blur()
	}
	if b.level, b.at, b.n = level, now, n; level.Sign() == 0 {
		b.members = nil
	}
	return b
}

// holds reports whether a FairShare's member may have units in the pool.
func (b bucket) holds(l Limit, now time.Time) bool {
	return b.used(l, now).Sign() > 0 && slices.Contains(b.members, l.Member)
}

func (b bucket) without(member string) bucket {
	b.members = slices.DeleteFunc(slices.Clone(b.members), func(m string) bool { return m == member })
	return b
}

// blur marks the refunds of all charges so far as inexact.
func (b bucket) blur() bucket {
	b.pours = slices.Clone(b.pours)
	for i := range b.pours {
		b.pours[i].inexact = true
	}
	return b
}

// pour adds a charge to the level.
func (b bucket) pour(l Limit, c charge) bucket {
	b = b.without(l.Member)
	b.members = append(b.members, l.Member)
	full := plus(b.level, whole(c.units))
	b.level = smaller(full, roundDown(drained(l, b.n, Century)))
	b.pours = append(slices.Clip(b.pours), pour{id: c.id, at: b.at, standing: whole(c.units), mark: b.level})
	if b.level.Cmp(full) < 0 {
		return b.blur()
	}
	return b
}

func (b bucket) refund(l Limit, now time.Time, c charge, units int64) meter {
	i := b.find(c.id)
	if i < 0 {
		return b // it was reset
	}
	stands := func(p pour) bool { return p.standing.Sign() > 0 }
	if l.Algorithm == LeakyBucket && slices.ContainsFunc(b.pours[i+1:], stands) {
		return b
	}
	level := b.levelAt(l, b.n, now)
	most := larger(whole(c.units), b.pours[i].mark)
	if l.Algorithm == FairShare { // a pool keeps no history
		most = whole(c.units)
	}
	bound := minus(most, drained(l, b.n, now.Sub(b.pours[i].at)))
	back := smaller(smaller(whole(units), bound), level)
	if back.Sign() <= 0 {
		return b
	}
	pours := slices.Clone(b.pours)
	pours[i].standing = minus(pours[i].standing, back)
	for j := range pours {
		pours[j].mark = minus(pours[j].mark, back)
	}
	b.pours = pours
	if b = b.rebase(b.n, now, minus(level, back)); l.Algorithm == FairShare && back.Cmp(level) == 0 {
		return b.blur() // an empty pool forgets its charges
	}
	return b
}

func (b bucket) find(id string) int {
	return slices.IndexFunc(b.pours, func(p pour) bool { return p.id == id })
}

func whole(n int64) *big.Rat       { return big.NewRat(n, 1) }
func plus(a, b *big.Rat) *big.Rat  { return new(big.Rat).Add(a, b) }
func minus(a, b *big.Rat) *big.Rat { return new(big.Rat).Sub(a, b) }

func smaller(a, b *big.Rat) *big.Rat { return slices.MinFunc([]*big.Rat{a, b}, (*big.Rat).Cmp) }
func larger(a, b *big.Rat) *big.Rat  { return slices.MaxFunc([]*big.Rat{a, b}, (*big.Rat).Cmp) }

func roundDown(r *big.Rat) *big.Rat { return new(big.Rat).SetInt(new(big.Int).Div(r.Num(), r.Denom())) }

func roundUp(r *big.Rat) int64 {
	n := roundDown(r).Num().Int64()
	if !r.IsInt() {
		n++
	}
	return n
}
