package redistest

import (
	"sync/atomic"
	"time"

	"github.com/Shopify/toxiproxy/v2/stream"
	"github.com/Shopify/toxiproxy/v2/toxics"
)

const toxicType = "redistest"

func init() { toxics.Register(toxicType, new(toxic)) }

// A fault is what is wrong with a Link. The zero value is nothing.
type fault struct {
	cut    bool
	silent bool
	delay  time.Duration
	drops  atomic.Int64  // replies still to lose
	over   chan struct{} // closed when another fault replaces this one
}

// A toxic applies a Link's current fault to one direction of its connections.
// It stays in place for the life of the link, so a change of fault is one
// atomic store, where toxiproxy's own toxics are spliced into each connection.
type toxic struct {
	link    *Link
	replies bool
}

// GetBufferSize lets data queue up behind a delay, so that delays don't add up.
func (*toxic) GetBufferSize() int { return 1024 }

// Pipe carries one direction of one connection, until either end or a fault
// closes it.
func (x *toxic) Pipe(stub *toxics.ToxicStub) {
	for chunk := range stub.Input {
		if !x.carry(chunk, stub) {
			break
		}
	}
	stub.Close()
	discard(stub.Input, nil) // or the goroutines that feed it would never end
}

// carry passes a chunk on, or loses it and returns false.
func (x *toxic) carry(chunk *stream.StreamChunk, stub *toxics.ToxicStub) bool {
	f := x.link.fault.Load()
	switch {
	case f.silent:
		discard(stub.Input, f.over)
		return false
	case x.replies && f.drops.Add(-1) >= 0:
		return false
	case x.replies && f.delay > 0:
		select {
		case <-time.After(time.Until(chunk.Timestamp.Add(f.delay))):
		case <-f.over:
		}
	}
	select {
	case stub.Output <- chunk:
		return true
	case <-x.link.closed: // nothing reads Output once a write has failed
		return false
	}
}

// discard empties input until it or stop is closed.
func discard(input <-chan *stream.StreamChunk, stop <-chan struct{}) {
	for {
		select {
		case _, open := <-input:
			if !open {
				return
			}
		case <-stop:
			return
		}
	}
}
