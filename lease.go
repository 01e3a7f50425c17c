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

// WithLease lets Allow, AllowN and an AllowAll of one key and limit pay for up to units of a hot key at once, and hand them out for up to
// maxAge without asking Redis. Unused units then go back. It applies to [TokenBucket], [FixedWindow] and
// [Quota] limits that have no penalty, and tracks up to [WithMaxKeys] keys.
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
	states  *cache.Cache[stateID, *lease]
	hottest atomic.Pointer[lease] // the last one bought for, which needs no look-up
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
	s.states = cache.New[stateID](l.maxKeys, l.age, s.drop)
	return s
}

func (s *leases) run(ctx context.Context, op operation, reqs []request, results []result) error {
	if op == (operation{verb: script.Take}) && len(reqs) == 1 && canBeLeased(&reqs[0]) {
		if served, err := s.serve(ctx, &reqs[0], &results[0]); served {
			return err
		}
	}
	err := s.next(ctx, op, reqs, results)
	for i := range reqs {
		// A lease must not outlast a reset, a block or a debt that this replica knows of.
		a := &results[i].answer
		if op.verb == script.Reset || op.verb == script.Block || a.Blocked > a.At || op.verb == script.Force && a.Report[0] >= reqs[i].limit.max {
			s.states.Remove(reqs[i].stateID())
		}
	}
	return err
}

func (s *leases) next(ctx context.Context, op operation, reqs []request, results []result) error {
	if s.limiter.refusals != nil {
		return s.limiter.refusals.run(ctx, op, reqs, results)
	}
	return s.limiter.decide(ctx, op, reqs, results)
}

// canBeLeased leaves out penalties, since other replicas' leases can cause a refusal within the limit.
func canBeLeased(req *request) bool {
	_, leases := req.limit.algorithm.(leaser)
	_, paces := req.limit.algorithm.(pacer)
	return leases && !paces && req.site == inShared && !req.limit.shadow && req.limit.penalty == 0 && !req.banned()
}

// serve tries to decide a call by a lease. If it reports false, the call goes to Redis as usual.
func (s *leases) serve(ctx context.Context, req *request, res *result) (served bool, err error) {
	l, e, now := s.limiter, s.hottest.Load(), s.limiter.age()
	if e == nil || e.req.tag != req.tag || e.req.limit != req.limit {
		var ok bool
		if e, ok = s.states.Get(req.stateID(), now); !ok {
			e = &lease{req: req.detached(), since: now}
			e = s.states.GetOrPut(e.req.stateID(), e, now, now+2*l.leaseAge)
		}
		if e.req.limit != req.limit {
			return false, nil
		}
	}

	e.mu.Lock()
	if now-e.since > l.leaseAge {
		e.since, e.calls, e.demand = now, 0, 0
	}
	e.calls, e.demand = e.calls+1, min(e.demand+req.cost, mostUnits)
	served = e.handOut(req.cost, res, now)
	units := min(l.leaseUnits, e.demand, req.limit.max/leaseShare)
	buy := !served && !e.buying && !e.dropped && e.calls >= hotCalls && units >= 2*req.cost && now >= e.notBefore
	e.buying = e.buying || buy
	e.mu.Unlock()
	if !buy {
		return served, nil
	}
	return s.buy(ctx, e, req, res, units, now)
}

func (e *lease) handOut(cost int64, res *result, now time.Duration) bool {
	if e.left < cost || now >= e.expires {
		return false
	}
	e.left -= cost
	*res = result{answer: e.grant.Before(cost, e.left), age: max(now-e.bought, 0)}
	return true
}

// buy pays for units, all or none, and serves req from them. If Redis fails, req's failure mode decides.
func (s *leases) buy(ctx context.Context, e *lease, req *request, res *result, units int64, asked time.Duration) (served bool, err error) {
	l, algorithm := s.limiter, req.limit.algorithm.(leaser)
	s.end(e)
	op, purchase, bought := operation{noPenalty: true, undo: true, fallback: noFallback}, e.req, make([]result, 1)
	purchase.cost = units
	op.verb, purchase.args = algorithm.leaseFor(req.limit.spec, l.leaseAge)
	err = s.next(ctx, op, []request{purchase}, bought)

	now, grant := l.age(), bought[0].answer
	s.states.Extend(e.req.stateID(), now+2*l.leaseAge)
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
	if served = e.handOut(req.cost, res, now); !served {
		e.notBefore = now + l.leaseAge
	}
	e.mu.Unlock()
	if err == nil {
		return served, nil
	}
	// Another trip could take the call past its timeout.
	err = l.conclude(ctx, operation{verb: script.Take}, []request{*req}, bought)
	*res = bought[0]
	return true, err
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
		s.limiter.giveBackLater(operation{}, []request{e.req}, []result{unused})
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
