package redislimit

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redislimit/redislimit/internal/engine/cache"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// What FailLocal used is charged to Redis at this pace, so that it doesn't swamp a server that has just
// come back.
const (
	keysPerPayment = 128
	paymentPause   = 25 * time.Millisecond
	outagePause    = 250 * time.Millisecond
)

// outages is what FailLocal carries into an outage and out of it: the keys that Redis last refused, and
// what was used locally that Redis doesn't know of.
type outages struct {
	limiter  *Limiter
	refused  *cache.Cache[stateID, lastRefusal]
	accounts *cache.Cache[stateID, *account]

	deciding sync.RWMutex // held for reading from a local decision until its account has it
	paying   sync.Mutex

	mu      sync.Mutex // for the accounts' fields too
	unpaid  map[*account]struct{}
	running bool
}

// A lastRefusal is Redis's last answer about a key, if that left no room for a call of some cost.
type lastRefusal struct {
	answer   script.Answer
	cost     int64
	answered time.Duration // the limiter's age
}

// An account says how much of a key's local count Redis has too. The key owes the rest.
type account struct {
	req      request
	known    int64         // units that were paid, or whose calls may have run in Redis
	knownEnd time.Duration // when they stop counting locally
	paid     charge        // the last payment
	overpaid int64         // units of it that have been settled away since
}

func newOutages(l *Limiter) *outages {
	o := &outages{limiter: l, unpaid: map[*account]struct{}{}}
	o.refused = cache.New[stateID, lastRefusal](l.maxKeys, l.age, nil)
	o.accounts = cache.New[stateID](l.maxKeys, l.age, func(a *account) {
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.unpaid, a)
	})
	return o
}

// noteAnswer takes in what Redis said of a key.
func (o *outages) noteAnswer(op operation, req *request, res *result) {
	a, l := res.answer, o.limiter
	if op.verb == script.Reset {
		o.accounts.Remove(req.stateID())
		l.ask(context.Background(), op, []request{*req}, []result{{site: inLocal}}, inLocal)
	}
	if op.verb == script.Reset || a.Fits && a.Blocked <= a.At && a.Report[0] < req.limit.max {
		if o.refused.InUse() {
			o.refused.Remove(req.stateID())
		}
		return
	}
	a.Units, a.Fits = 0, false
	var d Decision
	d.readAnswer(req, &result{answer: a}, req.cost)
	kept, now := req.detached(), l.age()
	o.refused.Put(kept.stateID(), lastRefusal{a, req.cost, now}, now+max(d.RetryAfter, d.RefillAfter))
}

// recall reports whether Redis's last answer still refuses a request, and if so makes it the result.
func (o *outages) recall(op operation, req *request, res *result) bool {
	now := o.limiter.age()
	last, ok := o.refused.Get(req.stateID(), now)
	if !ok || op.verb == script.Force {
		return false
	}
	then := result{answer: last.answer, age: now - last.answered, site: recalled}
	var d Decision
	// The answer may not say when a smaller cost fits, only when there is next more room.
	if d.readAnswer(req, &then, op.needed(req)); d.Allowed || op.needed(req) < last.cost && d.RefillAfter == 0 {
		return false
	}
	*res = then
	return true
}

// ask decides the requests that are in memory, and keeps account of what they are charged.
func (o *outages) ask(ctx context.Context, op operation, reqs []request, results []result) {
	var overpaid []*account
	o.deciding.RLock()
	o.limiter.ask(ctx, op, reqs, results, inLocal)
	for i := range reqs {
		if req, res := &reqs[i], &results[i]; res.site == inLocal && res.charged() && !req.limit.givesPermits() {
			overpaid = append(overpaid, o.noteLocal(op, req, res)...)
		}
	}
	o.deciding.RUnlock()
	if len(overpaid) > 0 {
		o.pay(ctx, overpaid)
	}
}

// noteLocal takes in a local charge or refund. It returns the key's account if Redis is now owed a refund.
func (o *outages) noteLocal(op operation, req *request, res *result) (overpaid []*account) {
	now, id := o.limiter.age(), req.keyID()
	local := req.limit.algorithm.explain(req.specAt(inLocal), res.answer.At, res.answer.Report, 0)
	a, ok := o.accounts.Get(id, now)
	if !ok {
		a = &account{req: req.detached()}
		a.req.site, a.req.cost, a.req.args, a.req.limit.outdated = inShared, 0, nil, true
		a = o.accounts.GetOrPut(a.req.keyID(), a, now, now+local.untilEmpty)
	}
	o.accounts.Extend(id, now+local.untilEmpty)

	o.mu.Lock()
	defer o.mu.Unlock()
	if now >= a.knownEnd {
		a.known, a.paid, a.overpaid = 0, charge{}, 0
	}
	if op.verb == script.Refund {
		units := clamp(a.known-local.used, 0, min(req.cost, a.paid.units-a.overpaid))
		if a.known, a.overpaid = a.known-units, a.overpaid+units; units > 0 {
			overpaid = []*account{a}
		}
	} else if res.mayHaveRun {
		a.known, a.knownEnd = a.known+res.answer.Units, now+local.untilEmpty
	}
	o.unpaid[a] = struct{}{}
	o.running = o.running || o.limiter.spawn(o.payAll)
	return overpaid
}

// payAll runs while any account is unpaid.
func (o *outages) payAll() {
	for pause := outagePause; o.limiter.sleep(context.Background(), pause) == nil; {
		var accounts []*account
		o.mu.Lock()
		for a := range o.unpaid {
			if accounts = append(accounts, a); len(accounts) == keysPerPayment {
				break
			}
		}
		o.running = len(accounts) > 0
		o.mu.Unlock()
		if len(accounts) == 0 {
			return
		}
		if pause = outagePause; o.pay(o.limiter.open, accounts) {
			pause = paymentPause
		}
	}
}

// pay brings Redis up to date with some accounts, and reports whether it got anywhere. A payment that may
// have run is never repeated, so it first makes sure that Redis answers.
func (o *outages) pay(ctx context.Context, accounts []*account) (progress bool) {
	o.paying.Lock()
	defer o.paying.Unlock()
	l, reqs, results := o.limiter, make([]request, len(accounts)), make([]result, len(accounts))
	for i, a := range accounts {
		reqs[i] = a.req
	}
	_ = l.run(ctx, operation{verb: script.Look, fallback: noFallback}, reqs, results) // each result has its error

	var payers sync.WaitGroup
	for i, a := range accounts {
		if results[i].err == nil {
			payers.Go(func() { results[i].err = o.payOne(a) })
		}
	}
	payers.Wait()
	return slices.ContainsFunc(results, func(r result) bool { return r.err == nil })
}

func (o *outages) payOne(a *account) error {
	l, ctx, req, res := o.limiter, context.Background(), a.req, []result{{site: inLocal}}
	o.deciding.Lock()
	l.ask(ctx, operation{verb: script.Look}, []request{req}, res, inLocal)
	local := req.limit.algorithm.explain(req.specAt(inLocal), res[0].answer.At, res[0].answer.Report, 0)
	o.mu.Lock()
	if l.age() >= a.knownEnd {
		a.known = 0
	}
	if _, unpaid := o.unpaid[a]; unpaid { // or else the key has been reset meanwhile
		req.cost = max(local.used-a.known, 0)
	}
	paid, overpaid := a.paid, a.overpaid
	a.known, a.overpaid = a.known+req.cost, 0
	if req.cost > 0 {
		a.knownEnd = l.age() + local.untilEmpty
	}
	delete(o.unpaid, a)
	o.mu.Unlock()
	o.deciding.Unlock()

	// A refund and a charge that are due together cancel out.
	owed := req.cost - overpaid
	res[0] = result{}
	if req.cost = owed; owed > 0 {
		_ = l.run(ctx, operation{verb: script.Force, fallback: noFallback}, []request{req}, res)
		paid = chargeOf(&req, &res[0], res[0].answer.Units)
	} else if owed < 0 {
		res[0] = l.refund(ctx, req, &paid, -owed)
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	if res[0].err == nil || res[0].mayHaveRun {
		a.paid = paid
	} else {
		a.known, a.overpaid, o.unpaid[a] = a.known-max(owed, 0), a.overpaid+max(-owed, 0), struct{}{}
		o.running = o.running || l.spawn(o.payAll)
	}
	return res[0].err
}

func (o *outages) close() {
	o.refused.Close()
	o.accounts.Close()
}
