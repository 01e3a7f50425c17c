package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/redislimit/redislimit/internal/adapter/caller"
	"github.com/redislimit/redislimit/policy"
)

const (
	headerMethod = "X-Forwarded-Method"
	headerURI    = "X-Forwarded-Uri"
	headerHost   = "X-Forwarded-Host"

	warningInterval = 10 * time.Second
)

// A forwardAuth hands on the request that a gateway describes. If it can't
// trust the description it refuses, since guessing would apply the wrong limits
// without anyone noticing.
type forwardAuth struct {
	watcher     *policy.Watcher
	next        http.Handler
	logger      *slog.Logger
	lastWarning atomic.Int64 // in Unix nanoseconds
}

func (f *forwardAuth) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	rules, peer := f.watcher.Rules(), caller.FromHTTP(r).Peer
	if !(caller.Proxies{Trusted: rules.TrustedProxies()}).Contains(peer) {
		f.refuse(w, r, http.StatusForbidden, fmt.Errorf("%v is not in trusted_proxies", peer))
		return
	}
	original, err := originalRequest(r, rules)
	if err != nil {
		f.refuse(w, r, http.StatusBadRequest, err)
		return
	}

	// A leaky bucket's delay must not count against writing the reply, which is
	// buffered until we return. Setting a deadline fails only on a dead connection.
	conn := http.NewResponseController(w)
	_ = conn.SetWriteDeadline(time.Time{})
	f.next.ServeHTTP(w, original)
	_ = conn.SetWriteDeadline(time.Now().Add(writeTimeout))
}

// refuse also logs the cause, which a gateway may hide, but not so often that a
// flood could fill a disk.
func (f *forwardAuth) refuse(w http.ResponseWriter, r *http.Request, status int, cause error) {
	now, last := time.Now().UnixNano(), f.lastWarning.Load()
	if now-last >= int64(warningInterval) && f.lastWarning.CompareAndSwap(last, now) {
		f.logger.WarnContext(r.Context(), "cannot decide a request", "status", status, "error", cause)
	}
	http.Error(w, cause.Error(), status)
}

// originalRequest returns the client's request. It keeps r's peer and headers,
// from which the rules take the client's address and keys.
func originalRequest(r *http.Request, rules *policy.Rules) (*http.Request, error) {
	for _, name := range []string{headerMethod, headerURI} {
		// With two, one may be the client's own.
		if len(r.Header[name]) != 1 {
			return nil, fmt.Errorf("the request must have one %s header", name)
		}
	}
	id, err := forwardedIdentity(r.Header, rules)
	if err != nil {
		return nil, err
	}
	original := r.WithContext(policy.WithIdentity(r.Context(), id))
	original.Host = cmp.Or(r.Header.Get(headerHost), r.Host)
	if original.Method = r.Header.Get(headerMethod); !httpguts.ValidHeaderFieldName(original.Method) { // Both are tokens.
		return nil, fmt.Errorf("%s is not a method", headerMethod)
	}
	if original.URL, err = url.ParseRequestURI(r.Header.Get(headerURI)); err != nil || original.URL.Opaque != "" {
		return nil, fmt.Errorf("%s is not a valid path", headerURI)
	}
	return original, nil
}

// forwardedIdentity reads the headers that the rules name, if they name any.
func forwardedIdentity(h http.Header, rules *policy.Rules) (policy.Identity, error) {
	key, plan := rules.IdentityHeaders()
	for _, name := range []string{key, plan} {
		if len(h[name]) > 1 { // One may be the client's own.
			return policy.Identity{}, fmt.Errorf("the request must have one %s header at most", name)
		}
	}
	return policy.Identity{Key: h.Get(key), Plan: h.Get(plan)}, nil
}
