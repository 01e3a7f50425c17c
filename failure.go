package redislimit

import (
	"fmt"
	"math"

	"github.com/redislimit/redislimit/internal/engine/decide"
)

// A FailureMode says what a call does when Redis doesn't decide it. Peek, Reset, Block, Unblock and
// Settle return [ErrUnavailable] in every mode, and so does Charge unless it is [FailLocal].
type FailureMode struct{ mode decide.Mode }

// FailClosed returns [ErrUnavailable]. It suits limits that guard something: logins, money, an upstream.
func FailClosed() FailureMode { return FailureMode{decide.Mode{Kind: decide.FailClosed}} }

// FailOpen allows the call, with Degraded set.
func FailOpen() FailureMode { return FailureMode{decide.Mode{Kind: decide.FailOpen}} }

// FailLocal decides in memory, with Degraded set, on this replica's share of the limit: its numbers
// divided by replicas, rounded up.
//
// A key that Redis last refused or blocked stays so until its time. A cost of up to twice the share passes
// on a key that has its whole share, as a debt, and a larger one gets [ErrUnavailable]. Once Redis is
// back, it is charged what was used locally and still counts, but for calls that may have reached it.
func FailLocal(replicas int) FailureMode {
	return FailureMode{decide.Mode{Kind: decide.FailLocal, Replicas: int32(clamp(replicas, math.MinInt32, math.MaxInt32))}}
}

func checkMode(m decide.Mode) error {
	if m.Kind == decide.FailLocal && m.Replicas < 1 {
		return fmt.Errorf("FailLocal's replicas is %d, want at least 1", m.Replicas)
	}
	return nil
}
