package redislimit

import (
	"context"
	"errors"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// ask runs a call's requests that are at one site, and gives each its answer or its error.
func (l *Limiter) ask(ctx context.Context, c *call, at site) {
	if !c.separate || len(c.reqs) == 1 {
		l.finish(ctx, c, at, l.start(ctx, c, at, 0))
		return
	}
	jobs := make([]*batch.Job, len(c.reqs))
	for i := range jobs {
		jobs[i] = l.start(ctx, c.only(i), at, 0)
	}
	for i, job := range jobs {
		l.finish(ctx, c.only(i), at, job)
	}
}

func (c *call) only(i int) *call { return &call{c.operation, c.reqs[i : i+1], c.results[i : i+1]} }

// start sends the requests at one site as one job. It returns nil if there are none.
func (l *Limiter) start(ctx context.Context, c *call, at site, serverTime int64) *batch.Job {
	var job *batch.Job
	for i := range c.reqs {
		if c.results[i].site != at {
			continue
		}
		if job == nil {
			job = l.jobs.Get(ctx, c.verb)
			job.Args = append(job.Args, c.reqs[i].args...)
		}
		l.describe(&job.Op, &c.operation, &c.reqs[i], at, serverTime)
	}
	if job == nil {
		return nil
	}

	if c.permit != 0 {
		job.Args = append(job.Args, c.permit)
	}
	job.Urgent = c.fallback == onlyShadows || c.verb == script.Force
	if c.undo {
		job.Orphaned = l.undoer(c, at)
	}
	if at == inLocal {
		l.local.Start(job)
	} else {
		l.shared.Start(job)
	}
	return job
}

// describe adds a request to an operation, in the script's terms.
func (l *Limiter) describe(to *script.Op, op *operation, req *request, at site, serverTime int64) {
	limit, spec := &req.limit, req.specAt(at)
	rule := limit.algorithm.rule(spec)
	rule.State.Name, rule.State.Shadow, rule.Max = limit.name, limit.shadow, spec.max
	if at == inLocal && op.needed(req) <= limit.max {
		rule.Max = max(rule.Max, op.needed(req)) // a cost above the share fits just when nothing counts
	}
	if limit.penalty > 0 && !op.noPenalty && op.verb.MayRefuse() {
		rule.Penalty = micros(limit.penalty)
	}
	if a, ok := limit.algorithm.(dated); ok {
		rule.Numbers = a.currentNumbers(l.periods, spec, rule.State.Zone, serverTime)
	}
	to.Add(req.tag, min(req.cost, mostUnits+1), &rule)
	if a, ok := limit.algorithm.(worker); ok {
		to.Work += a.work(spec, op.verb)
	}
}

// finish waits for a job, and sends it again if it carried the wrong calendar period.
func (l *Limiter) finish(ctx context.Context, c *call, at site, job *batch.Job) {
	// The second try is by Redis's own time, and misses only if the period ends just then.
	const mostTries = 4
	for try := 1; job != nil; try++ {
		var serverTime int64
		mayHaveRun, err := l.jobs.Wait(job, func(done *script.Op, place int64) { serverTime = c.collect(done, place, at) })
		for i := 0; err != nil && i < len(c.results); i++ {
			if res := &c.results[i]; res.site == at {
				res.answer, res.err = script.Answer{}, asOutage(ctx, err)
				res.mayHaveRun = res.mayHaveRun || mayHaveRun && c.verb != script.Check
			}
		}
		if serverTime == 0 || try == mostTries {
			return
		}
		job = l.start(ctx, c, at, serverTime)
	}
}

// collect copies an operation's answers to the results. If it had the wrong period, it returns Redis's time.
func (c *call) collect(done *script.Op, place int64, at site) (serverTime int64) {
	parts := done.Parts
	for i := range c.results {
		res := &c.results[i]
		if res.site != at {
			continue
		}
		part := &parts[0]
		if res.answer, res.err, parts = part.Answer, nil, parts[1:]; done.Repeats > 0 {
			res.answer.Narrow(part.Cost, place)
		}
		switch {
		case part.Err == nil:
		case errors.Is(part.Err, script.ErrWrongPeriod):
			res.err, serverTime = unavailable{part.Err}, part.Answer.At
		case len(done.Parts) > 1:
			res.err = script.ErrApart // the others were left undecided, so each must be asked by itself
		default:
			res.err = unavailable{part.Err}
		}
	}
	return serverTime
}
