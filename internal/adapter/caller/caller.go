// Package caller turns the sender of an HTTP request or a gRPC call into a key,
// so that both protocols give one client the same key.
package caller

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
)

// ErrNoKey means that a request lacks what its key is made from.
var ErrNoKey = errors.New("redislimit: the request has no key")

// A NoKeyError is an [ErrNoKey] whose reason is fit for the client to read.
type NoKeyError struct{ Reason string }

func (e NoKeyError) Error() string { return ErrNoKey.Error() + ": " + e.Reason }
func (e NoKeyError) Unwrap() error { return ErrNoKey }

// A Caller is what a request says about its sender.
type Caller struct {
	Context context.Context
	Peer    netip.Addr // the other end of the connection, or the zero Addr
	Headers Headers
}

// Headers are a request's HTTP headers or gRPC metadata.
type Headers interface {
	// Values returns every value of a header, whose name must be in the form
	// that [http.CanonicalHeaderKey] gives.
	Values(name string) []string
}

// LocalPeer is the address of a peer on a Unix socket or in the same process.
// Such a peer picks its own name, so the name can't be its key.
func LocalPeer() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

// FromHTTP returns the sender of r.
func FromHTTP(r *http.Request) Caller {
	c := Caller{Context: r.Context(), Headers: HTTPHeaders(r.Header)}
	if _, ok := c.Context.Value(http.LocalAddrContextKey).(*net.UnixAddr); ok {
		c.Peer = LocalPeer()
	} else {
		c.Peer = ParseAddr(r.RemoteAddr)
	}
	return c
}

// HTTPHeaders skips the work that [http.Header] does to make a name canonical.
type HTTPHeaders http.Header

// Values implements [Headers].
func (h HTTPHeaders) Values(name string) []string { return h[name] }
