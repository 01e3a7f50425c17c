// Package outcome turns a limiter's events and statistics into a bounded set of
// labels, so that every metrics adapter reports the same things in the same
// words. No label ever holds a key or an error's text.
package outcome

import (
	"context"
	"errors"

	"github.com/redislimit/redislimit"
)

// An Outcome says in one word how a call, or one limit's part in it, ended.
type Outcome string

// The outcomes of a call that returned no error.
const (
	Allowed  Outcome = "allowed"
	Refused  Outcome = "refused"
	Blocked  Outcome = "blocked"   // refused by a penalty, a block or a ban
	Shadowed Outcome = "shadowed"  // allowed, but a shadow limit would have refused
	HeldBack Outcome = "held_back" // this part fitted, but another refused the call
	OK       Outcome = "ok"        // a call that admits nothing, such as Reset
)

// The outcomes of a call that returned an error.
const (
	Invalid     Outcome = "invalid"
	TooLarge    Outcome = "too_large"
	Unavailable Outcome = "unavailable"
	Overloaded  Outcome = "overloaded"
	Closed      Outcome = "closed"
	Canceled    Outcome = "canceled"
	Deadline    Outcome = "deadline"
	Failed      Outcome = "error"
)

// The limiter's own errors come first: an outage may wrap a context's error.
var errorOutcomes = []struct {
	err     error
	outcome Outcome
}{
	{redislimit.ErrUnavailable, Unavailable},
	{redislimit.ErrOverloaded, Overloaded},
	{redislimit.ErrTooLarge, TooLarge},
	{redislimit.ErrInvalid, Invalid},
	{redislimit.ErrClosed, Closed},
	{redislimit.ErrSuspended, Refused}, // Allow counts it so, and the alerts look for it there.
	{context.Canceled, Canceled},
	{context.DeadlineExceeded, Deadline},
}

// OfError returns the outcome of a call that failed with err.
func OfError(err error) Outcome {
	for _, known := range errorOutcomes {
		if errors.Is(err, known.err) {
			return known.outcome
		}
	}
	return Failed
}

// OfCall returns the outcome of a call as a whole.
func OfCall(e *redislimit.Event) Outcome {
	if e.Err == nil && !Decides(e) {
		return OK
	}
	return ofPart(e, &e.Decision)
}

// Decides reports whether the call asked to be admitted. The others, Peek and
// Charge among them, say nothing about how much traffic a limit lets through.
func Decides(e *redislimit.Event) bool {
	switch e.Op {
	case "allow", "allow_up_to", "allow_all", "wait", "wait_all", "acquire":
		return true
	}
	return false
}

func ofPart(e *redislimit.Event, part *redislimit.Decision) Outcome {
	switch {
	case e.Err != nil:
		return OfError(e.Err)
	case !part.Allowed && part.Blocked:
		return Blocked
	case !part.Allowed:
		return Refused
	case !e.Decision.Allowed:
		return HeldBack
	case part.Shadowed:
		return Shadowed
	}
	return Allowed
}
