package redislimit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/decide"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// The ranges of a limit's name and periods.
const (
	longestName    = 64
	shortestPeriod = time.Millisecond
	longestPeriod  = 400 * day
	day            = 24 * time.Hour
)

// A Limit is an immutable, comparable value, cheap enough to build on every call.
//
// What a key has used belongs to the limit's name, algorithm, periods and zone. Its n, burst or capacity
// may change from call to call, and what was used is kept. An n of 0 suspends the limit: it refuses
// every call. Periods are rounded up to whole microseconds.
type Limit struct {
	def decide.Limit
}

// An Algorithm names a kind of limit.
type Algorithm string

func newLimit(name string, a algorithm.Algorithm, s algorithm.Spec) Limit {
	return Limit{decide.Limit{Algorithm: a, Name: name, Spec: s}}
}

// Penalty makes one refusal shut the key out for d. Calls during that time don't extend it.
func (l Limit) Penalty(d time.Duration) Limit {
	l.def.Penalty = d
	return l
}

// Shadow makes the limit count and report, but never refuse, delay or fail a call. What it would have
// refused is marked Shadowed and isn't charged. It keeps its own count, apart from the real limit's.
func (l Limit) Shadow() Limit {
	l.def.Shadow = true
	return l
}

// OnFailure overrides the limiter's failure mode.
func (l Limit) OnFailure(m FailureMode) Limit {
	l.def.Mode = m.mode
	return l
}

// Name returns the limit's name.
func (l Limit) Name() string { return l.def.Name }

// Max returns the most that passes at once: n, burst or capacity.
func (l Limit) Max() int64 { return l.def.Max }

// Rate returns n and its period. For a [Quota] that is a nominal 1, 7 or 30 days, for [Concurrency] it is
// the ttl, and for [Unlimited] both are 0.
func (l Limit) Rate() (n int64, per time.Duration) { return l.def.N, l.def.Per }

// Algorithm returns the kind of limit, or "" for the zero Limit.
func (l Limit) Algorithm() Algorithm {
	if l.def.Algorithm == nil {
		return ""
	}
	return Algorithm(l.def.Algorithm.ID())
}

// IsShadow reports whether the limit is a [Limit.Shadow].
func (l Limit) IsShadow() bool { return l.def.Shadow }

// String describes the limit for people, as in "api: 100/1s, burst 200 (token bucket)".
func (l Limit) String() string {
	if l.def.Algorithm == nil {
		return "no limit given"
	}
	text := l.def.Name + ": " + l.def.Algorithm.Describe(l.def.Spec)
	if l.def.Unlimited {
		return text
	}
	notes := []string{strings.ReplaceAll(string(l.Algorithm()), "_", " ")}
	if l.def.FromFirst {
		notes = append(notes, "from first request")
	}
	if l.def.Penalty > 0 {
		notes = append(notes, "penalty "+brief(l.def.Penalty))
	}
	if l.def.Shadow {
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
	}{l.def.Name, l.Algorithm(), l.def.N, l.def.Max, l.def.Per, l.String()})
}

// Validate returns an [ErrInvalid] that names the field at fault, or nil. Every call checks too.
func (l Limit) Validate() error { return l.check() }

func (l *Limit) check() error {
	if l.def.Algorithm == nil {
		return invalid("the limit is the zero Limit; make one with a constructor such as TokenBucket")
	}
	if !isName(l.def.Name) {
		return invalid("limit name is %.80q, want 1 to %d of A-Z a-z 0-9 _ . -", l.def.Name, longestName)
	}
	err := l.def.Algorithm.Validate(l.def.Spec)
	switch {
	case err != nil:
	case l.def.N < 0 || l.def.N > script.MostUnits:
		err = outOfRange("n", l.def.N, 0, script.MostUnits)
	case checkMode(l.def.Mode) != nil:
		err = checkMode(l.def.Mode)
	case l.def.Penalty < 0:
		err = fmt.Errorf("penalty is %v, want 0 or more", l.def.Penalty)
	case l.checkFromFirst() != nil || l.checkMember() != nil:
		err = cmp.Or(l.checkFromFirst(), l.checkMember())
	default:
		return nil
	}
	return invalid("limit %q: %v", l.def.Name, err)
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

// StoredAs returns what follows the key in the limit's Redis keys, such as "api:t1s", or "" if it stores
// nothing. Two limits share what a key has used exactly when it is the same.
func (l Limit) StoredAs() string {
	if l.def.Algorithm == nil || l.def.Unlimited {
		return ""
	}
	state := l.def.State()
	return string(state.AppendSuffix(nil)[len("}:"):])
}

// rateOf is n and its period, as in "100/1s".
func rateOf(l algorithm.Spec) string { return fmt.Sprintf("%d/%s", l.N, brief(l.Per)) }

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

func clamp[T cmp.Ordered](value, least, most T) T { return max(min(value, most), least) }
