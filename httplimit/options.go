package httplimit

import (
	"log/slog"
	"net/http"
	"slices"

	"github.com/redislimit/redislimit"
)

// An Option changes how [Middleware] or [MiddlewareFunc] replies.
type Option func(*gate)

// WithRefusalHandler replaces the 429. Retry-After and the rate limit headers
// are already set when h runs; it writes the status and the body.
func WithRefusalHandler(h func(http.ResponseWriter, *http.Request, redislimit.Decision)) Option {
	return func(g *gate) { g.onRefusal = h }
}

// WithErrorHandler replaces [WriteError] as the reply to a request that could
// not be decided. The error's text is not meant for clients.
func WithErrorHandler(h func(http.ResponseWriter, *http.Request, error)) Option {
	return func(g *gate) { g.onError = h }
}

// WithHidden keeps the limits of these names out of the headers and out of a
// refusal's body. A refusal still has its Retry-After.
func WithHidden(names ...string) Option {
	names = slices.Clone(names)
	return WithHiddenFunc(func(limit redislimit.Limit) bool { return slices.Contains(names, limit.Name()) })
}

// WithHiddenFunc is [WithHidden] for every limit that hide returns true for.
// Both may be given several times.
func WithHiddenFunc(hide func(redislimit.Limit) bool) Option {
	return func(g *gate) {
		if hide != nil {
			g.hidden = append(g.hidden, hide)
		}
	}
}

// WithLogger sets where an invalid limit, an untrusted proxy and the cause of a
// 500 are logged. The default is [slog.Default].
func WithLogger(l *slog.Logger) Option {
	return func(g *gate) { g.Logger = l }
}

type hiddenLimits []func(redislimit.Limit) bool

func (h hiddenLimits) contains(limit *redislimit.Limit) bool {
	for _, hide := range h {
		if hide(*limit) {
			return true
		}
	}
	return false
}
