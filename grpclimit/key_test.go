package grpclimit_test

import (
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/grpclimit"
	"github.com/redislimit/redislimit/httplimit"
)

func TestByIP(t *testing.T) {
	tcp := func(s string) net.Addr { return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(s)) }
	tests := []struct {
		name      string
		peer      net.Addr
		forwarded string
		want      string
	}{
		{"IPv4", tcp("203.0.113.9:1111"), "", "203.0.113.9"},
		{"mapped", tcp("[::ffff:203.0.113.9]:2222"), "", "203.0.113.9"},
		{"IPv6", tcp("[2001:db8::2]:1"), "", "2001:db8::/64"},
		{"untrusted peer", tcp("203.0.113.9:1"), "192.0.2.1", "203.0.113.9"},
		{"trusted proxy", tcp("198.51.100.1:1"), "192.0.2.1, 203.0.113.9", "203.0.113.9"},
		{"Unix socket named like an address", &net.UnixAddr{Net: "unix", Name: "192.0.2.1:1"}, "", "127.0.0.1"},
		{"no address", nil, "", ""},
	}
	byIP := grpclimit.ByIP(netip.MustParsePrefix("198.51.100.0/24"))
	for _, tt := range tests {
		ctx := peer.NewContext(t.Context(), &peer.Peer{Addr: tt.peer})
		key, err := byIP(metadata.NewIncomingContext(ctx, metadata.Pairs("x-forwarded-for", tt.forwarded)), "")
		if key != tt.want || errors.Is(err, grpclimit.ErrNoKey) != (tt.want == "") {
			t.Errorf("%s: got %q, %v; want %q", tt.name, key, err, tt.want)
		}
	}
}

func TestNewConnectionIsNoNewKey(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	opts := limited(newLimiter(t), redislimit.SlidingLog("api", 2, time.Hour), grpclimit.ByIP())
	serveOn(t, listener, &service{}, opts...)
	wantCode(t, unary(t.Context(), connect(t, listener.Addr().String())), codes.OK)
	wantCode(t, unary(t.Context(), serve(t, &service{}, opts...).client(t)), codes.OK) // in process
	wantCode(t, unary(t.Context(), connect(t, listener.Addr().String())), codes.ResourceExhausted)
}

func TestByMetadata(t *testing.T) {
	l, limit := newLimiter(t), redislimit.SlidingLog("api", 1, time.Hour)
	c := serve(t, &service{}, limited(l, limit, grpclimit.ByMetadata("X-API-Key"))...).client(t)
	with := func(values ...string) error {
		return unary(metadata.NewOutgoingContext(t.Context(), metadata.MD{"x-api-key": values}), c)
	}
	wantCode(t, with("a"), codes.OK)
	wantCode(t, with("b"), codes.OK)
	wantCode(t, with("a", "a"), codes.ResourceExhausted)
	wantCode(t, with(" a "), codes.ResourceExhausted)
	wantCode(t, with("c", "a"), codes.InvalidArgument)
	wantCode(t, with(""), codes.InvalidArgument)
	wantEqual(t, "message", status.Convert(with()).Message(), "the call has no rate limit key: the X-API-Key metadata is missing")

	d, err := l.Peek(t.Context(), httplimit.HeaderKey("a"), limit)
	if err != nil || d.Allowed {
		t.Errorf("the value's hash was not charged: %+v, %v", d, err)
	}
}
