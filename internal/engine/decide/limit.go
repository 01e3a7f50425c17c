package decide

import (
	"time"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// A Limit is what the public type of that name holds.
type Limit struct {
	Algorithm algorithm.Algorithm
	Name      string
	Member    string
	algorithm.Spec
	Penalty     time.Duration
	BannedUntil int64 // µs since 1970, or 0
	Mode        Mode
	Shadow      bool
	Unlimited   bool
}

// IsSuspended reports whether the limit refuses every call.
func (l *Limit) IsSuspended() bool { return l.N == 0 && !l.Unlimited }

// GivesPermits reports whether what the limit admits is held until it is released.
func (l *Limit) GivesPermits() bool {
	_, ok := l.Algorithm.(algorithm.Holder)
	return ok
}

// State is what tells the limit's keys from another's.
func (l *Limit) State() script.State {
	rule := l.Algorithm.Rule(l.Spec)
	rule.State.Name, rule.State.Shadow = l.Name, l.Shadow
	return rule.State
}
