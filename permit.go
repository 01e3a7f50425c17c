package redislimit

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redislimit/redislimit/internal/engine/decide"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// A Permit is a place in one or more [Concurrency] limits. The limiter renews it until Release or Close.
type Permit struct {
	limiter  *Limiter
	id       int64
	reqs     []decide.Request // each at the site that gave the place
	named    Decision         // for observers
	stop     context.CancelFunc
	lost     chan struct{}
	released atomic.Bool
}

// Acquire takes a permit of a [Concurrency] limit, if one is free. The permit is nil unless the decision
// is Allowed, and outlives ctx. A refusal's RetryAfter is only a hint. If Redis's answers take most of the
// ttl, no permit can be held, and the error is [ErrUnavailable] in every failure mode.
func (l *Limiter) Acquire(ctx context.Context, key string, limit Limit) (permit *Permit, d Decision, err error) {
	defer l.observe(ctx, "acquire", l.started(), &d, &err)
	if limit.Validate() == nil && !limit.def.GivesPermits() && !limit.def.Unlimited {
		d.Key, d.Limit = key, limit
		return nil, d, invalid("limit %q: Acquire takes a Concurrency limit; call Allow, or AcquireAll for both kinds", limit.def.Name)
	}
	if permit, _, err = l.acquire(ctx, decide.Operation{}, &d, []Request{{Key: key, Limit: limit}}); len(d.Parts) == 1 {
		d = d.Parts[0]
	}
	return permit, d, err
}

// AcquireAll is [Limiter.AllowAll] for permits and rates together. One permit holds the places in all
// the Concurrency limits; where there are none it is nil.
func (l *Limiter) AcquireAll(ctx context.Context, reqs ...Request) (permit *Permit, d Decision, err error) {
	defer l.observe(ctx, "acquire", l.started(), &d, &err)
	permit, _, err = l.acquire(ctx, decide.Operation{}, &d, reqs)
	return permit, d, err
}

// acquire is takeAll for requests that may need a permit.
func (l *Limiter) acquire(ctx context.Context, op decide.Operation, d *Decision, asked []Request) (*Permit, decide.Call, error) {
	op.Verb = script.Take
	first := slices.IndexFunc(asked, func(r Request) bool { return r.Limit.def.GivesPermits() })
	if first >= 0 {
		op.Permit, op.Undo = 1+rand.Int64N(1<<53-1), true
	}
	renewed := time.Now()
	c, err := l.takeAll(ctx, decide.Call{Operation: op}, d, asked)
	if err != nil || !d.Allowed || first < 0 {
		return nil, c, err
	}
	p := &Permit{limiter: l, id: op.Permit, named: Decision{Key: asked[first].Key, Limit: asked[first].Limit}, lost: make(chan struct{})}
	if err := p.hold(ctx, &c, renewed); err != nil {
		l.decider.GiveBack(ctx, &c)
		*d = Decision{Key: d.Key, Limit: d.Limit}
		return nil, c, err
	}
	return p, c, nil
}

// hold starts to renew the places that a call was given when it left at some time.
func (p *Permit) hold(ctx context.Context, c *decide.Call, renewed time.Time) error {
	l := p.limiter
	for i, req := range c.Reqs {
		if req.Site = c.Results[i].Site; req.Limit.GivesPermits() && c.Results[i].Charged() {
			p.reqs = append(p.reqs, req)
		}
	}
	// An answer can take so long that the permit has run out, or is about to.
	if _, safe := p.terms(); time.Since(renewed) > safe*3/4 {
		renewed = time.Now()
		if kept, _ := p.renew(ctx, renewed.Add(safe)); !kept {
			return cmp.Or(ctx.Err(), errPermitTooLate)
		}
	}
	var held context.Context
	held, p.stop = context.WithCancel(l.decider.Lifetime())
	if !l.decider.Spawn(func() { p.keep(held, renewed) }) {
		return ErrClosed
	}
	return nil
}

var errPermitTooLate = fmt.Errorf("%w: the answer came too late for the permit's ttl", ErrUnavailable)

// terms returns how often the permit is renewed, and for how long a renewal is good. That is counted from
// before the renewal left, and leaves a fifth of the ttl for late timers and drifting clocks.
func (p *Permit) terms() (every, safe time.Duration) {
	shortest, binding := script.Century, script.Century
	for _, req := range p.reqs {
		if shortest = min(shortest, req.Limit.Per); !req.Limit.Shadow {
			binding = min(binding, req.Limit.Per)
		}
	}
	return shortest / 3, binding - binding/5
}

// keep renews the permit until it is let go, or until Redis could soon give it to another.
func (p *Permit) keep(held context.Context, renewed time.Time) {
	defer close(p.lost)
	defer p.stop()
	every, safe := p.terms()
	for next := renewed.Add(every); ; {
		expires := renewed.Add(safe)
		if p.limiter.decider.Sleep(held, min(time.Until(next), time.Until(expires))) != nil || time.Until(expires) <= 0 {
			return
		}
		asked := time.Now()
		switch kept, gone := p.renew(held, expires); {
		case gone:
			return
		case kept:
			renewed, next = asked, asked.Add(every)
		default:
			next = time.Now().Add(min(every/6, time.Second))
		}
	}
}

// renew reports neither kept nor gone if Redis didn't say in time.
func (p *Permit) renew(ctx context.Context, expires time.Time) (kept, gone bool) {
	ctx, cancel := context.WithDeadline(ctx, expires)
	defer cancel()
	results, err := p.run(ctx, script.Renew)
	for i, res := range results {
		gone = gone || res.Err == nil && res.Site.HasState() && !res.Charged() && !p.reqs[i].Limit.Shadow
	}
	return err == nil && !gone, gone
}

func (p *Permit) run(ctx context.Context, verb script.Verb) ([]decide.Result, error) {
	c := decide.Operation{Verb: verb, Fallback: decide.OnlyShadows, Permit: p.id}.On(p.reqs...)
	return c.Results, p.limiter.decider.Run(ctx, c)
}

// Release gives the permit back. It goes through a cancelled context and a full queue, and is safe to
// repeat and to call on nil. If it fails, the permit runs out after its ttl.
func (p *Permit) Release(ctx context.Context) (err error) {
	if p == nil || p.released.Load() {
		return nil
	}
	defer p.limiter.observe(ctx, "release", p.limiter.started(), &p.named, &err)
	p.stop()
	<-p.lost
	return p.limiter.despiteCancel(ctx, func(ctx context.Context) error {
		_, err := p.run(ctx, script.Release)
		p.released.Store(err == nil)
		return err
	})
}

// Lost is closed before Redis could give the permit to another: when it can't be renewed in time, and on
// Release and Close. Work that must not overlap should stop then. A nil permit is never lost.
func (p *Permit) Lost() <-chan struct{} {
	if p == nil {
		return nil
	}
	return p.lost
}
