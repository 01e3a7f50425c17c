package overrides

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/redislimit/redislimit"
)

const (
	// MaxOverrides is the most overrides and bans that one prefix can hold.
	MaxOverrides = 250_000
	// MaxNote is the longest Note, in bytes.
	MaxNote = 1024

	maxUnits     = 1_000_000_000_000
	maxKeyLength = 128 // longer keys are stored as hashes, as the limiter stores them
	century      = 36525 * 24 * time.Hour
)

// An Override gives one key other numbers under one limit, or bans it. There is at most one for each Key
// and Limit.
type Override struct {
	// Key is the key as the limiter is given it. A ban also matches a FairShare member of this name. A key
	// of over 128 bytes is stored and listed as "sha256:" and its hash, and may be given in that form.
	Key string
	// Limit is a limit's name. It is empty, with Ban, for all of the key's limits.
	Limit string
	// N is the count in the limit's own period: at least 1, unless Ban. Max is a bucket's burst or
	// capacity, and 0 scales it with N.
	N, Max int64
	// Ban refuses the key, whatever the limit's algorithm or period becomes.
	Ban bool
	// Until is when the override ends, by Redis's clock. Zero is 100 years.
	Until time.Time
	// Note is for people, such as who asked for the override.
	Note string
}

// Validate returns a [redislimit.ErrInvalid] that names the field at fault, or nil. [Store.Set] checks too.
func (o Override) Validate() error {
	if err := validateID(o.Key, o.Limit); err != nil {
		return err
	}
	switch {
	case o.Limit == "" && (!o.Ban || o.N != 0):
		return invalid("the override names no limit; only a ban without numbers is for all of them")
	case o.N < 0 || o.N > maxUnits || o.N == 0 && !o.Ban:
		return invalid("the override's n is %d, want 1 to %d; to refuse every call, ban the key", o.N, int64(maxUnits))
	case o.Max < 0 || o.Max > maxUnits:
		return invalid("the override's max is %d, want 0 to %d", o.Max, int64(maxUnits))
	case o.Max != 0 && o.N == 0:
		return invalid("the override has a max and no n")
	case len(o.Note) > MaxNote:
		return invalid("the override's note has %d bytes, want at most %d", len(o.Note), MaxNote)
	}
	return nil
}

func validateID(key, limit string) error {
	if key == "" {
		return invalid("the override's key is empty")
	}
	if limit == "" {
		return nil
	}
	return redislimit.Unlimited(limit).Validate() // checks the name
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", redislimit.ErrInvalid, fmt.Sprintf(format, args...))
}

func (o *Override) endedBy(now time.Time) bool { return !o.Until.IsZero() && !o.Until.After(now) }

func compare(a, b Override) int {
	return cmp.Or(strings.Compare(a.Key, b.Key), strings.Compare(a.Limit, b.Limit))
}

// storedKey is a key in the form in which it is stored and looked up.
func storedKey(key string) string {
	if len(key) <= maxKeyLength {
		return key
	}
	sum := sha256.Sum256([]byte(key))
	return "sha256:" + hex.EncodeToString(sum[:])
}

// id and record are URL queries, which carry any bytes and have room for more fields.
func (o *Override) id() string {
	return url.Values{"key": {storedKey(o.Key)}, "limit": {o.Limit}}.Encode()
}

func (o *Override) record() string {
	fields := url.Values{"n": {strconv.FormatInt(o.N, 10)}, "max": {strconv.FormatInt(o.Max, 10)}}
	if o.Ban {
		fields.Set("ban", "1")
	}
	if !o.Until.IsZero() {
		fields.Set("until", o.Until.UTC().Format(time.RFC3339Nano))
	}
	if o.Note != "" {
		fields.Set("note", o.Note)
	}
	return o.id() + "&" + fields.Encode()
}

// parseMember reads a member of the sorted set that holds an ID or a record. Its Key and Limit are set
// even if another field is unreadable.
func parseMember(member string) (Override, error) {
	_, query, _ := strings.Cut(member, ":")
	fields, queryErr := url.ParseQuery(query)
	o := Override{Key: fields.Get("key"), Limit: fields.Get("limit"), Ban: fields.Get("ban") == "1", Note: fields.Get("note")}
	var nErr, maxErr, untilErr error
	o.N, nErr = strconv.ParseInt(cmp.Or(fields.Get("n"), "0"), 10, 64)
	o.Max, maxErr = strconv.ParseInt(cmp.Or(fields.Get("max"), "0"), 10, 64)
	if fields.Has("until") {
		o.Until, untilErr = time.Parse(time.RFC3339Nano, fields.Get("until"))
	}
	return o, errors.Join(queryErr, nErr, maxErr, untilErr)
}
