package redislimit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// The ranges within which every number stays exact, in Go and in Lua.
const (
	mostUnits      = 1_000_000_000_000
	longestName    = 64
	shortestPeriod = time.Millisecond
	longestPeriod  = 400 * day
	day            = 24 * time.Hour
	century        = 36525 * day
)

// A Limit is an immutable, comparable value, cheap enough to build on every call.
//
// What a key has used belongs to the limit's name, algorithm, periods and zone. Its n, burst or capacity
// may change from call to call, and what was used is kept. An n of 0 suspends the limit: it refuses
// every call. Periods are rounded up to whole microseconds.
type Limit struct {
	algorithm algorithm
	name      string
	member    string
	spec
	penalty     time.Duration
	bannedUntil int64 // µs since 1970, or 0
	mode        FailureMode
	shadow      bool
}

// Penalty makes one refusal shut the key out for d. Calls during that time don't extend it.
func (l Limit) Penalty(d time.Duration) Limit {
	l.penalty = d
	return l
}

// Shadow makes the limit count and report, but never refuse, delay or fail a call. What it would have
// refused is marked Shadowed and isn't charged. It keeps its own count, apart from the real limit's.
func (l Limit) Shadow() Limit {
	l.shadow = true
	return l
}

// OnFailure overrides the limiter's failure mode.
func (l Limit) OnFailure(m FailureMode) Limit {
	l.mode = m
	return l
}

// Name returns the limit's name.
func (l Limit) Name() string { return l.name }

// Max returns the most that passes at once: n, burst or capacity.
func (l Limit) Max() int64 { return l.max }

// Rate returns n and its period. For a [Quota] that is a nominal 1, 7 or 30 days, for [Concurrency] it is
// the ttl, and for [Unlimited] both are 0.
func (l Limit) Rate() (n int64, per time.Duration) { return l.n, l.per }

// Algorithm returns the kind of limit, or "" for the zero Limit.
func (l Limit) Algorithm() Algorithm {
	if l.algorithm == nil {
		return ""
	}
	return l.algorithm.id()
}

// IsShadow reports whether the limit is a [Limit.Shadow].
func (l Limit) IsShadow() bool { return l.shadow }

// String describes the limit for people, as in "api: 100/1s, burst 200 (token bucket)".
func (l Limit) String() string {
	if l.algorithm == nil {
		return "no limit given"
	}
	text := l.name + ": " + l.algorithm.describe(l.spec)
	if l.isUnlimited() {
		return text
	}
	notes := []string{strings.ReplaceAll(string(l.Algorithm()), "_", " ")}
	if l.fromFirst {
		notes = append(notes, "from first request")
	}
	if l.penalty > 0 {
		notes = append(notes, "penalty "+brief(l.penalty))
	}
	if l.shadow {
		notes = append(notes, "shadow")
	}
	return text + " (" + strings.Join(notes, ", ") + ")"
}

// MarshalJSON describes the limit, for logs and APIs. A Limit can't be read back from JSON.
func (l Limit) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		Name        string
		Algorithm   Algorithm
		N, Max      int64
		Per         time.Duration
		Description string
	}{l.name, l.Algorithm(), l.n, l.max, l.per, l.String()})
}

// Validate returns an [ErrInvalid] that names the field at fault, or nil. Every call checks too.
func (l Limit) Validate() error { return l.check() }

func (l *Limit) check() error {
	if l.algorithm == nil {
		return invalid("the limit is the zero Limit; make one with a constructor such as TokenBucket")
	}
	if !isName(l.name) {
		return invalid("limit name is %.80q, want 1 to %d of A-Z a-z 0-9 _ . -", l.name, longestName)
	}
	err := l.algorithm.validate(l.spec)
	switch {
	case err != nil:
	case l.n < 0 || l.n > mostUnits:
		err = outOfRange("n", l.n, 0, mostUnits)
	case l.mode.validate() != nil:
		err = l.mode.validate()
	case l.penalty < 0:
		err = fmt.Errorf("penalty is %v, want 0 or more", l.penalty)
	case l.checkFromFirst() != nil || l.checkMember() != nil:
		err = cmp.Or(l.checkFromFirst(), l.checkMember())
	default:
		return nil
	}
	return invalid("limit %q: %v", l.name, err)
}

func isName(name string) bool {
	for i := range len(name) {
		c := name[i]
		if lower := c | 0x20; (lower < 'a' || lower > 'z') && (c < '0' || c > '9') && c != '_' && c != '.' && c != '-' {
			return false
		}
	}
	return name != "" && len(name) <= longestName
}

func checkCount(field string, value, least, most int64) error {
	if value < least || value > most {
		return outOfRange(field, value, least, most)
	}
	return nil
}

func outOfRange(field string, value, least, most int64) error {
	return fmt.Errorf("%s is %d, want %d to %d", field, value, least, most)
}

func checkPeriod(field string, value, shortest time.Duration) error {
	if value < shortest || value > longestPeriod {
		return fmt.Errorf("%s is %v, want %v to 400 days", field, value, shortest)
	}
	return nil
}

func (l *Limit) isSuspended() bool { return l.n == 0 && !l.isUnlimited() }

// StoredAs returns what follows the key in the limit's Redis keys, such as "api:t1s", or "" if it stores
// nothing. Two limits share what a key has used exactly when it is the same.
func (l Limit) StoredAs() string {
	if l.algorithm == nil || l.isUnlimited() {
		return ""
	}
	state := l.state()
	return string(state.AppendSuffix(nil)[len("}:"):])
}

// state is what tells the limit's keys from another's.
func (l *Limit) state() script.State {
	rule := l.algorithm.rule(l.spec)
	rule.State.Name, rule.State.Shadow = l.name, l.shadow
	return rule.State
}

// rate is n and its period, as in "100/1s".
func (l spec) rate() string { return fmt.Sprintf("%d/%s", l.n, brief(l.per)) }

// brief writes 1h for 1h0m0s.
func brief(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// micros rounds up, and saturates at a century.
func micros(d time.Duration) int64 {
	return int64((min(d, century) + time.Microsecond - 1) / time.Microsecond)
}

// until is the time from an answer's own to an instant in it, or 0 if that has passed.
func until(at, instant int64) time.Duration {
	return time.Duration(min(max(instant-at, 0), micros(century))) * time.Microsecond
}

func clamp[T cmp.Ordered](value, least, most T) T { return max(min(value, most), least) }
