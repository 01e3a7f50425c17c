package main

import (
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/redislimit/redislimit/policy"
)

// A spelling is one string that a service may give the limiter for the KEY that was typed.
type spelling struct {
	key  string // as scan gives it
	full string // the same, but not hashed if it is long
	kind spellingKind
}

type spellingKind int

const (
	// certain is what a prefix or the rules make of the text.
	certain spellingKind = iota
	// secret is the text in the clear, where the rules use that and also hash it as an API key. It is
	// stored or printed only if Redis already holds it.
	secret
	// asWritten is the text itself, where there are no rules. It stands unless Redis holds another spelling.
	asWritten
	// possible counts only if Redis holds it.
	possible
)

var (
	noRules = new(policy.Definition)
	// hashedKey matches the forms in which a long or a concealed key is printed.
	hashedKey  = regexp.MustCompile(`^(sha256:[0-9a-f]{64}|hidden:[0-9a-f]{36})$`)
	keyPrefix  = regexp.MustCompile(`(?i)^(ip|header|hash|identity|raw):`)
	headerHash = regexp.MustCompile(`^[0-9a-f]{32}$`)
)

// A keyReader turns text into keys by the rules of one limit, or of all.
type keyReader func(text string) ([]policy.Key, error)

// spellingsOf returns all that text may stand for. With an error, the rules give it no spelling, and there
// are only possible ones. read is nil if there are no rules.
func spellingsOf(text string, read keyReader) (spellings []spelling, err error) {
	add := func(key string, kind spellingKind) {
		if !slices.ContainsFunc(spellings, func(s spelling) bool { return s.full == key }) {
			spellings = append(spellings, spelling{asScanned(key), key, kind})
		}
	}
	if text = unquote(text); hashedKey.MatchString(text) {
		return []spelling{{text, text, certain}}, nil
	}
	exact, err := noRules.Key(text)
	if err != nil {
		return nil, usageError(err)
	}
	if keyPrefix.MatchString(text) {
		return []spelling{{asScanned(exact), exact, certain}}, nil
	}

	address, notOneAddress := noRules.Key("ip:" + text)
	switch _, notRange := netip.ParsePrefix(text); {
	case notRange == nil && notOneAddress != nil:
		err = usageErrorf("the key is a range of addresses, and clients are counted one address or IPv6 /64 at a time; write raw: if it is a key")
	case read == nil:
		if notOneAddress == nil {
			add(address, certain)
		}
		add(text, asWritten)
	default:
		var keys []policy.Key
		if keys, err = read(text); err != nil {
			err = usageError(err)
		}
		for _, key := range keys {
			if key.MaybeSecret {
				add(key.Value, secret)
			} else {
				add(key.Value, certain)
			}
		}
	}
	for _, prefix := range []string{"raw:", "ip:", "header:", "identity:"} {
		if key, err := noRules.Key(prefix + text); err == nil {
			add(key, possible)
		}
	}
	return spellings, err
}

// spell returns text that stands for a key, given the same rules. It is as plain as it can be.
func spell(key string, read keyReader) string {
	if headerHash.MatchString(key) || strings.HasPrefix(key, "-") {
		return spellExactly(key)
	}
	spellings, _ := spellingsOf(key, read)
	// The hash of a key is nobody else's, but the address in it may be.
	spellings = filter(spellings, func(s spelling) bool { return s.kind != possible && !headerHash.MatchString(s.key) })
	if len(spellings) == 1 && spellings[0].key == key {
		return portable(key)
	}
	return spellExactly(key)
}

// spellExactly returns text that stands for a key and no other, whatever the rules.
func spellExactly(key string) string {
	switch {
	case hashedKey.MatchString(key):
		return key
	case headerHash.MatchString(key):
		return "hash:" + key
	}
	return portable("raw:" + key)
}

// portable quotes text that wouldn't survive JSON, a command line, a table's padding or unquote.
func portable(text string) string {
	if !utf8.ValidString(text) || strings.ContainsAny(text, "\x00\r") || strings.TrimSpace(text) != text || unquote(text) != text {
		return strconv.Quote(text)
	}
	return text
}

// unquote undoes portable and printable. It leaves alone what neither would have quoted.
func unquote(text string) string {
	plain, err := strconv.Unquote(text)
	if err != nil || text[0] != '"' || portable(plain) == plain && printable(plain) == plain {
		return text
	}
	return plain
}
