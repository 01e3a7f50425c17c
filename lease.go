package redislimit

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redislimit/redislimit/internal/engine/cache"
	"github.com/redislimit/redislimit/internal/engine/script"
)

const (
	// A lease takes at most this share of a limit, so that one replica can't hoard it.
	leaseShare = 10
	// A key is hot once it has had this many calls within a lease's max age.
	hotCalls = 8
)

// WithLease lets Allow, AllowN and an AllowAll of one key and limit pay for up to units of a hot key at
// once, and hand them out for up to maxAge without asking Redis. Unused units then go back. It applies to
// [TokenBucket], [FixedWindow] and [Quota] limits that have no penalty, and tracks up to [WithMaxKeys] keys.
//
// It never admits more than the limit: a window's lease ends with the window, and a bucket counts leased
// units as if they were all used at the lease's end. What is given up:
//   - A call may be refused though it would fit, by the units that other replicas hold: for each,
//     at most units and at most a tenth of the limit's Max. A bucket also holds back what it drains in
//     maxAge, up to another tenth. While other leases on it run, unused units drain as if used.
//   - A leased call's numbers are estimates, from the time of the lease.
//   - Another replica's Block or Reset, or an outage, is seen up to maxAge late.
//   - A replica that crashes loses the units it held.
func WithLease(units int64, maxAge time.Duration) Option {
	return func(o *options) error {
		if err := checkCount("the lease's units", units, 1, mostUnits); err != nil {
			return invalid("%v", err)
		}
		if err := checkPeriod("the lease's max age", maxAge, shortestPeriod); err != nil {
			return invalid("%v", err)
		}
		o.leaseUnits, o.leaseAge = units, maxAge
		return nil
	}
}

// leases is the layer that hands out units that were paid for ahead.
type leases struct {
	limiter *Limiter
	states  *cache.Cache[uint64, *lease] // by hash
	hottest atomic.Pointer[lease]        // the last one bought for, which needs no look-up
}

// A lease is one key's recent demand on this replica, and the units bought for it. Times are the limiter's age.
type lease struct {
	req request // calls with other numbers go to Redis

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

func newLeases(l *Limiter) *leases {
	if l.leaseUnits == 0 {
		return nil
	}
	s := &leases{limiter: l}
	s.states = cache.New[uint64](l.maxKeys, l.age, s.drop)
	return s
}

func (s *leases) run(ctx context.Context, c *call) error {
	if c.operation == (operation{verb: script.Take}) && len(c.reqs) == 1 && canBeLeased(&c.reqs[0]) {
		if served, err := s.serve(ctx, c); served {
			return err
		}
	}
	err := s.limiter.runUnleased(ctx, c)
	for i := range c.reqs {
		// A lease must not outlast a reset, a block or a debt that this replica knows of.
		req, res := &c.reqs[i], &c.results[i]
		if c.verb == script.Reset || c.verb == script.Block || res.blocked() || c.verb == script.Force && res.usesUp(req) {
			s.states.Remove(req.hash())
		}
	}
	return err
}

// canBeLeased leaves out penalties, since other replicas' leases can cause a refusal within the limit.
func canBeLeased(req *request) bool {
	_, leases := req.limit.algorithm.(leaser)
	_, paces := req.limit.algorithm.(pacer)
	return leases && !paces && req.site == inShared && !req.limit.shadow && req.limit.penalty == 0 && !req.banned()
}

// serve tries to decide a call by a lease. If it reports false, the call goes to Redis as usual.
func (s *leases) serve(ctx context.Context, c *call) (served bool, err error) {
	l, req, e, now := s.limiter, &c.reqs[0], s.hottest.Load(), s.limiter.age()
	if e == nil || !e.req.sameAs(req) {
		var ok bool
		if e, ok = s.states.Get(req.hash(), now); !ok {
			e = s.states.GetOrPut(req.hash(), &lease{req: req.detached(), since: now}, now, now+2*l.leaseAge)
		}
		if !e.req.sameAs(req) {
			return false, nil
		}
	}

	e.mu.Lock()
	if now-e.since > l.leaseAge {
		e.since, e.calls, e.demand = now, 0, 0
	}
	e.calls, e.demand = e.calls+1, min(e.demand+req.cost, mostUnits)
	served = e.handOut(c, now)
	units := min(l.leaseUnits, e.demand, req.limit.max/leaseShare)
	buy := !served && !e.buying && !e.dropped && e.calls >= hotCalls && units >= 2*req.cost && now >= e.notBefore
	e.buying = e.buying || buy
	e.mu.Unlock()
	if !buy {
		return served, nil
	}
	return s.buy(ctx, e, c, units, now)
}

func (e *lease) handOut(c *call, now time.Duration) bool {
	cost, res := c.reqs[0].cost, &c.results[0]
	if e.left < cost || now >= e.expires {
		return false
	}
	e.left -= cost
	*res = result{answer: e.grant, age: max(now-e.bought, 0)}
	res.answer.Rewind(cost, e.left)
	return true
}

// buy pays for units, all or none, and serves a call from them. If Redis fails, the call's failure mode decides.
func (s *leases) buy(ctx context.Context, e *lease, c *call, units int64, asked time.Duration) (served bool, err error) {
	l, algorithm := s.limiter, e.req.limit.algorithm.(leaser)
	s.end(e)
	op, purchase := operation{noPenalty: true, undo: true, fallback: noFallback}, e.req
	purchase.cost = units
	op.verb, purchase.args = algorithm.leaseFor(purchase.limit.spec, l.leaseAge)
	err = l.runUnleased(ctx, &call{op, []request{purchase}, c.results})

	now, grant := l.age(), c.results[0].answer
	s.states.Extend(e.req.hash(), now+2*l.leaseAge)
	e.mu.Lock()
	e.buying = false
	if grant.Units > 0 {
		// The term is counted from before the purchase left, so that it ends no later than in Redis.
		e.grant, e.left, e.bought = grant, units, now
		e.expires = asked + min(l.leaseAge, algorithm.leaseTerm(grant.At, grant.Report, purchase.args))
		if e.dropped {
			e.expires = now
		} else {
			s.hottest.Store(e)
		}
		e.timer = time.AfterFunc(e.expires-now, func() { s.end(e) })
	}
	if served = e.handOut(c, now); !served {
		e.notBefore = now + l.leaseAge
	}
	e.mu.Unlock()
	if err == nil {
		return served, nil
	}
	return true, l.conclude(ctx, c) // another trip could take the call past its timeout
}

// end gives back what is left.
func (s *leases) end(e *lease) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.timer != nil {
		e.timer.Stop()
	}
	if e.left > 0 {
		unused := result{answer: e.grant}
		unused.answer.Units, e.left = e.left, 0
		s.limiter.giveBackOne(operation{}, e.req, unused)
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
