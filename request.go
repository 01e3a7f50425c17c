package redislimit

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"strings"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// A Request is one limit's share of a call.
type Request struct {
	Key   string
	Limit Limit
	Cost  int64 // 0 means 1, unlike in AllowN
}

// A request is what a call asks of one key, once it has been validated. Nothing changes it after that.
type request struct {
	tag   string
	limit Limit // with the failure mode that applies
	cost  int64
	args  []int64 // the verb's
	site  site    // where it goes first
}

// A result is what became of a request.
type result struct {
	answer     script.Answer
	age        time.Duration // of an answer that was remembered or leased
	err        error
	site       site
	mayHaveRun bool // in Redis, though no answer came
}

// A site is where a request is decided.
type site uint8

const (
	inShared   site = iota
	inLocal         // by FailLocal
	recalled        // by FailLocal, from Redis's last answer
	failedOpen      // by FailOpen
	stateless       // an unlimited, suspended or banned limit needs no state
)

func (s site) hasState() bool { return s <= recalled }

// validate applies any override to limit, checks what every call needs, and fills in req.
func (l *Limiter) validate(ctx context.Context, req *request, key string, limit *Limit, cost int64) error {
	return l.validateFor(ctx, req, key, limit, cost, false)
}

// validateFor is validate for a call that may be about all the members of a key.
func (l *Limiter) validateFor(ctx context.Context, req *request, key string, limit *Limit, cost int64, wholeKey bool) error {
	err := limit.check()
	if a, ok := limit.algorithm.(divided); ok && err == nil && a.checkCall(limit.spec, wholeKey) != nil {
		return invalid("limit %q: %v", limit.name, a.checkCall(limit.spec, wholeKey))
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
		return invalid("limit %q: the key is empty, want at least 1 byte", limit.name)
	case cost < 0:
		return invalid("limit %q: cost is %d, want 0 to %d", limit.name, cost, limit.max)
	}
	l.prepare(req, key, limit, cost)
	return l.usable(ctx)
}

func (l *Limiter) prepare(req *request, key string, limit *Limit, cost int64) {
	req.tag, req.limit, req.cost = script.Tag(key), *limit, cost
	req.limit.mode = cmp.Or(limit.mode, l.mode)
	if limit.n == 0 {
		req.site = stateless
	}
	if limit.bannedUntil != 0 && (limit.shadow || limit.bannedUntil <= l.now().UnixMicro()) {
		req.limit.bannedUntil = 0
	}
}

func (r *request) banned() bool { return r.limit.bannedUntil != 0 }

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
func (r *request) checkSize() error {
	if r.cost <= r.limit.max || r.site == stateless || r.limit.shadow {
		return nil
	}
	return fmt.Errorf("%w: limit %q: cost is %d, want 0 to %d", ErrTooLarge, r.limit.name, r.cost, r.limit.max)
}

// checkRate refuses a limit that Acquire is for.
func (r *request) checkRate(call string) error {
	if r.limit.givesPermits() {
		return invalid("limit %q: %s can't take a Concurrency limit; call Acquire or AcquireAll", r.limit.name, call)
	}
	return nil
}

// specAt is the limit that is in force at a site.
func (r *request) specAt(at site) spec {
	if at == inLocal {
		return r.limit.mode.share(r.limit.spec)
	}
	return r.limit.spec
}

// A stateID names what a key has used under a limit, whatever the limit's numbers.
type stateID struct {
	tag    string
	state  script.State
	member int64
}

func (r *request) stateID() stateID { return stateID{r.tag, r.limit.state(), r.limit.memberID} }

// keyID is the stateID of the whole Redis key.
func (r *request) keyID() stateID { return stateID{tag: r.tag, state: r.limit.state()} }

var hashSeed = maphash.MakeSeed()

// hash and keyHash are alike where stateID and keyID are, and quicker to make.
func (r *request) hash() uint64 { return r.keyHash() + uint64(r.limit.memberID) }

func (r *request) keyHash() uint64 {
	return maphash.String(hashSeed, r.tag)*31 + maphash.String(hashSeed, r.limit.name) + uint64(micros(r.limit.per))
}

func (r *request) sameAs(other *request) bool { return r.tag == other.tag && r.limit == other.limit }

// detached returns a copy to keep. A key may be part of a much longer string, which it would keep alive.
func (r request) detached() request {
	r.tag, r.limit.member = strings.Clone(r.tag), strings.Clone(r.limit.member)
	return r
}

func (r *result) charged() bool { return r.answer.Units > 0 }

func (r *result) blocked() bool { return r.answer.Blocked > r.answer.At }

// usesUp reports whether the key has no room left under the request's limit.
func (r *result) usesUp(req *request) bool { return r.answer.Report[0] >= req.limit.max }

// fits reports whether the request alone would pass.
func fits(req *request, res *result) bool {
	if res.site.hasState() {
		return res.answer.Fits
	}
	return !req.limit.isSuspended() && !req.banned()
}

// passes reports whether the request lets its call through.
func passes(req *request, res *result) bool { return req.limit.shadow || fits(req, res) }
