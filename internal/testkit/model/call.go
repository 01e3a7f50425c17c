package model

import (
	"errors"
	"fmt"
	"time"
)

// The errors of a call that makes no sense, or can never fit.
var (
	ErrInvalid  = errors.New("invalid")
	ErrTooLarge = errors.New("too large")
)

// A Verb is one of the limiter's methods.
type Verb string

// The verbs.
const (
	AllowN     Verb = "AllowN"
	AllowUpTo  Verb = "AllowUpTo"
	AllowAll   Verb = "AllowAll"
	Peek       Verb = "Peek"
	Reset      Verb = "Reset"
	Block      Verb = "Block"
	Unblock    Verb = "Unblock"
	Charge     Verb = "Charge"
	Settle     Verb = "Settle"
	Acquire    Verb = "Acquire"
	AcquireAll Verb = "AcquireAll"
	Release    Verb = "Release"

	// The model doesn't wait, so these are only for the real limiter.
	WaitN   Verb = "WaitN"
	WaitAll Verb = "WaitAll"
)

// HasParts reports whether the verb takes several requests.
func (v Verb) HasParts() bool { return v == AllowAll || v == AcquireAll || v == WaitAll }

// Whole is the Part that means every request of a call.
const Whole = -1

// A Call is one use of the limiter.
type Call struct {
	ID       string // unique; later calls name this one by it
	Verb     Verb
	Requests []Request     // one, but several for AllowAll and AcquireAll, and none for Settle and Release
	For      time.Duration // Block
	Of       string        // Settle and Release: the ID of the call that was admitted
	Part     int           // Settle and Release: which of that call's requests, or Whole
	Cost     int64         // Settle
}

func (c Call) covers(part int) bool { return c.Part == part || c.Part == Whole }

// String shows the call much as it would be written.
func (c Call) String() string {
	switch c.Verb {
	case Settle:
		return fmt.Sprintf("%s: Settle(%s[%d], %d)", c.ID, c.Of, c.Part, c.Cost)
	case Release:
		return fmt.Sprintf("%s: Release(%s)", c.ID, c.Of)
	case Block:
		return fmt.Sprintf("%s: Block%v for %v", c.ID, c.Requests, c.For)
	default:
		return fmt.Sprintf("%s: %s%v", c.ID, c.Verb, c.Requests)
	}
}

// A Request is a cost on a key's limit.
type Request struct {
	Key   string
	Limit Limit
	Cost  int64
	// OverShare tells the model that a FairShare's member has had its share. The contract only bounds
	// shares, so the model takes the limiter's word, unless the member has nothing in the pool.
	OverShare bool
}

// String leaves out OverShare, which is no part of the call.
func (r Request) String() string { return fmt.Sprintf("{%s %v %d}", r.Key, r.Limit, r.Cost) }

// A Decision has the fields of the limiter's own.
type Decision struct {
	Allowed     bool
	Key         string
	Limit       Limit
	At          time.Time
	Cost        int64
	Remaining   int64
	Used        int64
	RetryAfter  time.Duration
	RefillAfter time.Duration
	ResetAfter  time.Duration
	PeriodEnd   time.Time
	Delay       time.Duration
	Blocked     bool
	Shadowed    bool
	Degraded    bool // never, in the model
	Parts       []Decision
}
