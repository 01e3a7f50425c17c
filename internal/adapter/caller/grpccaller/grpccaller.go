// Package grpccaller reads the sender of a gRPC call. It is apart from package
// caller so that HTTP programs don't import gRPC.
package grpccaller

import (
	"context"
	"net/netip"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/redislimit/redislimit/internal/adapter/caller"
)

// FromContext returns the sender of the call that ctx belongs to.
func FromContext(ctx context.Context) caller.Caller {
	return caller.Caller{Context: ctx, Peer: peerAddr(ctx), Headers: Metadata(ctx)}
}

// Metadata returns the incoming metadata of the call that ctx belongs to.
func Metadata(ctx context.Context) caller.Headers { return incoming{ctx} }

type incoming struct{ ctx context.Context }

func (in incoming) Values(name string) []string {
	return metadata.ValueFromIncomingContext(in.ctx, name)
}

func peerAddr(ctx context.Context) netip.Addr {
	p, ok := peer.FromContext(ctx)
	if !ok || p.Addr == nil {
		return netip.Addr{}
	}
	switch p.Addr.Network() {
	case "unix", "bufconn", "pipe":
		return caller.LocalPeer()
	}
	return caller.ParseAddr(p.Addr.String())
}
