package httplimit

import (
	"net/http"
	"net/http/httputil"
	"slices"
)

// Proxy returns p as a handler whose replies have one set of rate limit headers
// when both the middleware in front of it and the server behind it send them.
// The X-RateLimit headers are the tighter side's, and the RateLimit lists are
// joined.
//
// Middleware that wraps a ReverseProxy directly does this by itself. Use Proxy
// where a router or another handler comes between the two.
func Proxy(p *httputil.ReverseProxy) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// This is a copy because p clears w's headers after a 1xx reply.
		gateway := make(http.Header, len(limitHeaders))
		copyLimitHeaders(gateway, w.Header())
		if len(gateway) == 0 {
			p.ServeHTTP(w, r)
			return
		}
		merging := *p
		merging.ModifyResponse = func(resp *http.Response) error {
			if p.ModifyResponse != nil {
				if err := p.ModifyResponse(resp); err != nil {
					return err
				}
			}
			mergeHeaders(gateway, resp)
			copyLimitHeaders(w.Header(), gateway)
			copyLimitHeaders(resp.Header, nil)
			return nil
		}
		merging.ServeHTTP(w, r)
	})
}

func mergingIfProxy(h http.Handler) http.Handler {
	if p, ok := h.(*httputil.ReverseProxy); ok {
		return Proxy(p)
	}
	return h
}

// mergeHeaders adds the rate limit headers of a back end's reply to a gateway's.
func mergeHeaders(gateway http.Header, resp *http.Response) {
	ours, complete := readStatus(gateway)
	theirs, _ := readStatus(resp.Header) // Not every server sends all three.
	theirs.refused = resp.StatusCode == http.StatusTooManyRequests
	if _, ok := intHeader(resp.Header, headerRemaining); ok && (!complete || theirs.tighterThan(ours)) {
		for _, name := range []string{headerLimit, headerRemaining, headerReset} {
			gateway.Del(name)
			if value := resp.Header.Get(name); value != "" {
				gateway.Set(name, value)
			}
		}
	}

	policies, states := readList(nil, gateway[headerPolicy]), readList(nil, gateway[headerState])
	theirPolicies, theirStates := readList(nil, resp.Header[headerPolicy]), readList(nil, resp.Header[headerState])
	for _, name := range states.names() {
		remaining, _ := states.remaining(name)
		if theirRemaining, ok := theirStates.remaining(name); ok && theirRemaining <= remaining {
			policies, states = policies.without(name), states.without(name)
		} else {
			theirPolicies, theirStates = theirPolicies.without(name), theirStates.without(name)
		}
	}
	policies.join(theirPolicies).setIn(gateway, headerPolicy)
	states.join(theirStates).setIn(gateway, headerState)
}

// copyLimitHeaders makes the rate limit headers of dst the same as those of src.
func copyLimitHeaders(dst, src http.Header) {
	for _, name := range limitHeaders {
		if values := src[name]; len(values) > 0 {
			dst[name] = slices.Clip(values)
		} else {
			delete(dst, name)
		}
	}
}
