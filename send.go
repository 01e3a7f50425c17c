package redislimit

import (
	"context"
	"errors"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// ask runs op on the requests that are at one site, and gives each its answer or its error.
func (l *Limiter) ask(ctx context.Context, op operation, reqs []request, results []result, at site) {
	if !op.separate || len(reqs) == 1 {
		l.finish(ctx, op, reqs, results, at, l.start(ctx, op, reqs, results, at, 0))
		return
	}
	jobs := make([]*batch.Job, len(reqs))
	for i := range reqs {
		jobs[i] = l.start(ctx, op, reqs[i:i+1], results[i:i+1], at, 0)
	}
	for i, job := range jobs {
		l.finish(ctx, op, reqs[i:i+1], results[i:i+1], at, job)
	}
}

// start sends the requests at one site as one job. It returns nil if there are none.
func (l *Limiter) start(ctx context.Context, op operation, reqs []request, results []result, at site, serverTime int64) *batch.Job {
	var job *batch.Job
	for i := range reqs {
		if results[i].site != at {
			continue
		}
		if job == nil {
			job = l.jobs.Get(ctx, op.verb)
			job.Args, job.Work = append(job.Args, reqs[i].args...), 0
		}
		l.describe(&job.Op, op, &reqs[i], at, serverTime)
	}
	if job == nil {
		return nil
	}

	if op.permit != 0 {
		job.Args = append(job.Args, op.permit)
	}
	job.Urgent = op.fallback == onlyShadows || op.verb == script.Force
	if op.undo {
		job.Orphaned = l.undoer(op, reqs, results, at)
	}
	if at == inLocal {
		l.local.Start(job)
	} else {
		l.shared.Start(job)
	}
	return job
}

// describe adds a request to an operation, in the script's terms.
func (l *Limiter) describe(to *script.Op, op operation, req *request, at site, serverTime int64) {
	limit, spec := &req.limit, req.specAt(at)
	to.Parts = append(to.Parts, script.Part{Tag: req.tag, Cost: min(req.cost, mostUnits+1), Soft: limit.shadow})
	rule := &to.Parts[len(to.Parts)-1].Rule
	*rule = limit.algorithm.rule(spec)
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
	if a, ok := limit.algorithm.(worker); ok {
		to.Work += a.work(spec, op.verb)
	}
}

// finish waits for a job, and sends it again if it carried the wrong calendar period.
func (l *Limiter) finish(ctx context.Context, op operation, reqs []request, results []result, at site, job *batch.Job) {
	// The second try is by Redis's own time, and misses only if the period ends just then.
	const mostTries = 4
	for try := 1; job != nil; try++ {
		if err := job.Wait(); err != nil {
			for i := range results {
				if res := &results[i]; res.site == at {
					res.answer, res.err = script.Answer{}, asOutage(ctx, err)
					res.mayHaveRun = res.mayHaveRun || job.MayHaveRun() && op.verb != script.Check
				}
			}
			return
		}
		serverTime := collect(&job.Op, results, at)
		l.jobs.Put(job)
		if serverTime == 0 || try == mostTries {
			return
		}
		job = l.start(ctx, op, reqs, results, at, serverTime)
	}
}

// collect copies an operation's answers to the results. If it had the wrong period, it returns Redis's time.
func collect(done *script.Op, results []result, at site) (serverTime int64) {
	parts := done.Parts
	for i := range results {
		res := &results[i]
		if res.site != at {
			continue
		}
		part := &parts[0]
		res.answer, res.err, parts = part.Answer, nil, parts[1:]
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
