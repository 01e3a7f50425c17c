package httplimit

import (
	"context"
	"net/http"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
	"github.com/redislimit/redislimit/internal/adapter/caller"
)

// Middleware charges each request one unit of limit, under the key that key
// gives for it. Otherwise it works as [MiddlewareFunc] does. An invalid limit is
// logged at once, and every request then gets a 500.
//
// With a FairShare, each key is a member of weight 1 in the pool "global".
func Middleware(l *redislimit.Limiter, limit redislimit.Limit, key KeyFunc, opts ...Option) func(http.Handler) http.Handler {
	if key == nil {
		return MiddlewareFunc(l, nil, opts...)
	}
	g := newGate(l, opts)
	g.CheckLimit(limit)
	return func(next http.Handler) http.Handler {
		next = mergingIfProxy(next)
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r = g.withLogger(r)
			k, err := key(r)
			req, err := g.Request(r.Context(), limit, k, err)
			if err != nil {
				g.fail(w, r, err)
				return
			}
			g.serve(w, r, next, []redislimit.Request{req})
		})
	}
}

// MiddlewareFunc charges each request to all the limits that choose gives for
// it, or to none if one of them refuses. With no limits the request passes.
//
// An admitted request waits out a LeakyBucket's Delay, and holds the permits of
// its Concurrency limits until the handler returns or panics. One whose context
// ends during the Delay never reaches the handler, and gets its units back.
//
// A request with an empty key fails with [ErrNoKey], unless that limit is Shadow
// or Unlimited. [WriteError] lists the replies to errors, choose's included.
func MiddlewareFunc(l *redislimit.Limiter, choose func(*http.Request) ([]redislimit.Request, error), opts ...Option) func(http.Handler) http.Handler {
	g := newGate(l, opts)
	if choose == nil {
		g.LogMistake(admit.ErrNoFunc)
		choose = func(*http.Request) ([]redislimit.Request, error) { return nil, admit.ErrNoFunc }
	}
	return func(next http.Handler) http.Handler {
		next = mergingIfProxy(next)
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r = g.withLogger(r)
			switch reqs, err := choose(r); {
			case err != nil:
				g.fail(w, r, err)
			case len(reqs) == 0:
				next.ServeHTTP(w, r)
			default:
				g.serve(w, r, next, reqs)
			}
		})
	}
}

// FromContext returns the decision that admitted a request, for the handler to
// read or to pass to [redislimit.Limiter.Settle]. With several limits,
// [redislimit.Decision.Part] finds each one's decision by its name. Under
// stacked middleware it comes from the innermost one that applied a limit.
func FromContext(ctx context.Context) (*redislimit.Decision, bool) {
	return admit.FromContext(ctx)
}

// A gate gives the answers of an admit.Gate in HTTP.
type gate struct {
	admit.Gate
	onRefusal func(http.ResponseWriter, *http.Request, redislimit.Decision) // nil for the default
	onError   func(http.ResponseWriter, *http.Request, error)               // nil for the default
	hidden    hiddenLimits
}

func newGate(l *redislimit.Limiter, opts []Option) *gate {
	g := admit.Apply(&gate{Gate: admit.Gate{Package: "httplimit", Limiter: l}}, opts)
	g.CheckLimiter()
	return g
}

// withLogger lets a key function warn of an untrusted proxy in the gate's log.
// Copying a request is slow, so it does that only where there may be a warning.
func (g *gate) withLogger(r *http.Request) *http.Request {
	if g.Logger == nil || !caller.IsForwarded(caller.HTTPHeaders(r.Header)) {
		return r
	}
	return r.WithContext(caller.WithLogger(r.Context(), g.Logger))
}

func (g *gate) serve(w http.ResponseWriter, r *http.Request, next http.Handler, reqs []redislimit.Request) {
	ctx := r.Context()
	var d redislimit.Decision
	permit, err := g.Admit(ctx, reqs, &d)
	switch {
	case err != nil:
		g.fail(w, r, err)
	case !d.Allowed:
		g.refuse(w, r, &d)
	default:
		defer permit.Release(ctx) //nolint:errcheck // Observers see the error, and the permit expires by itself.
		setHeaders(w.Header(), &d, g.hidden)
		next.ServeHTTP(w, r.WithContext(admit.NewContext(ctx, &d)))
	}
}

func (g *gate) refuse(w http.ResponseWriter, r *http.Request, d *redislimit.Decision) {
	setHeaders(w.Header(), d, g.hidden)
	if g.onRefusal != nil {
		g.onRefusal(w, r, *d)
		return
	}
	refusalProblem(d, g.hidden).write(w)
}

func (g *gate) fail(w http.ResponseWriter, r *http.Request, err error) {
	g.LogIfInternal(r.Context(), err)
	if g.onError != nil {
		g.onError(w, r, err)
		return
	}
	WriteError(w, r, err)
}
