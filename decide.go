package redislimit

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// An operation is what a call asks of each of its parts.
type operation struct {
	verb     script.Verb
	args     []int64
	permit   int64         // the id of the permits that it takes
	patience time.Duration // Book: the longest wait worth booking

	strict  bool // no failure mode applies
	undo    bool // give back what is charged after the caller has left
	singly  bool // each part in a script of its own
	lenient bool // start no penalty
}

// decide is under every call: it gets each part an answer, from Redis or by its failure mode. Unless all
// of them pass, none stays charged. It may change op.
func (l *Limiter) decide(ctx context.Context, op *operation, parts []part) error {
	if op.verb == script.All && slices.ContainsFunc(parts, func(p part) bool { return p.site == offhand && !p.passes() }) {
		op.verb = script.Check
	}
	err := l.round(ctx, op, parts)
	if err == nil || !errors.Is(err, script.ErrApart) {
		return err
	}

	// The keys can't share a script. Looking first means that one key's refused flood never holds
	// another key's units; only a lost race has to give some back.
	look := *op
	look.verb, look.singly = script.Check, true
	if err := l.round(ctx, &look, parts); err != nil || op.verb == script.Check || !allPass(parts) {
		return err
	}
	op.singly, op.undo = true, true
	return l.round(ctx, op, parts)
}

// round asks Redis once about each part that is still its to decide.
func (l *Limiter) round(ctx context.Context, op *operation, parts []part) error {
	l.ask(ctx, op, parts, inShared)
	return l.conclude(ctx, op, parts)
}

// conclude decides by their failure modes the parts that Redis failed.
func (l *Limiter) conclude(ctx context.Context, op *operation, parts []part) error {
	var err error
	local, passing := false, true
	for i := range parts {
		p := &parts[i]
		if p.err != nil {
			if slices.ContainsFunc(parts, func(p part) bool { return errors.Is(p.err, script.ErrApart) }) {
				return script.ErrApart
			}
			if p.mayHaveRun && op.permit != 0 {
				l.giveBackLater(op, []part{*p})
			}
			if cause := l.fallBack(op, p); err == nil {
				err = cause
			}
		}
		local = local || p.site == inLocal
		passing = passing && (p.site == inLocal || p.passes())
	}

	if local && err == nil {
		together := *op
		if together.singly = false; !passing {
			together.verb = script.Check
		}
		l.ask(ctx, &together, parts, inLocal)
		for i := range parts {
			if parts[i].site == inLocal && parts[i].err != nil {
				err = parts[i].err
			}
		}
	}
	if len(parts) > 1 && (err != nil || !allPass(parts)) {
		l.giveBack(ctx, op, parts)
	}
	return err
}

func allPass(parts []part) bool {
	for i := range parts {
		if !parts[i].passes() {
			return false
		}
	}
	return true
}

// ask runs op on the parts at one site, and gives each its answer or its error.
func (l *Limiter) ask(ctx context.Context, op *operation, parts []part, at site) {
	if !op.singly || len(parts) == 1 {
		l.finish(ctx, op, parts, at, l.start(ctx, op, parts, at))
		return
	}
	jobs := make([]*batch.Job, len(parts))
	for i := range parts {
		jobs[i] = l.start(ctx, op, parts[i:i+1], at)
	}
	for i, job := range jobs {
		l.finish(ctx, op, parts[i:i+1], at, job)
	}
}

// start sends the parts at one site as one job. It returns nil if there are none.
func (l *Limiter) start(ctx context.Context, op *operation, parts []part, at site) *batch.Job {
	var job *batch.Job
	for i := range parts {
		p := &parts[i]
		if p.site != at {
			continue
		}
		if job == nil {
			job = l.jobs.Get(ctx, op.verb)
			job.Args = op.appendArgs(job.Args, p)
		}
		job.Parts = append(job.Parts, script.Part{})
		l.describe(&job.Parts[len(job.Parts)-1], op, p)
	}
	if job == nil {
		return nil
	}

	job.Urgent = op.corrects() || op.verb == script.Renew || op.verb == script.Release
	if op.undo {
		job.Orphaned = l.undoer(op, parts, at)
	}
	if at == inLocal {
		l.local.Start(job)
	} else {
		l.shared.Start(job)
	}
	return job
}

// finish waits for a job, and sends it again if it carried the wrong calendar period.
func (l *Limiter) finish(ctx context.Context, op *operation, parts []part, at site, job *batch.Job) {
	// The second try is by Redis's own time, and misses only if the period ends just then.
	const mostTries = 4
	for try := 1; job != nil; try++ {
		if err := job.Wait(); err != nil {
			failAll(parts, at, asOutage(ctx, err), job.MayHaveRun())
			return
		}
		missed := collect(&job.Op, parts, at)
		l.jobs.Put(job)
		if !missed || try == mostTries {
			return
		}
		job = l.start(ctx, op, parts, at)
	}
}

func failAll(parts []part, at site, err error, mayHaveRun bool) {
	for i := range parts {
		if p := &parts[i]; p.site == at {
			p.answer, p.charged, p.err, p.mayHaveRun = script.Answer{}, false, err, mayHaveRun
		}
	}
}

// collect copies an operation's answers to its parts, and reports whether a quota's period was missed.
func collect(done *script.Op, parts []part, at site) (missed bool) {
	charged := done.Verb != script.Check
	for i := range done.Parts {
		charged = charged && (done.Parts[i].Soft || done.Parts[i].Answer.Granted > 0)
	}
	answered := done.Parts
	for i := range parts {
		p := &parts[i]
		if p.site != at {
			continue
		}
		from := &answered[0]
		answered = answered[1:]
		p.answer, p.charged, p.err, p.mayHaveRun = from.Answer, charged && from.Answer.Granted > 0, nil, false
		if from.Err != nil {
			p.charged, p.err = false, unavailable{from.Err}
			if errors.Is(from.Err, script.ErrWrongPeriod) {
				p.serverTime, missed = from.Answer.At, true
			}
		}
	}
	return missed
}

// describe puts a part in the scripts' terms.
func (l *Limiter) describe(to *script.Part, op *operation, p *part) {
	to.Tag, to.Cost, to.Soft = p.tag, p.cost, p.limit.shadow
	rule := &to.Rule
	p.limit.fill(rule)
	if p.limit.zone != nil {
		rule.Numbers = l.periods.numbers(p.limit.spec, rule.State.Zone, p.serverTime)
	}
	if op.lenient {
		rule.Penalty = 0
	}
	if op.corrects() && rule.File == script.Bucket {
		rule.Numbers[keepsRate] = 1
	}
}

func (op *operation) corrects() bool { return op.verb == script.Force || op.verb == script.Refund }

func (op *operation) appendArgs(args []int64, p *part) []int64 {
	switch {
	case op.verb == script.Book:
		whole, fraction := bookingLevel(p, op.patience)
		return append(args, whole, fraction)
	case op.permit != 0:
		return append(args, op.permit)
	}
	return append(args, op.args...)
}
