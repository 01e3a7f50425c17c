package redislimit

import (
	"cmp"
	"context"
	"errors"
	"slices"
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

// needed is the fewest units that satisfy a request.
func (op operation) needed(req *request) int64 { return cmp.Or(op.least, req.cost) }

// run is under every call. It passes the requests through the layers that may answer without Redis, and
// that see every change this replica makes, down to decide.
func (l *Limiter) run(ctx context.Context, op operation, reqs []request, results []result) error {
	if op.verb.Frees() || op.verb == script.Block {
		defer l.lines.noteChange(op.verb, reqs)
	}
	switch {
	case l.leases != nil:
		return l.leases.run(ctx, op, reqs, results)
	case l.refusals != nil:
		return l.refusals.run(ctx, op, reqs, results)
	}
	return l.decide(ctx, op, reqs, results)
}

// decide gets each request a result, from Redis or by its failure mode.
func (l *Limiter) decide(ctx context.Context, op operation, reqs []request, results []result) error {
	refused := false
	for i := range reqs {
		req, res := &reqs[i], &results[i]
		if *res = (result{site: req.site}); req.banned() && op.fallback == byFailureMode && op.verb != script.Force {
			res.site = stateless
		}
		if res.site == stateless && !passes(req, res) {
			refused = true
		}
	}
	if refused && op.verb == script.Take {
		op.verb, op.fallback = script.Check, alwaysOpen
	}
	op.separate = !op.verb.MayRefuse()
	err := l.round(ctx, op, reqs, results)
	if err == nil || !errors.Is(err, script.ErrApart) {
		return err
	}

	// The keys can't share a script. Looking first means that one key's refused flood never holds
	// another key's units. Only a lost race has to give some back.
	op.separate = true
	check := op
	check.verb = script.Check
	if err := l.round(ctx, check, reqs, results); err != nil || op.verb == script.Check || !allPass(reqs, results) {
		return err
	}
	op.undo = true
	return l.round(ctx, op, reqs, results)
}

// round asks Redis once about each request that is still its to decide.
func (l *Limiter) round(ctx context.Context, op operation, reqs []request, results []result) error {
	l.ask(ctx, op, reqs, results, inShared)
	for i := range reqs {
		if reqs[i].limit.mode.kind == failLocal && results[i].site == inShared && results[i].err == nil && l.shared != l.local {
			l.outages.noteAnswer(op, &reqs[i], &results[i])
		}
	}
	if len(reqs) == 1 && results[0].site == inShared && results[0].err == nil {
		return nil
	}
	if slices.ContainsFunc(results, func(r result) bool { return errors.Is(r.err, script.ErrApart) }) {
		l.giveBack(ctx, op, reqs, results)
		return script.ErrApart
	}
	return l.conclude(ctx, op, reqs, results)
}

// conclude decides by their failure modes the requests that Redis failed. Unless all of a Take pass, none
// stays charged.
func (l *Limiter) conclude(ctx context.Context, op operation, reqs []request, results []result) (err error) {
	local := op
	local.separate = !op.verb.MayRefuse()
	for i := range reqs {
		req, res := &reqs[i], &results[i]
		if res.err != nil {
			if res.mayHaveRun && op.verb == script.Take && req.limit.givesPermits() {
				l.giveBackLater(op, []request{*req}, []result{{answer: script.Answer{Units: req.cost}}})
			}
			err = cmp.Or(err, l.fallBack(op, req, res))
		}
		if op.verb == script.Take && res.site != inLocal && (res.err != nil || !passes(req, res)) {
			local.verb = script.Check
		}
	}
	l.ask(ctx, local, reqs, results, inLocal)
	for i := range results {
		if res := &results[i]; res.site == inLocal && res.charged() && !reqs[i].limit.givesPermits() {
			l.outages.noteLocal(ctx, op, &reqs[i], res)
		}
		err = cmp.Or(err, results[i].err)
	}
	if op.verb == script.Take && (err != nil || !allPass(reqs, results)) {
		l.giveBack(ctx, op, reqs, results)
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
