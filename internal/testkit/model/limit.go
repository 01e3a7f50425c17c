package model

import (
	"fmt"
	"math/big"
	"time"
)

// An Algorithm is a way of counting.
type Algorithm string

// The algorithms.
const (
	FixedWindow   Algorithm = "FixedWindow"
	SlidingLog    Algorithm = "SlidingLog"
	SlidingWindow Algorithm = "SlidingWindow"
	TokenBucket   Algorithm = "TokenBucket"
	LeakyBucket   Algorithm = "LeakyBucket"
	FairShare     Algorithm = "FairShare"
	Quota         Algorithm = "Quota"
	Concurrency   Algorithm = "Concurrency"
	Unlimited     Algorithm = "Unlimited"
)

// A Limit describes a valid limit. Durations are whole microseconds.
type Limit struct {
	Algorithm Algorithm
	Name      string
	N         int64
	Per       time.Duration // the window, a bucket's period or a permit's ttl
	Precision time.Duration // SlidingWindow
	Burst     int64         // a bucket's burst or capacity
	Calendar  Calendar      // Quota
	FromFirst bool          // FixedWindow
	Member    string        // FairShare
	Weight    int           // FairShare
	Shadow    bool
	Penalty   time.Duration
	// BannedUntil is by the caller's clock. The model has only Redis's, so it takes any ban to be in force.
	BannedUntil time.Time
	OnFailure   FailureMode // the model never fails, so it ignores this
}

// A FailureMode says what decides a call when Redis doesn't. The zero value leaves that to the limiter.
type FailureMode struct {
	Kind     FailureKind
	Replicas int // FailLocal
}

// A FailureKind is a FailureMode without its number.
type FailureKind string

// The kinds of failure mode.
const (
	FailClosed FailureKind = "FailClosed"
	FailOpen   FailureKind = "FailOpen"
	FailLocal  FailureKind = "FailLocal"
)

// IsBucket reports whether units drain continuously.
func (l Limit) IsBucket() bool {
	return l.Algorithm == TokenBucket || l.Algorithm == LeakyBucket || l.Algorithm == FairShare
}

// Max returns the most that passes at once.
func (l Limit) Max() int64 {
	if l.IsBucket() {
		return l.Burst
	}
	return l.N
}

// Period returns Per, or a Quota's nominal period.
func (l Limit) Period() time.Duration {
	if l.Algorithm == Quota {
		return l.Calendar.nominal()
	}
	return l.Per
}

// Expiry returns when a unit that is charged at t stops counting, if the key is unused. It isn't for buckets.
func (l Limit) Expiry(t time.Time) time.Time { return window{}.expiry(l, t) }

// IsStateless reports whether calls are decided without stored state or Redis's clock.
func (l Limit) IsStateless() bool { return l.Algorithm == Unlimited || l.N == 0 }

// IsBanned reports whether a ban refuses every call. A shadow ignores it.
func (l Limit) IsBanned() bool { return !l.BannedUntil.IsZero() && !l.Shadow }

// Resize returns the limit with other numbers, clamped to their ranges. A burst of 0 scales with n.
func (l Limit) Resize(n, burst int64) Limit {
	if l.IsStateless() {
		return l
	}
	before := l.N
	if l.N = min(max(n, 1), MaxCount); l.Algorithm == SlidingLog {
		l.N = min(l.N, LargestLog)
	}
	if l.IsBucket() {
		size := whole(burst)
		if burst == 0 {
			size.Mul(whole(l.Burst), big.NewRat(l.N, before))
		}
		l.Burst = max(1, roundUp(smaller(size, smaller(whole(MaxCount), roundDown(drained(l, l.N, Century))))))
	}
	return l
}

// String lists the fields that are set.
func (l Limit) String() string {
	s := fmt.Sprintf("%s(%s, %d per %v", l.Algorithm, l.Name, l.N, l.Period())
	switch {
	case l.IsBucket():
		s += fmt.Sprint(", burst ", l.Burst)
	case l.Algorithm == SlidingWindow:
		s += fmt.Sprint(", precision ", l.Precision)
	case l.Algorithm == Quota:
		s += fmt.Sprintf(", day %d in %v", l.Calendar.Day, l.Calendar.Zone)
	case l.FromFirst:
		s += ", from first"
	}
	if l.Member != "" {
		s += fmt.Sprintf(", for %s at weight %d", l.Member, l.Weight)
	}
	if l.Shadow {
		s += ", shadow"
	}
	if l.Penalty > 0 {
		s += fmt.Sprint(", penalty ", l.Penalty)
	}
	if l.IsBanned() {
		s += ", banned"
	}
	if l.OnFailure.Kind != "" {
		s += fmt.Sprint(", ", l.OnFailure)
	}
	return s + ")"
}

// A State names what is stored for a key's limit: all but the numbers that a plan may change.
type State struct {
	key   string
	limit Limit
}

// String names the key and the limit.
func (s State) String() string { return s.key + " under " + s.limit.Name }

// StateOf returns the state that a limit uses for a key.
func StateOf(key string, l Limit) State {
	l.N, l.Burst, l.Penalty, l.OnFailure, l.BannedUntil = 0, 0, 0, FailureMode{}, time.Time{}
	l.Member, l.Weight = "", 0
	return State{key, l}
}

// blockedAs returns what a block applies to: the state or, in a FairShare, one member of it.
func blockedAs(r Request) State {
	s := StateOf(r.Key, r.Limit)
	s.limit.Member = r.Limit.Member
	return s
}
