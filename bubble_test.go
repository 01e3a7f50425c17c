package redislimit_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/conformance"
)

// A bubble is a miniredis on the clock of a synctest bubble, with a link that the test controls.
type bubble struct {
	t      *testing.T
	server *miniredis.Miniredis
	delay  atomic.Int64 // of each reply
	down   atomic.Bool
	stall  atomic.Int64 // until when, in µs
	clock  sync.Mutex
}

func inBubble(t *testing.T, test func(*testing.T, *bubble)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bubble{t: t, server: miniredis.NewMiniRedis()}
		b.server.SetTime(time.Now())
		b.server.ClockTTL(true)
		test(t, b)
	})
}

func (b *bubble) delayReplies(d time.Duration) { b.delay.Store(int64(d)) }

// pipelineSize is room for a whole pipeline, which the client writes before it reads any reply.
const pipelineSize = 1 << 20

func (b *bubble) dial(context.Context, string, string) (net.Conn, error) {
	server, err := b.server.Dial()
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	relay := func(to, from net.Conn) {
		defer to.Close()
		_, _ = io.CopyBuffer(to, from, make([]byte, pipelineSize)) // until either end hangs up
	}
	go relay(server, far)
	go relay(far, server)
	return near, nil
}

func (b *bubble) replica(opts ...redislimit.Option) *redislimit.Limiter {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:1", Dialer: b.dial, WriteBufferSize: pipelineSize})
	client.AddHook(conformance.Around(func(_ []redis.Cmder, send func() error) error {
		if b.down.Load() {
			return &net.OpError{Op: "dial", Err: net.ErrClosed}
		}
		time.Sleep(time.Until(time.UnixMicro(b.stall.Load())))
		delay := time.Duration(b.delay.Load())
		b.clock.Lock()
		b.server.SetTime(time.Now())
		b.clock.Unlock()
		defer time.Sleep(delay)
		return send()
	}))
	b.t.Cleanup(func() { client.Close() })
	return onClient(b.t, client, append(opts, redislimit.WithLogger(slog.New(slog.DiscardHandler)))...)
}

// An overrideFunc is overrides that a test can swap.
type overrideFunc struct {
	atomic.Pointer[func(redislimit.Limit) redislimit.Limit]
}

func (o *overrideFunc) set(change func(redislimit.Limit) redislimit.Limit) { o.Store(&change) }

func (o *overrideFunc) Override(key string, limit redislimit.Limit) redislimit.Limit {
	if change := o.Load(); change != nil && key == "k" {
		return (*change)(limit)
	}
	return limit
}
