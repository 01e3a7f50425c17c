package redislimit

import (
	"context"
	"sync"
	"sync/atomic"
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

// An account is what a key has used locally and Redis doesn't know of.
type account struct {
	req      request
	balance  int64         // units owed; negative if paid ones have been settled away since
	ends     time.Duration // when the last of them stops counting
	doubtful int64         // later units whose calls may have run in Redis, which are never paid
	paid     charge        // the last payment
	paying   bool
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
func (o *outages) noteAnswer(verb script.Verb, req *request, res *result) {
	a, l := res.answer, o.limiter
	if verb == script.Reset {
		o.accounts.Remove(req.stateID())
		o.askLocally(verb, *req)
	}
	if verb == script.Reset || a.Fits && !res.blocked() && !res.usesUp(req) {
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

func (o *outages) askLocally(verb script.Verb, req request) script.Answer {
	c := call{operation{verb: verb}, []request{req}, []result{{site: inLocal}}}
	o.limiter.ask(context.Background(), &c, inLocal)
	return c.results[0].answer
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

// noteLocal takes in a local charge or refund. If Redis is owed a refund now, it gets it at once.
func (o *outages) noteLocal(ctx context.Context, op operation, req *request, res *result) {
	now := o.limiter.age()
	ends := now + req.limit.algorithm.explain(req.specAt(inLocal), res.answer.At, res.answer.Report, 0).untilEmpty
	a, ok := o.accounts.Get(req.keyID(), now)
	if !ok {
		a = &account{req: req.detached()}
		a.req.site, a.req.cost, a.req.args, a.req.limit.outdated = inShared, 0, nil, true
		a = o.accounts.GetOrPut(a.req.keyID(), a, now, ends)
	}
	o.accounts.Extend(req.keyID(), ends)

	o.mu.Lock()
	if now >= a.ends {
		a.balance, a.doubtful = min(a.balance, 0), 0
	}
	switch {
	case op.verb == script.Refund && op.doubtful:
		a.doubtful = max(a.doubtful-req.cost, 0)
	case op.verb == script.Refund:
		a.balance -= req.cost
	case !res.mayHaveRun:
		a.balance, a.ends = a.balance+res.answer.Units, ends
	case a.balance > 0:
		a.doubtful += res.answer.Units
	}
	o.queue(a)
	overpaid := a.balance < 0
	o.mu.Unlock()
	if overpaid {
		o.pay(ctx, a)
	}
}

func (o *outages) queue(a *account) {
	if a.balance != 0 {
		o.unpaid[a] = struct{}{}
		o.running = o.running || o.limiter.spawn(o.payAll)
	}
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
		if pause = outagePause; o.payIfBack(accounts) {
			pause = paymentPause
		}
	}
}

// payIfBack pays the accounts whose servers answer, and reports whether it got anywhere. It looks first,
// since a payment that may have run is never repeated.
func (o *outages) payIfBack(accounts []*account) bool {
	l, reqs, results := o.limiter, make([]request, len(accounts)), make([]result, len(accounts))
	for i, a := range accounts {
		reqs[i] = a.req
	}
	_ = l.run(l.open, &call{look, reqs, results}) // each result has its error

	var payers sync.WaitGroup
	var progress atomic.Bool
	for i, a := range accounts {
		if results[i].err == nil {
			payers.Go(func() { progress.CompareAndSwap(false, o.pay(context.Background(), a)) })
		}
	}
	payers.Wait()
	return progress.Load()
}

// pay brings Redis up to date with an account, and reports whether that is done with.
func (o *outages) pay(ctx context.Context, a *account) (done bool) {
	l, req, res := o.limiter, a.req, result{}
	o.mu.Lock()
	if _, unpaid := o.unpaid[a]; !unpaid || a.paying { // the key may have been reset meanwhile
		o.mu.Unlock()
		return false
	}
	before := *a
	a.balance, a.doubtful, a.paying = 0, 0, true
	delete(o.unpaid, a)
	o.mu.Unlock()

	paid := before.paid
	if before.balance < 0 {
		res = l.refund(ctx, req, &paid, min(-before.balance, paid.units))
	} else if l.age() < before.ends {
		// The oldest units stop counting first, so the local count says how many of these still do.
		local := o.askLocally(script.Look, req)
		used := req.limit.algorithm.explain(req.specAt(inLocal), local.At, local.Report, 0).used
		if req.cost = min(before.balance, used-before.doubtful); req.cost > 0 {
			res = l.runOne(ctx, operation{verb: script.Force, fallback: noFallback}, req)
			paid = chargeOf(&req, &res, res.answer.Units)
		}
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	if done = res.err == nil || res.mayHaveRun; done {
		a.paid = paid
	} else {
		a.balance, a.doubtful = a.balance+before.balance, a.doubtful+before.doubtful
	}
	a.paying = false
	o.queue(a)
	return done
}

func (o *outages) close() {
	o.refused.Close()
	o.accounts.Close()
}
