package redislimit

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// An operation is what a call asks of each of its requests. Those of a Take pass together or not at all.
type operation struct {
	verb      script.Verb
	fallback  fallback
	noPenalty bool
	undo      bool  // give back what is charged after the caller has left
	separate  bool  // each request goes in a script operation of its own
	doubtful  bool  // a local Refund is of a call that may have run in Redis
	least     int64 // the fewest units that are of use, where that isn't the cost
	permit    int64 // the id of the permits that it is about
}

// look asks Redis about some keys, and changes nothing.
var look = operation{verb: script.Look, fallback: noFallback}

// needed is the fewest units that satisfy a request.
func (op operation) needed(req *request) int64 { return cmp.Or(op.least, req.cost) }

// A call is an operation on some requests, and a result to fill in for each.
type call struct {
	operation
	reqs    []request
	results []result
}

func (c *call) allPass() bool {
	for i := range c.reqs {
		if !passes(&c.reqs[i], &c.results[i]) {
			return false
		}
	}
	return true
}

// run is under every call. It passes the requests through the layers that may answer without Redis, and
// that see every change this replica makes, down to decide.
func (l *Limiter) run(ctx context.Context, c *call) error {
	if c.verb.Frees() || c.verb == script.Block {
		defer l.lines.noteChange(c)
	}
	if l.leases != nil {
		return l.leases.run(ctx, c)
	}
	return l.runUnleased(ctx, c)
}

func (l *Limiter) runUnleased(ctx context.Context, c *call) error {
	if l.refusals != nil {
		return l.refusals.run(ctx, c)
	}
	return l.decide(ctx, *c)
}

// runOne is run for one request, whose result has any error.
func (l *Limiter) runOne(ctx context.Context, op operation, req request) result {
	c := call{op, []request{req}, make([]result, 1)}
	_ = l.run(ctx, &c)
	return c.results[0]
}

// decide gets each request a result, from Redis or by its failure mode.
func (l *Limiter) decide(ctx context.Context, c call) error {
	refused := false
	for i := range c.reqs {
		req, res := &c.reqs[i], &c.results[i]
		if *res = (result{site: req.site}); req.banned() && c.fallback == byFailureMode && c.verb != script.Force {
			res.site = stateless
		}
		refused = refused || res.site == stateless && !passes(req, res)
	}
	if refused && c.verb == script.Take {
		c.verb, c.fallback = script.Check, alwaysOpen
	}
	c.separate = !c.verb.MayRefuse()
	err := l.round(ctx, &c)
	if err == nil || !errors.Is(err, script.ErrApart) {
		return err
	}

	// The keys can't share a script. Looking first means that one key's refused flood never holds
	// another key's units. Only a lost race has to give some back.
	verb := c.verb
	c.verb, c.separate = script.Check, true
	if err := l.round(ctx, &c); err != nil || verb == script.Check || !c.allPass() {
		return err
	}
	c.verb, c.undo = verb, true
	return l.round(ctx, &c)
}

// round asks Redis once about each request that is still its to decide.
func (l *Limiter) round(ctx context.Context, c *call) error {
	l.ask(ctx, c, inShared)
	apart := false
	for i := range c.reqs {
		req, res := &c.reqs[i], &c.results[i]
		if res.err != nil {
			apart = apart || errors.Is(res.err, script.ErrApart)
		} else if req.limit.mode.kind == failLocal && res.site == inShared && l.shared != l.local {
			l.outages.noteAnswer(c.verb, req, res)
		}
	}
	switch {
	case len(c.reqs) == 1 && c.results[0].site == inShared && c.results[0].err == nil:
		return nil
	case apart:
		l.giveBack(ctx, c)
		return script.ErrApart
	}
	return l.conclude(ctx, c)
}

// conclude decides by their failure modes the requests that Redis failed. Unless all of a Take pass, none
// stays charged.
func (l *Limiter) conclude(ctx context.Context, c *call) (err error) {
	local := *c
	local.separate = !c.verb.MayRefuse()
	for i := range c.reqs {
		req, res := &c.reqs[i], &c.results[i]
		if res.err != nil {
			if res.mayHaveRun && c.verb == script.Take && req.limit.givesPermits() {
				l.giveBackOne(c.operation, *req, result{answer: script.Answer{Units: req.cost}})
			}
			err = cmp.Or(err, l.fallBack(c.operation, req, res))
		}
		if c.verb == script.Take && res.site != inLocal && (res.err != nil || !passes(req, res)) {
			local.verb = script.Check
		}
	}
	l.ask(ctx, &local, inLocal)
	for i := range c.reqs {
		req, res := &c.reqs[i], &c.results[i]
		if res.site == inLocal && res.charged() && !req.limit.givesPermits() {
			l.outages.noteLocal(ctx, c.operation, req, res)
		}
		err = cmp.Or(err, res.err)
	}
	if c.verb == script.Take && (err != nil || !c.allPass()) {
		l.giveBack(ctx, c)
	}
	return err
}

// despiteCancel runs work that must happen even if ctx has been cancelled, since a request's end is just
// when it is due. It stops waiting, though not working, at a deadline that is still to come.
func (l *Limiter) despiteCancel(ctx context.Context, work func(context.Context) error) error {
	if ctx == nil || l.closed.Load() {
		return l.usable(ctx)
	}
	deadline, ok := ctx.Deadline()
	if !ok || time.Until(deadline) <= 0 || l.shared == l.local {
		return work(context.Background())
	}

	done := make(chan error, 1)
	if !l.spawn(func() { done <- work(context.Background()) }) {
		return ErrClosed
	}
	select {
	case err := <-done:
		return err
	case <-time.After(time.Until(deadline)):
		return context.DeadlineExceeded
	}
}
