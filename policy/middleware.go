package policy

import (
	"net/http"
	"slices"
	"strings"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
)

// Middleware limits each request by its most specific route. A request that
// matches no route passes.
func (r *Rules) Middleware(l *redislimit.Limiter, opts ...httplimit.Option) func(http.Handler) http.Handler {
	return httplimit.MiddlewareFunc(l, r.Requests, opts...)
}

// Requests returns what the rules charge for req, with exemptions left out and
// overrides applied. It suits [httplimit.MiddlewareFunc], and is the place to
// start when code has to add a limit or work out a cost.
func (r *Rules) Requests(req *http.Request) ([]redislimit.Request, error) {
	uses := r.usesFor(req)
	if len(uses) == 0 {
		return nil, nil
	}
	// An unknown client is the zero Addr, which is in no network.
	client, _ := httplimit.ClientIP(req, r.trustedProxies...)
	if r.exempt.contain(client) {
		return nil, nil
	}

	charges := make([]redislimit.Request, 0, len(uses))
	for _, use := range uses {
		if use.exempt.contain(client) {
			continue
		}
		key, err := r.keyOf(req, use)
		if err != nil && admit.CanRefuse(use.Limit) { // Trying a limit in shadow must break no client.
			return nil, err
		}
		if limit := use.override(key); key != "" && limit.Algorithm() != redislimit.AlgorithmUnlimited {
			charges = addOnce(charges, redislimit.Request{Key: key, Limit: limit, Cost: use.Cost})
		}
	}
	return charges, nil
}

// keyOf returns the key that use counts req against, or "" to pass it over.
func (r *Rules) keyOf(req *http.Request, use Use) (string, error) {
	switch {
	case use.Source == SourceGlobal:
		return globalKey, nil
	case use.Source == SourceIP:
		return r.ipKey(req)
	case use.Missing == MissingRefuse || slices.ContainsFunc(req.Header[use.Header], notBlank):
		return use.headerKey(req)
	case use.Missing == MissingIP:
		return r.ipKey(req)
	default:
		return "", nil
	}
}

func notBlank(value string) bool { return strings.Trim(value, " \t") != "" }

// addOnce charges a key that two uses lead to only once, at the higher cost.
func addOnce(charges []redislimit.Request, charge redislimit.Request) []redislimit.Request {
	for i := range charges {
		if charges[i].Key == charge.Key && charges[i].Limit == charge.Limit {
			charges[i].Cost = max(charges[i].Cost, charge.Cost)
			return charges
		}
	}
	return append(charges, charge)
}
