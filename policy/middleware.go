package policy

import (
	"net/http"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
	"github.com/redislimit/redislimit/internal/adapter/caller"
)

// Middleware limits each request by its most specific route. A request that
// matches no route passes.
//
// Which limits apply differs from one client to the next, so a handler that
// settles one should find it with [redislimit.Decision.Part].
func (r *Rules) Middleware(l *redislimit.Limiter, opts ...httplimit.Option) func(http.Handler) http.Handler {
	return httplimit.MiddlewareFunc(l, r.Requests, opts...)
}

// Requests is [Rules.Choose] for an HTTP request. It suits
// [httplimit.MiddlewareFunc], and is the place to start when code has to add a
// limit or work out a cost.
func (r *Rules) Requests(req *http.Request) ([]redislimit.Request, error) {
	from := caller.FromHTTP(req)
	return r.Choose(req.Context(), Call{Method: req.Method, Host: req.Host, URL: req.URL, Peer: from.Peer, Header: from.Headers})
}
