package redislimit

import (
	"errors"
	"fmt"
	"math"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// A FailureMode says what a call does when Redis doesn't decide it. Peek, Reset, Block, Unblock and
// Settle return [ErrUnavailable] in every mode, and so does Charge unless it is [FailLocal].
type FailureMode struct {
	kind     failureKind
	replicas int32
}

type failureKind uint8

const (
	failClosed failureKind = iota + 1
	failOpen
	failLocal
)

// FailClosed returns [ErrUnavailable]. It suits limits that guard something: logins, money, an upstream.
func FailClosed() FailureMode { return FailureMode{kind: failClosed} }

// FailOpen allows the call, with Degraded set.
func FailOpen() FailureMode { return FailureMode{kind: failOpen} }

// FailLocal decides in memory, with Degraded set, on this replica's share of the limit: its numbers
// divided by replicas, rounded up.
//
// A key that Redis last refused or blocked stays so until its time. A cost of up to twice the share passes
// on a key that has its whole share, as a debt, and a larger one gets [ErrUnavailable]. Once Redis is
// back, it is charged what was used locally and still counts, but for calls that may have reached it.
func FailLocal(replicas int) FailureMode {
	return FailureMode{kind: failLocal, replicas: int32(min(max(replicas, math.MinInt32), math.MaxInt32))}
}

func (m FailureMode) validate() error {
	if m.kind == failLocal && m.replicas < 1 {
		return fmt.Errorf("FailLocal's replicas is %d, want at least 1", m.replicas)
	}
	return nil
}

// share is one replica's part of a limit.
func (m FailureMode) share(l spec) spec {
	replicas := int64(m.replicas)
	l.n, l.max = (l.n+replicas-1)/replicas, (l.max+replicas-1)/replicas
	return l
}

// exceedsShare reports whether FailLocal would fail a cost, however little the key has used.
func (r *request) exceedsShare(cost int64) bool {
	return r.limit.mode.kind == failLocal && cost > 2*r.specAt(inLocal).max
}

// A fallback says which requests go on when Redis fails them.
type fallback uint8

const (
	byFailureMode fallback = iota
	onlyShadows            // a shadow limit fails no call that a service depends on
	noFallback
	alwaysOpen // the call is refused whatever Redis would say
)

// fallBack moves a request that Redis failed to where its failure mode decides it, or returns its error.
func (l *Limiter) fallBack(op operation, req *request, res *result) error {
	mode, outage := req.limit.mode, errors.Is(res.err, ErrUnavailable)
	byMode := op.fallback == byFailureMode && outage && res.site == inShared
	if byMode && mode.kind == failLocal {
		switch {
		case l.outages.recall(op, req, res):
			return nil
		case op.verb == script.Force || !req.exceedsShare(op.needed(req)):
			res.site, res.answer, res.err = inLocal, script.Answer{}, nil
			return nil
		}
		res.err = fmt.Errorf("%w; limit %q: a cost of %d is more than twice this replica's share of %d",
			res.err, req.limit.name, op.needed(req), req.specAt(inLocal).max)
	}
	cannotFail := op.fallback == alwaysOpen || req.limit.shadow && op.fallback != noFallback
	if byMode && mode.kind == failOpen && op.verb != script.Force || cannotFail && (outage || errors.Is(res.err, ErrOverloaded)) {
		res.site, res.answer, res.err = failedOpen, script.Answer{}, nil
	}
	return res.err
}
