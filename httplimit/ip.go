package httplimit

import (
	"net/http"
	"net/netip"
	"slices"

	"github.com/redislimit/redislimit/internal/adapter/caller"
)

// ByIP keys a request by the [IPKey] of its [ClientIP]: the socket's peer,
// unless that is one of trustedProxies. If a trusted proxy reports something
// other than an address, the request counts against that proxy. The first
// untrusted peer that forwards a request is logged, since all its clients share
// one key.
//
// Trust only proxies that append their peer's address to X-Forwarded-For, or
// replace the header with it. Anything in a trusted range can choose its key.
func ByIP(trustedProxies ...netip.Prefix) KeyFunc {
	proxies := caller.Proxies{Trusted: slices.Clone(trustedProxies), Setting: "the trustedProxies of httplimit.ByIP"}
	return func(r *http.Request) (string, error) { return proxies.Client(caller.FromHTTP(r)).Key() }
}

// ClientIP returns the address that a request came from, with no zone and with
// IPv4 unmapped. That is the socket's peer, unless the peer is a trusted proxy:
// then it is the last address in X-Forwarded-For that is not one, or the first
// if they all are. No other header is read. The peer of a Unix socket counts as
// 127.0.0.1.
//
// The error wraps [ErrNoKey]. It means that the peer has no address, or that a
// trusted proxy reported something other than one.
func ClientIP(r *http.Request, trustedProxies ...netip.Prefix) (netip.Addr, error) {
	client := caller.Proxies{Trusted: trustedProxies}.Client(caller.FromHTTP(r))
	if client.Err != nil {
		// A proxy's own address must not earn its client an exemption.
		return netip.Addr{}, client.Err
	}
	return client.Addr, nil
}

// IPKey returns the key that [ByIP] gives a client at addr: an IPv4 address
// itself, as "203.0.113.9", and an IPv6 one's /64, as "2001:db8::/64". An
// IPv4-mapped, NAT64 or 6to4 address has the key of the IPv4 address in it. The
// zero Addr has the empty key.
func IPKey(addr netip.Addr) string { return caller.AddrKey(addr) }
