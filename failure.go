package redislimit

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// A FailureMode says what a call does when Redis doesn't decide it. Peek, Reset, Block and Settle return
// [ErrUnavailable] in every mode.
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
// divided by replicas, rounded up. A cost above that share gets [ErrUnavailable].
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
func (m FailureMode) share(l Limit) Limit {
	replicas := int64(m.replicas)
	l.n, l.max = (l.n+replicas-1)/replicas, (l.max+replicas-1)/replicas
	return l
}

// fallBack moves a part that Redis failed to where its failure mode decides it, or returns its error.
func (l *Limiter) fallBack(op *operation, p *part) error {
	outage := errors.Is(p.err, ErrUnavailable)
	if !outage && (!p.limit.shadow || !errors.Is(p.err, ErrOverloaded)) || op.strict {
		return p.err
	}
	mode := cmp.Or(p.limit.mode, l.mode)
	switch {
	case mode.kind == failLocal && p.site == inShared && (op.verb == script.TakeUpTo || p.cost <= mode.share(p.limit).max):
		p.site, p.limit = inLocal, mode.share(p.limit)
	case mode.kind == failOpen || p.limit.shadow:
		p.site = waved
	default:
		return p.err
	}
	p.err, p.charged = nil, false
	return nil
}
