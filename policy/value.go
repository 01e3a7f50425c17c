package policy

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/duration"
)

// foldWord makes token_bucket, Token-Bucket and "TOKEN BUCKET" the same.
func foldWord(word string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || unicode.IsSpace(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, word)
}

// oneOf returns a parser for a choice of words.
func oneOf[T ~string](words ...T) func(string) (T, error) {
	return func(text string) (T, error) {
		folded := foldWord(text)
		for _, word := range words {
			if foldWord(string(word)) == folded {
				return word, nil
			}
		}
		return "", fmt.Errorf("%q is not one of %v", text, words)
	}
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%q is not true or false", text)
}

func parseCount(text string) (int64, error) {
	n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
	if err != nil || n < 0 {
		return 0, fmt.Errorf("%q is not a whole number from 0, such as 100 or 1_000_000", text)
	}
	return n, nil
}

// A rate is a count for each period. What the period may be depends on the
// algorithm, so it is still text.
type rate struct {
	count  int64
	period string
}

var rateSyntax = regexp.MustCompile(`(?i)^(.+?)(?:/|\bper\b)(.+)$`)

func parseRate(text string) (rate, error) {
	parts := rateSyntax.FindStringSubmatch(text)
	if parts == nil {
		return rate{}, fmt.Errorf("%q is not a count and a period, such as 100/s or 5/15m", text)
	}
	count, err := parseCount(strings.TrimSpace(parts[1]))
	return rate{count, strings.TrimSpace(parts[2])}, err
}

// length reads the period as a duration, where a bare unit is one of it.
func (r rate) length() (time.Duration, error) {
	text := r.period
	if strings.IndexFunc(text, unicode.IsLetter) == 0 {
		text = "1" + text
	}
	d, err := duration.Parse(text)
	if err != nil {
		return 0, fmt.Errorf("%q is not a period such as s, 15m, h or 7d (a calendar month needs the quota algorithm)", r.period)
	}
	return d, nil
}

// calendar reads the period as a quota's. resetDay is 0 unless the file has one.
func (r rate) calendar(resetDay int) (period redislimit.Period, err error) {
	switch strings.TrimPrefix(foldWord(r.period), "1") {
	case "month", "mo":
		if resetDay > 0 {
			return redislimit.MonthlyFrom(resetDay), nil
		}
		return redislimit.Monthly, nil
	case "week", "w":
		period = redislimit.Weekly
	case "day", "d":
		period = redislimit.Daily
	default:
		return period, fmt.Errorf("a quota is for a day, week or month, not %q", r.period)
	}
	if resetDay > 0 {
		return period, fmt.Errorf("reset_day needs a quota for a month, not %q", r.period)
	}
	return period, nil
}

func parseDayOfMonth(text string) (int, error) {
	day, err := strconv.Atoi(text)
	if err != nil || day < 1 || day > 31 {
		return 0, fmt.Errorf("%q is not a day from 1 to 31", text)
	}
	return day, nil
}

func parseWeight(text string) (int, error) {
	weight, err := parseCount(text)
	if err != nil || weight < 1 || weight > 1000 {
		return 0, fmt.Errorf("%q is not a whole number from 1 to 1000", text)
	}
	return int(weight), nil
}

// A failure is a failure mode, with the words for it. Its zero value leaves the
// choice to the limiter.
type failure struct {
	mode redislimit.FailureMode
	text string
}

func parseFailure(text string) (failure, error) {
	word, count, counted := strings.Cut(text, ":")
	word = strings.TrimPrefix(foldWord(word), "fail")
	replicas, err := strconv.Atoi(strings.TrimSpace(count))
	switch {
	case word == "open" && !counted:
		return failure{redislimit.FailOpen(), word}, nil
	case word == "closed" && !counted:
		return failure{redislimit.FailClosed(), word}, nil
	case word == "local" && err == nil && replicas > 0:
		return failure{redislimit.FailLocal(replicas), fmt.Sprintf("local:%d", replicas)}, nil
	}
	return failure{}, fmt.Errorf("%q is not open, closed, or local:N for N replicas", text)
}

// parseSource reads a use's key into a Use that has nothing else.
func parseSource(text string) (Use, error) {
	kind, header, named := strings.Cut(text, ":")
	header = strings.TrimSpace(header)
	source, err := oneOf(SourceIP, SourceGlobal, SourceHeader, SourceIdentity)(kind)
	if err != nil || named != (source == SourceHeader) || named && !httpguts.ValidHeaderFieldName(header) {
		return Use{}, fmt.Errorf("%q is not identity, ip, global or header:NAME", text)
	}
	if strings.EqualFold(header, "Host") {
		return Use{}, fmt.Errorf("%q cannot be a key: put the host in the route's pattern", text)
	}
	return Use{Source: source, Header: http.CanonicalHeaderKey(header)}, nil
}

func parseHeaderName(text string) (string, error) {
	if !httpguts.ValidHeaderFieldName(text) {
		return "", fmt.Errorf("%q is not the name of a header, such as X-User", text)
	}
	return http.CanonicalHeaderKey(text), nil
}
