package redislimit

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// A Permit is a place in one or more [Concurrency] limits. The limiter renews it until Release or Close.
type Permit struct {
	limiter  *Limiter
	id       int64
	parts    []part
	named    Decision // for observers
	stop     context.CancelFunc
	lost     chan struct{}
	released atomic.Bool
}

// Acquire takes a permit of a [Concurrency] limit, if one is free. The permit is nil unless the decision
// is Allowed, and outlives ctx. A refusal's RetryAfter is only a hint.
func (l *Limiter) Acquire(ctx context.Context, key string, limit Limit) (permit *Permit, d Decision, err error) {
	defer l.observe(ctx, "acquire", l.started(), &d, &err)
	if limit.Validate() == nil && !limit.givesPermits() && !limit.isUnlimited() {
		d.Key, d.Limit = key, limit
		return nil, d, invalid("limit %q: Acquire takes a Concurrency limit; call Allow, or AcquireAll for both kinds", limit.name)
	}
	if permit, err = l.acquire(ctx, &d, []Request{{Key: key, Limit: limit}}); len(d.Parts) == 1 {
		d = d.Parts[0]
	}
	return permit, d, err
}

// AcquireAll is [Limiter.AllowAll] for permits and rates together. One permit holds the places in all
// the Concurrency limits; where there are none it is nil.
func (l *Limiter) AcquireAll(ctx context.Context, reqs ...Request) (permit *Permit, d Decision, err error) {
	defer l.observe(ctx, "acquire", l.started(), &d, &err)
	permit, err = l.acquire(ctx, &d, reqs)
	return permit, d, err
}

func (l *Limiter) acquire(ctx context.Context, d *Decision, reqs []Request) (*Permit, error) {
	op := &operation{verb: script.All}
	first := slices.IndexFunc(reqs, func(r Request) bool { return r.Limit.givesPermits() })
	if first >= 0 {
		op.permit, op.undo = 1+rand.Int64N(1<<53-1), true
	}
	asked := time.Now()
	parts, err := l.takeAll(ctx, op, d, reqs, make([]part, 0, min(len(reqs), MaxRequests)))
	if err != nil || !d.Allowed || first < 0 {
		return nil, err
	}

	held, stop := context.WithCancel(l.open)
	p := &Permit{
		limiter: l,
		id:      op.permit,
		parts:   slices.DeleteFunc(parts, func(p part) bool { return !p.limit.givesPermits() || !p.charged }),
		named:   Decision{Key: reqs[first].Key, Limit: reqs[first].Limit},
		stop:    stop,
		lost:    make(chan struct{}),
	}
	if !l.spawn(func() { p.keep(held, asked) }) {
		close(p.lost)
	}
	return p, nil
}

// keep renews the permit until it is let go or can't be vouched for. Its ttl is counted from before each
// request left, so this replica gives it up before Redis does.
func (p *Permit) keep(held context.Context, renewed time.Time) {
	defer close(p.lost)
	defer p.stop()
	ttl, binding := century, century
	for _, part := range p.parts {
		if ttl = min(ttl, part.limit.per); !part.limit.shadow {
			binding = min(binding, part.limit.per)
		}
	}
	safe := binding - binding/5 // the rest is for late timers and drifting clocks

	for next := renewed.Add(ttl / 3); ; {
		expires := renewed.Add(safe)
		if p.limiter.sleep(held, min(time.Until(next), time.Until(expires))) != nil || time.Until(expires) <= 0 {
			return
		}
		asked := time.Now()
		switch kept, gone := p.renew(held, expires); {
		case gone:
			return
		case kept:
			renewed, next = asked, asked.Add(ttl/3)
		default:
			next = time.Now().Add(min(ttl/20, time.Second))
		}
	}
}

// renew reports neither kept nor gone if Redis didn't say.
func (p *Permit) renew(ctx context.Context, expires time.Time) (kept, gone bool) {
	ctx, cancel := context.WithDeadline(ctx, expires)
	defer cancel()
	kept = true
	for _, part := range p.ask(ctx, script.Renew) {
		if !part.limit.shadow {
			kept, gone = kept && part.err == nil, gone || part.err == nil && !part.fits()
		}
	}
	return kept, gone
}

func (p *Permit) ask(ctx context.Context, verb script.Verb) []part {
	parts, op := slices.Clone(p.parts), &operation{verb: verb, permit: p.id, singly: true}
	p.limiter.ask(ctx, op, parts, inShared)
	p.limiter.ask(ctx, op, parts, inLocal)
	return parts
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
	return p.limiter.despiteCancel(ctx, func(ctx context.Context) (err error) {
		for _, part := range p.ask(ctx, script.Release) {
			if !part.limit.shadow {
				err = cmp.Or(err, part.err)
			}
		}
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
