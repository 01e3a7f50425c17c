package decide

import (
	"context"
	"errors"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// ask runs a call's requests that are at one site, and gives each its answer or its error.
func (d *Decider) ask(ctx context.Context, c *Call, at Site) {
	if !c.separate || len(c.Reqs) == 1 {
		d.finish(ctx, c, at, d.start(ctx, c, at, 0))
		return
	}
	jobs := make([]*batch.Job, len(c.Reqs))
	for i := range jobs {
		jobs[i] = d.start(ctx, c.only(i), at, 0)
	}
	for i, job := range jobs {
		d.finish(ctx, c.only(i), at, job)
	}
}

func (c *Call) only(i int) *Call { return &Call{c.Operation, c.Reqs[i : i+1], c.Results[i : i+1]} }

// start sends the requests at one site as one job. It returns nil if there are none.
func (d *Decider) start(ctx context.Context, c *Call, at Site, serverTime int64) *batch.Job {
	var job *batch.Job
	for i := range c.Reqs {
		if c.Results[i].Site != at {
			continue
		}
		if job == nil {
			job = d.jobs.Get(ctx, c.Verb)
			job.Args = append(job.Args, c.Reqs[i].Args...)
		}
		d.describe(&job.Op, &c.Operation, &c.Reqs[i], at, serverTime)
	}
	if job == nil {
		return nil
	}

	if c.Permit != 0 {
		job.Args = append(job.Args, c.Permit)
	}
	job.Urgent = c.Fallback == OnlyShadows || c.Verb == script.Force
	if c.Undo {
		job.Orphaned = d.undoer(c, at)
	}
	if at == InLocal {
		d.Local.Start(job)
	} else {
		d.Shared.Start(job)
	}
	return job
}

// describe adds a request to an operation, in the script's terms.
func (d *Decider) describe(to *script.Op, op *Operation, req *Request, at Site, serverTime int64) {
	limit, spec := &req.Limit, req.SpecAt(at)
	rule := limit.Algorithm.Rule(spec)
	rule.State.Name, rule.State.Shadow, rule.Max = limit.Name, limit.Shadow, spec.Max
	if at == InLocal && op.Needed(req) <= limit.Max {
		rule.Max = max(rule.Max, op.Needed(req)) // a cost above the share fits just when nothing counts
	}
	if limit.Penalty > 0 && !op.NoPenalty && op.Verb.MayRefuse() {
		rule.Penalty = script.Micros(limit.Penalty)
	}
	if a, ok := limit.Algorithm.(algorithm.Dated); ok {
		rule.Numbers = a.CurrentNumbers(d.periods, spec, rule.State.Zone, serverTime)
	}
	to.Add(req.Tag, min(req.Cost, script.MostUnits+1), &rule)
	if a, ok := limit.Algorithm.(algorithm.Worker); ok {
		to.Work += a.Work(spec, op.Verb)
	}
}

// finish waits for a job, and sends it again if it carried the wrong calendar period.
func (d *Decider) finish(ctx context.Context, c *Call, at Site, job *batch.Job) {
	// The second try is by Redis's own time, and misses only if the period ends just then.
	const mostTries = 4
	for try := 1; job != nil; try++ {
		var serverTime int64
		mayHaveRun, err := d.jobs.Wait(job, func(done *script.Op, place int64) { serverTime = c.collect(done, place, at) })
		for i := 0; err != nil && i < len(c.Results); i++ {
			if res := &c.Results[i]; res.Site == at {
				res.Answer, res.Err = script.Answer{}, AsOutage(ctx, err)
				res.MayHaveRun = res.MayHaveRun || mayHaveRun && c.Verb != script.Check
			}
		}
		if serverTime == 0 || try == mostTries {
			return
		}
		job = d.start(ctx, c, at, serverTime)
	}
}

// collect copies an operation's answers to the results. If it had the wrong period, it returns Redis's time.
func (c *Call) collect(done *script.Op, place int64, at Site) (serverTime int64) {
	parts := done.Parts
	for i := range c.Results {
		res := &c.Results[i]
		if res.Site != at {
			continue
		}
		part := &parts[0]
		if res.Answer, res.Err, parts = part.Answer, nil, parts[1:]; done.Repeats > 0 {
			res.Answer.Narrow(part.Cost, place)
		}
		switch {
		case part.Err == nil:
		case errors.Is(part.Err, script.ErrWrongPeriod):
			res.Err, serverTime = unavailable{part.Err}, part.Answer.At
		case len(done.Parts) > 1:
			res.Err = script.ErrApart // the others were left undecided, so each must be asked by itself
		default:
			res.Err = unavailable{part.Err}
		}
	}
	return serverTime
}
