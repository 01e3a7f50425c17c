// Package model says what the limiter must answer, for tests to compare with.
//
// It shares no code with the limiter, and is written to be read and not to be
// fast: it remembers every charge, and drains buckets in exact fractions. Its
// clock never steps back, and nobody renews its permits.
package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// Century is where debts and blocks saturate.
	Century = 36525 * day
	// MaxCount is the largest count, and the largest cost to settle at.
	MaxCount = 1_000_000_000_000
	// LargestLog is the largest n of a SlidingLog.
	LargestLog = 1_000_000

	maxRequests = 64
)

// A Model is the state that all limiters share. Use [New].
type Model struct {
	meters   map[State]meter
	blocks   map[State]time.Time
	receipts map[string][]receipt // by the ID of an admitted call, one for each request
}

// A meter counts the units that stand against one key's limit. Meters are
// immutable, so that a Model is cheap to clone.
type meter interface {
	// room returns how many whole units fit now, which is negative in debt.
	room(l Limit, now time.Time) int64
	// until returns how long it is until at most so many units count.
	until(l Limit, now time.Time, units int64) time.Duration
	// admit charges a call that fits, and surcharge one that was settled up.
	admit(l Limit, now time.Time, c charge) meter
	surcharge(l Limit, now time.Time, c charge) meter
	// refund gives back what it may of some of a charge's units.
	refund(l Limit, now time.Time, c charge, units int64) meter
}

// A charge is the units that one call added, less those it has since settled away.
type charge struct {
	id    string
	units int64
}

// New returns a model in which no key has been used.
func New() *Model {
	return &Model{map[State]meter{}, map[State]time.Time{}, map[string][]receipt{}}
}

// Clone returns a model that goes on separately from the same state.
func (m *Model) Clone() *Model {
	return &Model{maps.Clone(m.meters), maps.Clone(m.blocks), maps.Clone(m.receipts)}
}

// String describes the whole state: models that print alike behave alike.
func (m *Model) String() string {
	lines := slices.Concat(describe(m.meters), describe(m.blocks), describe(m.receipts))
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func describe[K comparable, V any](entries map[K]V) (lines []string) {
	for k, v := range entries {
		lines = append(lines, fmt.Sprintf("%#v %v", k, v))
	}
	return lines
}

// Do makes a call at a time, which is no earlier than that of the call before.
// Reset, Block, Unblock, Release and a Settle of a Whole give no Decision. A Settle that
// changes nothing gives only a Cost, as the limiter needs no trip for it.
func (m *Model) Do(now time.Time, c Call) (Decision, error) {
	switch c.Verb {
	case Settle:
		return m.settle(now, c)
	case Release:
		m.release(now, c)
	case Reset:
		m.reset(c.Requests[0])
	case Block:
		m.block(now, c.Requests[0], c.For)
	case Unblock:
		delete(m.blocks, blockedAs(c.Requests[0]))
	case Charge:
		return m.charge(now, c)
	default:
		return m.decide(now, c)
	}
	return Decision{}, nil
}

// Admitted reports whether the model has admitted the call that has an ID.
func (m *Model) Admitted(id string) bool { return m.receipts[id] != nil }

func (m *Model) meter(r Request) meter {
	if found, ok := m.meters[StateOf(r.Key, r.Limit)]; ok {
		return found
	}
	if r.Limit.IsBucket() {
		return newBucket()
	}
	return window{}
}

func (m *Model) store(r Request, to meter) { m.meters[StateOf(r.Key, r.Limit)] = to }

func (m *Model) reset(r Request) {
	delete(m.blocks, blockedAs(r))
	if r.Limit.Algorithm == FairShare { // the member's units stay in the pool
		m.store(r, m.meter(r).(bucket).without(r.Limit.Member))
	} else {
		delete(m.meters, StateOf(r.Key, r.Limit))
	}
}

func (m *Model) block(now time.Time, r Request, d time.Duration) {
	if d = min(d, Century); d > m.blockedFor(now, r) {
		m.blocks[blockedAs(r)] = now.Add(d)
	}
}

func (m *Model) blockedFor(now time.Time, r Request) time.Duration {
	return max(0, m.blocks[blockedAs(r)].Sub(now))
}
