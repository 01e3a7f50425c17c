package caller

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/textproto"
	"slices"
)

// ByHeader returns a function that gives the [SecretKey] of the named header.
// Its errors call the header by noun: "header" or "metadata".
func ByHeader(name, noun string) func(Headers) (string, error) {
	canonical := http.CanonicalHeaderKey(name)
	var (
		errMissing   error = NoKeyError{"the " + name + " " + noun + " is missing"}
		errAmbiguous error = NoKeyError{"the " + name + " " + noun + " has more than one value"}
	)
	return func(h Headers) (string, error) {
		values := h.Values(canonical)
		if len(values) == 0 {
			return "", errMissing
		}
		// Authentication might read one value while the limit counts another.
		if slices.ContainsFunc(values[1:], func(v string) bool { return v != values[0] }) {
			return "", errAmbiguous
		}
		key := SecretKey(values[0])
		if key == "" {
			return "", errMissing
		}
		return key, nil
	}
}

// SecretKey returns the first 128 bits of value's SHA-256, in hex. Space around
// the value doesn't count, and a blank value has the empty key.
func SecretKey(value string) string {
	value = textproto.TrimString(value) // HTTP/1 does this, but HTTP/2 doesn't.
	if value == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(value))
	return hex.EncodeToString(sum[:16])
}
