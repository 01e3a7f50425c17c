package decide

import (
	"errors"
	"fmt"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// A Mode says what becomes of a request that Redis fails.
type Mode struct {
	Kind     ModeKind
	Replicas int32 // for FailLocal
}

// A ModeKind is a kind of failure mode. The zero one is none, which fails closed.
type ModeKind uint8

// The kinds are those of the public constructors.
const (
	FailClosed ModeKind = iota + 1
	FailOpen
	FailLocal
)

// share is one replica's part of a limit.
func (m Mode) share(l algorithm.Spec) algorithm.Spec {
	replicas := int64(m.Replicas)
	l.N, l.Max = (l.N+replicas-1)/replicas, (l.Max+replicas-1)/replicas
	return l
}

// ExceedsShare reports whether FailLocal would fail a cost, however little the key has used.
func (r *Request) ExceedsShare(cost int64) bool {
	return r.Limit.Mode.Kind == FailLocal && cost > 2*r.SpecAt(InLocal).Max
}

// A Fallback says which requests go on when Redis fails them.
type Fallback uint8

// The fallbacks.
const (
	ByFailureMode Fallback = iota
	OnlyShadows            // a shadow limit fails no call that a service depends on
	NoFallback
	AlwaysOpen // the call is refused whatever Redis would say
)

// fallBack moves a request that Redis failed to where its failure mode decides it, or returns its error.
func (d *Decider) fallBack(op Operation, req *Request, res *Result) error {
	mode, outage := req.Limit.Mode, errors.Is(res.Err, ErrUnavailable)
	byMode := op.Fallback == ByFailureMode && outage && res.Site == InShared
	if byMode && mode.Kind == FailLocal {
		switch {
		case d.outages.recall(op, req, res):
			return nil
		case op.Verb == script.Force || !req.ExceedsShare(op.Needed(req)):
			res.Site, res.Answer, res.Err = InLocal, script.Answer{}, nil
			return nil
		}
		res.Err = fmt.Errorf("%w; limit %q: a cost of %d is more than twice this replica's share of %d",
			res.Err, req.Limit.Name, op.Needed(req), req.SpecAt(InLocal).Max)
	}
	cannotFail := op.Fallback == AlwaysOpen || req.Limit.Shadow && op.Fallback != NoFallback
	if byMode && mode.Kind == FailOpen && op.Verb != script.Force || cannotFail && (outage || errors.Is(res.Err, batch.ErrOverloaded)) {
		res.Site, res.Answer, res.Err = FailedOpen, script.Answer{}, nil
	}
	return res.Err
}
