package policy

import (
	"context"
	"net/netip"
	"strings"
)

// An Identity is what a service's authentication knows of a caller.
type Identity struct {
	// Key is the user or tenant that "key: identity" counts by. It is stored in
	// Redis as it is, so it should be an ID and not a secret. It is empty for an
	// anonymous caller.
	Key string
	// Plan names one of the file's plans, in any letter case. If it is empty, the
	// limits' own numbers apply.
	Plan string
}

type identityContextKey struct{}

// WithIdentity returns a context that tells the rules who is calling. Call it in
// authentication middleware that runs before the rules do.
func WithIdentity(ctx context.Context, id Identity) context.Context {
	return context.WithValue(ctx, identityContextKey{}, id)
}

// IdentityFromContext returns what [WithIdentity] put in ctx, or the zero Identity.
func IdentityFromContext(ctx context.Context) Identity {
	id, _ := ctx.Value(identityContextKey{}).(Identity)
	return id
}

const identityPrefix = "identity:"

// IdentityKey returns the key that the limiter is given for an Identity's Key.
// That is id itself, unless it could pass for an address or for [GlobalKey]. Then
// it gets a prefix, so that no user can take on another's allowance or exemption
// by choosing a name.
func IdentityKey(id string) string {
	if id == GlobalKey || strings.HasPrefix(id, identityPrefix) || startsWithAddress(id) {
		return identityPrefix + id
	}
	return id
}

func startsWithAddress(text string) bool {
	if !strings.ContainsAny(text, ".:") {
		return false
	}
	text, _, _ = strings.Cut(text, "/")
	_, err := netip.ParseAddr(strings.TrimSpace(text))
	return err == nil
}
