package redistest

import (
	"context"
	"net"
	"sync"
)

// A relay accepts connections on an address of its own, and hands each to a
// function. Link, Proxy and the guard of a Cluster node are built on it.
type relay struct {
	addr  string
	serve func(ctx context.Context, client net.Conn) // the context ends with the connection

	mu      sync.Mutex
	stop    func() // nil unless it is listening
	running sync.WaitGroup
}

// startRelay returns a relay that listens until the test ends.
func startRelay(t TB, serve func(ctx context.Context, client net.Conn)) *relay {
	t.Helper()
	r := &relay{addr: reserveAddress(t), serve: serve}
	must(t, "listening on "+r.addr, r.open())
	t.Cleanup(r.close)
	return r
}

// open starts to listen, unless the relay already does.
func (r *relay) open() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stop != nil {
		return nil
	}
	listener, err := net.Listen("tcp", r.addr)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	r.stop = func() {
		_ = listener.Close()
		cancel()
	}
	r.running.Go(func() { r.accept(ctx, listener) })
	return nil
}

func (r *relay) accept(ctx context.Context, listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		r.running.Go(func() {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			closeWith(ctx, client)
			r.serve(ctx, client)
		})
	}
}

// close ends every connection, and refuses new ones until the next open.
func (r *relay) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stop != nil {
		r.stop()
		r.stop = nil
		r.running.Wait()
	}
}

// dial returns a connection that is closed when ctx ends.
func dial(ctx context.Context, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err == nil {
		closeWith(ctx, conn)
	}
	return conn, err
}

func closeWith(ctx context.Context, conn net.Conn) {
	context.AfterFunc(ctx, func() { _ = conn.Close() })
}
