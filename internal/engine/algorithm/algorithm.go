// Package algorithm says what the engine needs of an algorithm. The algorithms themselves are in the root
// package, beside their constructors.
package algorithm

import (
	"time"

	"github.com/redislimit/redislimit/internal/engine/calendar"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// A Spec is what an algorithm needs to know of a limit.
type Spec struct {
	N, Max    int64
	Per       time.Duration
	Precision time.Duration
	Period    int64 // of the calendar
	Zone      *time.Location
	MemberID  int64
	Weight    int32
	FromFirst bool
	Outdated  bool // it is an earlier call's, so the key may have had other numbers since
}

// An Algorithm is the Go half of a file in scripts/. Lua decides, and Go explains.
//
// Each is a pointer to one variable, which keeps limits comparable. Methods on a value would copy their
// arguments once more, which adds a tenth to a call that makes no trip.
type Algorithm interface {
	// ID is the public name of the kind of limit.
	ID() string
	// Describe is the limit's numbers, for people.
	Describe(l Spec) string
	// Validate checks what is particular to the algorithm.
	Validate(l Spec) error
	// Rule gives the Lua file, the key's code and periods, and the four numbers that the file takes.
	Rule(l Spec) script.Rule
	// Explain reads what the file reported at some time, for a call of some cost.
	Explain(l Spec, at int64, r script.Report, cost int64) Outlook
}

// An Outlook is a key's state in the terms of a Decision.
type Outlook struct {
	Used, Room  int64         // Room is negative in debt
	UntilFits   time.Duration // until the cost fits; 0 if it does
	UntilRefill time.Duration // until there is more room; 0 if nothing counts
	UntilEmpty  time.Duration
	PeriodEnd   int64 // µs since 1970, or 0 for an algorithm without periods
}

// A Charge is some units, and what the script needs to tell how many of them still count.
type Charge struct {
	Units     int64 // that still stand
	At, Epoch int64 // At is 0 for units that can't go back
	Report    script.Report
	HasTurn   bool // later calls were given their times by it
}

// LeaseShare says that a lease takes at most a tenth of a limit, so that one replica can't hoard it.
const LeaseShare = 10

// An algorithm may also be any of these.
type (
	// A Refunder can give back what still counts of a charge, of which some units were returned before.
	Refunder interface {
		RefundArgs(l Spec, c Charge, returned int64) []int64
	}
	// A Resizer has a Max apart from n, or a smaller range.
	Resizer interface {
		Resize(l Spec, n, size int64) (newN, newMax int64)
	}
	// A Leaser can charge units now for use at any time within a term.
	Leaser interface {
		LeaseFor(l Spec, maxAge time.Duration) (verb script.Verb, args []int64)
		LeaseTerm(at int64, r script.Report, args []int64) time.Duration
	}
	// A Drainer reports, as its first number, a level that falls at the limit's rate.
	Drainer interface {
		UntilLevel(l Spec, r script.Report, level int64) time.Duration
	}
	// A Booker can charge a call now and give it a turn: the time when the key drains to its TurnLevel.
	Booker interface {
		Drainer
		TurnLevel(l Spec, cost int64) int64
		Drained(l Spec, r script.Report, elapsed time.Duration) script.Report
	}
	// A Pacer gives a turn to every call, as its Delay.
	Pacer interface {
		Booker
		Paces()
	}
	// A Divided algorithm needs to know which part of a key a call is about. Some calls may be about all of it.
	Divided interface {
		CheckCall(l Spec, wholeKey bool) error
	}
	// A Holder counts permits, which are taken with Acquire.
	Holder interface{ GivesPermits() }
	// A Dated algorithm's numbers depend on Redis's time. That is 0 until a call has shown them to be wrong.
	Dated interface {
		CurrentNumbers(periods *calendar.Periods, l Spec, zone string, serverTime int64) [4]int64
	}
	// A Worker says what a verb can cost Redis beyond the usual, in keys' worth, which keeps scripts short.
	Worker interface {
		Work(l Spec, verb script.Verb) int
	}
)
