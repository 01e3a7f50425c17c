// Package script speaks the Lua script's protocol. It joins the script together, names the keys, packs
// operations into as few calls as it can and hands each its answer. It does no I/O.
package script

import (
	"errors"
	"math"
	"slices"
)

// A File is an algorithm's Lua file.
type File struct {
	Name string // in scripts/, without .lua
	// ShortString says that a key is one short string, so that many keys can be read with one MGET.
	ShortString bool
}

// A Rule is a limit as the script sees it.
type Rule struct {
	Max     int64
	Numbers [4]int64 // the algorithm's own
	Penalty int64    // µs
	File    *File
	State   State
}

// A Verb says what an operation does.
type Verb uint8

// The verbs. A Refund's arguments are the charge's epoch and then the algorithm's own.
const (
	Take     Verb = iota // charge every part or none
	TakeUpTo             // charge as much of the cost as fits
	Check                // Take, without the charge
	Look                 // change nothing
	Force                // charge, even past the limit
	Refund               // give back what still counts of a charge
	Block                // argument: for how long
	Unblock              // lift a block
	Reset                // forget the key
	Book                 // charge now for use later
	Lease                // charge now for use at any time soon
	Renew                // extend a permit
	Release              // give a permit back
)

// MayRefuse reports whether the verb decides a call now, so that a refusal can start a penalty.
func (v Verb) MayRefuse() bool { return v == Take || v == TakeUpTo || v == Check }

// Frees reports whether the verb can make room that waiting wouldn't have.
func (v Verb) Frees() bool { return v == Refund || v == Unblock || v == Reset || v == Release }

// verbs gives each verb's name in Lua, and the calls that it admits and needs, as drivers/batch.lua has them.
var verbs = [...]struct {
	name        string
	most, least int64
}{
	Take: {"take", 1, 1}, TakeUpTo: {"take", 1, 1}, Check: {"take", 0, 1}, Look: {"take", 0, 0},
	Force: {"force", 0, 1}, Refund: {"refund", 0, 1},
	Block: {"block", 0, 1}, Unblock: {"unblock", 0, 1}, Reset: {"reset", 0, 1},
	Book: {"book", 1, 1}, Lease: {"lease", 1, 1}, Renew: {"renew", 0, 1}, Release: {"release", 0, 1},
}

// An Op is one caller's operation. Only Take and Check have more than one part.
type Op struct {
	Verb  Verb
	Parts []Part
	Args  []int64
	// Work is what the operation can cost Redis beyond the usual, in Weight's units.
	Work int
	// Repeats is how many more callers the operation stands for, if it [Op.CanMerge].
	Repeats int64

	// Gate, if there is one, is asked at the last moment whether the operation is still wanted.
	Gate interface{ Pass() bool }

	Alone  bool  // share a call with no other operation
	Err    error // why the parts have no answers
	Unsent bool  // Err proves that the operation did not run

	next *Op // the next one of its run
}

var probeFile = &File{Name: "fixed"}

// Probe is a real charge, on a key of its own beside tag's that lasts a few milliseconds. So it needs of
// a node just what decisions need.
func Probe(tag string) *Op {
	rule := Rule{File: probeFile, State: State{Code: "probe"}, Max: math.MaxInt32, Numbers: [4]int64{1000}}
	return &Op{Verb: Take, Parts: []Part{{Tag: tag, Rule: rule, Cost: 1}}}
}

// Weight is roughly the work that the operation makes for Redis, and the input that it needs, in keys.
func (op *Op) Weight() int { return len(op.Parts) + op.Work }

// Calls is how many callers the operation stands for.
func (op *Op) Calls() int64 { return 1 + op.Repeats }

// CanMerge reports whether the operation can stand for several callers.
func (op *Op) CanMerge() bool { return op.Verb == Take && len(op.Parts) == 1 && len(op.Args) == 0 }

// AsksAs reports whether two operations ask just the same.
func (op *Op) AsksAs(other *Op) bool {
	if op.Verb != other.Verb || len(op.Args)+len(other.Args) > 0 || len(op.Parts) != len(other.Parts) {
		return false
	}
	for i := range op.Parts {
		if a, b := &op.Parts[i], &other.Parts[i]; a.Tag != b.Tag || a.Cost != b.Cost || !sameLimit(a, b) || a.Rule.State != b.Rule.State {
			return false
		}
	}
	return true
}

// Distinct is how many different things some operations asked for, once they have been sent.
func Distinct(ops []*Op) (count int) {
	for _, op := range ops {
		if op.next == nil {
			count++
		}
	}
	return count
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
	Rule Rule
	Tag  string // see Tag
	Cost int64  // 0 only for a Look

	Answer Answer
	Err    error
}

// Add appends a part, in the memory of an earlier one if there is any. That mostly has the rule already,
// and leaving it unwritten keeps it in the caches of both the caller's processor and the worker's.
func (op *Op) Add(tag string, cost int64, rule *Rule) {
	op.Parts = slices.Grow(op.Parts, 1)[:len(op.Parts)+1]
	part := &op.Parts[len(op.Parts)-1]
	if part.Tag, part.Cost = tag, cost; part.Rule != *rule {
		part.Rule = *rule
	}
}

// An Answer is what the script decided, and the state that it left. Times are µs since 1970.
type Answer struct {
	At      int64
	Units   int64 // charged or, for a Refund, not 0 if anything went back
	Fits    bool  // the part alone passed, or would
	Blocked int64 // until when
	Epoch   int64
	Report  Report
}

// A Report is an algorithm's own numbers. The first is always the whole units in use.
type Report [5]int64

// Rewind makes the answer what it was for an admitted call of some cost, before later units were charged.
func (a *Answer) Rewind(cost, later int64) {
	a.Units, a.Fits, a.Blocked = cost, true, 0
	a.Report[0] -= later
}

// Narrow makes the answer to an operation with Repeats that of one caller. The first place is 0.
func (a *Answer) Narrow(cost, place int64) {
	if later := a.Units - (place+1)*cost; later >= 0 {
		a.Rewind(cost, later)
	} else {
		a.Units = 0
	}
}

var (
	// ErrApart means that the parts can't be decided in one script.
	ErrApart = errors.New("the keys can't share a script")
	// ErrWrongPeriod means that the answer's time is outside the period in the rule. Nothing was charged.
	ErrWrongPeriod = errors.New("the server's clock is in another calendar period")
	// ErrNotLocal means that a Cluster node disowned an undeclared key. Nothing was written for the operation.
	ErrNotLocal = errors.New("the key is on another node")
	// ErrWithdrawn means that the operation's gate held it back.
	ErrWithdrawn = errors.New("the caller left")

	errGarbled = errors.New("the script's reply is malformed")
)
