package caller

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"
)

// Kubernetes clusters often give pods addresses from this range (RFC 6598).
var sharedAddressSpace = netip.MustParsePrefix("100.64.0.0/10")

// A warning is logged once. Internal and public peers count apart, so that a
// client who makes up the header can't use up the line about a real ingress.
type warning struct {
	logger   *slog.Logger
	setting  string
	internal bool
}

// warned is global because a program may build its key function for each request.
var warned sync.Map // warning → nil

type loggerKey struct{}

// WithLogger returns a context under which the warning about an untrusted proxy
// goes to logger, and not to [slog.Default]. A nil logger changes nothing.
func WithLogger(ctx context.Context, logger *slog.Logger) context.Context {
	if logger == nil {
		return ctx
	}
	return context.WithValue(ctx, loggerKey{}, logger)
}

func (p Proxies) warn(ctx context.Context, proxy netip.Addr) {
	if p.Setting == "" {
		return
	}
	logger, ok := ctx.Value(loggerKey{}).(*slog.Logger)
	if !ok {
		logger = slog.Default()
	}
	w := warning{logger, p.Setting, isInternal(proxy)}
	if _, logged := warned.Load(w); logged { // Unlike LoadOrStore, this doesn't allocate.
		return
	}
	if _, logged := warned.LoadOrStore(w, nil); !logged {
		logger.WarnContext(ctx, "redislimit: an untrusted peer forwards requests, so all its clients share its key; if it is your proxy, add it to the setting",
			"peer", proxy.String(), "setting", p.Setting)
	}
}

func isInternal(addr netip.Addr) bool {
	return addr.IsPrivate() || !addr.IsGlobalUnicast() || sharedAddressSpace.Contains(addr)
}
