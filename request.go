package redislimit

import (
	"cmp"
	"context"
	"time"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/decide"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// A Request is one limit's share of a call.
type Request struct {
	Key   string
	Limit Limit
	Cost  int64 // 0 means 1, unlike in AllowN
}

// validate applies any override to limit, checks what every call needs, and fills in req.
func (l *Limiter) validate(ctx context.Context, req *decide.Request, key string, limit *Limit, cost int64) error {
	return l.validateFor(ctx, req, key, limit, cost, false)
}

// validateFor is validate for a call that may be about all the members of a key.
func (l *Limiter) validateFor(ctx context.Context, req *decide.Request, key string, limit *Limit, cost int64, wholeKey bool) error {
	err := limit.check()
	if a, ok := limit.def.Algorithm.(algorithm.Divided); ok && err == nil && a.CheckCall(limit.def.Spec, wholeKey) != nil {
		return invalid("limit %q: %v", limit.def.Name, a.CheckCall(limit.def.Spec, wholeKey))
	}
	if err == nil && l.overrides != nil && key != "" {
		if overridden := l.overrides.Override(key, *limit); overridden != *limit {
			*limit, err = overridden, overridden.check()
		}
	}
	switch {
	case err != nil:
		return err
	case key == "":
		return invalid("limit %q: the key is empty, want at least 1 byte", limit.def.Name)
	case cost < 0:
		return invalid("limit %q: cost is %d, want 0 to %d", limit.def.Name, cost, limit.def.Max)
	}
	l.prepare(req, key, limit, cost)
	return l.usable(ctx)
}

func (l *Limiter) prepare(req *decide.Request, key string, limit *Limit, cost int64) {
	req.Tag, req.Limit, req.Cost = script.Tag(key), limit.def, cost
	req.Limit.Mode = cmp.Or(limit.def.Mode, l.mode)
	if limit.def.N == 0 {
		req.Site = decide.Stateless
	}
	if limit.def.BannedUntil != 0 && (limit.def.Shadow || limit.def.BannedUntil <= l.decider.Now().UnixMicro()) {
		req.Limit.BannedUntil = 0
	}
}

func (l *Limiter) usable(ctx context.Context) error {
	switch {
	case ctx == nil:
		return invalid("the context is nil")
	case l.decider.IsClosed():
		return ErrClosed
	}
	return ctx.Err()
}

// checkRate refuses a limit that Acquire is for.
func checkRate(r *decide.Request, call string) error {
	if r.Limit.GivesPermits() {
		return invalid("limit %q: %s can't take a Concurrency limit; call Acquire or AcquireAll", r.Limit.Name, call)
	}
	return nil
}

// despiteCancel runs work that must happen even if ctx has been cancelled, since a request's end is just
// when it is due. It stops waiting, though not working, at a deadline that is still to come.
func (l *Limiter) despiteCancel(ctx context.Context, work func(context.Context) error) error {
	if ctx == nil || l.decider.IsClosed() {
		return l.usable(ctx)
	}
	deadline, ok := ctx.Deadline()
	if !ok || time.Until(deadline) <= 0 || l.decider.InMemory() {
		return work(context.Background())
	}

	done := make(chan error, 1)
	if !l.decider.Spawn(func() { done <- work(context.Background()) }) {
		return ErrClosed
	}
	select {
	case err := <-done:
		return err
	case <-time.After(time.Until(deadline)):
		return context.DeadlineExceeded
	}
}
