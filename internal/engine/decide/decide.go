package decide

import (
	"cmp"
	"context"
	"errors"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// An Operation is what a call asks of each of its requests. Those of a Take pass together or not at all.
type Operation struct {
	Verb      script.Verb
	Fallback  Fallback
	NoPenalty bool
	Undo      bool  // give back what is charged after the caller has left
	separate  bool  // each request goes in a script operation of its own
	doubtful  bool  // a local Refund is of a call that may have run in Redis
	Least     int64 // the fewest units that are of use, where that isn't the cost
	Permit    int64 // the id of the permits that it is about
}

// Look asks Redis about some keys, and changes nothing.
var Look = Operation{Verb: script.Look, Fallback: NoFallback}

// Needed is the fewest units that satisfy a request.
func (op Operation) Needed(req *Request) int64 { return cmp.Or(op.Least, req.Cost) }

// A Call is an operation on some requests, and a result to fill in for each.
type Call struct {
	Operation
	Reqs    []Request
	Results []Result
}

// NewCall returns a call with room for one request. It is inlined, so the call stays on its caller's stack.
func NewCall(verb script.Verb) *Call {
	return &Call{Operation{Verb: verb}, make([]Request, 1), make([]Result, 1)}
}

// On returns the call that does op to some requests.
func (op Operation) On(reqs ...Request) *Call { return &Call{op, reqs, make([]Result, len(reqs))} }

// AllPass reports whether every request lets the call through.
func (c *Call) AllPass() bool {
	for i := range c.Reqs {
		if !Passes(&c.Reqs[i], &c.Results[i]) {
			return false
		}
	}
	return true
}

// Run is under every call. It passes the requests through the layers that may answer without Redis, and
// that see every change this replica makes, down to decide.
func (d *Decider) Run(ctx context.Context, c *Call) error {
	if d.Changed != nil && (c.Verb.Frees() || c.Verb == script.Block) {
		defer d.reportChange(c)
	}
	if d.leases != nil {
		return d.leases.run(ctx, c)
	}
	return d.runUnleased(ctx, c)
}

func (d *Decider) reportChange(c *Call) {
	for _, req := range c.Reqs {
		d.Changed(c.Verb, req)
	}
}

func (d *Decider) runUnleased(ctx context.Context, c *Call) error {
	if d.refusals != nil {
		return d.refusals.run(ctx, c)
	}
	return d.decide(ctx, *c)
}

// RunOne is Run for one request, whose result has any error.
func (d *Decider) RunOne(ctx context.Context, op Operation, req Request) Result {
	c := Call{op, []Request{req}, make([]Result, 1)}
	_ = d.Run(ctx, &c)
	return c.Results[0]
}

// decide gets each request a result, from Redis or by its failure mode.
func (d *Decider) decide(ctx context.Context, c Call) error {
	refused := false
	for i := range c.Reqs {
		req, res := &c.Reqs[i], &c.Results[i]
		if *res = (Result{Site: req.Site}); req.Banned() && c.Fallback == ByFailureMode && c.Verb != script.Force {
			res.Site = Stateless
		}
		refused = refused || res.Site == Stateless && !Passes(req, res)
	}
	if refused && c.Verb == script.Take {
		c.Verb, c.Fallback = script.Check, AlwaysOpen
	}
	c.separate = !c.Verb.MayRefuse()
	err := d.round(ctx, &c)
	if err == nil || !errors.Is(err, script.ErrApart) {
		return err
	}

	// The keys can't share a script. Looking first means that one key's refused flood never holds
	// another key's units. Only a lost race has to give some back.
	verb := c.Verb
	c.Verb, c.separate = script.Check, true
	if err := d.round(ctx, &c); err != nil || verb == script.Check || !c.AllPass() {
		return err
	}
	c.Verb, c.Undo = verb, true
	return d.round(ctx, &c)
}

// round asks Redis once about each request that is still its to decide.
func (d *Decider) round(ctx context.Context, c *Call) error {
	d.ask(ctx, c, InShared)
	apart := false
	for i := range c.Reqs {
		req, res := &c.Reqs[i], &c.Results[i]
		if res.Err != nil {
			apart = apart || errors.Is(res.Err, script.ErrApart)
		} else if req.Limit.Mode.Kind == FailLocal && res.Site == InShared && !d.InMemory() {
			d.outages.noteAnswer(c.Verb, req, res)
		}
	}
	switch {
	case len(c.Reqs) == 1 && c.Results[0].Site == InShared && c.Results[0].Err == nil:
		return nil
	case apart:
		d.GiveBack(ctx, c)
		return script.ErrApart
	}
	return d.conclude(ctx, c)
}

// conclude decides by their failure modes the requests that Redis failed. Unless all of a Take pass, none
// stays charged.
func (d *Decider) conclude(ctx context.Context, c *Call) (err error) {
	local := *c
	local.separate = !c.Verb.MayRefuse()
	for i := range c.Reqs {
		req, res := &c.Reqs[i], &c.Results[i]
		if res.Err != nil {
			if res.MayHaveRun && c.Verb == script.Take && req.Limit.GivesPermits() {
				d.GiveBackOne(c.Operation, *req, Result{Answer: script.Answer{Units: req.Cost}})
			}
			err = cmp.Or(err, d.fallBack(c.Operation, req, res))
		}
		if c.Verb == script.Take && res.Site != InLocal && (res.Err != nil || !Passes(req, res)) {
			local.Verb = script.Check
		}
	}
	d.ask(ctx, &local, InLocal)
	for i := range c.Reqs {
		req, res := &c.Reqs[i], &c.Results[i]
		if res.Site == InLocal && res.Charged() && !req.Limit.GivesPermits() {
			d.outages.noteLocal(ctx, c.Operation, req, res)
		}
		err = cmp.Or(err, res.Err)
	}
	if c.Verb == script.Take && (err != nil || !c.AllPass()) {
		d.GiveBack(ctx, c)
	}
	return err
}
