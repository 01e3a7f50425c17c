package redislimit

import (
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
func (m FailureMode) share(l spec) spec {
	replicas := int64(m.replicas)
	l.n, l.max = (l.n+replicas-1)/replicas, (l.max+replicas-1)/replicas
	return l
}

// A fallback says which requests go on when Redis fails them.
type fallback uint8

const (
	byFailureMode fallback = iota
	onlyShadows            // a shadow limit fails no call that a service depends on
	noFallback
)

// fallBack moves a request that Redis failed to where its failure mode decides it, or returns its error.
func fallBack(op operation, req *request, res *result) error {
	mode, outage := req.limit.mode, errors.Is(res.err, ErrUnavailable)
	byMode := op.fallback == byFailureMode && outage
	switch {
	case byMode && mode.kind == failLocal && res.site == inShared && (op.verb == script.TakeUpTo || req.cost <= req.specAt(inLocal).max):
		res.site = inLocal
	case byMode && mode.kind == failOpen,
		req.limit.shadow && op.fallback != noFallback && (outage || errors.Is(res.err, ErrOverloaded)):
		res.site = failedOpen
	default:
		return res.err
	}
	res.answer, res.err = script.Answer{}, nil
	return nil
}
