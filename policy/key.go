package policy

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/redislimit/redislimit/httplimit"
)

// GlobalKey is the one key of a limit that all clients share.
const GlobalKey = "global"

// headerHash matches what httplimit.HeaderKey returns.
var headerHash = regexp.MustCompile(`^[0-9a-f]{32}$`)

// A Key is one way in which the limiter may know a client.
type Key struct {
	// Value is the string that the limiter is given.
	Value string
	// Source is what Value is made from.
	Source Source
	// MaybeSecret is whether Value holds, in the clear, text that the rules also
	// take for an API key. Look such a key up, but don't store or print it.
	MaybeSecret bool
}

// Keys turns what a person has in hand, such as an address, an API key or a
// tenant's ID, into the keys that the limiter may be given for it. The routes
// that use the limit say which kinds text can be. If none does, text is the key
// itself. There is at least one key, unless there is an error.
//
// A prefix settles the kind: "ip:" for an address, "header:" for a header's
// value, "hash:" for the hash of one, "identity:" for an [Identity]'s Key, and
// "raw:" for the key itself. The error never quotes text, which may be a secret.
func (d *Definition) Keys(text string) ([]Key, error) {
	return d.keySources().keys(text, fmt.Sprintf("limit %q", d.Limit.Name()))
}

// Keys is [Definition.Keys] for all the limits together.
func (r *Rules) Keys(text string) ([]Key, error) {
	all := sourceSet{SourceCode: len(r.limits) == 0}
	for _, def := range r.limits {
		maps.Copy(all, def.keySources())
	}
	return all.keys(text, "the file")
}

// Key returns the first of [Definition.Keys], which holds no secret that the
// limit's routes would hash.
func (d *Definition) Key(text string) (string, error) {
	keys, err := d.Keys(text)
	if err != nil {
		return "", err
	}
	return keys[0].Value, nil
}

// Spell is the inverse of [Definition.Key]: it returns text that stands for a
// key that the limiter was given. A header's value stays hashed.
func (d *Definition) Spell(key string) string {
	if same, err := d.Key(key); err == nil && same == key {
		return key
	}
	if headerHash.MatchString(key) {
		return "hash:" + key
	}
	return "raw:" + key
}

// A sourceSet holds the places that a limit's keys come from.
type sourceSet map[Source]bool

func (d *Definition) keySources() sourceSet {
	if len(d.sources) == 0 {
		return sourceSet{SourceCode: true}
	}
	return d.sources
}

// keys names owner in its errors.
func (s sourceSet) keys(text, owner string) ([]Key, error) {
	key, ok := prefixedKey(text)
	switch {
	case !ok:
		return s.inferKeys(text, owner)
	case key.Value == "":
		prefix, _, _ := strings.Cut(text, ":")
		return nil, fmt.Errorf("the key has nothing valid after %q", prefix+":")
	}
	return []Key{key}, nil
}

// prefixedKey returns false if text has no prefix, and an empty Value if what
// follows the prefix is invalid.
func prefixedKey(text string) (Key, bool) {
	switch prefix, value, _ := strings.Cut(text, ":"); strings.ToLower(prefix) {
	case "ip":
		return Key{Value: addressKey(value), Source: SourceIP}, true
	case "header":
		return Key{Value: httplimit.HeaderKey(value), Source: SourceHeader}, true
	case "hash":
		return Key{Value: headerHash.FindString(strings.ToLower(strings.TrimSpace(value))), Source: SourceHeader}, true
	case "identity":
		return Key{Value: IdentityKey(value), Source: SourceIdentity}, true
	case "raw":
		return Key{Value: value, Source: SourceCode}, true
	}
	return Key{}, false
}

func (s sourceSet) inferKeys(text, owner string) ([]Key, error) {
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("the key is empty")
	}
	var keys []Key
	add := func(source Source, value string, maybeSecret bool) {
		if s[source] && !slices.ContainsFunc(keys, func(k Key) bool { return k.Value == value }) {
			keys = append(keys, Key{value, source, maybeSecret})
		}
	}
	secret := false
	switch address := addressKey(text); {
	case s[SourceIP] && address != "":
		add(SourceIP, address, false)
	case s[SourceGlobal] && strings.EqualFold(text, GlobalKey):
		add(SourceGlobal, GlobalKey, false)
	default:
		secret = s[SourceHeader]
		add(SourceHeader, httplimit.HeaderKey(text), false)
		add(SourceIdentity, IdentityKey(text), secret)
	}
	add(SourceCode, text, secret)

	const hint = `; put "raw:" before a key that only code uses`
	switch {
	case len(keys) > 0:
		return keys, nil
	case s[SourceIP]:
		return nil, fmt.Errorf("%s counts by address, and the key is not one address"+hint, owner)
	default:
		return nil, fmt.Errorf("%s has one key for all clients, which is %q"+hint, owner, GlobalKey)
	}
}

// addressKey returns the key of an address, with or without a port, or of the
// /64 that an IPv6 client is known by. For other text it returns "".
func addressKey(text string) string {
	text = strings.TrimSpace(text)
	if addrPort, err := netip.ParseAddrPort(text); err == nil {
		return httplimit.IPKey(addrPort.Addr())
	}
	network, err := parseNetwork(strings.Trim(text, "[]"))
	if err != nil {
		return ""
	}
	if key := httplimit.IPKey(network.Addr()); network.IsSingleIP() || key == network.String() {
		return key
	}
	return ""
}
