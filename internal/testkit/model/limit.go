package model

import (
	"fmt"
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
	Shadow    bool
	Penalty   time.Duration
	OnFailure FailureMode // the model never fails, so it ignores this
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
func (l Limit) IsBucket() bool { return l.Algorithm == TokenBucket || l.Algorithm == LeakyBucket }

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
	if l.Shadow {
		s += ", shadow"
	}
	if l.Penalty > 0 {
		s += fmt.Sprint(", penalty ", l.Penalty)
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
	l.N, l.Burst, l.Penalty, l.OnFailure = 0, 0, 0, FailureMode{}
	return State{key, l}
}
