package redislimit

import (
	"context"
	"sync"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

const (
	// A lease takes at most this share of a limit, so that one replica can't hoard it.
	leaseShare = 10
	// A key is hot once it has had this many calls within a lease's max age.
	hotCalls = 8
)

// WithLease lets Allow and AllowN pay for up to units of a hot key at once, and hand them out for up to
// maxAge without asking Redis. Unused units then go back. It applies to [TokenBucket], [FixedWindow] and
// [Quota] limits, and tracks up to [WithMaxKeys] keys.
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

// A lease is one key's recent demand on this replica, and the units bought for it.
type lease struct {
	tag   string
	limit Limit

	// Times are the limiter's age.
	mu            sync.Mutex
	since         time.Duration // calls and demand are counted from then
	calls, demand int64
	buying        bool
	notBefore     time.Duration // after a purchase that didn't pay

	grant           script.Answer
	left            int64
	bought, expires time.Duration
	timer           *time.Timer
}

func (l *Limit) canBeLeased() bool {
	switch l.algorithm.(type) {
	case tokenBucket, fixedWindow, quota:
		return !l.shadow && l.n > 0
	}
	return false
}

func (l *Limiter) leaseOf(parts []part) *lease {
	p := &parts[0]
	if e := l.hottest.Load(); e.isFor(p) {
		return e
	}
	place := l.leases.placeOf(parts)
	e, _ := l.leases.Get(place)
	if !e.isFor(p) {
		e = &lease{tag: p.tag, limit: p.limit}
		l.leases.Add(place, e)
	}
	return e
}

func (e *lease) isFor(p *part) bool { return e != nil && e.tag == p.tag && e.limit == p.limit }

// leased tries to decide a call's one part by a lease. If it reports false, the call goes to Redis as usual.
func (l *Limiter) leased(ctx context.Context, parts []part) (decided bool) {
	p, e, now := &parts[0], l.leaseOf(parts), l.age()
	e.mu.Lock()
	if now-e.since > l.leaseAge {
		e.since, e.calls, e.demand = now, 0, 0
	}
	e.calls, e.demand = e.calls+1, min(e.demand+p.cost, mostUnits)
	if e.left >= p.cost && now < e.expires {
		e.handOut(p, now)
		e.mu.Unlock()
		return true
	}
	units := min(l.leaseUnits, e.demand, p.limit.max/leaseShare)
	buy := !e.buying && e.calls >= hotCalls && units >= 2*p.cost && now >= e.notBefore
	e.buying = e.buying || buy
	e.mu.Unlock()
	return buy && l.buy(ctx, e, p, units, now)
}

func (e *lease) handOut(p *part, now time.Duration) {
	e.left -= p.cost
	p.answer, p.charged, p.age = e.grant, true, max(now-e.bought, 0)
	p.answer.Granted = p.cost
	p.answer.Report[0] -= e.left
}

// buy pays for units, all or none, and serves p from them. If Redis fails, p has the error.
func (l *Limiter) buy(ctx context.Context, e *lease, p *part, units int64, asked time.Duration) (decided bool) {
	l.endLease(e)
	l.hottest.Store(e)
	term, op := l.leaseAge, &operation{verb: script.Take, lenient: true, undo: true}
	if p.limit.isBucket() {
		share := bucket{whole: p.limit.max / leaseShare, rate: p.limit.n, per: micros(p.limit.per)}
		term = min(term, share.untilLevel(0))
		op.verb, op.args = script.Lease, []int64{micros(term)}
	}
	parts := [1]part{{tag: p.tag, limit: p.limit, cost: units}}
	l.ask(ctx, op, parts[:], inShared)
	purchase := &parts[0]
	if purchase.charged && !p.limit.isBucket() {
		term = min(term, p.limit.algorithm.explain(p.limit.spec, purchase.answer, 0).untilEmpty)
	}

	now := l.age()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.buying = false
	if purchase.charged {
		// The term is counted from before the purchase left, so that it ends no later than in Redis.
		e.grant, e.left, e.bought, e.expires = purchase.answer, units, now, asked+term
		e.timer = time.AfterFunc(e.expires-now, func() { l.endLease(e) })
		if now < e.expires {
			e.handOut(p, now)
			return true
		}
	}
	e.notBefore, p.err = now+l.leaseAge, purchase.err
	return p.err != nil
}

// endLease gives back what is left.
func (l *Limiter) endLease(e *lease) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.timer != nil {
		e.timer.Stop()
	}
	if e.left > 0 {
		unused := part{tag: e.tag, limit: e.limit, answer: e.grant, charged: true}
		unused.answer.Granted, e.left = e.left, 0
		l.giveBackLater(&operation{}, []part{unused})
	}
}

// forget drops what this replica has learnt or leased, when it changes a key itself.
func (l *Limiter) forget(parts []part) {
	if l.refusals != nil {
		l.refusals.Purge() // any remembered AllowAll could name the key
	}
	if l.leases != nil {
		l.endLease(l.leaseOf(parts))
	}
}
