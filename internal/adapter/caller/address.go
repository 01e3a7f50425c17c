package caller

import (
	"net/netip"
	"strings"
)

// An IPv6 host may use any address of its /64.
const ipv6HostPrefix = 64

// These carry an IPv4 address inside an IPv6 one.
var (
	nat64     = netip.MustParsePrefix("64:ff9b::/96") // RFC 6052
	sixToFour = netip.MustParsePrefix("2002::/16")    // RFC 3056
)

// AddrKey returns the key of a client at addr: an IPv4 address itself, or an
// IPv6 address's /64. The zero Addr has the empty key.
func AddrKey(addr netip.Addr) string {
	addr = normalize(addr)
	switch b := addr.As16(); {
	case !addr.IsValid():
		return ""
	case addr.Is4():
		return addr.String()
	case nat64.Contains(addr): // Its one /64 holds every IPv4 client.
		return netip.AddrFrom4([4]byte(b[12:])).String()
	case sixToFour.Contains(addr): // One IPv4 client holds 65,536 of its /64s.
		return netip.AddrFrom4([4]byte(b[2:])).String()
	default:
		var buf [len("ffff:ffff:ffff:ffff::/64")]byte
		return string(netip.PrefixFrom(addr, ipv6HostPrefix).Masked().AppendTo(buf[:0]))
	}
}

// ParseAddr reads an address, with or without a port or brackets. It returns
// the zero Addr for any other text.
func ParseAddr(s string) netip.Addr {
	bracketed := strings.HasPrefix(s, "[")
	if bracketed && strings.HasSuffix(s, "]") {
		s = s[1 : len(s)-1]
	} else if bracketed || strings.Count(s, ":") == 1 {
		addrPort, _ := netip.ParseAddrPort(s)
		return normalize(addrPort.Addr())
	}
	addr, _ := netip.ParseAddr(s)
	return normalize(addr)
}

func normalize(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }
