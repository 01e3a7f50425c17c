package httplimit

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/outbound"
)

// DefaultMaxBlock is the longest that a [Transport] pauses for, unless its
// MaxBlock is set: five minutes.
const DefaultMaxBlock = outbound.DefaultMaxBlock

// ErrSuspended is [redislimit.ErrSuspended]: a [Transport]'s error for a limit
// of 0, which no wait would get a call through.
var ErrSuspended = redislimit.ErrSuspended

// A Transport is an [http.RoundTripper] that waits on shared limits before each
// call, redirects included. A call waits until all its limits pass together, so
// give them to one Transport: stacked ones let calls bunch up between them. A
// call whose wait would outlast its deadline fails at once, unsent, with an
// error that matches [context.DeadlineExceeded].
//
// The permit of a Concurrency limit is held until the reply's body is closed or
// read to its end, or the request's context ends.
//
// When the upstream answers 429, 503 or 403 with a Retry-After, the call's key
// is blocked for that long on every replica. The caller still gets the reply: a
// Transport never repeats a request.
//
// A Transport is safe for concurrent use, as long as its fields don't change.
type Transport struct {
	// Limiter is required.
	Limiter *redislimit.Limiter

	// Limit and each of Limits are charged one unit for each call. Limit may be
	// left out if Limits or Choose is set.
	Limit  redislimit.Limit
	Limits []redislimit.Limit

	// Key says which calls share the allowance of Limit and Limits. If it is nil,
	// those to one host name do, whatever the port.
	Key KeyFunc

	// Choose adds limits with keys and costs of their own. Of a call's several
	// keys, a pause blocks only the first.
	Choose func(*http.Request) ([]redislimit.Request, error)

	// Pause reads other signs that the upstream wants a pause, and returns its
	// length, or 0. It sees every reply, and must leave the body readable. If there
	// is a Retry-After too, the longer stands.
	Pause func(*http.Response) time.Duration

	// MaxBlock caps a pause, so that one wrong reply can't stop every replica for
	// days. Zero means [DefaultMaxBlock]; below zero, no reply blocks anything.
	MaxBlock time.Duration

	// Base makes the calls. If it is nil, [http.DefaultTransport] does.
	Base http.RoundTripper
}

// RoundTrip waits for the request's turn, and then sends it.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	call, err := t.wait(r)
	if err != nil {
		if r.Body != nil {
			r.Body.Close() // A RoundTripper must, even when it fails.
		}
		return nil, err
	}
	heldByBody := false
	defer func() { // This also covers a panic in Base or Pause.
		if !heldByBody {
			call.Release()
		}
	}()

	resp, err := t.base().RoundTrip(r)
	if err != nil {
		return resp, err
	}
	call.Pause(t.pauseFor(resp))
	if heldByBody = call.HasPermit() && resp.Body != nil && resp.Body != http.NoBody; heldByBody {
		resp.Body = releasing(r.Context(), resp, call.Release)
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

func (t *Transport) wait(r *http.Request) (outbound.Call, error) {
	var chosen []redislimit.Request
	var err error
	if t.Choose != nil {
		if chosen, err = t.Choose(r); err != nil {
			return outbound.Call{}, err
		}
	}
	reqs, err := outbound.Requests(t.limits(), func() (string, error) { return t.key(r) }, chosen)
	if err != nil {
		return outbound.Call{}, err
	}
	return outbound.Wait(r.Context(), t.Limiter, reqs)
}

// limits keeps a zero Limit if nothing else is set, so that the call fails.
func (t *Transport) limits() []redislimit.Limit {
	if t.Limit == (redislimit.Limit{}) && (len(t.Limits) > 0 || t.Choose != nil) {
		return t.Limits
	}
	return append([]redislimit.Limit{t.Limit}, t.Limits...)
}

func (t *Transport) key(r *http.Request) (string, error) {
	switch {
	case t.Key != nil:
		return t.Key(r)
	case r.URL == nil:
		return "", ErrNoKey
	}
	return strings.ToLower(r.URL.Hostname()), nil
}

func (t *Transport) pauseFor(resp *http.Response) time.Duration {
	ceiling := cmp.Or(t.MaxBlock, DefaultMaxBlock)
	var d time.Duration
	if asksToPause(resp.StatusCode) {
		d = retryAfter(resp.Header, time.Now(), ceiling)
	}
	if t.Pause != nil {
		d = max(d, t.Pause(resp))
	}
	return min(d, ceiling)
}
