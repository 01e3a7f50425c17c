package redislimit

import (
	"time"

	"github.com/redislimit/redislimit/internal/engine/calendar"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// An Algorithm names a kind of limit.
type Algorithm string

// A spec is what an algorithm needs to know of a limit.
type spec struct {
	n, max    int64
	per       time.Duration
	precision time.Duration
	period    Period
	zone      *time.Location
	memberID  int64
	weight    int32
	fromFirst bool
	outdated  bool // it is an earlier call's, so the key may have had other numbers since
}

// An algorithm is the Go half of a file in scripts/. Lua decides, and Go explains.
type algorithm interface {
	id() Algorithm
	// describe is the limit's numbers, for people.
	describe(l spec) string
	// validate checks what is particular to the algorithm.
	validate(l spec) error
	// rule gives the Lua file, the key's code and periods, and the four numbers that the file takes.
	rule(l spec) script.Rule
	// explain reads what the file reported at some time, for a call of some cost.
	explain(l spec, at int64, r script.Report, cost int64) outlook
}

// An outlook is a key's state in the terms of a Decision.
type outlook struct {
	used, room  int64         // room is negative in debt
	untilFits   time.Duration // until the cost fits; 0 if it does
	untilRefill time.Duration // until there is more room; 0 if nothing counts
	untilEmpty  time.Duration
	periodEnd   int64 // µs since 1970, or 0 for an algorithm without periods
}

// An algorithm may also be any of these.
type (
	// A refunder can give back what still counts of a charge, of which some units were returned before.
	refunder interface {
		refundArgs(l spec, c charge, returned int64) []int64
	}
	// A resizer has a Max apart from n, or a smaller range.
	resizer interface {
		resize(l spec, n, size int64) (newN, newMax int64)
	}
	// A leaser can charge units now for use at any time within a term.
	leaser interface {
		leaseFor(l spec, maxAge time.Duration) (verb script.Verb, args []int64)
		leaseTerm(at int64, r script.Report, args []int64) time.Duration
	}
	// A drainer's first reported number is a level that falls at the limit's rate.
	drainer interface {
		untilLevel(l spec, r script.Report, level int64) time.Duration
	}
	// A booker can charge a call now and give it a turn: the time when the key drains to its turnLevel.
	booker interface {
		drainer
		turnLevel(l spec, cost int64) int64
		drained(l spec, r script.Report, elapsed time.Duration) script.Report
	}
	// A pacer gives a turn to every call, as its Delay.
	pacer interface {
		booker
		paces()
	}
	// A divided algorithm needs to know which part of a key a call is about. Some calls may be about all of it.
	divided interface {
		checkCall(l spec, wholeKey bool) error
	}
	// A holder counts permits, which are taken with Acquire.
	holder interface{ givesPermits() }
	// A dated algorithm's numbers depend on Redis's time. That is 0 until a call has shown them to be wrong.
	dated interface {
		currentNumbers(periods *calendar.Periods, l spec, zone string, serverTime int64) [4]int64
	}
	// A worker says what a verb can cost Redis beyond the usual, in keys' worth, which keeps scripts short.
	worker interface {
		work(l spec, verb script.Verb) int
	}
)

func (l *Limit) givesPermits() bool {
	_, ok := l.algorithm.(holder)
	return ok
}

// flag is a bool as Lua is given it.
func flag(b bool) int64 {
	if b {
		return 1
	}
	return 0
}
