package httplimit

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
)

// DefaultMaxBlock is the longest that a [Transport] obeys a Retry-After for,
// unless its MaxBlock is set.
const DefaultMaxBlock = 5 * time.Minute

// ErrSuspended is a [Transport]'s error for a limit of 0, which no wait would
// get a call through.
var ErrSuspended = redislimit.ErrSuspended

// A Transport is an [http.RoundTripper] that waits on a shared limit before
// each call, redirects included. When the upstream answers 429 with a
// Retry-After, it blocks the key for that long on every replica. The caller
// still gets the 429: a Transport never repeats a request.
//
// A call whose wait would outlast its deadline fails at once, unsent, with an
// error that matches [context.DeadlineExceeded].
//
// A Transport is safe for concurrent use, as long as its fields don't change.
type Transport struct {
	// Limiter is required.
	Limiter *redislimit.Limiter

	// Limit is charged one unit for each call. It can't be a Concurrency limit.
	Limit redislimit.Limit

	// Key says which calls share an allowance. If it is nil, those to one host
	// name do, whatever the port.
	Key KeyFunc

	// Base makes the calls. If it is nil, [http.DefaultTransport] does.
	Base http.RoundTripper

	// MaxBlock caps a Retry-After, so that one wrong reply can't stop every
	// replica for days. Zero means [DefaultMaxBlock]; below zero, no reply
	// blocks anything.
	MaxBlock time.Duration
}

// RoundTrip waits for the request's turn, and then sends it.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	key, err := t.wait(r)
	if err != nil {
		if r.Body != nil {
			r.Body.Close() // A RoundTripper must, even when it fails.
		}
		return nil, err
	}

	resp, err := t.base().RoundTrip(r)
	if err != nil || resp.StatusCode != http.StatusTooManyRequests {
		return resp, err
	}
	if d := retryAfter(resp.Header, time.Now(), cmp.Or(t.MaxBlock, DefaultMaxBlock)); d > 0 {
		// The other replicas need the block even if this caller has left. If it
		// fails, observers are told, and the caller still needs the reply.
		_ = t.Limiter.Block(context.WithoutCancel(r.Context()), key, t.Limit, d)
	}
	return resp, nil
}

// CloseIdleConnections passes [http.Client.CloseIdleConnections] on to Base.
func (t *Transport) CloseIdleConnections() {
	if base, ok := t.base().(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

func (t *Transport) base() http.RoundTripper {
	if t.Base == nil {
		return http.DefaultTransport
	}
	return t.Base
}

// wait returns the request's key once the limit has admitted it.
func (t *Transport) wait(r *http.Request) (string, error) {
	if t.Limiter == nil {
		return "", admit.ErrNoLimiter
	}
	keyOf := t.Key
	if keyOf == nil {
		keyOf = byHost
	}
	key, err := keyOf(r)
	if err != nil {
		return "", err
	}
	if key == "" {
		return "", ErrNoKey
	}
	d, err := t.Limiter.Wait(r.Context(), key, t.Limit)
	if err == nil && !d.Allowed {
		err = ErrSuspended
	}
	return key, err
}

func byHost(r *http.Request) (string, error) {
	if r.URL == nil {
		return "", ErrNoKey
	}
	return strings.ToLower(r.URL.Hostname()), nil
}

// retryAfter returns the wait that a reply asks for, up to ceiling. It is not
// positive if the reply asks for none, or can't be understood.
func retryAfter(h http.Header, now time.Time, ceiling time.Duration) time.Duration {
	value := strings.TrimSpace(h.Get(headerRetryAfter))
	if strings.Trim(value, "0123456789.") == "" { // The standard has no fractions, but some APIs do.
		n, _ := strconv.ParseFloat(value, 64) // 0 if malformed, and infinite if too large.
		if n >= ceiling.Seconds() {
			return ceiling
		}
		return min(time.Duration(n*float64(time.Second)), ceiling)
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The date is by the upstream's clock, which may differ from ours.
	if sent, err := http.ParseTime(h.Get("Date")); err == nil {
		now = sent
	}
	return min(until.Sub(now), ceiling)
}
