package httplimit

import (
	"bytes"
	"net/http"
	"strconv"
	"time"

	"github.com/redislimit/redislimit"
)

// The parameters of draft-ietf-httpapi-ratelimit-headers-10.
const (
	paramQuota      = ";q="
	paramWindow     = ";w="
	paramConcurrent = `;qu="concurrent-requests"`
	paramRemaining  = ";r="
	paramReset      = ";t="
)

const (
	itemSeparator = ", "
	maxInteger    = 999_999_999_999_999 // in a structured field (RFC 9651)
)

// A list is the value of RateLimit or RateLimit-Policy. Its methods may reuse
// its memory, as append does. Valid limit names need no escaping.
type list []byte

// readList joins a header's lines in buf.
func readList(buf list, lines []string) list {
	for _, line := range lines {
		if line != "" {
			buf = append(buf.separated(), line...)
		}
	}
	return buf
}

func (l list) join(other list) list {
	if len(other) == 0 {
		return l
	}
	return append(l.separated(), other...)
}

func (l list) setIn(h http.Header, name string) {
	if len(l) > 0 {
		h[name] = []string{string(l)}
	}
}

func (l list) withPolicy(limit *redislimit.Limit) list {
	n, per := limit.Rate()
	l = l.withItem(limit.Name())
	if limit.Algorithm() == redislimit.AlgorithmConcurrency {
		return append(l.withParam(paramQuota, n), paramConcurrent...)
	}
	quota, window := inWholeSeconds(n, per)
	return l.withParam(paramQuota, quota).withParam(paramWindow, window)
}

// inWholeSeconds restates n per period over the fewest periods that make a whole
// number of seconds, since the draft allows no fractions.
func inWholeSeconds(n int64, per time.Duration) (quota, window int64) {
	if per%time.Second == 0 {
		return n, seconds(per)
	}
	const second = int64(time.Second / time.Microsecond)
	micros := (per + time.Microsecond - 1).Microseconds() // The limiter rounds up too.
	common := gcd(micros, second)
	if periods := second / common; n <= maxInteger/periods {
		return n * periods, micros / common
	}
	// A quota this large loses next to nothing by rounding.
	window = seconds(per)
	return min(int64(float64(n)*float64(window*second)/float64(micros)), maxInteger), window
}

func gcd(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

func (l list) withState(d *redislimit.Decision) list {
	l = l.withItem(d.Limit.Name()).withParam(paramRemaining, d.Remaining)
	switch {
	case !d.Allowed: // The draft wants Retry-After to be no earlier than this.
		return l.withParam(paramReset, seconds(d.RetryAfter))
	case d.Limit.Algorithm() == redislimit.AlgorithmConcurrency: // Permits come back at no set time.
		return l
	default:
		return l.withParam(paramReset, seconds(d.RefillAfter))
	}
}

func (l list) withItem(name string) list {
	l = append(l.separated(), '"')
	l = append(l, name...)
	return append(l, '"')
}

func (l list) withParam(param string, value int64) list {
	return strconv.AppendInt(append(l, param...), value, 10)
}

func (l list) separated() list {
	if len(l) == 0 {
		return l
	}
	return append(l, itemSeparator...)
}

// names returns the name of each item that withItem began.
func (l list) names() []string {
	var names []string
	for item := range bytes.SplitSeq(l, []byte(itemSeparator)) {
		if quoted, ok := bytes.CutPrefix(item, []byte(`"`)); ok {
			name, _, _ := bytes.Cut(quoted, []byte(`"`))
			names = append(names, string(name))
		}
	}
	return names
}

// remaining reads the named item's remaining units, if withState wrote it.
func (l list) remaining(name string) (int64, bool) {
	start, end, ok := l.find(name)
	if !ok {
		return 0, false
	}
	_, value, _ := bytes.Cut(l[start:end], []byte(paramRemaining))
	value, _, _ = bytes.Cut(value, []byte(";"))
	n, err := strconv.ParseInt(string(value), 10, 64)
	return n, err == nil
}

func (l list) without(name string) list {
	start, end, ok := l.find(name)
	switch {
	case !ok:
		return l
	case end < len(l):
		return append(l[:start], l[end+len(itemSeparator):]...)
	default:
		return l[:max(start-len(itemSeparator), 0)]
	}
}

// find returns the bounds of the item that withItem began for name.
func (l list) find(name string) (start, end int, ok bool) {
	if len(l) == 0 {
		return 0, 0, false
	}
	quoted := make(list, 0, 80).withItem(name)
	for start < len(l) {
		item, _, _ := bytes.Cut(l[start:], []byte(itemSeparator))
		if bytes.HasPrefix(item, quoted) {
			return start, start + len(item), true
		}
		start += len(item) + len(itemSeparator)
	}
	return 0, 0, false
}
