package redislimit

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// A part is one key's share of a call, from validation to its answer.
type part struct {
	tag   string
	limit Limit // the one in force: in memory, the replica's share
	cost  int64
	site  site

	answer     script.Answer
	age        time.Duration // of an answer that was remembered or leased
	charged    bool
	err        error
	mayHaveRun bool          // in spite of err
	returned   *atomic.Int64 // set if several requests make up the part
	serverTime int64         // set once a quota's period has been missed
}

// A site is where a part is decided.
type site uint8

const (
	inShared site = iota
	inLocal       // by FailLocal
	waved         // by FailOpen
	offhand       // an unlimited or a suspended limit needs no state
)

func (s site) hasState() bool { return s == inShared || s == inLocal }

// admit checks what every call needs, and sets p up for the key and limit.
func (l *Limiter) admit(ctx context.Context, p *part, key string, limit *Limit, cost int64) error {
	if err := limit.check(); err != nil {
		return err
	}
	switch {
	case key == "":
		return invalid("limit %q: the key is empty, want at least 1 byte", limit.name)
	case cost < 0:
		return invalid("limit %q: cost is %d, want 0 to %d", limit.name, cost, limit.max)
	}
	p.tag, p.limit, p.cost = script.Tag(key), *limit, cost
	if limit.n == 0 {
		p.site = offhand
	}
	return l.usable(ctx)
}

func (l *Limiter) usable(ctx context.Context) error {
	switch {
	case ctx == nil:
		return invalid("the context is nil")
	case l.closed.Load():
		return ErrClosed
	}
	return ctx.Err()
}

// checkSize refuses a cost that can never fit. A shadow limit reports that as any other refusal.
func (p *part) checkSize() error {
	switch {
	case p.cost <= p.limit.max || p.site == offhand:
	case p.limit.shadow:
		p.cost = p.limit.max + 1
	default:
		return fmt.Errorf("%w: limit %q: cost is %d, want 0 to %d", ErrTooLarge, p.limit.name, p.cost, p.limit.max)
	}
	return nil
}

// checkRate refuses a limit that Acquire is for.
func (p *part) checkRate(call string) error {
	if p.limit.givesPermits() {
		return invalid("limit %q: %s can't take a Concurrency limit; call Acquire or AcquireAll", p.limit.name, call)
	}
	return nil
}

// least is the fewest units that satisfy a plain call.
func (p *part) least(verb script.Verb) int64 {
	if verb == script.TakeUpTo {
		return 1
	}
	return p.cost
}

// fits reports whether the part alone would pass.
func (p *part) fits() bool {
	if p.site.hasState() {
		return p.answer.Granted > 0
	}
	return !p.limit.isSuspended()
}

// passes reports whether the part lets the call through.
func (p *part) passes() bool { return p.limit.shadow || p.fits() }

// explain fills in d's numbers from the part's answer. The wait is that of a call of some cost.
func (l *Limiter) explain(d *Decision, p *part, cost int64) {
	d.Degraded = p.site == inLocal || p.site == waved
	if !p.site.hasState() {
		d.At, d.Allowed = l.now(), p.fits()
		switch {
		case p.limit.isUnlimited():
			d.Remaining = math.MaxInt64
		case d.Allowed:
			d.Remaining = max(p.limit.max-p.cost, 0)
		default:
			d.RetryAfter, d.ResetAfter = p.limit.per, p.limit.per
		}
		return
	}

	a := &p.answer
	o := p.limit.algorithm.explain(p.limit.spec, *a, cost)
	blocked := max(until(a.At, a.Blocked)-p.age, 0)
	d.At, d.ResetAfter = time.UnixMicro(a.At).Add(p.age), max(o.untilEmpty-p.age, blocked)
	if blocked == 0 {
		d.Remaining = max(p.limit.max-o.used, 0)
	}
	if p.charged {
		d.Allowed = true
		if p.limit.isPaced() {
			d.Delay = turn(p.limit.spec, a, a.Granted)
		}
		return
	}
	d.RetryAfter, d.Blocked = max(o.untilFits-p.age, blocked), blocked > 0
	d.Allowed = d.RetryAfter == 0 && cost <= p.limit.max
}

// excuse turns a shadow limit's refusal into a report.
func (d *Decision) excuse() {
	if d.Limit.shadow {
		d.Shadowed = !d.Allowed
		d.Allowed, d.RetryAfter, d.Delay, d.Blocked = true, 0, 0, false
	}
}
