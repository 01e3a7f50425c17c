package conformance

import (
	"math/big"
	"math/rand/v2"
	"time"

	"github.com/redislimit/redislimit/internal/testkit/model"
)

// A use is an admitted call, at the cost that it was last settled at.
type use struct {
	id    string
	at    time.Time
	delay time.Duration
	cost  int64
}

// spans needs no model. A greedy caller takes all it can and gives much of it
// back, and what it kept must be within the limit in every span of time.
func spans(s *session, r *rand.Rand) {
	s.model = nil
	algorithm := pick(r, model.FixedWindow, model.SlidingLog, model.SlidingWindow, model.TokenBucket, model.TokenBucket, model.LeakyBucket)
	l := randomLimit(r, "greedy", algorithm, randomPeriod(r))
	l.FromFirst = false

	var uses []use
	for range 80 {
		if len(uses) > 0 && oneIn(r, 3) {
			u := &uses[len(uses)-int(between(r, 1, int64(min(len(uses), 8))))]
			u.cost = pick(r, 0, r.Int64N(u.cost+1))
			s.do(model.Call{Verb: model.Settle, Of: u.id, Cost: u.cost})
			continue
		}
		if oneIn(r, 3) {
			s.advance(randomPause(r, l))
		}
		c := single(pick(r, model.AllowN, model.AllowAll, model.AllowUpTo), model.Request{Key: "k", Limit: l, Cost: randomCost(r, l)})
		c.ID = s.nextID()
		if d := s.do(c); d.Allowed {
			uses = append(uses, use{c.ID, s.now, d.Delay, d.Cost})
		}
	}

	if len(uses) == 0 {
		s.failf("a new key admits any cost up to Max")
	}
	for i, first := range uses {
		var kept int64
		for _, last := range uses[i:] {
			if kept += last.cost; !within(l, first.at, last.at, kept) {
				s.failf("the calls from %s to %s kept %d units", first.id, last.id, kept)
			}
		}
	}
	if algorithm == model.LeakyBucket {
		checkPace(s, l, uses)
	}
}

// within reports whether a limit permits so many units from one instant to another.
func within(l model.Limit, from, to time.Time, units int64) bool {
	switch window := l.Per.Microseconds(); {
	case l.IsBucket():
		return drains(l, units-l.Burst, to.Sub(from))
	case l.Algorithm == model.FixedWindow:
		return units <= l.N || from.UnixMicro()/window != to.UnixMicro()/window
	default:
		return units <= l.N || to.Sub(from) >= l.Per
	}
}

// checkPace checks that callers who wait out their Delay leave no faster than the rate.
func checkPace(s *session, l model.Limit, uses []use) {
	var before use
	for _, u := range uses {
		if u.cost == 0 {
			continue
		}
		// The earlier call's Delay was rounded up, by less than a microsecond.
		if gap := u.at.Add(u.delay).Sub(before.at.Add(before.delay)); before.cost > 0 && !drains(l, before.cost, gap+time.Microsecond) {
			s.failf("%s leaves %v after %s, which kept %d units", u.id, gap, before.id, before.cost)
		}
		before = u
	}
}

// drains reports whether a bucket drains so many units in d.
func drains(l model.Limit, units int64, d time.Duration) bool {
	return big.NewRat(units, l.N).Cmp(big.NewRat(int64(d), int64(l.Per))) <= 0
}
