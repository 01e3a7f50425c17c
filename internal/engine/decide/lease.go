package decide

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/cache"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// hotCalls is how many calls within a lease's max age make a key hot.
const hotCalls = 8

// leases is the layer that hands out units that were paid for ahead.
type leases struct {
	decider *Decider
	states  *cache.Cache[uint64, *lease] // by hash
	hottest atomic.Pointer[lease]        // the last one bought for, which needs no look-up
}

// A lease is one key's recent demand on this replica, and the units bought for it. Times are the decider's age.
type lease struct {
	req Request // calls with other numbers go to Redis

	mu            sync.Mutex
	since         time.Duration // calls and demand are counted from then
	calls, demand int64
	buying        bool
	notBefore     time.Duration // after a purchase that didn't pay
	dropped       bool          // from the cache, so changes no longer reach it

	grant           script.Answer
	left            int64
	bought, expires time.Duration
	timer           *time.Timer
}

func newLeases(d *Decider) *leases {
	if d.LeaseUnits == 0 {
		return nil
	}
	s := &leases{decider: d}
	s.states = cache.New[uint64](d.MaxKeys, d.age, s.drop)
	return s
}

func (s *leases) run(ctx context.Context, c *Call) error {
	if c.Operation == (Operation{Verb: script.Take}) && len(c.Reqs) == 1 && canBeLeased(&c.Reqs[0]) {
		if served, err := s.serve(ctx, c); served {
			return err
		}
	}
	err := s.decider.runUnleased(ctx, c)
	for i := range c.Reqs {
		// A lease must not outlast a reset, a block or a debt that this replica knows of.
		req, res := &c.Reqs[i], &c.Results[i]
		if c.Verb == script.Reset || c.Verb == script.Block || res.Blocked() || c.Verb == script.Force && res.usesUp(req) {
			s.states.Remove(req.Hash())
		}
	}
	return err
}

// canBeLeased leaves out penalties, since other replicas' leases can cause a refusal within the limit.
func canBeLeased(req *Request) bool {
	_, leases := req.Limit.Algorithm.(algorithm.Leaser)
	_, paces := req.Limit.Algorithm.(algorithm.Pacer)
	return leases && !paces && req.Site == InShared && !req.Limit.Shadow && req.Limit.Penalty == 0 && !req.Banned()
}

// serve tries to decide a call by a lease. If it reports false, the call goes to Redis as usual.
func (s *leases) serve(ctx context.Context, c *Call) (served bool, err error) {
	d, req, e, now := s.decider, &c.Reqs[0], s.hottest.Load(), s.decider.age()
	if e == nil || !e.req.sameAs(req) {
		hash, ok := req.Hash(), false
		if e, ok = s.states.Get(hash, now); !ok {
			e = s.states.GetOrPut(hash, &lease{req: req.detached(), since: now}, now, now+2*d.LeaseAge)
		}
		if !e.req.sameAs(req) {
			return false, nil
		}
	}

	e.mu.Lock()
	if now-e.since > d.LeaseAge {
		e.since, e.calls, e.demand = now, 0, 0
	}
	e.calls, e.demand = e.calls+1, min(e.demand+req.Cost, script.MostUnits)
	served = e.handOut(c, now)
	units := min(d.LeaseUnits, e.demand, req.Limit.Max/algorithm.LeaseShare)
	buy := !served && !e.buying && !e.dropped && e.calls >= hotCalls && units >= 2*req.Cost && now >= e.notBefore
	e.buying = e.buying || buy
	e.mu.Unlock()
	if !buy {
		return served, nil
	}
	return s.buy(ctx, e, c, units, now)
}

func (e *lease) handOut(c *Call, now time.Duration) bool {
	cost, res := c.Reqs[0].Cost, &c.Results[0]
	if e.left < cost || now >= e.expires {
		return false
	}
	e.left -= cost
	*res = Result{Answer: e.grant, Age: max(now-e.bought, 0)}
	res.Answer.Rewind(cost, e.left)
	return true
}

// buy pays for units, all or none, and serves a call from them. If Redis fails, the call's failure mode decides.
func (s *leases) buy(ctx context.Context, e *lease, c *Call, units int64, asked time.Duration) (served bool, err error) {
	d, leaser := s.decider, e.req.Limit.Algorithm.(algorithm.Leaser)
	s.end(e)
	op, purchase := Operation{NoPenalty: true, Undo: true, Fallback: NoFallback}, e.req
	purchase.Cost = units
	op.Verb, purchase.Args = leaser.LeaseFor(purchase.Limit.Spec, d.LeaseAge)
	err = d.runUnleased(ctx, &Call{op, []Request{purchase}, c.Results})

	now, grant := d.age(), c.Results[0].Answer
	s.states.Extend(e.req.Hash(), now+2*d.LeaseAge)
	e.mu.Lock()
	e.buying = false
	if grant.Units > 0 {
		// The term is counted from before the purchase left, so that it ends no later than in Redis.
		e.grant, e.left, e.bought = grant, units, now
		e.expires = asked + min(d.LeaseAge, leaser.LeaseTerm(grant.At, grant.Report, purchase.Args))
		if e.dropped {
			e.expires = now
		} else {
			s.hottest.Store(e)
		}
		e.timer = time.AfterFunc(e.expires-now, func() { s.end(e) })
	}
	if served = e.handOut(c, now); !served {
		e.notBefore = now + d.LeaseAge
	}
	e.mu.Unlock()
	if err == nil {
		return served, nil
	}
	return true, d.conclude(ctx, c) // another trip could take the call past its timeout
}

// end gives back what is left.
func (s *leases) end(e *lease) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.timer != nil {
		e.timer.Stop()
	}
	if e.left > 0 {
		unused := Result{Answer: e.grant}
		unused.Answer.Units, e.left = e.left, 0
		s.decider.GiveBackOne(Operation{}, e.req, unused)
	}
}

func (s *leases) drop(e *lease) {
	e.mu.Lock()
	e.dropped = true
	s.hottest.CompareAndSwap(e, nil)
	e.mu.Unlock()
	s.end(e)
}

func (s *leases) close() {
	if s != nil {
		s.states.Close()
	}
}
