package httplimit

import (
	"net/http"
	"strconv"
	"strings"
	"time"
)

// asksToPause reports whether a Retry-After on a reply with this status is about
// the client's rate. GitHub, for one, sends it on a 403.
func asksToPause(status int) bool {
	return status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable || status == http.StatusForbidden
}

// retryAfter returns the wait that a reply asks for, up to ceiling. It is not
// positive if the reply asks for none, or can't be understood.
func retryAfter(h http.Header, now time.Time, ceiling time.Duration) time.Duration {
	value := strings.TrimSpace(h.Get(headerRetryAfter))
	if strings.Trim(value, "0123456789.") == "" { // The standard has no fractions, but some APIs do.
		n, _ := strconv.ParseFloat(value, 64) // 0 if malformed, and infinite if too large.
		if n >= ceiling.Seconds() {
			return ceiling
		}
		return min(time.Duration(n*float64(time.Second)), ceiling)
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The date is by the upstream's clock, which may differ from ours.
	if sent, err := http.ParseTime(h.Get("Date")); err == nil {
		now = sent
	}
	return min(until.Sub(now), ceiling)
}
