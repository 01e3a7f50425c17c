package simulation

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/conformance"
	"github.com/redislimit/redislimit/internal/testkit/model"
)

// An override bans a key under a limit for a while, or gives it one plan's numbers. Every replica has it.
type override struct {
	span
	key  string
	plan model.Limit
	ban  bool
}

func (s scenario) drawOverride(r *rand.Rand) override {
	from := s.start.Add(upTo(r, periodsOfCalls*s.period))
	plans := pick(r, s.plans...)
	return override{span{from, from.Add(upTo(r, s.period))}, pick(r, s.keys...), pick(r, plans...), len(plans) == 1 || oneIn(r, 3)}
}

// Override implements [redislimit.Overrides].
func (s scenario) Override(key string, limit redislimit.Limit) redislimit.Limit {
	switch o, ok := s.overrideAt(key, limit.Name(), s.clock.now()); {
	case !ok:
		return limit
	case o.ban:
		return limit.Ban(s.banEnd(o))
	default:
		return limit.Resize(o.plan.N, o.plan.Max())
	}
}

func (s scenario) overrideAt(key, name string, t time.Time) (override, bool) {
	for _, o := range s.overrides {
		if o.key == key && o.plan.Name == name && o.overlaps(instant(t)) {
			return o, true
		}
	}
	return override{}, false
}

// banEnd returns the first time after an override, on the replicas' clock.
func (s scenario) banEnd(o override) time.Time { return o.to.Add(time.Microsecond - s.clock.skew) }

// apply does to the model's limit what Override does to the real one.
func (s scenario) apply(o override, l model.Limit) model.Limit {
	if o.ban {
		l.BannedUntil = s.banEnd(o)
		return l
	}
	return l.Resize(o.plan.N, o.plan.Max())
}

// overridden returns a call with the limits that are in force at a time.
func (s scenario) overridden(call model.Call, t time.Time) model.Call {
	call.Requests = slices.Clone(call.Requests)
	for i, r := range call.Requests {
		if o, ok := s.overrideAt(r.Key, r.Limit.Name, t); ok {
			call.Requests[i].Limit = s.apply(o, r.Limit)
		}
	}
	return call
}

// plansOf returns all the numbers that a limit may be called with.
func (s scenario) plansOf(l model.Limit) []model.Limit {
	return s.plans[slices.IndexFunc(s.plans, func(plans []model.Limit) bool { return plans[0].Name == l.Name })]
}

// overridesDuring returns how many overrides a call's keys had while it lasted.
func (s scenario) overridesDuring(call *record) (count int64) {
	for _, o := range s.overrides {
		if o.overlaps(call.span) && len(call.indexesOn(model.StateOf(o.key, o.plan))) > 0 {
			count++
		}
	}
	return count
}

func (k *storedKey) mayBeBanned(during span) bool {
	return slices.ContainsFunc(k.overrides, func(o override) bool {
		return o.ban && model.StateOf(o.key, o.plan) == k.state && o.overlaps(during)
	})
}

// takeLimitsFromAnswer is for a wait, whose limits may have changed while it lasted.
func (c *record) takeLimitsFromAnswer() {
	for i, d := range conformance.PartsOf(c.Decision) {
		c.Requests[i].Limit = d.Limit
	}
}

// checkBan checks the decision on a request whose limit was banned when the call began.
func (c *checker) checkBan(call *record, r model.Request, d model.Decision) {
	c.seen[bans]++
	left := r.Limit.BannedUntil.Add(c.clock.skew).Sub(call.to)
	switch {
	case d.Allowed || !d.Blocked || d.Remaining > 0:
		c.failf(call, neverMore, "%s is banned", r.Key)
	case d.RetryAfter < left || call.takes() && d.RetryAfter > max(left, time.Microsecond):
		c.failf(call, trueNumbers, "the ban ends in %v", left)
	case call.takes() && len(call.Requests) == 1 && !call.from.Equal(call.to):
		c.failf(call, inTime, "a ban needs no trip")
	}
}
