package script

import (
	"math"
	"regexp"
	"strconv"
	"strings"
)

// A quota's code has no period, and any other is one letter and a period.
var stateName = regexp.MustCompile(`(?s)^([\w.-]+):(~?)(?:(q[a-z]\d*)|([a-z])(\d+[a-z]+)(?:/(\d+[a-z]+))?)(?:@(.+))?$`)

// SplitKey takes a Redis key under a prefix apart, into the user's key as Untag gives it and the name of
// its state, such as "api:t1s".
func SplitKey(prefix, redisKey string) (key, state string, ok bool) {
	rest, hasPrefix := strings.CutPrefix(redisKey, KeyStart(prefix))
	tag, state, hasTag := strings.Cut(rest, "}:")
	return Untag(tag), state, hasPrefix && hasTag && tag != ""
}

// ParseState is the inverse of [State.AppendSuffix], less the leading "}:". It refuses a name that
// AppendSuffix would not write, but doesn't know which codes exist.
func ParseState(name string) (s State, ok bool) {
	parts := stateName.FindStringSubmatch(name)
	if parts == nil {
		return s, false
	}
	s = State{
		Name: parts[1], Shadow: parts[2] != "", Code: parts[3] + parts[4],
		Period: parsePeriod(parts[5]), Precision: parsePeriod(parts[6]), Zone: parts[7],
	}
	return s, string(s.AppendSuffix(nil)) == "}:"+name
}

// parsePeriod returns 0 for text that isn't a period.
func parsePeriod(text string) int64 {
	for _, unit := range periodUnits {
		digits, found := strings.CutSuffix(text, unit.name)
		if n, err := strconv.ParseInt(digits, 10, 64); found && err == nil && n <= math.MaxInt64/1000/unit.micros {
			return n * unit.micros
		}
	}
	return 0
}
