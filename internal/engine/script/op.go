// Package script speaks the Lua scripts' protocol. It joins the scripts together, names the keys,
// packs operations into as few calls as it can and hands each its answer. It does no I/O.
package script

import (
	"errors"
	"math"
)

// A File is an algorithm's Lua file.
type File int64

// The algorithms' files.
const (
	Bucket File = iota + 1
	Fixed
	Sliding
	Permits
)

// A Rule is a limit as the scripts see it.
type Rule struct {
	File    File
	State   State
	Max     int64
	Penalty int64    // µs
	Numbers [4]int64 // the algorithm's own
}

// A Verb says what an operation does.
type Verb int64

// The general driver's verbs, numbered as it numbers them, and then the plain driver's.
const (
	All     Verb = iota + 1 // charge every part or none; argument: the permit's id
	Check                   // All, without the charge
	Force                   // charge, even past the limit
	Refund                  // arguments: the charge's epoch and time, then the algorithm's own
	Block                   // argument: for how long
	Reset                   // forget the key
	Book                    // arguments: the highest level at which to charge
	Lease                   // argument: for how long the units may be used
	Renew                   // argument: the permit's id
	Release                 // argument: the permit's id

	Take     // charge the cost if it fits
	TakeUpTo // charge as much of the cost as fits
	Look     // change nothing
)

func (v Verb) plain() bool { return v >= Take }

// An Op is one caller's operation. Only All and Check have more than one part.
type Op struct {
	Verb  Verb
	Parts []Part
	Args  []int64

	// Gate, if there is one, is asked at the last moment whether the operation is still wanted.
	Gate interface{ Pass() bool }

	Alone  bool  // share a call with no other operation
	Err    error // why the parts have no answers
	Unsent bool  // Err proves that the operation did not run
}

// Probe is a real charge, on a key of its own beside tag's that lasts a few milliseconds. So it needs of
// a node just what decisions need.
func Probe(tag string) *Op {
	rule := Rule{File: Fixed, State: State{Code: "probe"}, Max: math.MaxInt32, Numbers: [4]int64{1000}}
	return &Op{Verb: All, Parts: []Part{{Tag: tag, Rule: rule, Cost: 1}}, Args: []int64{0}}
}

// Weight is roughly the work that the operation makes for Redis, and the input that it needs, in keys.
func (op *Op) Weight() int {
	if op.Verb == Refund {
		return 2
	}
	return len(op.Parts)
}

func (op *Op) wanted() bool {
	if op.Gate != nil && !op.Gate.Pass() {
		op.Err, op.Unsent = ErrWithdrawn, true
		return false
	}
	op.Err, op.Unsent = nil, false
	return true
}

// A Part is what an operation asks of one key.
type Part struct {
	Tag  string // see Tag
	Rule Rule
	Cost int64
	Soft bool // it can't refuse the other parts

	Answer Answer
	Err    error
}

// An Answer is what a script decided, and the state that it left. Times are µs since 1970.
type Answer struct {
	At      int64
	Granted int64 // units charged or, for a part of All or Check, its cost if it alone fits
	Blocked int64 // until when
	Epoch   int64
	Report  [5]int64 // the algorithm's own; the first is always the whole units in use
}

var (
	// ErrApart means that the parts can't be decided in one script. Nothing was charged.
	ErrApart = errors.New("the keys can't share a script")
	// ErrWrongPeriod means that the answer's time is outside the period in the rule. Nothing was charged.
	ErrWrongPeriod = errors.New("the server's clock is in another calendar period")
	// ErrNotLocal means that a Cluster node disowned an undeclared key. Nothing was written for the operation.
	ErrNotLocal = errors.New("the key is on another node")
	// ErrWithdrawn means that the operation's gate held it back.
	ErrWithdrawn = errors.New("the caller left")

	errGarbled = errors.New("the script's reply is malformed")
)
