package redistest

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
)

// A Link is a network path to a server that a test can break. It has one fault
// at a time: each method replaces the fault before it, on open connections and
// new ones alike. Its methods may be called from any goroutine.
type Link struct {
	// Addr is the address to dial in place of the server's.
	Addr string

	t      TB
	proxy  *toxiproxy.Proxy
	fault  atomic.Pointer[fault]
	closed chan struct{}
}

// StartLink starts a healthy link to the upstream address.
func StartLink(t TB, upstream string) *Link {
	t.Helper()
	l := &Link{Addr: reserveAddress(t), t: t, closed: make(chan struct{})}
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	l.proxy = toxiproxy.NewProxy(server, "link", l.Addr, upstream)
	for _, stream := range []string{"upstream", "downstream"} {
		spec := fmt.Sprintf(`{"type": %q, "stream": %q}`, toxicType, stream)
		added, err := l.proxy.Toxics.AddToxicJson(strings.NewReader(spec))
		must(t, "adding a toxic", err)
		added.Toxic = &toxic{link: l, replies: stream == "downstream"}
	}
	l.Heal()
	t.Cleanup(func() {
		l.Cut()
		close(l.closed)
	})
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
	if old := l.fault.Swap(f); old != nil {
		close(old.over)
	}
	if f.cut {
		l.proxy.Stop()
	} else if err := l.proxy.Start(); err != nil && !errors.Is(err, toxiproxy.ErrProxyAlreadyStarted) {
		l.t.Errorf("redistest: opening the link at %s: %v", l.Addr, err)
	}
}
