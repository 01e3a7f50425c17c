package grpclimit

import (
	"context"
	"log/slog"
	"time"

	"google.golang.org/grpc/status"

	"github.com/redislimit/redislimit"
)

// DefaultMaxPushback is the longest that a server asks a client's retry policy
// to wait, unless [WithMaxPushback] says otherwise.
const DefaultMaxPushback = time.Minute

// An Option changes how a server interceptor replies.
type Option func(*gate)

// WithMaxPushback sets the longest that a client's retry policy is asked to
// wait. After a refusal with a longer RetryAfter it is told not to retry, so
// that a spent monthly quota fails a call and doesn't hang it for weeks.
func WithMaxPushback(d time.Duration) Option {
	return func(g *gate) { g.maxPushback = d }
}

// WithRefusalStatus replaces the status of a refusal. The RetryInfo and the
// pushback are still added. If f returns nil or OK, the default stands.
func WithRefusalStatus(f func(context.Context, redislimit.Decision) *status.Status) Option {
	return func(g *gate) { g.refusalStatus = f }
}

// WithLogger sets where an invalid limit, an untrusted proxy and the cause of an
// Internal status are logged. The default is [slog.Default].
func WithLogger(l *slog.Logger) Option {
	return func(g *gate) { g.Logger = l }
}

// A ClientOption changes how a client interceptor treats its upstream.
type ClientOption func(*pacer)

// WithLimits adds limits that each call waits for too, under the same key. For
// [UnaryClientFunc] and [StreamClientFunc], that is the connection's target.
func WithLimits(limits ...redislimit.Limit) ClientOption {
	return func(p *pacer) { p.limits = append(p.limits, limits...) }
}

// WithPause reads other signs that the upstream wants a pause. f sees the end of
// every call, and returns the pause's length, or 0. If there is a RetryInfo too,
// the longer stands.
func WithPause(f func(Reply) time.Duration) ClientOption {
	return func(p *pacer) { p.pause = f }
}

// WithMaxBlock caps a pause, so that one wrong reply can't stop every replica
// for days. The default is five minutes. With zero, no reply blocks anything.
func WithMaxBlock(d time.Duration) ClientOption {
	return func(p *pacer) { p.maxBlock = d }
}
