package script

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strconv"
	"strings"
)

const (
	longestTag = 128
	// hashedTag can't start an escaped key, in which a percent sign is always followed by digits.
	hashedTag = "%sha256:"
)

var (
	escaper   = strings.NewReplacer("%", "%25", "{", "%7B", "}", "%7D")
	unescaper = strings.NewReplacer("%25", "%", "%7B", "{", "%7D", "}")
	tagInText = regexp.MustCompile(`\{[^}]*\}?`)
)

// Tag is the form in which a user's key stands between the braces of a Redis key.
func Tag(key string) string {
	if len(key) > longestTag {
		sum := sha256.Sum256([]byte(key))
		return hashedTag + hex.EncodeToString(sum[:])
	}
	for i := range len(key) {
		if c := key[i]; c == '%' || c == '{' || c == '}' {
			return escaper.Replace(key)
		}
	}
	return key
}

// Untag is the user's key that a tag was made from, or "sha256:" and the hash of a long one.
func Untag(tag string) string {
	if strings.HasPrefix(tag, hashedTag) {
		return tag[1:]
	}
	return unescaper.Replace(tag)
}

// HashedTag undoes Untag for a long key, and reports whether the text has that form.
func HashedTag(text string) (tag string, ok bool) {
	hash, ok := strings.CutPrefix(text, hashedTag[1:])
	if !ok || len(hash) != 2*sha256.Size || strings.Trim(hash, "0123456789abcdef") != "" {
		return "", false
	}
	return hashedTag + hash, true
}

// Redact removes users' keys from a message of Redis's.
func Redact(message string) string {
	return tagInText.ReplaceAllLiteralString(message, "{…}")
}

// A State is all that tells one limit's keys from another's.
type State struct {
	Name      string
	Code      string // the algorithm
	Period    int64  // µs, or 0
	Precision int64  // µs, or 0
	Zone      string
	Shadow    bool
}

// AppendSuffix appends what follows the tag in the state's Redis keys, such as "}:api:t1s".
func (s *State) AppendSuffix(b []byte) []byte {
	b = append(b, "}:"...)
	b = append(b, s.Name...)
	b = append(b, ':')
	if s.Shadow {
		b = append(b, '~')
	}
	b = append(b, s.Code...)
	if s.Period != 0 {
		b = appendPeriod(b, s.Period)
	}
	if s.Precision != 0 {
		b = appendPeriod(append(b, '/'), s.Precision)
	}
	if s.Zone != "" {
		b = append(append(b, '@'), s.Zone...)
	}
	return b
}

var periodUnits = [...]struct {
	micros int64
	name   string
}{{86400e6, "d"}, {3600e6, "h"}, {60e6, "m"}, {1e6, "s"}, {1e3, "ms"}, {1, "us"}}

// appendPeriod uses the largest unit that divides the period, since a key's length is memory in Redis.
func appendPeriod(b []byte, micros int64) []byte {
	for _, unit := range periodUnits {
		if micros%unit.micros == 0 {
			return append(strconv.AppendInt(b, micros/unit.micros, 10), unit.name...)
		}
	}
	return b
}

// KeyStart is what stands before the tag in every Redis key under a prefix.
func KeyStart(prefix string) string { return prefix + ":{" }
