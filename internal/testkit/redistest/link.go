package redistest

import (
	"bytes"
	"context"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	chunkSize = 32 << 10
	// queuedChunks may wait behind a delay, so that delays don't add up.
	queuedChunks = 1024
)

// A Link is a network path to a server that a test can break. It has one fault
// at a time: each method replaces the fault before it, on open connections and
// new ones alike. Its methods may be called from any goroutine.
type Link struct {
	// Addr is the address to dial in place of the server's.
	Addr string

	t        TB
	upstream string
	relay    *relay
	fault    atomic.Pointer[fault]
}

// A fault is what is wrong with a Link. The zero value is nothing.
type fault struct {
	cut    bool
	silent bool
	delay  time.Duration
	drops  atomic.Int64  // replies still to lose
	over   chan struct{} // closed when another fault replaces this one
}

// A chunk is what one read from a connection returned.
type chunk struct {
	data   []byte
	readAt time.Time
}

// StartLink starts a healthy link to the upstream address.
func StartLink(t TB, upstream string) *Link {
	t.Helper()
	l := &Link{t: t, upstream: upstream}
	l.fault.Store(&fault{over: make(chan struct{})})
	l.relay = startRelay(t, l.serve)
	l.Addr = l.relay.addr
	return l
}

// DropReplies lets requests reach the server, but closes each connection in
// place of its next reply. A client that reconnects gets no further than its
// handshake, so use DropNextReplies to see whether it resends a command.
func (l *Link) DropReplies() { l.DropNextReplies(math.MaxInt) }

// DropNextReplies closes a connection in place of each of the next n replies,
// and is healthy after that.
func (l *Link) DropNextReplies(n int) {
	f := &fault{}
	f.drops.Store(int64(n))
	l.set(f)
}

// Silence accepts connections and keeps them open, but carries nothing either
// way. When it ends, the connections that lost something close.
func (l *Link) Silence() { l.set(&fault{silent: true}) }

// Cut closes every connection and refuses new ones.
func (l *Link) Cut() { l.set(&fault{cut: true}) }

// Delay holds each reply back for d.
func (l *Link) Delay(d time.Duration) { l.set(&fault{delay: d}) }

// Heal ends the fault.
func (l *Link) Heal() { l.set(&fault{}) }

func (l *Link) set(f *fault) {
	f.over = make(chan struct{})
	if f.cut {
		l.relay.close() // first, so that no reply that was held back gets through
	}
	close(l.fault.Swap(f).over)
	if f.cut {
		return
	}
	if err := l.relay.open(); err != nil {
		l.t.Errorf("redistest: opening the link at %s: %v", l.Addr, err)
	}
}

// serve carries one connection until either end or a fault closes it.
func (l *Link) serve(ctx context.Context, client net.Conn) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	closeWith(ctx, client)
	server, err := dial(ctx, l.upstream)
	if err != nil {
		return
	}
	var wg sync.WaitGroup
	for from, to := range map[net.Conn]net.Conn{client: server, server: client} {
		chunks := make(chan chunk, queuedChunks)
		wg.Go(func() { readChunks(ctx, from, chunks) })
		wg.Go(func() {
			defer hangUp()
			for c := range chunks {
				if !l.passes(ctx, c, to == client) {
					return
				}
				if _, err := to.Write(c.data); err != nil {
					return
				}
			}
		})
	}
	wg.Wait()
}

func readChunks(ctx context.Context, from net.Conn, chunks chan<- chunk) {
	defer close(chunks)
	buffer := make([]byte, chunkSize)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		select {
		case chunks <- chunk{bytes.Clone(buffer[:n]), time.Now()}:
		case <-ctx.Done():
			return
		}
	}
}

// passes waits for as long as the fault holds a chunk back, and reports whether
// the chunk gets through.
func (l *Link) passes(ctx context.Context, c chunk, isReply bool) bool {
	f := l.fault.Load()
	var due <-chan time.Time
	switch {
	case f.silent:
	case isReply && f.drops.Add(-1) >= 0:
		return false
	case isReply && f.delay > 0:
		due = time.After(time.Until(c.readAt.Add(f.delay)))
	default:
		return true
	}
	select {
	case <-due:
	case <-f.over:
	case <-ctx.Done():
	}
	return !f.silent && ctx.Err() == nil
}
