package decide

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
	decider  *Decider
	refused  *cache.Cache[StateID, lastRefusal]
	accounts *cache.Cache[StateID, *account]

	mu      sync.Mutex // for the accounts' fields too
	unpaid  map[*account]struct{}
	running bool
}

// A lastRefusal is Redis's last answer about a key, if that left no room for a call of some cost.
type lastRefusal struct {
	answer   script.Answer
	cost     int64
	answered time.Duration // the decider's age
}

// An account is what a key has used locally and Redis doesn't know of.
type account struct {
	req      Request
	balance  int64         // units owed; negative if paid ones have been settled away since
	ends     time.Duration // when the last of them stops counting
	doubtful int64         // later units whose calls may have run in Redis, which are never paid
	paid     Charge        // the last payment
	paying   bool
}

func newOutages(d *Decider) *outages {
	o := &outages{decider: d, unpaid: map[*account]struct{}{}}
	o.refused = cache.New[StateID, lastRefusal](d.MaxKeys, d.age, nil)
	o.accounts = cache.New[StateID](d.MaxKeys, d.age, func(a *account) {
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.unpaid, a)
	})
	return o
}

// noteAnswer takes in what Redis said of a key.
func (o *outages) noteAnswer(verb script.Verb, req *Request, res *Result) {
	a, d := res.Answer, o.decider
	if verb == script.Reset {
		o.accounts.Remove(req.StateID())
		o.askLocally(verb, *req)
	}
	if verb == script.Reset || a.Fits && !res.Blocked() && !res.usesUp(req) {
		if o.refused.InUse() {
			o.refused.Remove(req.StateID())
		}
		return
	}
	a.Units, a.Fits = 0, false
	var e Explanation
	e.readAnswer(req, &Result{Answer: a}, req.Cost)
	kept, now := req.detached(), d.age()
	o.refused.Put(kept.StateID(), lastRefusal{a, req.Cost, now}, now+max(e.RetryAfter, e.RefillAfter))
}

func (o *outages) askLocally(verb script.Verb, req Request) script.Answer {
	c := Call{Operation{Verb: verb}, []Request{req}, []Result{{Site: InLocal}}}
	o.decider.ask(context.Background(), &c, InLocal)
	return c.Results[0].Answer
}

// recall reports whether Redis's last answer still refuses a request, and if so makes it the result.
func (o *outages) recall(op Operation, req *Request, res *Result) bool {
	now := o.decider.age()
	last, ok := o.refused.Get(req.StateID(), now)
	if !ok || op.Verb == script.Force {
		return false
	}
	then := Result{Answer: last.answer, Age: now - last.answered, Site: Recalled}
	var e Explanation
	// The answer may not say when a smaller cost fits, only when there is next more room.
	if e.readAnswer(req, &then, op.Needed(req)); e.Allowed || op.Needed(req) < last.cost && e.RefillAfter == 0 {
		return false
	}
	*res = then
	return true
}

// noteLocal takes in a local charge or refund. If Redis is owed a refund now, it gets it at once.
func (o *outages) noteLocal(ctx context.Context, op Operation, req *Request, res *Result) {
	now := o.decider.age()
	ends := now + req.Limit.Algorithm.Explain(req.SpecAt(InLocal), res.Answer.At, res.Answer.Report, 0).UntilEmpty
	a, ok := o.accounts.Get(req.KeyID(), now)
	if !ok {
		a = &account{req: req.detached()}
		a.req.Site, a.req.Cost, a.req.Args, a.req.Limit.Outdated = InShared, 0, nil, true
		a = o.accounts.GetOrPut(a.req.KeyID(), a, now, ends)
	}
	o.accounts.Extend(req.KeyID(), ends)

	o.mu.Lock()
	if now >= a.ends {
		a.balance, a.doubtful = min(a.balance, 0), 0
	}
	switch {
	case op.Verb == script.Refund && op.doubtful:
		a.doubtful = max(a.doubtful-req.Cost, 0)
	case op.Verb == script.Refund:
		a.balance -= req.Cost
	case !res.MayHaveRun:
		a.balance, a.ends = a.balance+res.Answer.Units, ends
	case a.balance > 0:
		a.doubtful += res.Answer.Units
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
		o.running = o.running || o.decider.Spawn(o.payAll)
	}
}

// payAll runs while any account is unpaid.
func (o *outages) payAll() {
	for pause := outagePause; o.decider.Sleep(context.Background(), pause) == nil; {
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
	d, reqs, results := o.decider, make([]Request, len(accounts)), make([]Result, len(accounts))
	for i, a := range accounts {
		reqs[i] = a.req
	}
	_ = d.Run(d.open, &Call{Look, reqs, results}) // each result has its error

	var payers sync.WaitGroup
	var progress atomic.Bool
	for i, a := range accounts {
		if results[i].Err == nil {
			payers.Go(func() { progress.CompareAndSwap(false, o.pay(context.Background(), a)) })
		}
	}
	payers.Wait()
	return progress.Load()
}

// pay brings Redis up to date with an account, and reports whether that is done with.
func (o *outages) pay(ctx context.Context, a *account) (done bool) {
	d, req, res := o.decider, a.req, Result{}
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
		res = d.Refund(ctx, req, &paid, min(-before.balance, paid.Units))
	} else if d.age() < before.ends {
		// The oldest units stop counting first, so the local count says how many of these still do.
		local := o.askLocally(script.Look, req)
		used := req.Limit.Algorithm.Explain(req.SpecAt(InLocal), local.At, local.Report, 0).Used
		if req.Cost = min(before.balance, used-before.doubtful); req.Cost > 0 {
			res = d.RunOne(ctx, Operation{Verb: script.Force, Fallback: NoFallback}, req)
			paid = ChargeOf(&req, &res, res.Answer.Units)
		}
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	if done = res.Err == nil || res.MayHaveRun; done {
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
