package httplimit

import (
	"net/http"
	"strconv"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
)

// The names are in canonical form, so they index a Header directly.
const (
	headerRetryAfter = "Retry-After"
	headerLimit      = "X-Ratelimit-Limit"
	headerRemaining  = "X-Ratelimit-Remaining"
	headerReset      = "X-Ratelimit-Reset"
	headerState      = "Ratelimit"
	headerPolicy     = "Ratelimit-Policy"
)

// limitHeaders are the headers that describe limits.
var limitHeaders = [...]string{headerPolicy, headerState, headerLimit, headerRemaining, headerReset}

// SetHeaders tells a client about a decision that came without an error:
//
//	RateLimit-Policy: "api";q=100;w=60   an item for each limit
//	RateLimit: "api";r=50;t=1            what remains, and when more comes
//	X-RateLimit-Limit: 100               the tightest limit's Max
//	X-RateLimit-Remaining: 50
//	X-RateLimit-Reset: 1767225630        in Unix seconds
//	Retry-After: 2                       on a refusal; never 0
//
// Seconds round up. Shadow and Unlimited limits are left out, and so are the
// numbers of a Degraded decision.
//
// It adds to what h already says. Where only one limit can be shown, or two
// have the same name, it keeps one that refused, or else the one with the least
// remaining.
func SetHeaders(h http.Header, d redislimit.Decision) {
	// An invalid limit's name could be any text.
	invalid := func(limit redislimit.Limit) bool { return limit.Validate() != nil }
	if h != nil {
		setHeaders(h, &d, hiddenLimits{invalid})
	}
}

func setHeaders(h http.Header, d *redislimit.Decision, hidden hiddenLimits) {
	// These stay on the stack unless there are many limits.
	policies := readList(make([]byte, 0, 256), h[headerPolicy])
	states := readList(make([]byte, 0, 256), h[headerState])
	tightest, found := readStatus(h)

	changed := false
	for i := range max(len(d.Parts), 1) {
		part := partOf(d, i)
		if part.Degraded || !admit.CanRefuse(part.Limit) || hidden.contains(&part.Limit) {
			continue
		}
		s := statusOf(part)
		if !found || s.tighterThan(tightest) {
			tightest, found = s, true
		}
		name := part.Limit.Name()
		if listed, ok := states.remaining(name); ok {
			if !s.refused && listed <= s.remaining {
				continue
			}
			policies, states = policies.without(name), states.without(name)
		}
		policies, states = policies.withPolicy(&part.Limit), states.withState(part)
		changed = true
	}
	if changed {
		writeHeaders(h, policies, states, tightest)
	}

	if !d.Allowed {
		earlier, _ := intHeader(h, headerRetryAfter)
		h[headerRetryAfter] = []string{strconv.FormatInt(max(seconds(d.RetryAfter), earlier, 1), 10)}
	}
}

// partOf returns the decision of the i-th limit that d covers.
func partOf(d *redislimit.Decision, i int) *redislimit.Decision {
	if len(d.Parts) == 0 {
		return d
	}
	return &d.Parts[i]
}

// A limitStatus is what the X-RateLimit headers say of one limit.
type limitStatus struct {
	limit, remaining int64
	reset            int64 // Unix seconds
	refused          bool
	retryAfter       time.Duration
}

func statusOf(d *redislimit.Decision) limitStatus {
	s := limitStatus{
		limit:      d.Limit.Max(),
		remaining:  d.Remaining,
		reset:      d.At.Add(max(d.ResetAfter, d.RetryAfter)).Add(time.Second - 1).Unix(),
		refused:    !d.Allowed,
		retryAfter: d.RetryAfter,
	}
	if n, _ := d.Limit.Rate(); n == 0 {
		s.limit = 0 // A suspended bucket has a burst, but nothing passes.
	}
	return s
}

// readStatus reads back what another limiter has said.
func readStatus(h http.Header) (s limitStatus, ok bool) {
	if s.remaining, ok = intHeader(h, headerRemaining); !ok {
		return s, false
	}
	if s.limit, ok = intHeader(h, headerLimit); !ok {
		return s, false
	}
	s.reset, ok = intHeader(h, headerReset)
	return s, ok
}

func (s limitStatus) tighterThan(other limitStatus) bool {
	switch {
	case s.refused != other.refused:
		return s.refused
	case s.retryAfter != other.retryAfter:
		return s.retryAfter > other.retryAfter
	case s.remaining != other.remaining:
		return s.remaining < other.remaining
	default:
		return s.reset > other.reset
	}
}

// writeHeaders sets the five headers. Their values are cut from one string and
// one slice, which takes two allocations in place of ten.
func writeHeaders(h http.Header, policies, states list, s limitStatus) {
	var ends [len(limitHeaders)]int

	buf := append(policies, states...) //nolint:gocritic // The policies come first, and are in place already.
	ends[0], ends[1] = len(policies), len(buf)
	for i, n := range [...]int64{s.limit, s.remaining, s.reset} {
		buf = strconv.AppendInt(buf, n, 10)
		ends[2+i] = len(buf)
	}

	text, values, start := string(buf), make([]string, len(limitHeaders)), 0
	for i, name := range limitHeaders {
		values[i], start = text[start:ends[i]], ends[i]
		h[name] = values[i : i+1 : i+1]
	}
}

func intHeader(h http.Header, name string) (int64, bool) {
	if len(h[name]) == 0 {
		return 0, false
	}
	n, err := strconv.ParseUint(h[name][0], 10, 63)
	if err != nil {
		return 0, false
	}
	return int64(n), true
}

// seconds rounds up, so that a client that waits so long isn't early.
func seconds(d time.Duration) int64 {
	whole := int64(d / time.Second)
	if d%time.Second > 0 {
		whole++
	}
	return whole
}
