// Package httplimit limits the requests that an HTTP server takes and that an
// HTTP client makes.
//
// [Middleware] puts one limit in front of a handler:
//
//	limited := httplimit.Middleware(limiter, limit, httplimit.ByIP())
//	http.ListenAndServe(addr, limited(mux))
//
// [MiddlewareFunc] chooses limits, keys and costs for each request. Both tell
// clients where they stand in the headers that [SetHeaders] describes, and
// refuse with a 429, a Retry-After and an application/problem+json body. They
// hand the ResponseWriter on as it is, so streaming and upgrades work.
// [Proxy] keeps a gateway's headers and its back end's to one set.
//
// [Transport] paces calls to someone else's API across all replicas.
package httplimit
