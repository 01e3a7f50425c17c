package grpclimit

import (
	"context"
	"net/netip"
	"slices"

	"github.com/redislimit/redislimit/internal/adapter/caller"
	"github.com/redislimit/redislimit/internal/adapter/caller/grpccaller"
)

// A KeyFunc says whom a call is counted against. Its method is the full name,
// such as "/shop.Orders/Create". An empty key counts as [ErrNoKey].
type KeyFunc func(ctx context.Context, method string) (string, error)

// ErrNoKey means that a call lacks what its key is made from. A [KeyFunc] or a
// [ChooseFunc] wraps it to reply with InvalidArgument.
var ErrNoKey = caller.ErrNoKey

// ByIP keys a call by its client's address, exactly as httplimit.ByIP keys a
// request, so both can share an allowance. That is the connection's peer, unless
// it is one of trustedProxies: then x-forwarded-for is read. IPv6 is grouped by
// its /64. The peer of a Unix socket or an in-process connection counts as
// 127.0.0.1. The first untrusted peer that forwards a call is logged.
func ByIP(trustedProxies ...netip.Prefix) KeyFunc {
	proxies := caller.Proxies{Trusted: slices.Clone(trustedProxies), Setting: "the trustedProxies of grpclimit.ByIP"}
	return func(ctx context.Context, _ string) (string, error) {
		return proxies.Client(grpccaller.FromContext(ctx)).Key()
	}
}

// ByMetadata keys a call by the httplimit.HeaderKey of the named incoming
// metadata: a hash, so that an API key never reaches Redis or a log. A call has
// no key if the entry is missing, or is repeated with different values.
//
// Every new value is a new key with a full allowance. Use ByMetadata after
// authentication, or beside a limit by address.
func ByMetadata(name string) KeyFunc {
	keyOf := caller.ByHeader(name, "metadata")
	return func(ctx context.Context, _ string) (string, error) { return keyOf(grpccaller.Metadata(ctx)) }
}
