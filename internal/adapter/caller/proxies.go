package caller

import (
	"net/netip"
	"net/textproto"
	"slices"
	"strings"
)

const headerForwardedFor = "X-Forwarded-For"

var (
	errNoPeer       error = NoKeyError{"the client's address is unknown"}
	errBadForwarded error = NoKeyError{"a proxy did not report the client's address"}
)

// Proxies are the peers that are trusted to name their clients.
type Proxies struct {
	Trusted []netip.Prefix

	// Setting is where the user lists them, such as "trusted_proxies". It is
	// named in the warning about an untrusted proxy. If it is empty, nothing is
	// logged.
	Setting string
}

// A Client is the farthest hop of a request that is known for certain.
type Client struct {
	// Addr is the zero Addr if the peer has no address.
	Addr netip.Addr

	// Forwards says that Addr is a proxy that speaks for somebody else, or claims
	// to be one. The request counts against it, but must not get its exemptions.
	Forwards bool

	// Err is an [ErrNoKey] if the peer has no address, or a trusted proxy
	// reported something other than one.
	Err error
}

// Key returns the client's [AddrKey]. It fails only if there is no address.
func (c Client) Key() (string, error) {
	if !c.Addr.IsValid() {
		return "", c.Err
	}
	return AddrKey(c.Addr), nil
}

// Client walks from the peer towards the client for as long as each hop is
// trusted to name the one before it. So it never parses what a client wrote,
// however long or malformed.
func (p Proxies) Client(c Caller) Client {
	if !c.Peer.IsValid() {
		return Client{Err: errNoPeer}
	}
	if !p.Contains(c.Peer) {
		forwards := IsForwarded(c.Headers)
		if forwards {
			p.warn(c.Context, c.Peer)
		}
		return Client{Addr: c.Peer, Forwards: forwards}
	}

	lines := c.Headers.Values(headerForwardedFor)
	if len(lines) == 0 {
		return Client{Addr: c.Peer, Forwards: IsForwarded(c.Headers)}
	}
	hop := c.Peer
	for i, line := range slices.Backward(lines) {
		for end := len(line); end >= 0; {
			comma := strings.LastIndexByte(line[:end], ',')
			before := ParseAddr(textproto.TrimString(line[comma+1 : end]))
			if !before.IsValid() {
				return Client{Addr: hop, Forwards: true, Err: errBadForwarded}
			}
			if !p.Contains(before) {
				forwards := i > 0 || comma >= 0
				if forwards && isInternal(before) { // A public one is most likely the client's own proxy.
					p.warn(c.Context, before)
				}
				return Client{Addr: before, Forwards: forwards}
			}
			hop, end = before, comma
		}
	}
	return Client{Addr: hop}
}

// Contains reports whether addr is a trusted proxy.
func (p Proxies) Contains(addr netip.Addr) bool {
	for _, prefix := range p.Trusted {
		if prefix.Contains(addr) || prefix.Addr().Is4In6() && prefix.Contains(netip.AddrFrom16(addr.As16())) {
			return true
		}
	}
	return false
}

// IsForwarded reports whether a request has a header in which proxies name
// their clients.
func IsForwarded(h Headers) bool {
	return len(h.Values(headerForwardedFor)) > 0 || len(h.Values("Forwarded")) > 0 || len(h.Values("X-Real-Ip")) > 0
}
